"""What only a run in one process does."""

import asyncio
import json
import os
import signal
import sys

import pandas as pd
import psutil
import pynvml
import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError
from ray_eval.executor import writer
from ray_eval.executor.replica import Replica
from ray_eval.store import cache
from tests.support.jobs import command, counts, job, simulated, stored_json
from tests.support.own import values
from tests.support.plugins import SOURCE, plugged
from tests.support.servers import is_gone, process, wait_until


def run_file(spec, folder, *arguments, **options):
    (folder / "job.yaml").write_text(json.dumps(spec))
    return command("run", "job.yaml", *arguments, cwd=folder, **options)


def test_it_needs_no_ray_and_keeps_standard_output_for_json(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ray'] = None")
    noisy = SOURCE.replace("self.plus = plus", "self.plus = plus; os.system('echo noise')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    spec = plugged(tmp_path, f"import os\n{noisy}")
    done = run_file(spec, tmp_path, "--local", "--json", env=environment)
    assert (done.returncode, "noise" in done.stderr) == (0, True), done.stderr
    assert json.loads(done.stdout)["results"][0]["value"] == 50
    assert run_file(spec, tmp_path, "--local", "--dry-run", env=environment).returncode == 0
    assert command("rescore", "results/latest", "--local", cwd=tmp_path, env=environment).stdout


@pytest.mark.parametrize(
    ("line", "asked", "shown"),
    [
        ("        return [reply]", "reply.text", "'Final Answer: 0'"),
        ("        return Reply(", "self.plus + 40", "40"),
        ('        return {"near"', "gold, miss", "('0', 0)"),
    ],
    ids=["method", "engine", "scorer"],
)
def test_a_plug_in_stops_at_a_breakpoint(tmp_path, line, asked, shown):
    spec = plugged(tmp_path, SOURCE.replace(line, f"        breakpoint()\n{line}"))
    spec["tasks"] = [{"benchmarks": [{"name": "doubles", "count": 1}], "methods": ["again"]}]
    done = run_file(spec, tmp_path, "--local", input=f"p {asked}\ncontinue\n" * 2)
    assert done.returncode == 0, done.stderr
    assert f"(Pdb) {shown}\n" in done.stderr


def test_a_plug_in_scorer_has_the_main_thread_and_no_event_loop_as_on_ray(tmp_path):
    uses = "asyncio.run(asyncio.sleep(0)); signal.signal(signal.SIGUSR1, signal.SIG_DFL); miss ="
    spec = plugged(tmp_path, f"import asyncio, signal\n{SOURCE.replace('miss =', uses)}")
    assert values(ray_eval.run(spec, store=tmp_path, local=True))["near"] == 50


def test_it_runs_where_an_event_loop_is_running_as_in_a_notebook(run):
    async def cell():
        return run()

    assert asyncio.run(cell()).complete


def test_one_engine_is_closed_before_the_next_starts(run, replica):
    @replica
    class Noting(Replica):
        async def start(self, config):
            events.append(f"start {config.model}")
            engine = await super().start(config)

            async def close():
                await asyncio.sleep(0.2)
                events.append(f"close {config.model}")

            engine.close = close
            return engine

    events = []
    # The last reply of `a` ends its engine, and `b` has other settings.
    results = run(simulated("a", args={"die_on": "is 0 plus"}), simulated("b"), rows=1)
    assert [*map(counts, results.results)] == [{"error": 1}, {"ok": 1}]
    assert events == ["start a", "close a"] * 3 + ["start b", "close b"]


def test_a_plug_in_engine_with_no_close_is_let_go_before_the_next_is_made(tmp_path):
    alone = "assert not ALIVE; ALIVE.add(self); self.cycle = self; self.plus = plus"
    source = f"import weakref\nALIVE = weakref.WeakSet()\n{SOURCE}"
    models = [{"model": name, "engine": "echo"} for name in "ab"]
    spec = plugged(tmp_path, source.replace("self.plus = plus", alone), models=models)
    assert ray_eval.run(spec, store=tmp_path, local=True).complete


def test_a_start_that_never_ends_is_not_tried_again_beside_itself(run):
    results = run(
        simulated("stuck", args={"start_seconds": 600}),
        simulated(),
        keys={"timeouts": {"start": 1}},
    )
    assert [result.n for result in results.results] == [0, 20]
    assert [it.start for it in results.timings[0].models[0].replicas] == ["unfinished"]


def test_an_interrupt_stores_the_replies_that_were_waiting_to_be_written(
    run, replica, tmp_path, monkeypatch
):
    @replica
    class Interrupted(Replica):
        async def generate(self, prompt, sampling):
            if "is 3 plus" in prompt[-1].content:
                await asyncio.sleep(0.5)
                os.kill(os.getpid(), signal.SIGUSR1)
                await asyncio.Event().wait()
            return await super().generate(prompt, sampling)

    monkeypatch.setattr(writer, "FLUSH_SECONDS", 600)
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run(run_id="r")
    signal.signal(signal.SIGUSR1, usual)
    assert len(pd.read_parquet(tmp_path / "store/cache")) == 19
    assert ray_eval.status(tmp_path / "store/runs/r").state == "interrupted"


def test_a_plug_ins_stuck_threads_hold_up_neither_the_store_nor_the_deadline(tmp_path):
    stuck = "await asyncio.to_thread(time.sleep, 999 * (number > 9))\n        return Reply("
    source = f"import asyncio, time\n{SOURCE.replace('return Reply(', stuck)}"
    spec = plugged(tmp_path, source, deadline=6)
    spec["tasks"] = [{"benchmarks": [{"name": "doubles", "count": 300}]}]
    assert run_file(spec, tmp_path, "--local", "--run-id", "r").returncode == 3
    assert counts(ray_eval.show(tmp_path / "results/runs/r").results[0]) == {"ok": 10, "error": 290}


@pytest.mark.parametrize("line", ["return [reply]", "return Reply(", 'return {"near"'])
def test_a_plug_in_that_exits_fails_its_sample_and_is_named(tmp_path, line):
    spec = plugged(tmp_path, SOURCE.replace(line, f"raise SystemExit(1)\n        {line}"))
    [failure] = ray_eval.run(spec, store=tmp_path, local=True).failures
    assert "mine.py failed: SystemExit: 1 (line" in failure


def test_an_engines_processes_end_when_the_run_is_killed(tmp_path):
    pid = tmp_path / "pid"
    serve = f"p = Popen(['sleep', '600']); time.sleep(2); Path({str(pid)!r}).write_text(str(p.pid))"
    source = SOURCE.replace("self.plus = plus", f"{serve}; time.sleep(600)")
    imports = "import time\nfrom pathlib import Path\nfrom subprocess import Popen\n"
    (tmp_path / "job.yaml").write_text(json.dumps(plugged(tmp_path, imports + source)))
    words = ["-m", "ray_eval", "run", tmp_path / "job.yaml", "--local", "--store", tmp_path]
    with process([sys.executable, *words], tmp_path / "log") as driver:
        server = psutil.Process(int(wait_until(lambda: pid.exists() and pid.read_text(), "it")))
        driver.kill()
        wait_until(lambda: is_gone(server), "the engine's process to end", 30)


def test_a_store_that_fails_ends_the_run_with_its_cause(run, monkeypatch):
    def write_part(*_):
        raise InfrastructureError("the disk is full")

    monkeypatch.setattr(cache, "write_part", write_part)
    with pytest.raises(InfrastructureError, match=r"^the disk is full"):
        run(rows=300)


@pytest.fixture
def four_gpus(monkeypatch):
    """As NVIDIA's driver would report them."""
    for name, answer in {"nvmlInit": None, "nvmlShutdown": None, "nvmlDeviceGetCount": 4}.items():
        monkeypatch.setattr(pynvml, name, lambda answer=answer: answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("visible", "count"), [("0,2", 2), ("", 0), ("-1", 0), ("1,-1,2", 1), ("GPU-8f6a", 1)]
)
def test_a_replica_must_fit_the_visible_gpus(run, four_gpus, monkeypatch, visible, count):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(InputError, match=rf"needs 4 GPU\(s\), and this machine has {count}\."):
        run(simulated(args={"tensor_parallel_size": 4}))


def test_a_model_has_one_replica_however_many_it_asks_for(run, four_gpus):
    results = run(simulated(args={"tensor_parallel_size": 4}, replicas=8))
    assert stored_json(results.run, "run.json")["models"]["sim"]["gpus"] == 4
    assert len(results.timings[0].models[0].replicas) == 1


def test_a_dry_run_asks_a_cluster_that_is_named_and_starts_none(tmp_path, four_gpus, monkeypatch):
    with pytest.raises(InfrastructureError, match="no Ray cluster answers"):
        ray_eval.dry_run(job(), store=tmp_path)
    monkeypatch.delenv("RAY_ADDRESS")
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    assert ray_eval.dry_run(job(), store=tmp_path).cells[0].samples == 6
    with pytest.raises(InputError, match="at most 4 GPUs"):
        ray_eval.dry_run(job(simulated(replicas=8)), store=tmp_path)
