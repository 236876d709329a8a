"""Where a run's time went, for a terminal."""

from collections.abc import Iterator, Sequence

from ray_eval.core.timings import ModelTime, Timings
from ray_eval.report.tables import print_table

_FIGURES = ("cached", "start-up", "generating", "idle", "slots busy", "tokens/s")


def print_timings(attempts: Sequence[Timings]) -> None:
    for number, attempt in enumerate(attempts, 1):
        print(
            f"\n{f'Attempt {number}' if len(attempts) > 1 else 'Time'}: {attempt.seconds:,.0f} s, "
            f"of which {attempt.preparing_seconds:,.0f} s preparing and "
            f"{attempt.finalising_seconds:,.0f} s finalising"
        )
        if rows := [row for model in attempt.models for row in _rows(model)]:
            print_table(rows, right=_FIGURES)


def _rows(model: ModelTime) -> Iterator[dict[str, str]]:
    blank = dict.fromkeys(("model", "cached", "replica", "start", *_FIGURES), "")
    heading = {"model": model.model, "cached": f"{model.cached:,}/{model.samples:,}"}
    if not model.replicas:
        yield blank | heading
    for it in model.replicas:
        yield {
            **blank,
            **(heading if it is model.replicas[0] else {}),
            "replica": it.replica,
            "start": it.start,
            "start-up": f"{it.start_seconds:,.1f} s",
            "generating": f"{it.generating_seconds:,.1f} s",
            "idle": f"{it.idle_seconds:,.1f} s",
            "slots busy": f"{it.slots_busy:.0%}",
            "tokens/s": f"{it.tokens_per_second:,.0f}",
        }
