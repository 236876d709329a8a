"""How far a cluster can grow, and why it has not. Ray has no call for either."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from ray_eval.job.placement import Capacity

_UNKNOWN = Capacity((), open_ended=True)
_STATUS_SECONDS = 30
_LINES_SHOWN = 3


def why_no_gpus() -> str:
    """What the cluster has, and what its autoscaler says of the nodes that it has asked for."""
    total, free = (it.get("GPU", 0) for it in (ray.cluster_resources(), ray.available_resources()))
    said = [f"The cluster has {total:g} GPU(s), of which {free:g} are free."]
    status = _ray_status()
    for heading, words in (("Recent failures", "The autoscaler failed"), ("Pending", "Starting")):
        section = re.search(rf"^{heading}:\n((?: .*\n)+)", status, re.MULTILINE)
        lines = [line.strip() for line in section[1].splitlines()] if section else []
        if lines := [line for line in lines if not line.startswith("(no ")]:
            said.append(f"{words}: {'; '.join(lines[:_LINES_SHOWN]).rstrip('.')}.")
    return " ".join([*said, "See `ray status -v` on the head."])


def _ray_status() -> str:
    """The command, since it alone reads both versions of the autoscaler."""
    address = ray.get_runtime_context().gcs_address
    command = [sys.executable, "-m", "ray.scripts.scripts", "status", "-v", "--address", address]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, timeout=_STATUS_SECONDS
        ).stdout
    except subprocess.TimeoutExpired:
        return ""


def autoscaler_limits(gcs_address: str) -> Capacity | None:
    """None for a cluster of fixed size. It must be called on the head node."""
    options = _monitor_options(gcs_address)
    if options is None:
        # KubeRay starts the head without a monitor when its autoscaler runs in a sidecar.
        return _UNKNOWN if "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ else None
    if "--autoscaling-config" not in options:
        return None
    try:
        config = Path(options["--autoscaling-config"]).expanduser().read_bytes()
        return capacity_of(yaml.safe_load(config))
    except (OSError, yaml.YAMLError):
        return _UNKNOWN


def capacity_of(config: dict[str, Any]) -> Capacity:
    """From a cluster launcher's file. `ray up` fills in each node type's resources."""
    types = config.get("available_node_types")
    if not types or "max_workers" not in config:
        return _UNKNOWN
    most = config["max_workers"]
    workers = [
        gpus
        for kind in types.values()
        for gpus in [kind.get("resources", {}).get("GPU", 0)] * kind.get("max_workers", most)
    ]
    head = types[config["head_node_type"]].get("resources", {}).get("GPU", 0)
    return Capacity(tuple(filter(None, [head, *sorted(workers, reverse=True)[:most]])))


def _monitor_options(gcs_address: str) -> dict[str, str] | None:
    """The command line of this cluster's monitor, the process that does the autoscaling."""
    port = gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if any(Path(word).name == "monitor.py" for word in words):
            options = dict(word.split("=", 1) for word in words if "=" in word)
            if options.get("--gcs-address", "").endswith(f":{port}"):
                return options
    return None
