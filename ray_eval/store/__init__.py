"""Storage: a folder or S3 behind one interface, and the layout of what is kept there."""

from pathlib import Path
from typing import TYPE_CHECKING

from ray_eval.core.errors import InputError
from ray_eval.store.base import Mirror, Store
from ray_eval.store.folder import Folder

if TYPE_CHECKING:
    from ray_eval.store.s3 import S3


def open_store(uri: str) -> Store:
    scheme, separator, rest = uri.partition("://")
    if not separator or scheme == "file":
        return Folder(Path(rest or uri).expanduser().absolute())
    if scheme != "s3":
        raise InputError(f"cannot open {uri}. Name a folder or s3://bucket/prefix.")
    return open_s3(uri)


def open_s3(uri: str) -> "S3":
    from ray_eval.store.s3 import S3  # boto3 is slow to import

    bucket, _, prefix = uri.removeprefix("s3://").partition("/")
    return S3(bucket, prefix.strip("/"))


def open_mirror(uri: str) -> Mirror:
    if uri.startswith("hf://"):
        from ray_eval.store.hub import Hub  # slow to import

        return Hub(uri)
    store = open_store(uri)
    store.check()
    return store


def fetch_file(uri: str) -> Path | None:
    """The file at `uri` on this machine, fetched if need be. None if there is no such file."""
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


def put_file(uri: str, data: bytes) -> None:
    folder, slash, name = uri.rpartition("/")
    if not name or folder.endswith(":/") or Path(uri).expanduser().is_dir():
        raise InputError(f"{uri} is a folder. Name a file in it.")
    path = Path(uri).expanduser()
    if "://" not in uri and path.exists() and not path.is_file():
        # Such as /dev/stdout, which must be written to and not replaced.
        path.write_bytes(data)
    else:
        open_store(folder or slash or ".").put(name, data)
