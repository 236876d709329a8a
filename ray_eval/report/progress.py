"""Progress on standard error: bars on a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ray_eval.core.results import Progress, ProgressReporter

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
    if model.generated and model.seconds:
        pace = model.generated / model.seconds
        figures.append(f"{pace:,.1f} samples/s")
        if model.tokens:
            figures.append(f"{model.tokens / model.seconds:,.0f} tok/s")
        if 0 < model.share_done < 1 and not model.ended:
            left = model.seconds * (1 - model.share_done) / model.share_done
            figures.append(f"{timedelta(seconds=round(left))} left")
    return figures
