"""The Ray cluster that tests share, and the marks that ask for it."""

from contextlib import ExitStack

import pytest

from tests.support.servers import ray_cluster

# A CPU head, and a node for each number of logical GPUs.
ONE_GPU = pytest.mark.cluster(1)
FOUR_GPUS = pytest.mark.cluster(2, 2)

on_both_executors = pytest.mark.parametrize(
    "local", [pytest.param(True, id="local"), pytest.param(False, id="ray", marks=ONE_GPU)]
)


def nodes_for(test):
    mark = test and test.get_closest_marker("cluster")
    return mark.args if mark else ()


class SharedCluster:
    def __init__(self):
        self._stack, self._cluster = ExitStack(), None

    def start(self, nodes):
        """Unless it is up."""
        from ray_eval.executor.cluster import connected

        if self._cluster is None:
            cluster = self._stack.enter_context(ray_cluster(workers=nodes))
            # One connection for all, since Ray starts its workers anew for each.
            self._stack.enter_context(connected())
            self._cluster = cluster
        return self._cluster

    def stop(self):
        self._cluster = None
        self._stack.close()
