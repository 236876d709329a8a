"""Where scorer tasks run, on a CPU head and two nodes with GPUs."""

import os
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from ray_eval import InfrastructureError, InputError
from ray_eval.executor.cluster import live_nodes, this_node
from ray_eval.executor.workers import Workers
from ray_eval.store import Folder
from tests.support.shared_cluster import FOUR_GPUS

pytestmark = FOUR_GPUS


@pytest.fixture
def workers(tmp_path):
    with closing(Workers(Folder(tmp_path))) as workers:
        yield workers
    assert not list(tmp_path.glob(".*"))


def finish(workers, tasks, nodes=()):
    while not all(task.done() for task in tasks):
        workers.work_for(0.05, nodes)


def test_scorers_grow_with_the_backlog_onto_nodes_that_have_replicas(workers, tmp_path):
    def meet(others):
        """Ends only once that many tasks have begun."""
        (tmp_path / f"{others}-{this_node()}-{os.getpid()}-{time.time()}").touch()
        while len(list(tmp_path.glob(f"{others}-*"))) < others:
            time.sleep(0.05)

    def nodes_of(others):
        return Counter(it.name.split("-")[1] for it in tmp_path.glob(f"{others}-*"))

    used, _ = (node["NodeID"] for node in live_nodes() if node["Resources"].get("GPU"))
    finish(workers, [workers.submit(meet, 1)], [used])
    finish(workers, [workers.submit(meet, 2) for _ in range(9)])
    finish(workers, [workers.submit(meet, 4) for _ in range(4)], [used])
    finish(workers, [workers.submit(meet, 0, on_driver_node=True) for _ in range(9)], [used])
    head = this_node()
    assert [*map(nodes_of, (1, 2, 4, 0))] == [{head: 1}, {head: 9}, {head: 2, used: 2}, {head: 9}]


def test_a_task_whose_worker_dies_is_tried_again_and_one_that_raises_is_not(workers, tmp_path):
    def die(name, times):
        with (tmp_path / name).open("a") as file:
            file.write("x")
        if len((tmp_path / name).read_text()) <= times:
            os._exit(1)
        if name == "raising":
            raise InputError("no")

    tasks = [workers.submit(die, *it) for it in (("once", 1), ("always", 9), ("raising", 0))]
    finish(workers, tasks)
    assert [type(it.exception()) for it in tasks] == [type(None), InfrastructureError, InputError]
    assert [len((tmp_path / it).read_text()) for it in ("once", "always", "raising")] == [2, 4, 1]


def test_a_node_with_another_folder_of_the_stores_name_does_not_reach_the_store():
    def reaches(store):
        with closing(Workers(store)) as workers:
            while (found := workers.reaches_store(node)) is None:
                time.sleep(0.05)
            return found

    class Unshared(Folder):
        def get(self, key):
            return super().get(key) if this_node() != node else None

    node = next(node["NodeID"] for node in live_nodes() if node["NodeID"] != this_node())
    folder = Path.home() / "shared"
    assert (reaches(Folder(folder)), reaches(Unshared(folder))) == (True, False)
