"""Finds the golds that no reply can match, by giving each to the scorer as a reply."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from ray_eval.core.benchmark import Benchmark
from ray_eval.core.cell import Flag, Status
from ray_eval.core.generation import Reply
from ray_eval.core.sample import Sample, texts
from ray_eval.scoring.grading import grade

_LISTED = 20


def with_bad_golds_marked(
    benchmark: Benchmark, samples: Sequence[Sample], known: dict[Hashable, bool] | None = None
) -> list[Sample]:
    """`known` keeps the outcomes, so that a gold is tried once however often a job has it."""
    # Only a plug-in's author knows how a reply to it looks, and a judge needs no gold.
    if benchmark.scored_by_plugin or not benchmark.unjudged_metrics:
        return list(samples)
    outcomes = {} if known is None else known

    def is_bad(sample: Sample) -> bool:
        problem = sample.problem
        # Spans and tags are read against the text that they mark, which has a heading.
        key = (
            benchmark.name,
            str(sample.gold),
            problem.options,
            problem.heading and problem.question,
        )
        if key not in outcomes:
            outcomes[key] = not _can_be_right(benchmark, sample)
        return outcomes[key]

    return [replace(it, bad_gold=True) if is_bad(it) else it for it in samples]


def bad_golds_warning(label: str, samples: Sequence[Sample]) -> str:
    """Empty if there are none."""
    bad = [f"id {it.id}: {str(it.gold)[:60]!r}" for it in samples if it.bad_gold]
    more = [f"and {len(bad) - _LISTED:,} more"] if bad[_LISTED:] else []
    summary = (
        f"{len(bad):,} gold(s) of {label} do not score as right when given as the reply. They are "
        f"counted under the flag `{Flag.BAD_GOLD}`. If the data is yours, mend them or choose "
        "another scorer."
    )
    return "\n  ".join([summary, *bad[:_LISTED], *more]) if bad else ""


def _can_be_right(benchmark: Benchmark, sample: Sample) -> bool:
    metric = benchmark.test_metric
    grades = (grade(benchmark, sample, [reply]) for reply in _replies(benchmark, sample))
    return any(
        it.status == Status.OK
        and (it.scores[metric.name] if metric else it.prediction == sample.gold)
        for it in grades
    )


def _replies(benchmark: Benchmark, sample: Sample) -> Iterator[Reply]:
    yield Reply.announcing(spelled := benchmark.spell(sample))
    yield Reply(rf"\boxed{{{spelled}}}", "stop")
    # Any of a gold's aliases will do.
    yield from map(Reply.announcing, texts(sample.gold)[1:])
