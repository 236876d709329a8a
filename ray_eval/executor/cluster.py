"""Joins a Ray cluster, or starts one here, and finds out what it has and how far it can grow."""

import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil
import ray
import yaml
from ray._private.utils import read_ray_address

from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError, explain
from ray_eval.core.plugins import PluginSource
from ray_eval.core.processes import STDERR, STDOUT, redirected
from ray_eval.engines.base import Software, software
from ray_eval.plan.models import Capacity
from ray_eval.store import Folder, Store, open_store

T = TypeVar("T")
Node = dict[str, Any]

_NODE_ID = "ray.io/node-id"
_HEAD = "node:__internal_head__"
_CONNECT_SECONDS = 10
_PROBE_SECONDS = 120
_SURVEYS = 5


class _NodeGoneError(InfrastructureError):
    pass


@contextmanager
def connected() -> Iterator[None]:
    """A connection that the caller has made is used as it is, and left open."""
    if ray.is_initialized():
        yield
        return
    _check_address()
    # Ray's core reports every restartable Ray Data actor as an error, though restarts work.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        # Ray's core writes straight to the file descriptors. What matters, it also raises.
        with Path(os.devnull).open("w") as nowhere, redirected(STDOUT, STDERR, to=nowhere.fileno()):
            # Workers' output, vLLM's included, stays in Ray's log files.
            ray.init(include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise InfrastructureError(
            f"cannot start or join Ray: {explain(error)} Check RAY_ADDRESS and the auth token."
        ) from error
    # Ray's own handler dumps a stack, as if a job that is stopped had crashed.
    if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        ray.shutdown()


def exists() -> bool:
    """Tell whether `connected` would join a cluster, and not start one."""
    return ray.is_initialized() or _address() not in (None, "", "local")


def _address() -> str | None:
    return os.environ.get("RAY_ADDRESS") or read_ray_address()


def _check_address() -> None:
    """Ray would try a dead address for many minutes."""
    address = _address()
    if not address or address in ("auto", "local"):
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdigit():
        raise InputError(
            f"RAY_ADDRESS is {address}, but the driver must run on the cluster. "
            "Use `ray job submit` or jobs/submit.py, or set RAY_ADDRESS=local to run here."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InfrastructureError(
            f"no Ray cluster answers at {address} ({error}). "
            "Start it, or set RAY_ADDRESS=local to run on this machine."
        ) from error


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def on_node(node: str) -> dict[str, str]:
    """Return the label selector of a node."""
    return {_NODE_ID: node}


def resources(
    store: Store, plugins: Collection[PluginSource] = ()
) -> tuple[Capacity, Software | None]:
    """The cluster at its largest, and the software where engines run if such a node is up."""
    # The node that is asked may be a spot node that has just gone.
    for _ in range(_SURVEYS - 1):
        with suppress(_NodeGoneError):
            return _survey(store, plugins)
    return _survey(store, plugins)


def _survey(store: Store, plugins: Collection[PluginSource]) -> tuple[Capacity, Software | None]:
    nodes = live_nodes()
    head = next(node for node in nodes if _HEAD in node["Resources"])
    with_gpus = [node for node in nodes if node["Resources"].get("GPU")]
    present = tuple(node["Resources"]["GPU"] for node in with_gpus)
    limits = _call_on(head, autoscaler_limits, ray.get_runtime_context().gcs_address)
    capacity = limits if limits and limits.gpus >= sum(present) else Capacity(present)

    # One worker stands for all. Replies are stored from there, with that node's credentials.
    worker = next(iter(with_gpus or [node for node in nodes if node is not head] or [head]))
    if not isinstance(store, Folder):
        _call_on(worker, _check_store, store.uri)
    for origin in plugins:
        _call_on(worker, _check_plugin, origin)
    return capacity, None if capacity.gpus and not with_gpus else _call_on(worker, software)


def _check_store(uri: str) -> None:
    open_store(uri).check()


def _check_plugin(origin: PluginSource) -> None:
    origin.load()


def _call_on(node: Node, function: Callable[..., T], *args: object) -> T:
    if node["NodeID"] == this_node():
        return function(*args)
    selector = on_node(node["NodeID"])
    task = ray.remote(function).options(num_cpus=0, label_selector=selector).remote(*args)
    where = f"on the node {node['NodeManagerAddress']}"
    deadline = time.monotonic() + _PROBE_SECONDS
    while not ray.wait([task], timeout=1)[0] and time.monotonic() < deadline:
        _check_alive(node)
    try:
        result: T = ray.get(task, timeout=1)
    except RayEvalError as error:
        cause = unwrap(error)
        raise type(cause)(f"{where}: {cause}") from None
    except ray.exceptions.RayError as error:
        _check_alive(node)
        kind = InputError if "ModuleNotFoundError" in str(error) else InfrastructureError
        raise kind(
            f"ray_eval cannot run {where}: {explain(error).splitlines()[-1]}. "
            "Install it, with its dependencies, on every node."
        ) from error
    return result


def _check_alive(node: Node) -> None:
    if all(node["NodeID"] != other["NodeID"] for other in live_nodes()):
        raise _NodeGoneError(f"the node {node['NodeManagerAddress']} has died. Run the job again.")


def live_nodes() -> list[Node]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def unwrap(error: BaseException) -> BaseException:
    """The exception that a task or an actor raised, without Ray's traceback around it."""
    return error.cause if isinstance(error, ray.exceptions.RayTaskError) else error


def node_cpus() -> int:
    """Count the CPUs of the node that this process is on."""
    node = next(node for node in live_nodes() if node["NodeID"] == this_node())
    return int(node["Resources"].get("CPU") or os.cpu_count() or 1)


_UNKNOWN = Capacity((), open_ended=True)
_STATUS_SECONDS = 30
_LINES_SHOWN = 3


def why_no_gpus() -> str:
    """Say what the cluster has, and what its autoscaler says of the nodes that it has asked for."""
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
    """Run `ray status`, which alone reads both versions of the autoscaler."""
    address = ray.get_runtime_context().gcs_address
    command = [sys.executable, "-m", "ray.scripts.scripts", "status", "-v", "--address", address]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, timeout=_STATUS_SECONDS
        ).stdout
    except subprocess.TimeoutExpired:
        return ""


def autoscaler_limits(gcs_address: str) -> Capacity | None:
    """Return how far the cluster can grow, or None if it cannot. Call this on the head node."""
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
    """Read a cluster launcher's file, in which `ray up` fills in each node type's resources."""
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
