"""A process that ends this one's children if this one is killed. They may be holding a GPU."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from ray_eval.core.child import start_module

_POLL_SECONDS = 0.5


@contextmanager
def reaping() -> Iterator[None]:
    """For the processes that are started within the block, and for as long as it lasts."""
    spared = [child.pid for child in psutil.Process().children(recursive=True)]
    with start_module(__name__, *map(str, [os.getpid(), *spared])) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _watch(parent: int, *spared: int) -> None:
    # Once their parent is gone they cannot be found, so they are listed beforehand.
    known: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        while True:
            found = psutil.Process(parent).children(recursive=True)
            if os.getppid() != parent:
                break
            known = [it for it in found if it.pid not in (*spared, os.getpid())]
            time.sleep(_POLL_SECONDS)
    for process in known:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))
