"""Storage: a folder or an S3 prefix behind one interface."""

import hashlib
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Protocol, TypeVar

from ray_eval.core.errors import InfrastructureError, InputError

Address = str | os.PathLike[str]
T = TypeVar("T")
R = TypeVar("R")

# Requests in flight at once: on S3, latency and not bandwidth is the cost.
THREADS = 16


@dataclass(frozen=True)
class FileInfo:
    key: str
    # Changes whenever the content does.
    stamp: str
    size: int = field(default=0, compare=False)
    # The time of the last change, in seconds since 1970.
    modified: float = field(default=0, compare=False)


class Mirror(Protocol):
    """Files to read. Keys are paths below `uri`, joined by `/`."""

    @property
    def uri(self) -> str: ...

    def files(self, prefix: str) -> list[FileInfo]:
        """Return all files below the folder `prefix`, in the order of their keys."""

    def local_path(self, key: str) -> Path | None:
        """Return the file on this machine, fetched if need be, or None if there is none."""


class Store(Mirror, Protocol):
    def check(self) -> None:
        """Fail soon, and with the remedy, if the store cannot be used."""

    def get(self, key: str) -> bytes | None: ...

    def open(self, key: str) -> BinaryIO | None:
        """Open a file, of which only what is read is fetched."""

    def put(self, key: str, data: bytes) -> None:
        """Readers see all of `data` or none of it."""

    def upload(self, key: str, file: Path) -> None:
        """Like `put`, for what may not fit in memory."""

    def delete(self, key: str) -> None: ...

    def folders(self, prefix: str) -> list[str]:
        """Return the names of the folders directly in the folder `prefix`."""


def in_parallel(function: Callable[[T], R], values: Iterable[T], threads: int = THREADS) -> list[R]:
    if min(threads, len(values := list(values))) < 2:
        return [*map(function, values)]
    # Its threads, unlike an executor's, do not hold up Ctrl-C while they wait for the store.
    with ThreadPool(min(threads, len(values))) as pool:
        return list(pool.imap(function, values))


