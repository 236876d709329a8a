"""Stored runs whose models say what a test tells them to."""

from contextlib import suppress
from unittest.mock import patch

import pyarrow as pa

from perf.stores import job_of, scripted_run
from ray_eval.core.generation import Reply
from ray_eval.core.keys import digest
from ray_eval.store.samples import with_columns, write_part
from ray_eval.store.tables import get_table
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


def night(folder, run_id, scores, fixed=("base",), *, newest=1, keys=None, **options):
    """A run of 100 sums on which each model has its score, with a pattern for each training run.

    A name such as sft-step-100 is a checkpoint, which is first put into sft/step-100.
    """
    patterns = {}
    for name in (it for it in scores if it not in fixed):
        training_run, _, step = name.partition("-")
        (checkpoint := folder / training_run / step).mkdir(parents=True, exist_ok=True)
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "pytorch_model.bin"):
            (checkpoint / file).write_text("{}")
        entry = {"name": training_run, "model": f"{folder}/{training_run}/step-*", "newest": newest}
        patterns[training_run] = entry | {"engine": "simulated"}
    models = [*job_of(fixed, [])["models"], *patterns.values()]
    keys = {"name": "nightly", "models": models, **(keys or {})}
    fails = {name: {"wrong": range(100 - score)} for name, score in scores.items()}
    return play(folder, run_id, fails, rows=100, keys=keys, **options)


def unfinished(folder, models, scored):
    """A run that was stopped when each model's first so many samples were scored.

    As after a crash, each has also failed once, and has been stored twice.
    """

    def stop(run, manifest, plans, *_):
        for cell, _ in (pair for plan in plans for pair in plan.cells):
            parts = run.store.files(run.key(f"parts/{digest(cell.name)}"))
            table = pa.concat_tables(get_table(run.store, it.key) for it in parts)
            table = table.filter(
                [int(it) < scored[cell.name.model] for it in table["id"].to_pylist()]
            )
            for part in parts:
                run.store.delete(part.key)
            failed = with_columns(table, {"status": ["error"] * len(table)})
            for piece in (failed, table, table.slice(5)):
                write_part(run, cell.name, piece)
        raise KeyboardInterrupt

    with patch("ray_eval.runner.run.compute_metrics", stop), suppress(KeyboardInterrupt):
        play(folder, "r", models, rows=100, keys={"gate": "base"})
    return str(folder / "store/runs/r")
