"""What ray_eval itself costs: whole runs on an engine that takes no time.

Usage: python -m perf.scale [SAMPLES ...]

Each run is a process of its own, timed from its start to its end, Ray and the report included. The
first size is then run again, with every reply in the cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ray_eval
from perf.workload import chains, sums

SIZES = (100_000, 1_000_000)
_MODELS, _CELLS = ("a", "b"), 5
_REPLY = "The sum is worked out by adding its terms. " * 12 + "\nFinal Answer: 7"


def run(store: Path, data: Path) -> None:
    args = {"reply": _REPLY, "seconds_per_token": 0, "max_num_seqs": 256}
    models = [{"model": name, "engine": "simulated", "engine_args": args} for name in _MODELS]
    results = ray_eval.run(
        {"models": models, "tasks": chains([1] * _CELLS)}, store=store, data=data
    )
    assert results.complete, results.failures


def measure(label: str, samples: int, folder: Path) -> float:
    data = sums(folder / "data.jsonl", samples // len(_MODELS) // _CELLS)
    began = time.monotonic()
    driver = subprocess.Popen([sys.executable, "-m", "perf.scale", "--run", folder / "store", data])
    _, status, usage = os.wait4(driver.pid, 0)
    seconds = time.monotonic() - began
    if status:
        sys.exit(f"The run failed, with the status {status}.")
    [timings] = ray_eval.show(folder / "store/latest").timings
    figures = {
        "seconds": round(seconds, 1),
        "samples/s": round(samples / seconds),
        "preparing": round(timings.preparing_seconds, 1),
        "finalising": round(timings.finalising_seconds, 1),
        "report and exit": round(seconds - timings.seconds, 1),
        "driver's peak MB": round(usage.ru_maxrss / 1024),
        "parts in the cache": len(list(folder.glob("store/cache/*/*/*"))),
    }
    print(f"{samples:,} {label}: {json.dumps(figures)}", flush=True)
    return seconds


def main(sizes: list[int]) -> None:
    seconds = []
    for samples in sizes:
        with tempfile.TemporaryDirectory() as folder:
            seconds.append(measure("generated", samples, Path(folder)))
            if len(seconds) == 1:
                measure("cached", samples, Path(folder))
    if len(sizes) > 1:
        print(
            f"{sizes[-1] / sizes[0]:g}x the samples took {seconds[-1] / seconds[0]:.1f}x the time"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        run(*map(Path, sys.argv[2:]))
    else:
        main([int(size) for size in sys.argv[1:] or SIZES])
