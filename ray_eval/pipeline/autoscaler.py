"""How far a cluster can grow. Ray has no call for this, so it is read on the head node."""

import os
from pathlib import Path
from typing import Any

import psutil
import yaml

from ray_eval.job.placement import Capacity

_UNKNOWN = Capacity((), open_ended=True)


def autoscaler_limits(gcs_address: str) -> Capacity | None:
    """None for a cluster of fixed size."""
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
