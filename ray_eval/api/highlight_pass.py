"""Before generation, the highlighter has the cluster to itself and weighs every context."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from ray_eval.contexts.highlight.recaller import Recaller
from ray_eval.contexts.highlight.scorer import Weighed
from ray_eval.core.errors import InfrastructureError, RayEvalError
from ray_eval.core.progress import Watcher
from ray_eval.core.sample import Problem
from ray_eval.job.backlog import subtract_stored
from ray_eval.job.highlighting import bounds_of, plan_highlighter, with_highlights
from ray_eval.job.models import Model, check_endpoint
from ray_eval.job.placement import Capacity
from ray_eval.job.plan import ModelPlan, Task
from ray_eval.job.record import model_record
from ray_eval.store import samples
from ray_eval.store.base import Store
from ray_eval.store.runs import Record, Run


def highlight_tasks(
    store: Store,
    tasks: Sequence[Task],
    recaller: Recaller,
    scorer: Model,
    models: Sequence[Model],
    capacity: Capacity,
    watcher: Watcher,
) -> tuple[list[Task], Record]:
    """The tasks with their marks put in, and what `run.json` says of the highlighter."""
    from ray_eval.pipeline.fleet import run_models

    views = {it.view.name: it.view for it in tasks if it.view.context.highlight}
    plan = plan_highlighter(views.values(), recaller, scorer)
    # Weights are data that every run shares, so their scored parts are never finalised away.
    shared = Run(store, recaller.key, folder="cache/highlights")
    backlog = subtract_stored(plan, shared, other_runs=True)
    stored = backlog.total - len(backlog.to_generate)
    watcher.say(f"{scorer.name}: {backlog.total:,} contexts, {stored:,} already scored")
    # A wrong API key should not come to light only after this pass.
    for model in (scorer, *models) if backlog.to_generate else ():
        check_endpoint(model)
    failure = None
    if backlog.to_generate or backlog.to_score:
        failure = run_models(shared, [backlog], capacity, watcher)[scorer.name].failure
    weighed = _read(shared, plan, failure)

    bounds = {name: bounds_of(view, weighed) for name, view in views.items()}
    for name, view in views.items():
        view = with_highlights(view, weighed, bounds[name])
        views[name] = replace(view, marks=plan.cells[0][0].marks + view.marks)
    record = {
        "scorer": model_record(scorer),
        "recaller": recaller.key,
        "contexts": {
            name: {
                "bounds": (found := bounds[name]) and asdict(found),
                "samples": len(view.samples),
                "marked": sum(sample.problem.highlighted for sample in view.samples),
            }
            for name, view in views.items()
        },
    }
    return [replace(it, view=views.get(it.view.name, it.view)) for it in tasks], record


def _read(shared: Run, plan: ModelPlan, failure: RayEvalError | None) -> dict[Problem, Weighed]:
    """All or nothing: the threshold of each context depends on every other."""
    weighed = {}
    for cell, items in plan.cells:
        stored = samples.predictions(shared, cell.name)
        if missing := [item for item in items if item.score_key not in stored]:
            [grade] = samples.grades(samples.collect(shared, cell, missing[:1], failure))
            raise type(failure or InfrastructureError())(
                f"{plan.model.name}: {len(missing):,} contexts of {cell.name.benchmark} are not "
                f"weighed: {grade.error.rstrip('.')}. The rest are stored for the next try."
            )
        for item in items:
            weighed[item.sample.problem] = Weighed.model_validate_json(stored[item.score_key])
    return weighed