def local_cache() -> Path:
    """Return where this machine keeps downloads."""
    if chosen := os.environ.get("RAY_EVAL_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ray_eval"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def published(path: Path) -> Iterator[Path]:
    """Give a hidden draft to write, which becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


_ABSENT = (FileNotFoundError, NotADirectoryError)
_WRITE_RETRIES = 100


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def uri(self) -> str:
        return str(self.root)

    def check(self) -> None:
        nearest = next(path for path in (self.root, *self.root.parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file. Name a folder or s3://bucket/prefix.")

    def get(self, key: str) -> bytes | None:
        with self._explained("read"), suppress(*_ABSENT, IsADirectoryError):
            return (self.root / key).read_bytes()
        return None

    def open(self, key: str) -> BinaryIO | None:
        with self._explained("read"), suppress(*_ABSENT, IsADirectoryError):
            return (self.root / key).open("rb")
        return None

    def put(self, key: str, data: bytes) -> None:
        self._copy(io.BytesIO(data), key)

    def upload(self, key: str, file: Path) -> None:
        with file.open("rb") as source:
            self._copy(source, key)

    def delete(self, key: str) -> None:
        with self._explained("write to"):
            (self.root / key).unlink(missing_ok=True)
        # As on S3, a folder goes with its last file.
        with suppress(OSError):
            for folder in Path(key).parents[:-1]:
                (self.root / folder).rmdir()

    def files(self, prefix: str) -> list[FileInfo]:
        def fail(error: OSError) -> None:
            # Left to itself, `walk` takes a failing disk for an empty folder.
            with self._explained("read"), suppress(*_ABSENT, PermissionError):
                raise error

        entries = []
        for folder, _, names in os.walk(self.root / prefix, onerror=fail):
            for name in (name for name in names if not name.startswith(".")):
                with suppress(FileNotFoundError):
                    entries.append(self._entry(Path(folder, name)))
        return sorted(entries, key=lambda entry: entry.key)

    def folders(self, prefix: str) -> list[str]:
        return sorted(path.name for path in (self.root / prefix).glob("*") if path.is_dir())

    def local_path(self, key: str) -> Path | None:
        path = self.root / key
        return path if path.is_file() else None

    def stamp(self, key: str) -> str:
        """Return what changes whenever the file does, or empty text if there is no such file."""
        with self._explained("read"), suppress(*_ABSENT):
            return self._entry(self.root / key).stamp
        return ""

    def _copy(self, source: BinaryIO, key: str) -> None:
        with self._explained("write to"):
            # Others delete a folder with its last file, also while this write is making it.
            for _ in range(_WRITE_RETRIES):
                with suppress(FileNotFoundError, FileExistsError):
                    return _write(self.root / key, source)
            return _write(self.root / key, source)

    def _entry(self, path: Path) -> FileInfo:
        stat = path.stat()
        # The change time too, since `cp -p` and rsync keep the modification time.
        stamp = f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"
        return FileInfo(path.relative_to(self.root).as_posix(), stamp, stat.st_size, stat.st_mtime)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = InputError if isinstance(error, PermissionError) else InfrastructureError
            raise kind(
                f"cannot {verb} {self.root}: {error.strerror}. Mend that, or name another folder."
            ) from error


def _write(path: Path, source: BinaryIO) -> None:
    source.seek(0)
    with published(path) as draft, draft.open("wb") as file:
        shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(file.fileno())


if TYPE_CHECKING:
    from ray_eval.store.s3 import S3


def open_store(uri: str) -> Store:
    scheme, separator, rest = uri.partition("://")
    if not separator or scheme == "file":
        return Folder(Path(rest or uri).expanduser().absolute())
    if scheme != "s3":
        raise InputError(f"cannot open {uri}. Name a folder or s3://bucket/prefix.")
    return open_s3(uri)


def checked_store(address: Address) -> Store:
    """Open a store, and fail soon and with the remedy if it cannot be used."""
    store = open_store(os.fspath(address))
    store.check()
    return store


def open_s3(uri: str) -> "S3":
    from ray_eval.store.s3 import S3  # boto3 is slow to import

    bucket, _, prefix = uri.removeprefix("s3://").partition("/")
    return S3(bucket, prefix.strip("/"))


def open_mirror(uri: str) -> Mirror:
    if uri.startswith("hf://"):
        from ray_eval.store.hub import Hub  # slow to import

        return Hub(uri)
    return checked_store(uri)


def fetch_file(uri: str) -> Path | None:
    """Return the file at `uri` on this machine, fetched if need be, or None if there is none."""
    if "://" not in uri:
        return open_store(".").local_path(str(Path(uri).expanduser()))
    if uri.startswith("hf://"):
        return open_mirror(uri).local_path("")
    folder, _, name = uri.rpartition("/")
    if not name or folder.endswith(":/"):
        return None
    if not uri.startswith("s3://"):
        return open_mirror(folder).local_path(name)
    # The address itself is listed, and not its parent, where the user may have no rights.
    if open_s3(uri).holds_files():
        return None
    return open_store(folder).local_path(name)


def put_file(uri: str, data: bytes | Iterable[bytes]) -> int:
    """Write a file, whole or from pieces that need not fit in memory, and return its size."""
    folder, slash, name = uri.rpartition("/")
    if not name or folder.endswith(":/") or Path(uri).expanduser().is_dir():
        raise InputError(f"{uri} is a folder. Name a file in it.")
    path, pieces = Path(uri).expanduser(), [data] if isinstance(data, bytes) else data
    if "://" not in uri and path.exists() and not path.is_file():
        # Such as /dev/stdout, which must be written to and not replaced.
        with path.open("wb") as device:
            return sum(map(device.write, pieces))
    with tempfile.NamedTemporaryFile() as draft:
        size = sum(map(draft.write, pieces))
        draft.flush()
        open_store(folder or slash or ".").upload(name, Path(draft.name))
    return size
