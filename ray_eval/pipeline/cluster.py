"""Joins a Ray cluster, or starts one here, and finds out what it has."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray._private.utils import read_ray_address

from ray_eval.core.descriptors import STDERR, STDOUT, redirected
from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError, explain
from ray_eval.core.origins import Origin
from ray_eval.engines.requirements import Software, software
from ray_eval.job.placement import Capacity
from ray_eval.pipeline.autoscaler import autoscaler_limits
from ray_eval.store import open_store
from ray_eval.store.base import Store
from ray_eval.store.folder import Folder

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
    """Whether `connected` would join a cluster, and not start one."""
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


def on_driver_node() -> dict[str, str]:
    """A label selector. That node lasts as long as the job, which a spot worker may not."""
    return {_NODE_ID: ray.get_runtime_context().get_node_id()}


def survey(store: Store, plugins: Collection[Origin] = ()) -> tuple[Capacity, Software | None]:
    """The cluster at its largest, and the software where engines run if such a node is up."""
    # The node that is asked may be a spot node that has just gone.
    for _ in range(_SURVEYS - 1):
        with suppress(_NodeGoneError):
            return _survey(store, plugins)
    return _survey(store, plugins)


def _survey(store: Store, plugins: Collection[Origin]) -> tuple[Capacity, Software | None]:
    nodes = _nodes()
    head = next(node for node in nodes if _HEAD in node["Resources"])
    with_gpus = [node for node in nodes if node["Resources"].get("GPU")]
    present = tuple(node["Resources"]["GPU"] for node in with_gpus)
    limits = _call_on(head, autoscaler_limits, ray.get_runtime_context().gcs_address)
    capacity = limits if limits and limits.gpus >= sum(present) else Capacity(present)

    # One worker stands for all. Scorers write from there, with that node's credentials.
    worker = next(iter(with_gpus or [node for node in nodes if node is not head] or [head]))
    if not isinstance(store, Folder):
        _call_on(worker, _check_store, store.uri)
    for origin in plugins:
        _call_on(worker, _check_plugin, origin)
    return capacity, None if capacity.gpus and not with_gpus else _call_on(worker, software)


def _check_store(uri: str) -> None:
    open_store(uri).check()


def _check_plugin(origin: Origin) -> None:
    origin.load()


def _call_on(node: Node, function: Callable[..., T], *args: object) -> T:
    selector = {_NODE_ID: node["NodeID"]}
    if selector == on_driver_node():
        return function(*args)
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
    if all(node["NodeID"] != other["NodeID"] for other in _nodes()):
        raise _NodeGoneError(f"the node {node['NodeManagerAddress']} has died. Run the job again.")


def _nodes() -> list[Node]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def unwrap(error: BaseException) -> BaseException:
    """The exception that a task or an actor raised, without Ray's traceback around it."""
    return error.cause if isinstance(error, ray.exceptions.RayTaskError) else error


def node_cpus() -> int:
    """Of the node that this process is on."""
    here = ray.get_runtime_context().get_node_id()
    node = next(node for node in _nodes() if node["NodeID"] == here)
    return int(node["Resources"].get("CPU") or os.cpu_count() or 1)
