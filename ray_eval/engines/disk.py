"""A node's copies of S3 checkpoints. The least recently used go when its disk is short."""

import fcntl
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ray_eval.core.errors import InfrastructureError
from ray_eval.store import open_s3
from ray_eval.store.base import Entry, in_parallel, local_cache

# Kubernetes evicts pods from a disk that is 90% full, and Ray stops spilling at 95%.
_KEPT_FREE = 0.15


def copy_here(address: str, fingerprint: str, files: Sequence[Entry]) -> Path:
    """The folder that holds those files, once the missing ones are downloaded."""
    folder = _root() / fingerprint
    # Replicas on one node share one download.
    with in_use(fingerprint), FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        folder.touch()
        for draft in folder.glob(".*.tmp*"):
            draft.unlink()
        if missing := [file for file in files if not (folder / file.key).exists()]:
            with _room_for(folder, sum(file.size for file in missing), address):
                store = open_s3(address)
                in_parallel(lambda file: store.download(file, folder / file.key), missing)
    return folder


@contextmanager
def in_use(fingerprint: str) -> Iterator[None]:
    """Keeps a copy from being evicted, until the block or the process ends."""
    with (_root() / f"{fingerprint}.use").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


@contextmanager
def _room_for(folder: Path, size: int, address: str) -> Iterator[None]:
    """The folder's final size is noted meanwhile, so that other downloads leave it room."""
    note = folder.with_suffix(".size")
    try:
        with FileLock(_root() / "evicting.lock"):
            note.write_text(str(_size(folder) + size))
            copies = [it for it in _root().iterdir() if it.is_dir()]
            for copy in sorted(copies, key=lambda copy: copy.stat().st_mtime):
                if _free() >= _KEPT_FREE * shutil.disk_usage(folder).total:
                    break
                _evict(copy)
            if (free := _free()) < 0:
                raise InfrastructureError(
                    f"{address} needs {-free / 1e9:,.1f} GB more than {_root()} has room for. "
                    "Give the node a larger disk, or set RAY_EVAL_CACHE to a folder on one."
                )
        yield
    finally:
        with FileLock(_root() / "evicting.lock"):
            note.unlink(missing_ok=True)


def _evict(copy: Path) -> None:
    with copy.with_suffix(".use").open("a+") as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(copy)
        copy.with_suffix(".size").unlink(missing_ok=True)


def _free() -> int:
    """The bytes that will be free once the downloads under way have ended."""
    due = (int(it.read_text() or 0) - _size(it.with_suffix("")) for it in _root().glob("*.size"))
    return shutil.disk_usage(_root()).free - sum(due)


def _size(folder: Path) -> int:
    size = 0
    for file in folder.glob("*"):
        # Another process may have just renamed its draft.
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


def _root() -> Path:
    (root := local_cache() / "models").mkdir(parents=True, exist_ok=True)
    return root
