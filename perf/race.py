"""Times ray_eval beside other ways of making the same requests, on one GPU or none.

Usage: python -m perf.race [--engine vllm --size 7b] ...
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import ray_eval
from perf.checkpoints import SHAPES, random_checkpoint
from perf.rivals import Finish, Heat, Request
from perf.workload import sums
from ray_eval.report.tables import print_table

RIVALS = ("bare", "staged", "ray_data_llm", "lm_eval")
_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_ON_CPU = {"dtype": "float32", "enforce_eager": True}
# By size: the engine's arguments, the rows of each cell, the median length and the limit.
# No batch limit is set, so that each way runs with what its users get by default.
SETTINGS: dict[str, tuple[dict[str, Any], int, int, int]] = {
    "7b": ({}, 160, 148, 1536),
    "1b": ({}, 160, 148, 1536),
    "small": (_ON_CPU, 20, 32, 332),
    "tiny": (_ON_CPU, 4, 8, 64),
}
# A 7B model on an H200 in outline: a start takes nearly twice as long as the generation.
_SIMULATED = {"max_num_seqs": 1024, "seconds_per_token": 0.012, "median_tokens": 20_000}
_SIMULATED |= {"start_seconds": 45, "swap_seconds": 3}


@dataclass(frozen=True)
class Time:
    # Of the whole process.
    seconds: float
    finish: Finish


def timed(rival: str, heat: Heat, folder: Path) -> Time:
    (file := folder / "heat.json").write_text(json.dumps(asdict(heat)))
    print(f"{time.strftime('%X')} {rival}: {', '.join(heat.checkpoints)}", file=sys.stderr)
    # ray_eval notes the hashes of files, but a real night's checkpoints are new to it.
    shutil.rmtree(folder / "cache/hashes", ignore_errors=True)
    environment = os.environ | {"RAY_EVAL_CACHE": str(folder / "cache")}
    began = time.monotonic()
    with (log := folder / f"{rival}.log").open("w") as output:
        command = [sys.executable, "-m", "perf.rivals", rival, str(file)]
        if subprocess.run(command, stdout=output, stderr=output, env=environment).returncode:
            raise ChildProcessError(f"{rival} failed:\n{log.read_text()[-3000:]}")
    return Time(time.monotonic() - began, Finish(**json.loads(file.read_text())))


def requests_of(run: str, checkpoint: str) -> list[Request]:
    table = pq.read_table(f"{run}/samples", columns=["model", "method", "calls"])
    rows = [row for row in table.to_pylist() if row["model"] == checkpoint]
    return [
        {
            "cell": row["method"],
            "step": step,
            "messages": call["prompt"],
            "tokens": call["reply"]["completion_tokens"],
        }
        for row in sorted(rows, key=lambda row: row["method"])
        for step, call in enumerate(row["calls"])
    ]


def replayed(rival: str, heat: Heat, run: str, names: Sequence[str], folder: Path) -> list[Time]:
    """Started once for each checkpoint."""
    heats = (
        replace(heat, checkpoints={name: heat.checkpoints[name]}, requests=requests_of(run, name))
        for name in names
    )
    return [timed(rival, it, folder) for it in heats]


def race_matrix(heat: Heat, rivals: Sequence[str], folder: Path) -> None:
    # Other names, and so other lengths. This also warms the machine, as an earlier night would.
    yesterday = {f"old-{name}": it for name, it in list(heat.checkpoints.items())[:2]}
    timed("ours", replace(heat, checkpoints=yesterday), folder)
    first = timed("ours", replace(heat, store=str(folder / "empty")), folder)
    later = timed("ours", heat, folder)
    times = {"ray_eval, first night": [first], "ray_eval, with history": [later]}
    for rival in (it for it in ("bare", "staged") if it in rivals):
        times[rival] = replayed(rival, heat, later.finish.run, list(heat.checkpoints), folder)
    show(f"{len(heat.checkpoints)} checkpoint(s), eight cells of {heat.rows} rows", times)
    for night in (first, later):
        [timings] = ray_eval.show(night.finish.run).timings
        replicas = (it for model in timings.models for it in model.replicas)
        print("starts:", ", ".join(f"{it.start} {it.start_seconds:.1f} s" for it in replicas))


def race_one(title: str, heat: Heat, rivals: Sequence[str], folder: Path) -> None:
    name = next(iter(heat.checkpoints))
    heat = replace(heat, checkpoints={name: heat.checkpoints[name]}, store=str(folder / title))
    times = {"ray_eval, first night": [first := timed("ours", heat, folder)]}
    for rival in rivals:
        try:
            times[rival] = replayed(rival, heat, first.finish.run, [name], folder)
        except ChildProcessError as error:
            print(error)
    show(f"One checkpoint, {title}", times)


def show(title: str, times: dict[str, list[Time]]) -> None:
    """Ratios are to the last of ray_eval's rows: above 1 is slower."""
    whole = {name: sum(it.seconds for it in own) for name, own in times.items()}
    generating = {
        name: sum(it.finish.generating_seconds or 0 for it in own) for name, own in times.items()
    }
    ours = [name for name in times if name.startswith("ray_eval")][-1]
    rows = [
        {
            "": name,
            "tokens": f"{sum(it.finish.tokens for it in own):,}",
            "generating": f"{generating[name]:.1f} s" if generating[name] else "-",
            "ratio": f"{generating[name] / generating[ours]:.2f}" if generating[name] else "-",
            "whole": f"{whole[name]:.1f} s",
            "ratio ": f"{whole[name] / whole[ours]:.2f}",
        }
        for name, own in times.items()
    ]
    print(f"\n{title}")
    print_table(rows, right=list(rows[0])[1:])
    sys.stdout.flush()


