"""Has the highlighter weigh every context before generation, and puts its marks into the tasks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from ray_eval.config.job import HighlighterSpec
from ray_eval.contexts.highlight import Bounds, Surprisal, case, select, weighing, with_marks
from ray_eval.contexts.recaller import Recaller, load_graph, make_recaller
from ray_eval.contexts.weights import Weighed
from ray_eval.core.cell import Cell, CellName
from ray_eval.core.errors import InfrastructureError, RayEvalError
from ray_eval.core.generation import SCORE_ONLY
from ray_eval.core.keys import cell_key, digest
from ray_eval.core.progress import ProgressReporter
from ray_eval.core.sample import Problem, Sample
from ray_eval.executor.base import Executor
from ray_eval.plan.backlog import Backlog, subtract_stored
from ray_eval.plan.models import PlacedModel, ResolvedModel, check_endpoint, resolve_model
from ray_eval.plan.tasks import ModelPlan, Task, keyed_items, request_keys
from ray_eval.plan.views import View
from ray_eval.runner.judge import check_judge
from ray_eval.runner.manifest import model_info
from ray_eval.store import Store, cache, samples
from ray_eval.store.runs import HighlighterInfo, Run


@dataclass(frozen=True)
class Highlighter:
    recaller: Recaller
    scorer: ResolvedModel


def resolve_highlighter(spec: HighlighterSpec, data: str | None) -> Highlighter:
    recaller = make_recaller(spec.nlp, load_graph(spec.graph, spec.labels, data))
    return Highlighter(recaller, resolve_model(spec.scorer, "highlighter ", scores_prompts=True))


def plan_highlighter(views: Iterable[View], recaller: Recaller, scorer: PlacedModel) -> ModelPlan:
    """Plan a cell for each benchmark, with each query and text once, whatever views have it."""
    cases: dict[str, dict[Problem, None]] = defaultdict(dict)
    for view in views:
        needed = view.whole if _needs_bounds(view) else view.samples
        cases[view.dataset.benchmark.name] |= dict.fromkeys(_cases(needed))
    benchmark, method = weighing(recaller), Surprisal()
    key = cell_key(benchmark, method, SCORE_ONLY)
    marks = ("simulated",) if scorer.config.engine == "simulated" else ()
    cells = []
    for name, problems in cases.items():
        place = CellName(scorer.key, name, method.name)
        cell = Cell(place, benchmark, method, SCORE_ONLY, scorer.key, key, marks)
        samples = [Sample(digest(problem), problem, None) for problem in problems]
        cells.append((cell, keyed_items(cell, samples, request_keys(method, samples))))
    return ModelPlan(scorer, cells)


def bounds_of(view: View, weighed: Mapping[Problem, Weighed]) -> Bounds | None:
    """Return the bounds of the dynamic threshold, or None if the threshold is fixed."""
    if _needs_bounds(view):
        return Bounds.over([weighed[problem] for problem in _cases(view.whole)])
    return view.context.fixed_bounds


def with_highlights(view: View, weighed: Mapping[Problem, Weighed], bounds: Bounds | None) -> View:
    context = view.context

    def highlighted(sample: Sample) -> Sample:
        assert context.highlight
        shown = case(sample.problem)
        if not (weights := weighed.get(shown)):
            return sample
        share = bounds.threshold(weights) if bounds else context.threshold or 0
        [text] = shown.documents
        spans = select(text, weights, context.highlight, share, context.weights, context.seed)
        return replace(sample, problem=with_marks(sample.problem, spans))

    return replace(view, samples=[*map(highlighted, view.samples)])


def _needs_bounds(view: View) -> bool:
    """They are those of the whole split, so that no prompt depends on which others are asked."""
    return view.context.threshold is None and view.context.bounds is None


def _cases(samples: Sequence[Sample]) -> list[Problem]:
    return [shown for sample in samples if (shown := case(sample.problem)).documents[0]]


def highlight_tasks(
    store: Store,
    tasks: Sequence[Task],
    highlighter: Highlighter,
    models: Sequence[PlacedModel],
    judge: PlacedModel | None,
    executor: Executor,
    reporter: ProgressReporter,
) -> tuple[list[Task], HighlighterInfo]:
    """Return the tasks with their marks put in, and what `run.json` says of the highlighter."""
    recaller, scorer = highlighter.recaller, executor.place(highlighter.scorer)
    shared, plan, backlog = _to_weigh(store, tasks, recaller, scorer)
    reporter.say(f"{scorer.name}: {backlog.total:,} contexts, {backlog.answered:,} already scored")
    # A wrong API key should not come to light only after this pass.
    if backlog.to_generate:
        check_endpoint(scorer, [SCORE_ONLY])
        for model in models:
            check_endpoint(model, (task.sampling(model.spec) for task in tasks))
        check_judge(judge)
    failure = None
    if backlog.to_generate or backlog.to_score:
        failure = executor.run(shared, [backlog], reporter)[scorer.name].failure
    return _marked(tasks, recaller, plan, _read(shared, plan, failure))


def highlight_from_store(
    store: Store, tasks: Sequence[Task], recaller: Recaller, scorer: PlacedModel
) -> list[Task] | None:
    """Return the marked tasks if every context has been weighed before, and else None."""
    shared, plan, backlog = _to_weigh(store, tasks, recaller, scorer)
    if backlog.to_generate or backlog.to_score:
        return None
    return _marked(tasks, recaller, plan, _read(shared, plan, None))[0]


def _views(tasks: Sequence[Task]) -> dict[tuple[str, int], View]:
    """Return the views that highlight, the one with the most samples last."""
    found = {_place(task.view): task.view for task in tasks if task.view.context.highlight}
    return dict(sorted(found.items(), key=lambda pair: pair[0][1]))


def _place(view: View) -> tuple[str, int]:
    """Two tasks may show one context under different limits."""
    return view.name, len(view.samples)


def _to_weigh(
    store: Store, tasks: Sequence[Task], recaller: Recaller, scorer: PlacedModel
) -> tuple[Run, ModelPlan, Backlog]:
    plan = plan_highlighter(_views(tasks).values(), recaller, scorer)
    # Weights are data that every run shares, so their scored parts are never finalised away.
    shared = Run(store, recaller.key, folder=cache.HIGHLIGHTS)
    return shared, plan, subtract_stored(plan, shared, other_runs=True)


def _marked(
    tasks: Sequence[Task], recaller: Recaller, plan: ModelPlan, weighed: Mapping[Problem, Weighed]
) -> tuple[list[Task], HighlighterInfo]:
    views = _views(tasks)
    bounds = {name: bounds_of(view, weighed) for name, view in views.items()}
    for name, view in views.items():
        view = with_highlights(view, weighed, bounds[name])
        views[name] = replace(view, marks=plan.cells[0][0].marks + view.marks)
    contexts = {
        view.name: {
            "bounds": (found := bounds[name]) and asdict(found),
            "samples": len(view.samples),
            "marked": sum(sample.problem.highlighted for sample in view.samples),
        }
        for name, view in views.items()
    }
    marked = [replace(it, view=views.get(_place(it.view), it.view)) for it in tasks]
    return marked, HighlighterInfo(model_info(plan.model), recaller.key, contexts)


def _read(shared: Run, plan: ModelPlan, failure: RayEvalError | None) -> dict[Problem, Weighed]:
    """Read all weights or none, since the threshold of each context depends on every other."""
    weighed = {}
    for cell, items in plan.cells:
        stored = samples.predictions(shared, cell.name)
        if missing := [item for item in items if item.score_key not in stored]:
            [grade] = samples.grades(samples.collect(shared, cell, missing[:1], failure).table)
            raise type(failure or InfrastructureError())(
                f"{plan.model.name}: {len(missing):,} contexts of {cell.name.benchmark} are not "
                f"weighed: {grade.error.rstrip('.')}. The rest are stored for the next try."
            )
        for item in items:
            weighed[item.sample.problem] = Weighed.model_validate_json(stored[item.score_key])
    return weighed
