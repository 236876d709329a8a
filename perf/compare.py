"""How long `ray-eval compare` takes on 108 cells of 3,000 rows, start-up included.

Usage: python -m perf.compare FOLDER [DATA]

The data is real and the replies are made up. The runs are kept in FOLDER, since they take
far longer to make than to compare.
"""

import json
import subprocess
import sys
import time
from multiprocessing import Pool
from pathlib import Path

from perf.stores import guesser, job_of, scripted_run

ROWS = 3000
# Between them: exact tests, clusters, token F1 and span F1, and twelve metrics.
BENCHMARKS = [
    {"name": "gsm8k", "split": "train"},
    "race_high",
    "nq",
    {"name": "vihos", "split": "train"},
]
MODELS = [f"model-{number}" for number in range(108 // len(BENCHMARKS))]
SKILLS = {"base": 0.7, "candidate": 0.67}


def made(folder: Path, run_id: str, data: str | None) -> str:
    if not (folder / "runs" / run_id / "metrics.json").exists():
        answer = guesser(lambda cell: SKILLS[run_id], seed=run_id)
        job = job_of(MODELS, [{"benchmarks": BENCHMARKS}])
        scripted_run(job, answer, folder, run_id, data=data, limit=ROWS)
    return str(folder / "runs" / run_id)


def main(folder: str, data: str | None = None) -> None:
    with Pool(len(SKILLS)) as pool:
        runs = pool.starmap(made, [(Path(folder), run_id, data) for run_id in SKILLS])
    for _ in range(3):
        started = time.perf_counter()
        command = [sys.executable, "-m", "ray_eval", "compare", *runs, "--json"]
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        seconds, found = time.perf_counter() - started, json.loads(printed)["comparisons"]
        rows = [it["n"] for it in found if it["primary"]]
        print(f"{seconds:.1f} s: {len(found)} metrics of {len(rows)} cells, {sum(rows):,} rows")


if __name__ == "__main__":
    main(*sys.argv[1:])
