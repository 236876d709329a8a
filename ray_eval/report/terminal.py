"""Prints progress, dry runs, statuses, timings, histories and the cache."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from rich.console import Console
from rich.filesize import decimal
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ray_eval.core.progress import Progress, ProgressReporter
from ray_eval.core.results import (
    CellPreview,
    History,
    HistoryPoint,
    ModelTime,
    Preview,
    RunStatus,
    State,
    Timings,
)
from ray_eval.methods.lm_eval import LmEvalRequests
from ray_eval.report.tables import explained_marks, inert, metric_label, print_table, result_row
from ray_eval.store.cache import CacheEntry

_LOG_SECONDS = 30


class Log:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._due = time.monotonic() + _LOG_SECONDS
        self._ended: set[str] = set()

    def say(self, event: str) -> None:
        self._console.print(Text(f"{time.strftime('%H:%M:%S')} {event}"), soft_wrap=True)

    def update(self, models: Sequence[Progress]) -> None:
        due = time.monotonic() >= self._due
        if due:
            self._due = time.monotonic() + _LOG_SECONDS
        for model in models:
            if model.model not in self._ended and (due or model.ended):
                self.say(f"{model.model}: {', '.join(filter(None, _figures(model)))}")
            if model.ended:
                self._ended.add(model.model)


class Bars(Log):
    def __init__(self, live: Live) -> None:
        super().__init__(live.console)
        self._live = live

    def update(self, models: Sequence[Progress]) -> None:
        grid = Table.grid(padding=(0, 2), expand=True)
        grid.add_column(no_wrap=True, max_width=self._console.width // 4)
        grid.add_column(ratio=1)
        grid.add_column(no_wrap=True)
        for model in models:
            figures = "  ".join(filter(None, _figures(model)))
            grid.add_row(Text(model.model), ProgressBar(model.total, model.done), Text(figures))
        self._live.update(grid)


@contextmanager
def reporting(*, quiet: bool, bars: bool = True) -> Iterator[ProgressReporter]:
    """Bars would draw over a debugger's prompt, and over what an engine in this process logs."""
    console = Console(stderr=True, quiet=quiet)
    if not (bars and console.is_interactive):
        yield Log(console)
        return
    with Live(console=console, redirect_stdout=False) as live:
        yield Bars(live)


def _figures(model: Progress) -> list[str]:
    figures = [f"{model.done:,}/{model.total:,}", model.state]
    if model.failed:
        figures.append(f"{model.failed:,} failed")
    if pace := model.samples_per_second:
        figures.append(f"{pace:,.1f} samples/s")
        if model.tokens:
            figures.append(f"{model.tokens / model.seconds:,.0f} tok/s")
    if model.seconds_left is not None:
        figures.append(f"{_clock(model.seconds_left)} left")
    return figures


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=max(round(seconds), 0)))


_PREVIEW_FIGURES = (
    "samples",
    "stored",
    "prompt tokens",
    "longest",
    "window",
    "over window",
    "max_tokens",
)


def print_preview(preview: Preview) -> None:
    """The prompts come first, so that the totals are what stays on the screen."""
    askers = defaultdict(list)
    for cell in preview.cells:
        askers[cell.prompt].append(str(cell.cell))
    if preview.judge_prompt:
        askers[preview.judge_prompt].append(f"judge {preview.judge}")
    for prompt, names in askers.items():
        print(inert("".join(f"=== {name}\n" for name in names) + prompt), end="\n\n")
    print_table([*map(_preview_row, preview.cells)], right=_PREVIEW_FIGURES)

    samples = sum(cell.samples for cell in preview.cells)
    stored = sum(cell.stored for cell in preview.cells)
    lines = [f"{samples:,} samples: {stored:,} stored, {samples - stored:,} to generate."]
    for is_cut, fate in ((False, "be too_long"), (True, "lose their start, as in lm-eval")):
        cells = (it for it in preview.cells if (it.method == LmEvalRequests.name) == is_cut)
        if over := sum(cell.over_window or 0 for cell in cells):
            lines.append(f"{over:,} prompts do not fit their model's window, and would {fate}.")
    if preview.judge_calls:
        lines.append(
            f"The judge {preview.judge} would read at most {preview.judge_calls:,} replies."
        )
    lines.append(f"A trial write to {preview.store} was read back and deleted.")
    lines.append(
        f"It would resume {preview.resumes}." if preview.resumes else "It would begin a new run."
    )
    print("", *map(inert, [*lines, *(f"note: {note}" for note in preview.notes)]), sep="\n")


def _preview_row(cell: CellPreview) -> dict[str, str]:
    def shown(figure: int | None, *, counted: bool = False) -> str:
        return "-" if figure is None else f"{'~' * (counted and not cell.exact)}{figure:,}"

    return {
        **asdict(cell.cell),
        "samples": shown(cell.samples),
        "stored": shown(cell.stored),
        "prompt tokens": shown(cell.prompt_tokens, counted=True),
        "longest": shown(cell.longest_prompt, counted=True),
        "window": shown(cell.window),
        "over window": shown(cell.over_window, counted=True),
        "max_tokens": shown(cell.max_tokens),
    }


