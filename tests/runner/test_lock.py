"""One driver at a time, and what `status` makes of each."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

import ray_eval
from ray_eval import InfrastructureError
from ray_eval.core.progress import Progress
from ray_eval.runner.lock import locked
from ray_eval.runner.manifest import choose_run
from ray_eval.store import heartbeats, open_store
from ray_eval.store.heartbeats import Heartbeat
from ray_eval.store.runs import Run, read_manifest, write_manifest
from tests.support.jobs import ROOT, command
from tests.support.servers import wait_until

MANIFEST = read_manifest(
    Run(open_store(str(ROOT / "tests/stores/release-0.1.0-demo")), "unfinished")
)
PROGRESS = Progress("m", "2 replicas", 100, 10, 30, 1, 0, 1.0, "row 7 \x1b[2J broke")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(heartbeats, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr("ray_eval.runner.lock._POLL_SECONDS", 0.05)


@pytest.fixture(params=["folder", "s3"])
def run(request, tmp_path):
    uri = str(tmp_path) if request.param == "folder" else request.getfixturevalue("bucket")
    run = Run(open_store(uri), "r")
    write_manifest(run, MANIFEST)
    return run


@pytest.fixture
def reporter():
    said = []
    return SimpleNamespace(say=said.append, update=lambda _: None, said=said)


def elsewhere(**changes):
    beat = Heartbeat(driver="3-abc", host="far", pid=1, machine="another", at=time.time())
    return replace(beat, **changes)


def test_drivers_that_start_together_take_turns(run, reporter):
    inside, most = [], []

    def drive(number):
        with locked(run, reporter) as lock:
            inside.append(number)
            time.sleep(0.2)
            lock.confirm()
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(5) as threads:
        list(threads.map(drive, range(5)))
    assert (most, heartbeats.drivers(run)) == ([1] * 5, [])
    assert "waiting until it ends" in reporter.said[0]


def test_a_claim_that_is_withdrawn_takes_nothing_from_the_holder(run, reporter, monkeypatch):
    def confirm_and_give_up(run, driver):
        assert heartbeats.turn(driver) == 8
        lock.confirm()
        raise TimeoutError

    with locked(run, reporter) as lock, monkeypatch.context() as late:
        # The second driver looked before the holder came, and saw a claim that has gone since.
        late.setattr("ray_eval.runner.lock._outwait", lambda *_: ["7-abc"])
        late.setattr(heartbeats, "delete", confirm_and_give_up)
        with pytest.raises(TimeoutError), locked(run, reporter):
            pass


def test_a_driver_holds_the_run_before_its_first_beat(run, reporter, monkeypatch):
    monkeypatch.setattr(heartbeats, "BEAT_SECONDS", 99)
    monkeypatch.setattr(heartbeats, "SILENCE_SECONDS", 0)
    with locked(run, reporter) as first:
        [delayed] = heartbeats.read_all(run)
        with locked(run, reporter) as second:
            heartbeats.write(run, delayed)
            second.confirm()
            with pytest.raises(InfrastructureError, match="taken over"):
                first.confirm()


def test_a_driver_that_was_given_up_for_dead_stops_and_undoes_nothing(run, reporter):
    with locked(run, reporter) as lock:
        heartbeats.write(run, successor := elsewhere())
        with pytest.raises(InfrastructureError, match="taken over"):
            wait_until(lambda: lock.update([]), "the driver to notice")
    assert heartbeats.read_all(run) == [successor]


def test_a_beat_that_lands_after_another_has_finished_wins_nothing_back(run, reporter):
    with locked(run, reporter) as lock:
        write_manifest(run, replace(MANIFEST, state="complete"))
        with pytest.raises(InfrastructureError, match="taken over"):
            lock.confirm()


def test_a_folder_that_was_away_is_not_taken_for_another_driver(tmp_path, reporter, monkeypatch):
    monkeypatch.setattr(heartbeats, "BEAT_SECONDS", 99)
    write_manifest(run := Run(open_store(str(tmp_path / "store")), "r"), MANIFEST)
    with locked(run, reporter) as lock:
        (tmp_path / "store").rename(tmp_path / "away")
        with pytest.raises(InfrastructureError, match="check the store's mount"):
            lock.confirm()
        (tmp_path / "away").rename(tmp_path / "store")
        lock.confirm()


@pytest.mark.parametrize("content", [b"", b'{"format": 1}'])
def test_a_damaged_heartbeat_is_a_dead_driver(run, reporter, content):
    run.store.put(run.key("drivers/1-abc.json"), content)
    assert ray_eval.status(run.uri).state == "dead"
    with locked(run, reporter):
        assert ray_eval.status(run.uri).state == "running"


@pytest.mark.parametrize(
    ("model", "use_cache", "hours", "resumed"),
    [
        ({"engine": "openai"}, True, 11, True),
        ({"engine": "openai"}, True, 13, False),
        ({"engine": "openai", "revision": "1"}, True, 999, True),
        ({"engine": "vllm"}, False, 13, False),
    ],
)
def test_replies_that_no_other_run_may_use_are_not_resumed_for_ever(
    tmp_path, model, use_cache, hours, resumed
):
    manifest = replace(
        MANIFEST, job={"models": [model]}, use_cache=use_cache, started_at="2020-01-01T00:00+00:00"
    )
    write_manifest(run := Run(open_store(str(tmp_path)), "r"), manifest)
    heartbeats.write(run, elsewhere(at=time.time() - hours * 3600))
    # Runs that this release cannot read are not in the way.
    run.store.put("runs/newer/run.json", b'{"format": 2}')
    run.store.put("runs/damaged/run.json", b'{"format": 1}')
    assert (choose_run(run.store, None, manifest) == run) == resumed


def test_a_silent_driver_is_outwaited_though_its_clock_is_ahead(run, reporter, monkeypatch):
    monkeypatch.setattr(heartbeats, "SILENCE_SECONDS", 0.3)
    heartbeats.write(run, elsewhere(at=time.time() + 3600))
    with locked(run, reporter):
        assert [*map(heartbeats.turn, heartbeats.drivers(run))] == [4]
    assert "held by process 1 on far" in reporter.said[0]


def test_status_tells_a_running_driver_from_a_dead_one(run):
    def state(**changes):
        heartbeats.write(run, elsewhere(**changes))
        return ray_eval.status(f"{run.store.uri}/latest").state

    assert ray_eval.status(run.uri).state == "dead"
    assert (state(), state(at=time.time() - 31)) == ("running", "dead")
    gone = subprocess.Popen([sys.executable, "-c", ""])
    gone.wait()
    assert state(pid=gone.pid) == "running"
    assert state(pid=gone.pid, machine=heartbeats.this_machine()) == "dead"


@pytest.mark.parametrize(
    ("error", "state"), [(KeyboardInterrupt, "interrupted"), (InfrastructureError, "failed")]
)
def test_status_has_the_progress_and_the_ending(run, reporter, error, state):
    with suppress(error), locked(run, reporter) as lock:
        lock.update([PROGRESS])
        [model] = wait_until(lambda: ray_eval.status(run.uri).models, "a heartbeat")
        lock.say("m: replica-0 is lost")
        raise error("the cause")
    assert (model.state, model.answered, model.failed, model.total) == ("2 replicas", 40, 1, 100)
    ended = ray_eval.status(run.uri)
    assert (ended.state, ended.models[0].state) == (state, "stopped")
    assert ("the cause" in ended.failures) == (state == "failed")

    shown = command("status", run.uri)
    assert (shown.returncode, shown.stderr) == (3, "")
    assert shown.stdout.startswith(f"{run.uri}: {state}.")
    assert "m: row 7 \\x1b[2J broke" in shown.stdout
    assert "m: replica-0 is lost" in shown.stdout


def test_a_run_that_never_began_leaves_nothing(tmp_path, reporter):
    with pytest.raises(ZeroDivisionError), locked(Run(open_store(str(tmp_path)), "r"), reporter):
        _ = 1 / 0
    assert not list(tmp_path.iterdir())