def checkpoints(options: argparse.Namespace, folder: Path) -> dict[str, str]:
    names = [f"step-{number}" for number in range(options.checkpoints)]
    if options.engine == "simulated":
        return {name: name for name in names}
    # In another process, so that this one keeps off the GPU.
    with ProcessPoolExecutor(1, get_context("spawn")) as maker:
        made = (
            maker.submit(random_checkpoint, folder / name, options.tokenizer, options.size, seed)
            for seed, name in enumerate(names)
        )
        return {name: str(it.result()) for name, it in zip(names, made, strict=True)}


def against_bare(folder: Path, runs: int) -> tuple[float, float]:
    """Return the medians of our time over the bare script's: generating, and the whole job.

    It is one small checkpoint on the CPU, with the history of another. The questions are GSM8K's if
    RAY_EVAL_TEST_DATA names a mirror.
    """
    options = argparse.Namespace(engine="vllm", size="small", checkpoints=1, tokenizer=_TOKENIZER)
    args, rows, median_tokens, limit = SETTINGS["small"]
    data = os.environ.get("RAY_EVAL_TEST_DATA") or str(sums(folder / "sums.jsonl", 1319))
    [(name, address)] = checkpoints(options, folder).items()
    heat = Heat("vllm", args, {name: address}, data, rows, median_tokens, limit, f"{folder}/store")
    timed("ours", replace(heat, checkpoints={"old": address}), folder)
    shutil.copytree(folder / "store", folder / "history")
    ratios = []
    for number in range(runs):
        store = shutil.copytree(folder / "history", folder / f"night-{number}")
        ours = timed("ours", replace(heat, store=str(store)), folder)
        [bare] = replayed("bare", heat, ours.finish.run, [name], folder)
        generating = [it.finish.generating_seconds or 0 for it in (ours, bare)]
        show(f"Run {number + 1}", {"ray_eval": [ours], "bare": [bare]})
        ratios.append((generating[0] / generating[1], ours.seconds / bare.seconds))
    return statistics.median(it for it, _ in ratios), statistics.median(it for _, it in ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", choices=("simulated", "vllm"), default="simulated")
    parser.add_argument("--size", choices=SHAPES, default="7b", help="small and tiny suit the CPU")
    parser.add_argument("--checkpoints", type=int, default=6)
    parser.add_argument("--tokenizer", default=_TOKENIZER)
    parser.add_argument("--data", help="GSM8K's test.jsonl; by default, made-up sums")
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=RIVALS)
    parser.add_argument("--engine-args", type=json.loads, default={}, help="JSON, to be added")
    options = parser.parse_args()
    args, rows, median, limit = SETTINGS[options.size]
    args = (args if options.engine == "vllm" else _SIMULATED) | options.engine_args
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = options.data or str(sums(folder / "sums.jsonl", 1319))
        models = checkpoints(options, folder)
        heat = Heat(options.engine, args, models, data, rows, median, limit, f"{folder}/store")
        if {"bare", "staged"}.intersection(options.rivals):
            race_matrix(heat, options.rivals, folder)
        if options.engine == "vllm" and "ray_data_llm" in options.rivals:
            race_one("eight cells", heat, ["ray_data_llm"], folder)
        if options.engine == "vllm" and "lm_eval" in options.rivals:
            usual = replace(heat, rows=8 * rows, median=None, limit=2 * median)
            race_one("GSM8K", usual, ["lm_eval"], folder)


if __name__ == "__main__":
    main()
