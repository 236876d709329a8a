"""The small interface that a folder and an S3 prefix share."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Requests in flight at once: on S3, latency and not bandwidth is the cost.
THREADS = 16


@dataclass(frozen=True)
class Entry:
    key: str
    # Changes whenever the content does.
    stamp: str
    size: int = field(default=0, compare=False)
    # In seconds since 1970.
    modified: float = field(default=0, compare=False)


class Mirror(Protocol):
    """Files to read. Keys are paths below `uri`, joined by `/`."""

    @property
    def uri(self) -> str: ...

    def files(self, prefix: str) -> list[Entry]:
        """All files below the folder `prefix`, in the order of their keys."""

    def local_path(self, key: str) -> Path | None:
        """The file on this machine, fetched if need be. None if there is no such file."""


class Store(Mirror, Protocol):
    def check(self) -> None:
        """Fail soon, and with the remedy, if the store cannot be used."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes) -> None:
        """Readers see all of `data` or none of it."""

    def delete(self, key: str) -> None: ...

    def folders(self, prefix: str) -> list[str]:
        """The names of the folders directly in the folder `prefix`."""


def in_parallel(function: Callable[[T], R], values: Iterable[T], threads: int = THREADS) -> list[R]:
    if len(values := list(values)) < 2:
        return [*map(function, values)]
    # Its threads, unlike an executor's, do not hold up Ctrl-C while they wait for the store.
    with ThreadPool(min(threads, len(values))) as pool:
        return list(pool.imap(function, values))


def local_cache() -> Path:
    """Where this machine keeps downloads."""
    if chosen := os.environ.get("RAY_EVAL_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ray_eval"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def published(path: Path) -> Iterator[Path]:
    """A hidden draft to write, which becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
