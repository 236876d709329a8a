"""The measurements measure what they say. Their figures are no test's business."""

import subprocess
import sys

import pandas as pd

from perf import schedule


def test_busy_slots_and_the_schedule_without_overhead(monkeypatch):
    monkeypatch.setattr(schedule, "SLOTS", 2)
    calls = pd.DataFrame({"began": [0, 0, 1, 6], "ended": [4, 2, 3, 9]})
    assert schedule.busy_seconds(calls, until=7) == 2 * 3 + 1 + 1
    assert schedule.without_overhead([1, 1, 4], [1]) == 5
    assert schedule.without_overhead([4, 1, 1], [1]) == 4
    assert schedule.without_overhead([2, 2, 1, 1, 1], [1, 3]) == 3


def test_every_rival_in_the_race_generates_the_same_tokens():
    quick = '{"seconds_per_token": 0.0001, "start_seconds": 0, "swap_seconds": 0}'
    options = ["--size", "tiny", "--checkpoints", "1", "--engine-args", quick]
    done = subprocess.run(
        [sys.executable, "-m", "perf.race", *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    rows = [line.removeprefix("ray_eval, ").split() for line in done.stdout.splitlines()[4:8]]
    assert [row[0] for row in rows] == ["first", "with", "bare", "staged"]
    assert len({row[-7] for row in rows}) == 1
