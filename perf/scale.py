"""What ray_eval itself costs, each figure beside its target.

Usage: python -m perf.scale [PART ...]

Engines are simulated and take no time, but `vllm` and `new_node` need vLLM's CPU build. Each run
is a process of its own, with Ray's start and the report. Let nothing else run meanwhile.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from subprocess import DEVNULL
from typing import Any, NamedTuple

import ray_eval
from perf.workload import chains, sums
from ray_eval.core.generation import Prompt, Reply, Sampling

_CELLS = 5
_REPLY = "The sum is worked out by adding its terms. " * 12 + "\nFinal Answer: 7"
_NO_OP = {"reply": _REPLY, "seconds_per_token": 0, "max_num_seqs": 256}
_LONG_CHARACTERS = 30_000
# A 7B model's pace on one H200, with replies of some hundred tokens.
_SAMPLES_A_GPU_SECOND = 64


class Figure(NamedTuple):
    what: str
    measured: str
    target: str = ""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: int


def short_job(replicas: int) -> dict[str, Any]:
    """Two models side by side, or one with that many replicas."""
    common = {"engine": "simulated", "engine_args": _NO_OP}
    models = [{"model": "a", "replicas": replicas}] if replicas else [{"model": it} for it in "ab"]
    return {"models": [it | common for it in models], "tasks": chains([1] * _CELLS)}


def long_job() -> dict[str, Any]:
    """Eight replies to each question, of words that compress no better than prose."""
    from ray_eval.executor import pool
    from ray_eval.executor.actors import ReplicaActor

    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(3000)]
    text = " ".join(chance.choices(words, k=1_500_000))

    class Wordy(ReplicaActor):
        async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
            reply = await super().generate(prompt, sampling)
            start = random.randrange(len(text) - _LONG_CHARACTERS)
            said = text[start : start + _LONG_CHARACTERS] + reply.text
            return replace(reply, text=said, completion_tokens=_LONG_CHARACTERS // 4)

    pool.ReplicaActor = Wordy  # type: ignore[attr-defined]
    model = {"model": "a", "engine": "simulated", "engine_args": _NO_OP}
    method = {"name": "self_consistency", "samples": 8}
    return {"models": [model], "tasks": [{"benchmarks": ["gsm8k"], "methods": [method]}]}


def run(kind: str, folder: str) -> None:
    job = long_job() if kind == "long" else short_job(int(kind))
    results = ray_eval.run(job, store=f"{folder}/store", data=f"{folder}/data.jsonl")
    assert results.complete, results.failures


def start_run(kind: object, questions: int, folder: Path) -> subprocess.Popen[bytes]:
    sums(folder / "data.jsonl", questions)
    return subprocess.Popen([sys.executable, "-m", "perf.scale", "--run", str(kind), folder])


def usage_of(process: subprocess.Popen[bytes]) -> Usage:
    """Wait for a process that has just started. The peak is its own, and no child's."""
    began, peak = time.monotonic(), 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *map(int, status.partition("VmHWM:")[2].split()[:1])])
        time.sleep(0.02)
    if ended[1]:
        sys.exit(f"{process.args!r} failed, with the status {ended[1]}.")
    return Usage(time.monotonic() - began, ended[2].ru_utime + ended[2].ru_stime, peak // 1024)


def by_process(folder: Path) -> Iterator[Figure]:
    from perf.clusters import GROWING, cpu_seconds, logical_nodes

    samples = 150_000
    for gpus in ([1] * 2, [2] * 4, [4] * 4):
        (own := folder / str(replicas := sum(gpus))).mkdir()
        with logical_nodes(gpus):
            driver, marks = start_run(replicas, samples // _CELLS, own), []
            # From when every process is at work, until shortly before the first runs dry.
            for share in (0.25, 0.9):
                while (stored := _stored(own)) < share * samples and driver.poll() is None:
                    time.sleep(0.5)
                marks.append((stored, cpu_seconds()))
            if driver.wait():
                sys.exit("The run failed.")
        (first, before), (last, after) = marks
        kinds = defaultdict(list)
        for pid, (kind, seconds) in after.items():
            kinds[kind].append((seconds - before.get(pid, ("", 0))[1]) * 1000 / (last - first))
        costs = {it: (sum if it in GROWING.values() else max)(kinds[it]) for it in sorted(kinds)}
        busiest = max(cost for kind, cost in costs.items() if kind not in GROWING.values())
        ceiling = 1000 / busiest
        where = f"{replicas} replicas on {len(gpus)} nodes"
        yield Figure(
            f"CPU ms a sample, {where}", ", ".join(f"{k} {it:.3f}" for k, it in costs.items())
        )
        yield Figure("  the busiest process that does not multiply", f"{busiest:.3f} ms", "0.06 ms")
        gpus_fed = ceiling / _SAMPLES_A_GPU_SECOND
        yield Figure("  the ceiling, derived", f"{ceiling:,.0f} samples/s, or {gpus_fed:,.0f} GPUs")


def _stored(folder: Path) -> int:
    """A part's name ends in the number of its replies."""
    names = (it.name.partition(".")[0] for it in folder.glob("store/cache/*/*/*.parquet"))
    return sum(int(name.rpartition("-")[2]) for name in names)


def no_op(folder: Path) -> Iterator[Figure]:
    for what, target in (("No-op engine, 100,000 samples", "2,000"), ("  all cached", "")):
        used = usage_of(start_run(0, 100_000 // 2 // _CELLS, folder))
        yield Figure(what, f"{100_000 / used.seconds:,.0f} samples/s", target)


def million(folder: Path) -> Iterator[Figure]:
    used = usage_of(start_run(0, 1_000_000 // 2 // _CELLS, folder))
    yield Figure("Driver's peak, a million short samples", f"{used.peak_mb:,} MB", "1,000 MB")
    yield Figure("  end to end", f"{1_000_000 / used.seconds:,.0f} samples/s", "2,000")


def long_replies(folder: Path) -> Iterator[Figure]:
    for what in ("Driver's peak, 8,500 samples x 8 x 30 kB", "  all cached"):
        used = usage_of(start_run("long", 8500, folder))
        yield Figure(what, f"{used.peak_mb:,} MB, in {used.seconds:.0f} s", "1,000 MB")
    command = [sys.executable, "-m", "ray_eval", "samples", f"{folder}/store/latest", "--limit=1"]
    used = usage_of(subprocess.Popen(command, stdout=DEVNULL))
    measured = f"{used.peak_mb} MB, {used.cpu_seconds:.1f} CPU s"
    yield Figure("`samples --limit 1` on it", measured, "300 MB, 2 s")


def five_samples(folder: Path) -> Iterator[Figure]:
    from perf.clusters import busy_seconds, cpu_seconds, logical_nodes

    command = [sys.executable, "-m", "ray_eval", "run", "--model=a", "--engine=simulated"]
    command += ["--benchmarks=demo", "--limit=5", "--no-cache", f"--store={folder}"]
    costs, by_kind = [], defaultdict[str, float](float)
    with logical_nodes([1]):
        for _ in range(6):
            began, before = time.monotonic(), busy_seconds()
            subprocess.run(command, stdout=DEVNULL, stderr=DEVNULL, check=True)
            after = busy_seconds()
            # What the cluster uses in as long a time at rest is not the job's.
            time.sleep(time.monotonic() - began)
            costs.append(2 * after - before - busy_seconds())
        # Once more, watched. A process counts as the last kind of which it was seen to be.
        seen = dict(start := cpu_seconds())
        with subprocess.Popen(command, stdout=DEVNULL, stderr=DEVNULL) as driver:
            while driver.poll() is None:
                seen |= cpu_seconds()
                time.sleep(0.05)
    for pid, (kind, seconds) in seen.items():
        by_kind[kind] += seconds - start.get(pid, ("", 0))[1]
    yield Figure("A five-sample job on a warm cluster", f"{median(costs[1:]):.1f} CPU s", "5 CPU s")
    yield Figure("  by process", ", ".join(f"{kind} {it:.1f}" for kind, it in by_kind.items()))


def store_age(_: Path) -> Iterator[Figure]:
    from perf.store_age import requests_with, s3_server

    with s3_server() as bucket:
        nights, gates = zip(
            *(requests_with(it, f"{bucket}/{it}") for it in (30, 100, 300)), strict=True
        )
    within = "the same, within 20%"
    yield Figure("Requests to S3 for `gate`, in 30, 100 and 300 runs", str(gates)[1:-1], within)
    yield Figure("  for a whole night", str(nights)[1:-1])


def vllm(folder: Path) -> Iterator[Figure]:
    from perf.race import against_bare

    generating, whole = against_bare(folder, runs=2)
    measured = f"{generating:.2f}x; {whole:.2f}x"
    yield Figure("CPU vLLM against `LLM()`: generating; whole job", measured, "1.05x; 1.2x")


def new_node(folder: Path) -> Iterator[Figure]:
    from perf.checkpoints import number_tokenizer, random_checkpoint

    tokenizer = str(number_tokenizer(folder / "tokenizer", 1000))
    model = random_checkpoint(folder / "model", tokenizer, "tiny", seed=0)
    command = [sys.executable, "-m", "ray_eval", "run", "--local", "--no-cache", "--engine=vllm"]
    command += [f"--model={model}", "--benchmarks=demo", f"--store={folder}/store"]
    command += ["sampling.max_tokens=4", "models.0.engine_args.dtype=float32"]
    # Every cache of ours, of vLLM and of torch is below these.
    caches = dict.fromkeys(("RAY_EVAL_CACHE", "XDG_CACHE_HOME", "TMPDIR"), f"{folder}/node")
    starts = []
    for _ in range(2):
        (folder / "node").mkdir()
        usage_of(subprocess.Popen(command, stdout=DEVNULL, env=os.environ | caches))
        [timings] = ray_eval.show(folder / "store/latest").timings
        starts.append(f"{timings.models[0].replicas[0].start_seconds:.0f} s")
        shutil.rmtree(folder / "node")
    yield Figure("CPU vLLM's start on a new node: first; later nights", "; ".join(starts))


PARTS: dict[str, Callable[[Path], Iterator[Figure]]] = {
    it.__name__: it
    for it in (by_process, no_op, long_replies, million, five_samples, vllm, new_node, store_age)
}


def main(names: list[str]) -> None:
    if strange := set(names) - PARTS.keys():
        sys.exit(f"There is no part {min(strange)}. Choose from: {', '.join(PARTS)}.")
    for name in names or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for what, measured, target in PARTS[name](Path(folder)):
                print(f"{what:<52}{measured}{f'  (target: {target})' * bool(target)}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        run(*sys.argv[2:])
    else:
        main(sys.argv[1:])
