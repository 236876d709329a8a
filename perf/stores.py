"""Stored runs without a cluster: the replies are made up, and all that follows them is real."""

import random
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ray_eval.api.finalise import conclude, evaluate
from ray_eval.api.judge_pass import Judgement
from ray_eval.core.cell import Attempt, Cell, Grade, Item, Status, Verdict
from ray_eval.core.generation import Call, Generation, Prompt, Reply
from ray_eval.core.sample import Sample
from ray_eval.job.judging import judge_name
from ray_eval.job.lease import leased
from ray_eval.job.models import place
from ray_eval.job.placement import Capacity
from ray_eval.job.plan import plan_model
from ray_eval.job.preflight import preflight
from ray_eval.job.record import new_record
from ray_eval.methods.running import first_prompts
from ray_eval.report.progress import watching
from ray_eval.scoring.grading import grade
from ray_eval.store import runs, samples
from ray_eval.store.runs import Run

# Gives None for a sample that fails.
Answerer = Callable[[Cell, Sample], Reply | None]

_WORDS = [f"{head}{tail}" for head in "bdfgklmnprst" for tail in ("a", "en", "ing", "ost", "ure")]


def played(
    job: Mapping[str, Any],
    answer: Answerer,
    store: str | Path,
    run_id: str,
    *,
    data: str | Path | None = None,
    limit: int | None = None,
    passes: Callable[[Item], bool | None] = lambda item: True,
) -> str:
    """The run's address. `passes` stands for the judge, if the job has one."""
    checked = preflight(job, (), store, data, run_id, limit)
    inputs = checked.inputs.result()
    models = [place(model, Capacity(()), None) for model in checked.models]
    plans = [plan_model(checked.job, model, inputs.tasks) for model in models]
    judge = place(inputs.judge, Capacity(()), None) if inputs.judge else None
    record = new_record(checked.job, inputs.tasks, plans, judge, checked.data, limit, True)
    run = Run(checked.store, run_id)
    verdicts: dict[str, Verdict] = {}
    with watching(quiet=True) as watcher, leased(run, watcher) as lease:
        runs.write_record(run, record)
        for column, task in enumerate(inputs.tasks):
            prompts = first_prompts(task.method, [it.problem for it in task.view.samples])
            for cell, items in (plan.cells[column] for plan in plans):
                asked = zip(items, prompts, strict=True)
                graded = [_graded(cell, item, prompt, answer) for item, prompt in asked]
                samples.write_part(run, cell.name, samples.to_table(cell, graded))
                if judge and cell.benchmark.judged_metric:
                    verdicts |= {it.score_key: _verdict(it, passes(it)) for it in items}
        judgement = Judgement(judge_name(judge), ("simulated",), verdicts, {}) if judge else None
        conclude(run, record, evaluate(run, plans, {}, judgement, lease), lease)
    return run.uri


def guesser(skill: Callable[[Cell], float], seed: str = "") -> Answerer:
    """Right with the chance `skill`, mostly where other models are, after some 150 words."""
    golds: dict[str, list[str]] = {}

    def answer(cell: Cell, sample: Sample) -> Reply:
        own = random.Random(f"{seed}{cell.name}{sample.id}")
        luck = own if own.random() < 0.2 else random.Random(sample.id)
        seen = golds.setdefault(cell.name.benchmark, [])
        seen.append(cell.benchmark.spell(sample))
        said = seen[-1] if luck.random() < skill(cell) else own.choice(seen)
        words = " ".join(own.choices(_WORDS, k=(count := own.randint(50, 250))))
        if own.random() < 0.01:
            return Reply(words, "length", prompt_tokens=300, completion_tokens=count)
        text = f"{words}\nFinal Answer: {said}"
        return Reply(text, "stop", prompt_tokens=300, completion_tokens=count)

    return answer


def job_of(models: Sequence[str], tasks: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        "models": [
            {"name": it, "model": it.replace("*", ""), "engine": "simulated"} for it in models
        ],
        "tasks": tasks,
    }


def _graded(cell: Cell, item: Item, prompt: Prompt, answer: Answerer) -> tuple[Attempt, Grade]:
    if (reply := answer(cell, item.sample)) is None:
        return Attempt(item), Grade(Status.ERROR, error="a made-up failure")
    finals = () if reply.finish == "too_long" else (0,)
    generation = Generation(item.key, (Call(prompt, reply),), finals, 1.0, "", datetime.now(UTC))
    found = grade(cell.benchmark, item.sample, generation.final_replies, cell.method)
    return Attempt(item, generation), found


def _verdict(item: Item, passed: bool | None) -> Verdict:
    return Verdict(item.key, passed, error="no verdict" if passed is None else "")
