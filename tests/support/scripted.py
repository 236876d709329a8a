"""Stored runs whose models say what a test tells them to."""

from perf.stores import job_of, scripted_run
from ray_eval.core.generation import Reply
from tests.support.jobs import sums

FAILURES = {
    "wrong": Reply("Final Answer: -1", "stop"),
    "unparsed": Reply("No idea.", "stop"),
    "truncated": Reply("Let me", "length"),
    "too_long": Reply("", "too_long"),
    "error": None,
}


def play(folder, run_id, models, *, rows=1000, methods=("cot",), keys=None, **options):
    """On sums. `models` maps each name, or (name, method), to the rows that fail in each way.

    A way that is none of the failures is the reply's text.
    """

    def answer(cell, sample):
        fails = models.get((cell.name.model, cell.name.method), models.get(cell.name.model, {}))
        right = f"Final Answer: {sample.gold}"
        how = next((how for how, ids in fails.items() if int(sample.id) in ids), right)
        return FAILURES.get(how, Reply(how, "stop"))

    names = dict.fromkeys(name if isinstance(name, str) else name[0] for name in models)
    job = job_of(names, [{"benchmarks": ["gsm8k"], "methods": list(methods)}]) | (keys or {})
    data = options.pop("data", None) or sums(folder / "sums.jsonl", rows)
    return scripted_run(job, answer, folder / "store", run_id, data=data, **options)
