"""Checks ray_eval on one GPU, offline, in about 12 minutes. Exits 1 if anything fails.

Usage: python -m perf.gpu [--size tiny]
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil

from perf.gpu_steps import STEPS

# By step, what it has measured.
Figures = Mapping[str, Any]
Verdict = tuple[bool, str]

# Of what an engine took, the share that may still be in use when the next one starts.
_LEFT_OVER = 0.1
# How far a log-probability may be from transformers', in bfloat16 and in float32.
_TOLERANCES = {"1b": 0.2, "tiny": 0.001}


def verdicts(found: Figures, ratio: float, tolerance: float) -> list[tuple[str, bool, str]]:
    checks: dict[str, Callable[[], Verdict]] = {
        "defaults": lambda: _defaults(found["night"], found["bare"]),
        "generation": lambda: _generation(found["night"], found["bare"], ratio),
        "swap": lambda: _swap(found["night"]),
        "memory": lambda: _memory(found["night"]),
        "half GPUs": lambda: _halves(found["halves"]),
        "log-likelihood": lambda: _likelihood(found["halves"], tolerance),
    }
    lines = []
    for name, check in checks.items():
        try:
            lines.append((name, *check()))
        except KeyError:
            lines.append((name, False, "not measured"))
    return lines


def _defaults(night: Figures, bare: Figures) -> Verdict:
    words = "{:,} sequences, {:,} tokens a step and a window of {:,}"
    said = f"{words.format(*night['limits'])}; LLM() has {words.format(*bare['limits'])}"
    return night["limits"] == bare["limits"], said


def _generation(night: Figures, bare: Figures, most: float) -> Verdict:
    ours, theirs = (it["tokens"] / it["generating_seconds"] for it in (night, bare))
    said = f"{ours:,.0f} tokens/s against LLM()'s {theirs:,.0f}, over {night['tokens']:,} tokens"
    return theirs / ours <= most, f"{said}: {theirs / ours:.2f} times as long, of at most {most:g}"


def _swap(night: Figures) -> Verdict:
    said = ", ".join(f"{start} {seconds:.1f} s" for start, seconds in night["starts"])
    return sorted(start for start, _ in night["starts"]) == ["fresh", "swap", "trial"], said


def _memory(night: Figures) -> Verdict:
    before, during, between = (it / 2**20 for it in night["memory"][:3])
    said = f"{before:,.0f} MiB in use at first, {during:,.0f} with a model, {between:,.0f} after it"
    return between - before < _LEFT_OVER * (during - before), said


def _halves(halves: Figures) -> Verdict:
    shares = list(halves["samples"].values())
    said = f"replicas on one GPU answered {' and '.join(map(str, shares))} samples"
    return len(shares) == 2, said


def _likelihood(halves: Figures, tolerance: float) -> Verdict:
    said = (
        f"{halves['options']} options, after up to {halves['longest']:,} tokens, are within "
        f"{halves['gap']:.1e} of transformers', of at most {tolerance:g}"
    )
    return halves["gap"] <= tolerance, said


def run_step(name: str, size: str, folder: Path, seconds: float) -> Figures | None:
    """In a process of its own, so that it leaves nothing on the GPU. None if it fails."""
    print(f"{time.strftime('%X')} {name}", file=sys.stderr)
    command = [sys.executable, "-m", "perf.gpu_steps", name, size, str(folder)]
    environment = os.environ | {"RAY_EVAL_CACHE": str(folder / "cache")}
    with (log := folder / f"{name}.log").open("w") as output:
        step = psutil.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        if step.wait(max(seconds, 0)) == 0:
            return dict(json.loads((folder / f"{name}.json").read_text()))
        print(f"{name} failed:\n{log.read_text()[-4000:]}", file=sys.stderr)
    except psutil.TimeoutExpired:
        for process in (*step.children(recursive=True), step):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        print(f"{name} ran out of time:\n{log.read_text()[-4000:]}", file=sys.stderr)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=_TOLERANCES, default="1b", help="tiny is for the CPU")
    parser.add_argument("--minutes", type=float, default=20, help="when to stop")
    parser.add_argument("--ratio", type=float, default=1.25, help="most time, over LLM()'s")
    parser.add_argument("--keep", type=Path, help="a new folder for the logs, runs and checkpoints")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True)
    began, found = time.monotonic(), {}
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as folder:
        for name in STEPS:
            left = 60 * options.minutes - (time.monotonic() - began)
            figures = run_step(name, options.size, Path(folder).resolve(), left)
            if figures is not None:
                found[name] = figures
            elif name == "checkpoints":
                break
    minutes = (time.monotonic() - began) / 60
    lines = verdicts(found, options.ratio, _TOLERANCES[options.size])
    lines.append(
        ("time", minutes < options.minutes, f"{minutes:.1f} of {options.minutes:g} minutes")
    )
    for name, passed, said in lines:
        print(f"{'pass' if passed else 'FAIL'}  {name}: {said}")
    return not all(passed for _, passed, _ in lines)


if __name__ == "__main__":
    sys.exit(main())
