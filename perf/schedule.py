"""How full the replicas are kept, on the simulated engine.

Usage: python -m perf.schedule [REPLICAS ...]

Each job runs twice: with no history, and then with the lengths of that first run. The times are
those of a journal that the replicas keep, from the first request to the last reply.
"""

import asyncio
import heapq
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ray_eval
from perf.clusters import logical_nodes
from perf.workload import FIRST_MESSAGES, MIXED, chains, sums
from ray_eval.core.generation import Prompt, Reply, Sampling
from ray_eval.core.results import ReplicaTime
from ray_eval.engines.base import EngineConfig
from ray_eval.executor import pool
from ray_eval.executor.actors import ReplicaActor
from ray_eval.executor.replica import Ready

SLOTS = 64
SAMPLES_FOR_A_SLOT = 20
SECONDS_PER_TOKEN = 0.005
# As with a real engine, Ray Data is up by the time that it has started.
_START_SECONDS = 15
_SLOW = "replica-0"
_GPUS_A_NODE = 2


class Call(NamedTuple):
    began: float
    ended: float
    # The same for all calls of a sample.
    sample: int
    is_first: bool
    tokens: int


def journaled(folder: Path, replicas: int, slowdown: float) -> type[ReplicaActor]:
    class Journaled(ReplicaActor):
        async def begin(self, name: str, config: EngineConfig) -> Ready:
            self.journal: list[Call] = []
            self.file = folder / name
            pace = {"seconds_per_token": SECONDS_PER_TOKEN * (slowdown if name == _SLOW else 1)}
            ready = await super().begin(name, replace(config, args={**config.args, **pace}))
            # The ideal has all of them from the first moment.
            self.file.touch()
            while len(list(folder.iterdir())) < replicas:
                await asyncio.sleep(0.01)
            return ready

        async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
            began = time.time()
            reply = await super().generate(prompt, sampling)
            sample, is_first = hash(prompt[:FIRST_MESSAGES]), len(prompt) == FIRST_MESSAGES
            self.journal.append(
                Call(began, time.time(), sample, is_first, reply.completion_tokens or 0)
            )
            return reply

        async def rest(self) -> ReplicaTime:
            self.file.write_text(json.dumps(self.journal))
            return await super().rest()

    return Journaled


def busy_seconds(calls: pd.DataFrame, until: float) -> float:
    """Of one replica's slots, added up."""
    times = np.concatenate([calls.began, calls.ended]).clip(max=until)
    order = np.argsort(times, kind="stable")
    requests = np.repeat([1, -1], len(calls))[order].cumsum()
    return float(np.minimum(requests[:-1], SLOTS) @ np.diff(times[order]))


def without_overhead(seconds: Sequence[float], paces: Sequence[float]) -> float:
    """The end, if each sample in turn took the first free slot at once."""
    slots = [(0.0, pace) for _ in range(SLOTS) for pace in paces]
    heapq.heapify(slots)
    for length in seconds:
        free, pace = slots[0]
        heapq.heapreplace(slots, (free + length * pace, pace))
    return max(free for free, _ in slots)


def figures(folder: Path, paces: Sequence[float]) -> dict[str, Any]:
    journals = {it.name: json.loads(it.read_text()) for it in folder.iterdir()}
    calls = pd.concat(
        pd.DataFrame(rows, columns=Call._fields).assign(replica=name)
        for name, rows in journals.items()
    )
    start, last_start = calls.began.min(), calls.began[calls.is_first].max()
    busy = sum(busy_seconds(own, last_start) for _, own in calls.groupby("replica"))
    samples = calls.groupby(["replica", "sample"]).agg({"began": "min", "tokens": "sum"})
    lengths = list(samples.sort_values("began").tokens * SECONDS_PER_TOKEN)
    # No schedule can beat this.
    bound = max(sum(lengths) / sum(SLOTS / pace for pace in paces), max(lengths))
    on_slow = samples.index.get_level_values("replica") == _SLOW
    slowest = (samples.tokens * np.where(on_slow, paces[0], 1)).max() * SECONDS_PER_TOKEN
    seconds = calls.ended.max() - start
    return {
        "samples": len(lengths),
        "seconds": round(seconds, 1),
        "busy": f"{busy / (last_start - start) / SLOTS / len(paces):.1%}",
        "over the bound": round(seconds / bound, 3),
        "the slowest sample alone": round(slowest / bound, 3),
        "over the same order without overhead": round(
            seconds / without_overhead(lengths, paces), 3
        ),
    }


def measure(replicas: int, slowdown: float, folder: Path) -> None:
    args = {"max_num_seqs": SLOTS, "median_tokens": 148, "start_seconds": _START_SECONDS}
    model = {"model": "m", "engine": "simulated", "replicas": replicas, "engine_args": args}
    job = {"models": [model], "tasks": chains(), "sampling": {"max_tokens": 1536}}
    data = sums(folder / "data.jsonl", replicas * SLOTS * SAMPLES_FOR_A_SLOT // len(MIXED))
    for night in ("no history", "history"):
        (journals := folder / night).mkdir()
        pool.ReplicaActor = journaled(journals, replicas, slowdown)  # type: ignore[attr-defined]
        assert ray_eval.run(
            job, store=folder / "store", data=data, cache=False, quiet=True
        ).complete
        found = figures(journals, [slowdown, *[1] * (replicas - 1)])
        slow = f", one {slowdown:g}x slower" if slowdown > 1 else ""
        print(f"{replicas} replica(s){slow}, {night}: {json.dumps(found)}", flush=True)


def main(counts: Sequence[int]) -> None:
    for replicas, slowdown in [*((count, 1) for count in counts), (min(max(counts), 4), 3)]:
        nodes = [min(_GPUS_A_NODE, replicas - it) for it in range(0, replicas, _GPUS_A_NODE)]
        with logical_nodes(nodes), tempfile.TemporaryDirectory() as folder:
            measure(replicas, slowdown, Path(folder))


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [1, 4, 8])
