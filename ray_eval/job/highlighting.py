"""Finds a job's highlighter, plans its work, and puts its marks into the views."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ray_eval.contexts.highlight.graph import load_graph
from ray_eval.contexts.highlight.recaller import Recaller, make_recaller
from ray_eval.contexts.highlight.scorer import Weighed
from ray_eval.contexts.highlight.selector import Bounds, select
from ray_eval.contexts.highlight.stage import Surprisal, case, weighing, with_marks
from ray_eval.core import identity
from ray_eval.core.cell import Cell, CellName
from ray_eval.core.generation import SCORE_ONLY
from ray_eval.core.sample import Problem, Sample
from ray_eval.job.models import Located, Model, locate
from ray_eval.job.plan import ModelPlan, keyed_items, request_keys
from ray_eval.job.schema import HighlighterSpec
from ray_eval.job.views import View


@dataclass(frozen=True)
class Highlighter:
    recaller: Recaller
    scorer: Located


def locate_highlighter(spec: HighlighterSpec, data: str | None) -> Highlighter:
    recaller = make_recaller(spec.nlp, load_graph(spec.graph, spec.labels, data))
    return Highlighter(recaller, replace(locate(spec.scorer, "highlighter "), scores_prompts=True))


def plan_highlighter(views: Iterable[View], recaller: Recaller, scorer: Model) -> ModelPlan:
    """A cell for each benchmark, with each query and text once, however many views have it."""
    cases: dict[str, dict[Problem, None]] = defaultdict(dict)
    for view in views:
        needed = view.whole if _needs_bounds(view) else view.samples
        cases[view.dataset.benchmark.name] |= dict.fromkeys(_cases(needed))
    benchmark, method = weighing(recaller), Surprisal()
    key = identity.cell_key(benchmark, method, SCORE_ONLY)
    marks = ("simulated",) if scorer.config.engine == "simulated" else ()
    cells = []
    for name, problems in cases.items():
        place = CellName(scorer.key, name, method.name)
        cell = Cell(place, benchmark, method, SCORE_ONLY, scorer.key, key, marks)
        samples = [Sample(identity.digest(problem), problem, None) for problem in problems]
        cells.append((cell, keyed_items(cell, samples, request_keys(method, samples))))
    return ModelPlan(scorer, cells)


def bounds_of(view: View, weighed: Mapping[Problem, Weighed]) -> Bounds | None:
    """None if the threshold is fixed."""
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
