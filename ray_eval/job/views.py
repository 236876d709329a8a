"""A view is a data set under a context: the samples as every model and method will see them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from ray_eval.contexts.noise import with_best, with_noise
from ray_eval.contexts.shots import Shots, shows_rows_of, with_shots
from ray_eval.core.benchmark import CLOSED_BOOK, Dataset
from ray_eval.core.errors import InputError
from ray_eval.core.sample import Sample
from ray_eval.datasets.load import first
from ray_eval.job.benchmark_spec import BenchmarkSpec
from ray_eval.job.context_spec import DEFAULT_K, ContextSpec
from ray_eval.job.data import load_datasets
from ray_eval.job.schema import Job
from ray_eval.scoring.self_check import with_bad_golds_marked

# With fewer questions, a 95% interval can be wider than 20 points.
_FEW = 100


@dataclass(frozen=True)
class View:
    dataset: Dataset
    # The data set as the job names it.
    label: str
    context: ContextSpec
    # Those that are asked. Highlighting comes later, since it needs the cluster.
    samples: Sequence[Sample]
    # All of the split that can fill the context, whatever is asked.
    whole: Sequence[Sample]
    # The subset of each sample that is left out.
    excluded: tuple[str, ...]
    marks: tuple[str, ...]
    warning: str
    shots: Shots | None = None

    @property
    def name(self) -> str:
        return f"{self.label}/{self.setting(self.context)}"

    def setting(self, context: ContextSpec) -> str:
        """What results call its context, which includes its shots."""
        return ", ".join(filter(None, [context.label, self.shots.label if self.shots else ""]))


def load_views(job: Job, data: str | None, limit: int | None) -> list[list[View]]:
    """Those of each task."""
    wanted = [
        [
            (found, _label(spec, found.scored), _fitted(context, found.scored))
            for spec, found in zip(task.benchmarks, loaded, strict=True)
            for context in task.contexts
        ]
        for task, loaded in zip(job.tasks, load_datasets(job, data), strict=True)
    ]
    filled: dict[str, dict[ContextSpec, list[Sample]]] = defaultdict(dict)
    for (dataset, _), _, context in (it for task in wanted for it in task):
        if context.unmarked not in filled[dataset.label]:
            filled[dataset.label][context.unmarked] = _filled(dataset, context.unmarked)
    bad_golds: dict[Hashable, bool] = {}
    views: list[list[View]] = [[] for _ in job.tasks]
    for task, entries, own in zip(job.tasks, wanted, views, strict=True):
        most = min(filter(None, [limit, task.limit]), default=None)
        for (dataset, examples), label, context in entries:
            view = _view(dataset, label, context, filled[dataset.label], job.same_questions, most)
            checked = with_bad_golds_marked(dataset.benchmark, view.samples, bad_golds)
            view = replace(view, samples=checked)
            own += [_shown(view, it) for it in task.shots.each(examples)] if task.shots else [view]
    return views


def _shown(view: View, shots: Shots) -> View:
    samples = with_shots(view.samples, shots)
    marks = view.marks + ("shots_from_scored",) * shows_rows_of(samples, view.dataset)
    return replace(view, samples=samples, marks=marks, shots=shots)


def _label(spec: BenchmarkSpec, dataset: Dataset) -> str:
    return replace(dataset, split=spec.split or dataset.benchmark.default_split).label


def _fitted(context: ContextSpec, dataset: Dataset) -> ContextSpec:
    """With `k` spelled out wherever passages are shown. Refuses a context that cannot apply."""
    if context.noise is None and context.weights != "random":
        context = context.model_copy(update={"seed": 0})
    if dataset.documents not in ("", CLOSED_BOOK):
        if (context.k or 0) > (most := max(len(it.retrieved) for it in dataset.samples)):
            raise InputError(
                f"`k` is {context.k}, but no question of {dataset.label} has more than {most} "
                "passages. Lower it, or bring deeper retrieval results."
            )
        return context.model_copy(update={"k": context.k or DEFAULT_K})
    problems = (sample.problem.with_evidence() for sample in dataset.samples)
    unmarkable = context.highlight and not any(problem.documents for problem in problems)
    if not (context.picks_passages or unmarkable):
        return context
    if dataset.documents:
        raise InputError(
            f"{dataset.origin} has no passages for the context {context.label}. Name retrieval "
            "results in the benchmark's `path`, a `corpus` to search, or a `split` with passages."
        )
    lacks = "documents to highlight" if unmarkable else "retrieved passages to choose from"
    raise InputError(
        f"{dataset.label} has no {lacks}, so the context {context.label} cannot apply. "
        "Give it a task of its own."
    )


def _filled(dataset: Dataset, context: ContextSpec) -> list[Sample]:
    samples = (*dataset.samples, *dataset.unchosen)
    if context.k is None:
        return list(samples)
    if context.noise is None:
        return [with_best(sample, context.k) for sample in samples]
    mixed = (with_noise(sample, context.k, context.noise, context.seed) for sample in samples)
    return [
        sample
        for sample in mixed
        if sample and len(" ".join(sample.problem.documents).split()) >= (context.min_words or 0)
    ]


def _view(
    dataset: Dataset,
    label: str,
    context: ContextSpec,
    filled: Mapping[ContextSpec, list[Sample]],
    same_questions: bool,
    limit: int | None,
) -> View:
    """`filled` has the samples of each of the data set's unmarked contexts."""
    sweep = [context.unmarked]
    if same_questions and context.noise is not None:
        sweep = [point for point in filled if point.noise is not None]
    ids = {sample.id for sample in dataset.samples}.intersection(
        *({sample.id for sample in filled[point]} for point in sweep)
    )
    kept = [sample for sample in filled[context.unmarked] if sample.id in ids]
    left_out = [sample for sample in dataset.samples if sample.id not in ids]
    warning = _shortfall(dataset, sweep, len(kept)) if left_out and len(kept) < _FEW else ""
    if not kept:
        raise InputError(warning)
    samples = first(kept, limit)
    marks = [*dataset.marks, *["limited"] * (len(samples) < len(kept))]
    return View(
        dataset,
        label,
        context,
        samples,
        filled[context.unmarked],
        tuple(sample.subset for sample in (*dataset.excluded, *left_out)),
        (*marks, "few_questions") if warning else tuple(marks),
        warning,
    )


def _shortfall(dataset: Dataset, sweep: Sequence[ContextSpec], kept: int) -> str:
    apart = ", or set `same_questions: false` to fill each on its own" if sweep[1:] else ""
    return (
        f"{kept} of the {len(dataset.samples):,} questions of {dataset.label} have the passages "
        f"for {'; '.join(point.label for point in sweep)}. Bring deeper retrieval results{apart}."
    )
