"""Runs scorers and other work on the store's files as Ray tasks, on the nodes that are up.

The tasks ask for no resources, so they can neither make an autoscaler add a node nor wait for
one. They are counted here instead, for all of the job's models together.
"""

import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_eval.core.errors import InfrastructureError, RayEvalError, explain
from ray_eval.core.processes import CORES
from ray_eval.executor.cluster import live_nodes, this_node, unwrap
from ray_eval.store import Folder, Store

_TRIES = 4
_SURVEY_SECONDS = 5
# A node runs this many, or else all but one of its CPUs' worth, and half if it has GPUs.
_LEAST_TASKS = 2
# A new worker costs seconds, so their number doubles only once tasks have waited that long.
_PATIENCE_SECONDS = 2


@dataclass(eq=False)
class _Task:
    function: Callable[..., object]
    arguments: tuple[object, ...]
    on_driver_node: bool
    outcome: Future[None] = field(default_factory=Future)
    tries: int = 0


class Workers:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Why a node could not use the store, once one could not.
        self.refusal = ""
        self._driver = this_node()
        # The tasks that wait, by whether they must run on the driver's node.
        self._queues: dict[bool, deque[_Task]] = {True: deque(), False: deque()}
        self._running: dict[Any, tuple[_Task, str]] = {}
        self._most_running = 1
        # When no task last waited, or more were last allowed to run.
        self._waiting_since = time.monotonic()
        self._nodes: dict[str, dict[str, float]] = {}
        self._surveyed_at = -float("inf")
        self._reaches: dict[str, Any] = {self._driver: True}
        # A file by which a node can tell that its folder of that name is the driver's.
        self._mark = ""

    def submit(
        self, function: Callable[..., object], *arguments: object, on_driver_node: bool = False
    ) -> Future[None]:
        self._queues[on_driver_node].append(task := _Task(function, arguments, on_driver_node))
        return task.outcome

    def work_for(self, seconds: float, with_replicas: Collection[str] = ()) -> None:
        """Start tasks as others end. A node with GPUs gets some only while it has replicas."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._start_tasks(with_replicas)
            if not self._running:
                return time.sleep(left)
            for call in ray.wait(list(self._running), timeout=left)[0]:
                self._settle(call)
        return None

    def reaches_store(self, node: str) -> bool | None:
        """Tell whether the node can use the store, or return None while that is being found out."""
        if node not in self._reaches:
            if isinstance(self._store, Folder) and not self._mark:
                self._mark = f".{uuid.uuid4().hex}.tmp"
                self._store.put(self._mark, b"")
            self._reaches[node] = _start(node, _try_store, self._store, self._mark)
        if not isinstance(found := self._reaches[node], bool):
            if not ray.wait([found], timeout=0)[0]:
                return None
            try:
                ray.get(found)
                self._reaches[node] = True
            except RayError as error:
                self._reaches[node] = False
                if isinstance(error, RayTaskError):
                    self.refusal = self.refusal or explain(unwrap(error))
        return bool(self._reaches[node])

    def close(self) -> None:
        for call in self._running:
            ray.cancel(call, force=True)
        if self._mark:
            with suppress(RayEvalError):
                self._store.delete(self._mark)

    def _start_tasks(self, with_replicas: Collection[str]) -> None:
        bound, free = self._queues[True], self._queues[False]
        if not (bound or free):
            self._waiting_since = time.monotonic()
            return
        if time.monotonic() - self._waiting_since > _PATIENCE_SECONDS:
            self._most_running = max(2 * len(self._running), self._most_running)
            self._waiting_since = time.monotonic()
        for node in islice(self._room(with_replicas), self._most_running - len(self._running)):
            if not (queue := bound if bound and node == self._driver else free):
                return
            task = queue.popleft()
            if task.tries or task.outcome.set_running_or_notify_cancel():
                task.tries += 1
                self._running[_start(node, task.function, *task.arguments)] = task, node

    def _room(self, with_replicas: Collection[str]) -> Iterator[str]:
        """Give a node for each task that may start. They fill up in turn, so few processes do."""
        if time.monotonic() - self._surveyed_at > _SURVEY_SECONDS:
            self._nodes = {node["NodeID"]: node["Resources"] for node in live_nodes()}
            self._surveyed_at = time.monotonic()
        running = Counter(node for _, node in self._running.values())
        for node in sorted(self._nodes, key=lambda it: it != self._driver):
            resources = self._nodes[node]
            is_in_use = node == self._driver or node in with_replicas or not resources.get("GPU")
            if is_in_use and self.reaches_store(node):
                # A head often offers Ray none of its CPUs.
                cpus = int(resources.get("CPU", CORES if node == self._driver else 0))
                most = max(cpus // 2 if resources.get("GPU") else cpus - 1, _LEAST_TASKS)
                yield from [node] * (most - running[node])

    def _settle(self, call: Any) -> None:
        task, node = self._running.pop(call)
        failure: BaseException | None = None
        try:
            ray.get(call)
        except RayTaskError as error:
            failure = unwrap(error)
        except RayError as error:
            if task.tries < _TRIES:
                # Its node may be gone, though Ray has yet to say so. The driver's is not.
                task.on_driver_node |= node != self._driver
                self._queues[task.on_driver_node].appendleft(task)
                return
            failure = InfrastructureError(f"a worker keeps dying: {explain(error)}")
        if failure:
            task.outcome.set_exception(failure)
        else:
            task.outcome.set_result(None)


@ray.remote(num_cpus=0, max_retries=0)
def _ray_eval_task(function: Callable[..., object], *arguments: object) -> object:
    return function(*arguments)


def _start(node: str, function: Callable[..., object], *arguments: object) -> Any:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return _ray_eval_task.options(scheduling_strategy=there).remote(function, *arguments)


def _try_store(store: Store, mark: str) -> None:
    store.check()
    if mark and store.get(mark) is None:
        raise InfrastructureError(f"{store.uri} is not shared with it.")
