"""Before generation, the highlighter has the cluster to itself and weighs every context."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from ray_eval.contexts.highlight.recaller import Recaller
from ray_eval.contexts.highlight.scorer import Weighed
from ray_eval.core.errors import InfrastructureError, RayEvalError
from ray_eval.core.generation import SCORE_ONLY
from ray_eval.core.progress import Watcher
from ray_eval.core.sample import Problem
from ray_eval.job.backlog import Backlog, subtract_stored
from ray_eval.job.highlighting import bounds_of, plan_highlighter, with_highlights
from ray_eval.job.judging import check_judge
from ray_eval.job.models import Model, check_endpoint
from ray_eval.job.plan import ModelPlan, Task
from ray_eval.job.record import model_record
from ray_eval.job.views import View
from ray_eval.pipeline.executor import Executor
from ray_eval.store import cache, samples
from ray_eval.store.base import Store
from ray_eval.store.runs import Record, Run


def highlight_tasks(
    store: Store,
    tasks: Sequence[Task],
    recaller: Recaller,
    scorer: Model,
    models: Sequence[Model],
    judge: Model | None,
    executor: Executor,
    watcher: Watcher,
) -> tuple[list[Task], Record]:
    """The tasks with their marks put in, and what `run.json` says of the highlighter."""
    shared, plan, backlog = _to_weigh(store, tasks, recaller, scorer)
    watcher.say(f"{scorer.name}: {backlog.total:,} contexts, {backlog.answered:,} already scored")
    # A wrong API key should not come to light only after this pass.
    if backlog.to_generate:
        check_endpoint(scorer, [SCORE_ONLY])
        for model in models:
            check_endpoint(model, (task.sampling(model.spec) for task in tasks))
        check_judge(judge)
    failure = None
    if backlog.to_generate or backlog.to_score:
        failure = executor.run(shared, [backlog], watcher)[scorer.name].failure
    return _marked(tasks, recaller, plan, _read(shared, plan, failure))


def highlight_from_store(
    store: Store, tasks: Sequence[Task], recaller: Recaller, scorer: Model
) -> list[Task] | None:
    """None unless every context has been weighed before."""
    shared, plan, backlog = _to_weigh(store, tasks, recaller, scorer)
    if backlog.to_generate or backlog.to_score:
        return None
    return _marked(tasks, recaller, plan, _read(shared, plan, None))[0]


def _views(tasks: Sequence[Task]) -> dict[tuple[str, int], View]:
    """Those that highlight, the one with the most samples last."""
    found = {_place(task.view): task.view for task in tasks if task.view.context.highlight}
    return dict(sorted(found.items(), key=lambda pair: pair[0][1]))


def _place(view: View) -> tuple[str, int]:
    """Two tasks may show one context under different limits."""
    return view.name, len(view.samples)


def _to_weigh(
    store: Store, tasks: Sequence[Task], recaller: Recaller, scorer: Model
) -> tuple[Run, ModelPlan, Backlog]:
    plan = plan_highlighter(_views(tasks).values(), recaller, scorer)
    # Weights are data that every run shares, so their scored parts are never finalised away.
    shared = Run(store, recaller.key, folder=cache.HIGHLIGHTS)
    return shared, plan, subtract_stored(plan, shared, other_runs=True)


def _marked(
    tasks: Sequence[Task], recaller: Recaller, plan: ModelPlan, weighed: Mapping[Problem, Weighed]
) -> tuple[list[Task], Record]:
    views = _views(tasks)
    bounds = {name: bounds_of(view, weighed) for name, view in views.items()}
    for name, view in views.items():
        view = with_highlights(view, weighed, bounds[name])
        views[name] = replace(view, marks=plan.cells[0][0].marks + view.marks)
    record = {
        "scorer": model_record(plan.model),
        "recaller": recaller.key,
        "contexts": {
            view.name: {
                "bounds": (found := bounds[name]) and asdict(found),
                "samples": len(view.samples),
                "marked": sum(sample.problem.highlighted for sample in view.samples),
            }
            for name, view in views.items()
        },
    }
    return [replace(it, view=views.get(_place(it.view), it.view)) for it in tasks], record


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
