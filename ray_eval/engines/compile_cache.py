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
    is_restored = False
    with suppress(*_FAILURES):
        is_restored = not folder.exists() and _restore(store, key, folder)
    before = _contents(folder)
    try:
        yield
    except Exception:
        # In case it was the cause, no later start gets it. The next that succeeds stores its own.
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(*_FAILURES):
            if is_restored:
                store.delete(key)
        raise
    with suppress(*_FAILURES):
        store.check()
        if _contents(folder) != before or key not in (it.key for it in store.files("compiled")):
            _save(store, key, folder)


def _contents(folder: Path) -> set[Path]:
    """Look no deeper than vLLM's own hashes. Below those it adds small files on every start."""
    return set(folder.glob("*/*/*"))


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
    # A node that cannot see the driver's folder would make one of its own.
    if "runs" in store.folders(""):
        with tempfile.NamedTemporaryFile() as file:
            with tarfile.open(file.name, "w:gz", compresslevel=1) as archive:
                archive.add(
                    folder, "cache", filter=lambda it: None if _OF_THIS_NODE in it.name else it
                )
            store.upload(key, Path(file.name))
