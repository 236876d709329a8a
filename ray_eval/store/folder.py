"""A store in a folder."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ray_eval.core.errors import InfrastructureError, InputError
from ray_eval.store.base import Entry, published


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
        path = self.local_path(key)
        return path.read_bytes() if path else None

    def put(self, key: str, data: bytes) -> None:
        try:
            with published(self.root / key) as draft, draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            kind = InputError if isinstance(error, PermissionError) else InfrastructureError
            raise kind(
                f"cannot write to {self.root}: {error.strerror}. Mend that, or name another folder."
            ) from error

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)
        # As on S3, a folder goes with its last file.
        with suppress(OSError):
            for folder in Path(key).parents[:-1]:
                (self.root / folder).rmdir()

    def files(self, prefix: str) -> list[Entry]:
        paths = (self.root / prefix).rglob("[!.]*")
        entries = (self._entry(path) for path in paths if path.is_file())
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
        return Entry(path.relative_to(self.root).as_posix(), stamp)
