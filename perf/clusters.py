"""A Ray cluster of several logical nodes on this machine, and the CPU time of its processes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from unittest.mock import patch

import psutil
from ray.cluster_utils import Cluster

# The kind of a process, by a word of its command line. There are more of these in a larger cluster.
GROWING = {
    "GenerateActor": "generate actors",
    "ReplicaActor": "replicas",
    "ray_eval.scorers.process": "scorers",
    "ray_eval_task": "scorers",
    "ray::IDLE": "scorers",
}
# Of these there is one for each node, or one in all.
FIXED = {
    "scale --run": "driver",
    "ray_eval run": "driver",
    "gcs_server": "GCS",
    "raylet/raylet": "raylet",
}


@contextmanager
def logical_nodes(gpus: Sequence[int]) -> Iterator[str]:
    """Start a head, and a node with each number of logical GPUs. RAY_ADDRESS then names it."""
    memory = {"object_store_memory": 500 * 2**20, "num_cpus": 2}
    cluster = Cluster(True, head_node_args={**memory, "include_dashboard": False})
    try:
        for count in gpus:
            cluster.add_node(num_gpus=count, **memory)  # type: ignore[arg-type]
        with patch.dict(os.environ, RAY_ADDRESS=cluster.address):
            yield cluster.address
    finally:
        cluster.shutdown()  # type: ignore[no-untyped-call]


def cpu_seconds() -> dict[int, tuple[str, float]]:
    """Return the kind and the CPU time of each process below this one."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            words, times = " ".join(process.cmdline()), process.cpu_times()
            # A raylet's command line holds those of the workers that it starts.
            kinds = (kind for word, kind in (FIXED | GROWING).items() if word in words)
            if words:
                found[process.pid] = next(kinds, "Ray's others"), times.user + times.system
    return found


def busy_seconds() -> float:
    """Return the CPU time that the whole machine has used."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)
