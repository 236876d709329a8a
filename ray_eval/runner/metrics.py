"""From a run's scored parts to its samples, its metrics and its state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial

import pyarrow as pa

from ray_eval.analysis.derived import ablation_results, highlighting_gains, vlue_scores
from ray_eval.analysis.lm_eval import summarise_lm_eval
from ray_eval.analysis.summary import Graded, cell_results, failures
from ray_eval.core.cell import Cell, Flag
from ray_eval.core.errors import RayEvalError
from ray_eval.core.generation import Runtime
from ray_eval.core.items import WorkItem
from ray_eval.core.results import Result, Results
from ray_eval.executor.base import Executor
from ray_eval.plan.tasks import ModelPlan
from ray_eval.runner.lock import RunLock
from ray_eval.runner.manifest import now
from ray_eval.runner.verdicts import Judgement
from ray_eval.scorers.grading import with_verdict
from ray_eval.scorers.lm_eval import LmEval
from ray_eval.scorers.votes import across_repeats
from ray_eval.store import runs, samples
from ray_eval.store.runs import Manifest, Run

# A weak judge may pass everything, and nothing else in its metric would show it.
_DISPUTES_BORNE = 0.2


def compute_metrics(
    run: Run,
    manifest: Manifest,
    plans: Sequence[ModelPlan],
    stopped: Mapping[str, RayEvalError],
    judgement: Judgement | None,
    executor: Executor,
    lock: RunLock,
) -> tuple[Results, Manifest]:
    """Store the samples, and return their metrics and the manifest with each model's runtimes."""
    models, metrics = dict(manifest.models), dict(manifest.metrics)
    rows: list[Result] = []
    causes: list[str] = []
    for plan in plans:
        graded: list[tuple[Cell, Graded]] = []
        runtimes: set[Runtime] = set()
        large = []
        for cell, items in plan.cells:
            more = ("prediction", "prediction_is_json") * (cell.benchmark.repeats > 1)
            collected = samples.collect(run, cell, items, stopped.get(plan.model.name), more)
            table = collected.table
            runtimes |= samples.distinct_runtimes(table)
            in_words = tuple(sorted({*map(str, runtimes)}))
            models[cell.name.model] = replace(models[cell.name.model], runtimes=in_words)
            if cell.benchmark.repeats > 1:
                table = _with_question_scores(cell, items, table).drop_columns(more)
            scored = final = _graded(items, table)
            if judgement and (metric := cell.benchmark.judged_metric):
                verdicts = [judgement.verdicts.get((run, it.cell, it.score_key)) for it in items]
                final = [
                    (sample, with_verdict(cell.benchmark, grade, verdict))
                    for (sample, grade), verdict in zip(scored, verdicts, strict=True)
                ]
                grades = [grade for _, grade in final]
                table = samples.with_verdicts(table, judgement.judge, grades, verdicts)
                judged = cell_results(cell, [metric], final)
                rows += _by_judge(judged, judgement, judgement.name_for(run, cell))
            if isinstance(scorer := cell.benchmark.scorer, LmEval):
                summary = summarise_lm_eval(cell.name, scorer, cell.marks, scored)
                scores = [grade.scores for _, grade in summary.graded]
                table = samples.with_columns(table, {"scores": scores})
                metrics[str(cell.name)] = [*map(asdict, summary.metrics)]
                rows += summary.results
                causes += summary.failures
            else:
                # A judge that fails takes nothing from the metrics that need none.
                rows += cell_results(cell, cell.benchmark.unjudged_metrics, scored)
            collected = replace(collected, table=table)
            if collected.is_large:
                large.append(partial(samples.write_samples, collected))
            else:
                lock.confirm()
                samples.write_samples(collected)
            causes += failures(cell.name, final)
            graded.append((cell, final))
        if large:
            lock.confirm()
            executor.map(large)
        rows += highlighting_gains(graded)
        rows += vlue_scores(graded)
        for metric, ablation in ablation_results(graded, judged=judgement is not None):
            if judgement and metric.judged:
                ablation = _by_judge(ablation, judgement, judgement.judge)
            rows += ablation
    results = Results(
        complete=not causes, results=manifest.with_steps(rows), failures=(*causes,), run=run.uri
    )
    return results, replace(manifest, models=models, metrics=metrics)


def mark_finished(run: Run, manifest: Manifest, results: Results, lock: RunLock) -> None:
    """Store the metrics and then the state, so that a complete run has all its files."""
    lock.confirm()
    runs.write_results(run, results)
    manifest = replace(manifest, state="complete" if results.complete else "incomplete")
    runs.write_manifest(run, replace(manifest, finished_at=now()))
    if results.complete:
        samples.delete_parts(run)


def _graded(items: Sequence[WorkItem], table: pa.Table) -> Graded:
    grades = samples.grades(table)
    return list(zip((item.sample for item in items), grades, strict=True))


def _with_question_scores(cell: Cell, items: Sequence[WorkItem], table: pa.Table) -> pa.Table:
    pairs = zip(_graded(items, table), samples.answers(table), strict=True)
    graded = [(sample, replace(grade, prediction=answer)) for (sample, grade), answer in pairs]
    scores = [grade.scores for _, grade in across_repeats(cell.benchmark, graded)]
    return samples.with_columns(table, {"scores": scores})


def _by_judge(results: Iterator[Result], judgement: Judgement, name: str) -> Iterator[Result]:
    for result in results:
        marks = tuple(dict.fromkeys(judgement.marks + result.marks))
        if result.flags.get(Flag.DISPUTED, 0) > _DISPUTES_BORNE * result.n:
            marks += ("doubtful_judge",)
        yield replace(result, judge=name, marks=marks)