_MEANINGS: dict[State, str] = {
    "dead": "Its driver stopped without a word.",
    "interrupted": "Its driver was told to stop.",
    "failed": "Mend the cause below.",
    "incomplete": "Some samples are unscored.",
}


def print_status(status: RunStatus) -> None:
    print(f"{status.run}: {status.state}.")
    if meaning := _MEANINGS.get(status.state):
        origin = status.rescored_from
        print(
            meaning,
            f"Rescore {origin} again." if origin else "Run the same job again to finish it.",
        )
    if status.rescored_from:
        print(f"a rescoring of {status.rescored_from}")
    print(f"started {_when(status.started_at)}")
    if status.finished_at:
        print(f"finished {_when(status.finished_at)}")
    if status.heard_at:
        print(inert(f"last heard from {_when(status.heard_at)}, by {status.driver}"))
        if status.state == "dead":
            print("The counts are as of then, and the store may hold more.")
    if status.models:
        rows = [
            {
                "model": model.model,
                "state": model.state,
                "answered": f"{model.answered:,}",
                "failed": f"{model.failed:,}",
                "total": f"{model.total:,}",
                "samples/s": f"{pace:,.1f}" if (pace := model.samples_per_second) else "",
                "time left": "" if model.seconds_left is None else _clock(model.seconds_left),
            }
            for model in status.models
        ]
        print()
        print_table(rows, right=("answered", "failed", "total", "samples/s", "time left"))
    for title, lines in (("Failures", status.failures), ("Latest events", status.events)):
        if lines:
            print("", title, *map(inert, lines), sep="\n")


def _when(iso: str) -> str:
    moment = datetime.fromisoformat(iso)
    ago = _clock((datetime.now(UTC) - moment).total_seconds())
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC ({ago} ago)"


_TIME_FIGURES = ("cached", "start-up", "generating", "idle", "slots busy", "tokens/s")


def print_timings(attempts: Sequence[Timings]) -> None:
    for number, attempt in enumerate(attempts, 1):
        print(
            f"\n{f'Attempt {number}' if len(attempts) > 1 else 'Time'}: {attempt.seconds:,.0f} s, "
            f"of which {attempt.preparing_seconds:,.0f} s preparing and "
            f"{attempt.finalising_seconds:,.0f} s finalising"
        )
        if rows := [row for model in attempt.models for row in _rows(model)]:
            print_table(rows, right=_TIME_FIGURES)


def _rows(model: ModelTime) -> Iterator[dict[str, str]]:
    blank = dict.fromkeys(("model", "cached", "replica", "start", *_TIME_FIGURES), "")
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


_SHOWN = ("model", "value", "95% CI", "n", "statuses", "judge", "marks")


def print_history(history: History) -> None:
    series = defaultdict(list)
    for it in history.points:
        subset = "" if it.subset == "all" else f" [{it.subset}]"
        series[f"{it.cell.column}{subset}: {metric_label(it)}"].append(it)
    for title, points in series.items():
        print(inert(title))
        print_table([_history_row(repeats) for repeats in _folded(points)], right=("value", "n"))
        print()
    marks = {mark for it in history.points for mark in it.marks}
    for line in [*explained_marks(marks), *history.notes]:
        print(inert(line))


def _folded(points: Sequence[HistoryPoint]) -> list[list[HistoryPoint]]:
    """A baseline is in every night's run, with the same replies."""
    rows: list[list[HistoryPoint]] = []
    latest: dict[str, list[HistoryPoint]] = {}
    for it in points:
        row = latest.get(it.model)
        if row and not it.changed and _outcome(row[0]) == _outcome(it):
            row.append(it)
        else:
            latest[it.model] = [it]
            rows.append(latest[it.model])
    return rows


def _outcome(point: HistoryPoint) -> object:
    return point.model_key, point.value, point.counts


def _history_row(repeats: Sequence[HistoryPoint]) -> dict[str, str]:
    first, *again = repeats
    shown = result_row(first)
    return {
        "started (UTC)": first.started_at[:16].replace("T", " "),
        "run": first.run,
        **{name: shown[name] for name in _SHOWN},
        "changed": ", ".join(first.changed),
        "the same in": f"{len(again):,} more, up to {again[-1].run}" if again else "",
    }


def print_cache(entries: Sequence[CacheEntry], fate: str, hint: str) -> None:
    rows = [
        {
            "names": ", ".join(entry.names),
            "key": entry.key,
            "files": f"{entry.parts:,}",
            "size": decimal(entry.bytes),
            "last used": entry.last_used[:16].replace("T", " "),
            "needed by": ", ".join(entry.needed_by),
        }
        for entry in entries
    ]
    if rows:
        print_table(rows, right=("files", "size"))
    parts, size = sum(it.parts for it in entries), sum(it.bytes for it in entries)
    print(f"{fate}: {decimal(size)} in {parts:,} file(s). {hint}".rstrip())
