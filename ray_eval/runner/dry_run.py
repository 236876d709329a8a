"""`run --dry-run`: every check and count of a run, with no model loaded and nothing kept."""

import math
import secrets
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ray_eval.config.reading import read_job
from ray_eval.core.cell import Cell, CellName, Status
from ray_eval.core.errors import InfrastructureError, InputError
from ray_eval.core.generation import Prompt, Reply, with_system
from ray_eval.core.items import WorkItem
from ray_eval.core.plugins import plugin_errors
from ray_eval.core.results import CellPreview, Preview
from ray_eval.engines.base import LOCAL_ENGINES, Software
from ray_eval.engines.preview import Reader, reader_of
from ray_eval.executor import available
from ray_eval.methods.running import first_prompts
from ray_eval.plan.backlog import backlogs_of, check_endpoints, damage_warnings
from ray_eval.plan.models import (
    Capacity,
    PlacedModel,
    naming_model,
    place_model,
    plain_text_warnings,
)
from ray_eval.plan.tasks import ModelPlan, Task, plan_model
from ray_eval.runner.highlight import highlight_from_store
from ray_eval.runner.judge import check_judge, judge_name
from ray_eval.runner.manifest import choose_run, earlier_manifest, new_manifest, new_run
from ray_eval.runner.preflight import JobInputs, ResolvedJob, preflight
from ray_eval.scorers.grading import grade
from ray_eval.scorers.judge import Judge
from ray_eval.store import Address, Store
from ray_eval.store.runs import is_complete

_REPLY_CHARACTERS = 80
_ANY_GPUS = Capacity((), open_ended=True)
_NO_GPUS = "the job needs GPUs and there are none here, so it is planned as if there were."
_MAY_BE_OUTDATED = (
    "the gate may generate stored replies again: those from another engine version or device than "
    "the run's, and those for which that was not recorded."
)
_UNWEIGHED = (
    "the contexts have not been weighed yet, so highlighted prompts are shown and counted without "
    "their marks, and no run to resume was looked for."
)


def dry_run(
    job: Address | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    store: Address | None = None,
    data: Address | None = None,
    run_id: str | None = None,
    limit: int | None = None,
    cache: bool = True,
    local: bool = False,
) -> Preview:
    """Say what `run` would do with the same arguments, and raise what it would at its start."""
    checked = preflight(read_job(job, overrides, store), data, run_id, limit)
    inputs = checked.inputs.result()
    _try_writing(checked.store)
    capacity, software = available(checked.job, checked.store, local=local)
    notes = [*inputs.warnings, *_try_scorers(inputs.tasks)]
    if _lacks_gpus(checked, inputs, capacity, software):
        capacity, software = _ANY_GPUS, None
        notes.append(_NO_GPUS)
    models = [place_model(model, capacity, software) for model in checked.models]
    judge = place_model(inputs.judge, capacity, software) if inputs.judge else None
    notes += plain_text_warnings([*models, judge])
    marked = _highlighted(checked.store, inputs, capacity, software)
    tasks = marked or inputs.tasks
    plans = [plan_model(checked.job, model, tasks) for model in models]

    manifest = new_manifest(checked.job, tasks, plans, judge, checked.data, limit, cache)
    run = choose_run(checked.store, run_id, manifest) if marked else new_run(checked.store, "")
    earlier = earlier_manifest(run, manifest)
    missing: Counter[CellName] = Counter()
    judged: list[tuple[Cell, WorkItem]] = []
    if is_complete(earlier):
        notes.append(f"{run.uri} is already complete, and would only be shown.")
    else:
        backlogs = backlogs_of(plans, run, use_cache=cache)
        check_endpoints(backlogs)
        check_judge(judge)
        notes += damage_warnings(backlogs)
        missing.update(item.cell for backlog in backlogs for item in backlog.to_generate)
        has_cached = any(it.to_score and it.model.config.engine in LOCAL_ENGINES for it in backlogs)
        if inputs.gating and (has_cached or not isinstance(inputs.gating.baseline, str)):
            notes.append(_MAY_BE_OUTDATED)
        judged = _to_judge(plans) if judge else []
    if not marked:
        # Without their marks, these prompts may have found the replies to the unmarked ones.
        missing |= Counter(
            {cell.name: len(items) for cell, items in _cells(plans) if cell.unmarked is not None}
        )
        notes.append(_UNWEIGHED)

    readers = [_reader(model) for model in models]
    notes += dict.fromkeys(f"~ marks an estimate: {it.doubt}." for it in readers if it.doubt)
    return Preview(
        store=checked.store.uri,
        resumes=run.uri if earlier else None,
        cells=tuple(_previews(plans, readers, tasks, missing)),
        judge=judge_name(judge) if judge else None,
        judge_calls=len(judged),
        judge_prompt=_judge_prompt(judge, *judged[0]) if judge and judged else None,
        notes=tuple(notes),
    )


