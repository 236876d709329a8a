import io

from rich.console import Console
from rich.live import Live

from ray_eval.core.progress import Progress
from ray_eval.report import terminal

HALFWAY = Progress("[b]ig", "2 replicas", 1000, 100, 400, 0, 80_000, 20.0, share_done=0.8)


def test_a_terminal_shows_a_bar_with_rates_and_time_left():
    screen = io.StringIO()
    with Live(console=Console(file=screen, force_terminal=True, width=120)) as live:
        terminal.Bars(live).update([HALFWAY])
    for text in ("[b]ig", "━", "500/1,000", "20.0 samples/s", "4,000 tok/s", "0:00:05 left"):
        assert text in screen.getvalue()


def test_a_log_gets_a_line_only_now_and_then(monkeypatch):
    file, clock = io.StringIO(), [0]
    monkeypatch.setattr(terminal.time, "monotonic", lambda: clock[0])
    log = terminal.Log(Console(file=file))
    for clock[0] in range(100):
        log.update([HALFWAY])
    assert file.getvalue().count("\n") == file.getvalue().count("[b]ig: 500/1,000") == 3
