"""Keeps the folder of what vLLM has compiled in the store, so that a new node starts warm.

It only saves time, so no failure here stops an engine.
"""

import gzip
import io
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ray_eval.core.errors import RayEvalError
from ray_eval.core.keys import digest
from ray_eval.store import Store

_FAILURES = (RayEvalError, OSError, EOFError, tarfile.TarError, zlib.error)
# This is of the machine's own wiring.
_OF_THIS_NODE = "gpu_p2p_access_cache"


@contextmanager
def kept_in(store: Store, folder: Path) -> Iterator[None]:
    """Fill the folder if it is missing, and store it if the block adds to it.

    Compiled code names its own files, so the folder's whole path is its key.
    """
    key = f"compiled/{digest(str(folder))}.tar.gz"
    # This holds a hash of the names that the folder had when the store last matched it.
    record = folder.with_suffix(".stored")
    if not folder.exists():
        with suppress(*_FAILURES):
            record.unlink(missing_ok=True)
            if _restore(store, key, folder):
                record.write_text(_contents(store, folder))
    try:
        yield
    except Exception:
        # In case it was the cause, no later start gets it.
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(*_FAILURES):
            store.check()
            store.delete(key)
        raise
    with suppress(*_FAILURES):
        if not record.exists() or record.read_text() != _contents(store, folder):
            _save(store, key, folder)
            record.write_text(_contents(store, folder))


def _contents(store: Store, folder: Path) -> str:
    """Look no deeper than vLLM's own hashes. Below those it adds small files on every start."""
    return digest(store.uri, sorted(str(it.relative_to(folder)) for it in folder.glob("*/*/*")))


def _restore(store: Store, key: str, folder: Path) -> bool:
    store.check()
    if (data := store.get(key)) is None:
        return False
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
        # Unpacking it whole checks its checksum, which a reader of the archive alone would not.
        with tarfile.open(fileobj=io.BytesIO(gzip.decompress(data))) as archive:
            archive.extractall(draft, filter="data")
        Path(draft, "cache").rename(folder)
    return True


def _save(store: Store, key: str, folder: Path) -> None:
    store.check()
    # A node that cannot see the driver's folder would make one of its own.
    if "runs" in store.folders(""):
        with tempfile.NamedTemporaryFile() as file:
            with tarfile.open(file.name, "w:gz", compresslevel=1) as archive:
                archive.add(
                    folder, "cache", filter=lambda it: None if _OF_THIS_NODE in it.name else it
                )
            store.upload(key, Path(file.name))