def _try_writing(store: Store) -> None:
    key, content = f"trial/{secrets.token_hex(8)}", b"A trial write. It can be deleted."
    store.put(key, content)
    found = store.get(key)
    store.delete(key)
    if found != content:
        raise InfrastructureError(f"{store.uri} does not give back what is written to it.")


def _try_scorers(tasks: Sequence[Task]) -> Iterator[str]:
    """Give each plug-in's scorer one gold as the reply, and say what came of it."""
    for task in {it.dataset.label: it for it in reversed(tasks)}.values():
        if not (scorer := task.benchmark.scorer).plugin:
            continue
        sample = task.view.samples[0]
        with plugin_errors(scorer.plugin):
            reply = Reply.announcing(scorer.format_gold(sample))
        outcome = grade(task.benchmark, sample, [reply])
        trial = (
            f"the scorer of {task.dataset.label}, given the gold of id {sample.id} as the reply "
            f"{textwrap.shorten(reply.text, _REPLY_CHARACTERS)!r}"
        )
        if outcome.status is Status.ERROR:
            raise InputError(f"{trial}: {outcome.error}. Mend the plug-in.")
        scores = ", ".join(f"{name} {it:g}" for name, it in outcome.scores.items())
        found = "an answer" if outcome.status is Status.OK else "no answer"
        yield f"{trial}, finds {found} and gives it {scores or 'no score'}."


def _lacks_gpus(
    checked: ResolvedJob, inputs: JobInputs, capacity: Capacity, software: Software | None
) -> bool:
    """If something else is wrong, it will be so with GPUs too, and is raised then."""
    scorer = inputs.highlighter.scorer if inputs.highlighter else None
    try:
        for model in filter(None, [*checked.models, inputs.judge, scorer]):
            place_model(model, capacity, software)
    except InputError:
        return not capacity.gpus
    return False


def _highlighted(
    store: Store, inputs: JobInputs, capacity: Capacity, software: Software | None
) -> Sequence[Task] | None:
    """Return the marked tasks, or None if the highlighter's model would have to be loaded."""
    if not (highlighter := inputs.highlighter):
        return inputs.tasks
    scorer = place_model(highlighter.scorer, capacity, software)
    return highlight_from_store(store, inputs.tasks, highlighter.recaller, scorer)


def _cells(plans: Sequence[ModelPlan]) -> list[tuple[Cell, Sequence[WorkItem]]]:
    return [pair for plan in plans for pair in plan.cells]


def _to_judge(plans: Sequence[ModelPlan]) -> list[tuple[Cell, WorkItem]]:
    return [
        (cell, it) for cell, items in _cells(plans) if cell.benchmark.judged_metric for it in items
    ]


def _reader(model: PlacedModel) -> Reader:
    with naming_model(model.spec):
        return reader_of(model.config)


def _previews(
    plans: Sequence[ModelPlan],
    readers: Sequence[Reader],
    tasks: Sequence[Task],
    missing: Counter[CellName],
) -> Iterator[CellPreview]:
    problems = ([sample.problem for sample in task.view.samples] for task in tasks)
    prompts = [*map(first_prompts, (task.method for task in tasks), problems)]
    for plan, reader in zip(plans, readers, strict=True):
        for (cell, _), firsts in zip(plan.cells, prompts, strict=True):
            yield _preview(cell, firsts, reader, missing[cell.name])


def _preview(cell: Cell, prompts: Sequence[Prompt], reader: Reader, missing: int) -> CellPreview:
    # A method that fails on a problem has no prompt for it.
    asked = [with_system(prompt, cell.system) for prompt in prompts if prompt]
    sampling, window = cell.sampling, reader.window
    room = window or math.inf
    if sampling.as_lm_eval:
        reader = reader.as_lm_eval()
        # A prompt is cut to leave room for the reply, and a text alone is scored in windows.
        room -= max(sampling.max_tokens - 1, 0) if sampling.max_tokens < room else 0
        room = math.inf if sampling.only_scores and asked[0][-1].role != "choice" else room
    elif sampling.only_scores:
        reader = reader.scoring()
    counts = [*map(reader.count, asked)]
    return CellPreview(
        **asdict(cell.name),
        samples=len(prompts),
        stored=len(prompts) - missing,
        prompt=reader.render(asked[0]) if asked else "",
        prompt_tokens=sum(counts),
        longest_prompt=max(counts, default=0),
        exact=not reader.doubt,
        max_tokens=cell.sampling.max_tokens,
        window=window,
        over_window=sum(count >= room for count in counts) if window else None,
    )


def _judge_prompt(judge: PlacedModel, cell: Cell, item: WorkItem) -> str:
    case = cell.benchmark.scorer.judge_prompt("<the model's reply>", item.sample)
    [prompt] = first_prompts(Judge(), [case])
    return _reader(judge).render(with_system(prompt, judge.spec.system))
