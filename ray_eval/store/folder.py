"""A store in a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ray_eval.core.errors import InfrastructureError, InputError
from ray_eval.store.base import Entry, published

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

    def put(self, key: str, data: bytes) -> None:
        with self._explained("write to"):
            # Others delete a folder with its last file, also while this write is making it.
            for _ in range(_WRITE_RETRIES):
                with suppress(FileNotFoundError, FileExistsError):
                    return _write(self.root / key, data)
            return _write(self.root / key, data)

    def delete(self, key: str) -> None:
        with self._explained("write to"):
            (self.root / key).unlink(missing_ok=True)
        # As on S3, a folder goes with its last file.
        with suppress(OSError):
            for folder in Path(key).parents[:-1]:
                (self.root / folder).rmdir()

    def files(self, prefix: str) -> list[Entry]:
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

    def _entry(self, path: Path) -> Entry:
        stat = path.stat()
        # The change time too, since `cp -p` and rsync keep the modification time.
        stamp = f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"
        return Entry(path.relative_to(self.root).as_posix(), stamp, stat.st_size, stat.st_mtime)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = InputError if isinstance(error, PermissionError) else InfrastructureError
            raise kind(
                f"cannot {verb} {self.root}: {error.strerror}. Mend that, or name another folder."
            ) from error


def _write(path: Path, data: bytes) -> None:
    with published(path) as draft, draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
