"""Finds a model on the hub, in a folder or on S3, identifies it by content, and fetches it."""

import fcntl
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from ray_eval.core.errors import InfrastructureError, InputError, explain
from ray_eval.core.keys import digest
from ray_eval.store import (
    FileInfo,
    Folder,
    Store,
    file_sha256,
    in_parallel,
    local_cache,
    open_s3,
    open_store,
    published,
)

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")

_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.gguf")
_SETTINGS = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py")
# A repository often has its weights in several forms, and vLLM reads the first of these.
_FORMS = ("consolidated*.safetensors", "*.safetensors", "*.bin")
_TOKENIZER = "tokenizer_config.json"
_LOADED = (*_WEIGHTS, *_SETTINGS)
_TRAINER_STATE = ("*/*", "train*", "optimizer*", "scheduler*", "rng_state*", "*_results.json")


@dataclass(frozen=True)
class Checkpoint:
    address: str
    # A hub model's commit, or a hash over the files of a folder or an S3 prefix.
    fingerprint: str
    on_hub: bool
    # The hub's token, where the job gives one in place of HF_TOKEN.
    token: str | bool | None = field(default=None, repr=False, compare=False)

    @property
    def revision(self) -> str | None:
        return self.fingerprint if self.on_hub else None


def find(
    address: str,
    revision: str | None = None,
    needs: str = "config.json",
    token: str | bool | None = None,
) -> Checkpoint:
    """`needs` is a file without which this is no checkpoint."""
    store = open_store(address)
    if isinstance(store, Folder) and not store.root.is_dir():
        return Checkpoint(address, _hub_commit(address, revision, needs, token), True, token)
    if revision:
        raise InputError(f"{address} is not on the hub, so it has no revisions. Remove `revision`.")
    store.check()
    files = _files(store)
    if needs not in (names := {entry.key for entry in files}):
        remedy = "Name the folder that holds that file."
        if ADAPTER_CONFIG in names:
            remedy = "It is an adapter: name it in `adapter`, and its base in `model`."
        raise InputError(f"{store.uri} has no {needs}. {remedy}")
    return Checkpoint(store.uri, _fingerprint(store, files), on_hub=False)


def fetch(checkpoint: Checkpoint, *, weights: bool = True) -> str:
    """Return what to hand to `from_pretrained` on this machine."""
    if checkpoint.on_hub:
        return checkpoint.address
    store = open_store(checkpoint.address)
    if not (files := _files(store)):
        raise InputError(f"{store.uri} is not on this node. Use a shared folder, or S3.")
    # Otherwise the new weights' replies would be stored under the old weights' key.
    if _fingerprint(store, files) != checkpoint.fingerprint:
        raise InfrastructureError(
            f"{store.uri} has changed since the run began. Run the job again."
        )
    if isinstance(store, Folder):
        return str(store.root)
    wanted = [file for file in files if weights or not _matches(file, _WEIGHTS)]
    return str(copy_here(store.uri, checkpoint.fingerprint, wanted))


def download(checkpoint: Checkpoint, args: Mapping[str, Any]) -> Path:
    """Return a folder on this machine, also for a hub model. `args` are the engine's."""
    if not checkpoint.on_hub:
        return Path(fetch(checkpoint))
    from huggingface_hub import snapshot_download  # slow to import

    for form in _FORMS if args.get("load_format", "auto") in ("auto", "mistral") else _FORMS[1:]:
        folder = snapshot_download(
            checkpoint.address,
            revision=checkpoint.revision,
            cache_dir=args.get("download_dir"),
            token=checkpoint.token,
            allow_patterns=[form, *ADAPTER_WEIGHTS, *_SETTINGS],
            ignore_patterns=list(_TRAINER_STATE),
        )
        if any(Path(folder).glob(form)):
            break
    return Path(folder)


def read_files(checkpoint: Checkpoint, names: Sequence[str]) -> dict[str, bytes]:
    """Read those of the named files that the checkpoint has."""
    read = (
        partial(_from_hub, checkpoint) if checkpoint.on_hub else open_store(checkpoint.address).get
    )
    return {name: content for name in names if (content := read(name)) is not None}


@contextmanager
def kept(*checkpoints: Checkpoint | None) -> Iterator[None]:
    """Keep this node's copies of the checkpoints from being evicted while an engine reads them."""
    with ExitStack() as held:
        for checkpoint in checkpoints:
            if checkpoint and checkpoint.address.startswith("s3://"):
                held.enter_context(in_use(checkpoint.fingerprint))
        yield


def _files(store: Store) -> list[FileInfo]:
    found = store.files("")
    return [it for it in found if _matches(it, _LOADED) and not _matches(it, _TRAINER_STATE)]


def _matches(file: FileInfo, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(file.key, pattern) for pattern in patterns)


def _fingerprint(store: Store, files: list[FileInfo]) -> str:
    """Return a hash of the files' names and content alone."""
    # On S3 the stamp holds the ETag, which the service derives from the content.
    if isinstance(store, Folder):
        files = in_parallel(lambda entry: FileInfo(entry.key, _sha256(store, entry)), files)
    return digest([{"key": file.key, "stamp": file.stamp} for file in files])


def _sha256(folder: Folder, entry: FileInfo) -> str:
    """Hash a file, and remember that while it stays untouched: weights run to many gigabytes."""
    note = local_cache() / "hashes" / digest(folder.uri, entry.key, entry.stamp)
    if not note.exists():
        with published(note) as draft:
            draft.write_text(file_sha256(folder.root / entry.key))
    return note.read_text()


def _from_hub(checkpoint: Checkpoint, name: str) -> bytes | None:
    import huggingface_hub as hub  # slow to import

    place: dict[str, Any] = {"repo_id": checkpoint.address, "revision": checkpoint.revision}
    try:
        # The cache also remembers that a file does not exist.
        path = hub.try_to_load_from_cache(filename=name, **place) or hub.hf_hub_download(
            filename=name, token=checkpoint.token, **place
        )
    except (hub.errors.HfHubHTTPError, hub.errors.LocalEntryNotFoundError) as error:
        # With the hub out of reach, a tokenizer that was downloaded before is taken as it is.
        status = _status(error)
        if status == 404 or (
            not status and hub.try_to_load_from_cache(filename=_TOKENIZER, **place)
        ):
            return None
        raise InfrastructureError(
            f"cannot get the {name} of {checkpoint.address} ({explain(error.__cause__ or error)}). "
            "Check the network and HF_HUB_OFFLINE: the driver needs the tokenizer's files too."
        ) from error
    return Path(path).read_bytes() if isinstance(path, str) else None


def _hub_commit(repository: str, revision: str | None, needs: str, token: str | bool | None) -> str:
    from huggingface_hub import errors, hf_hub_download  # slow to import

    try:
        # The file lands in `snapshots/<commit>/`. Offline, this finds an earlier download.
        return Path(hf_hub_download(repository, needs, revision=revision, token=token)).parent.name
    except errors.HFValidationError:
        raise InputError(f"there is no folder {repository}. Check the model's path.") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repository} has no revision {revision!r}. Check it.") from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(f"{repository} has no {needs}. Name a transformers model.") from None
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        if _status(error) in (401, 403, 404):
            raise InputError(
                f"{repository} is neither a folder nor a model that the hub lets you read. "
                "Check its spelling; a gated or private model needs HF_TOKEN."
            ) from None
        raise InfrastructureError(
            f"{repository} is not a folder, and the hub cannot be reached "
            f"({explain(error.__cause__ or error)}). "
            "Check the network and HF_HUB_OFFLINE, or name a folder."
        ) from error


def _status(error: BaseException) -> int | None:
    """Return the hub's HTTP status, which its client may have wrapped in another error."""
    responses = (getattr(it, "response", None) for it in (error, error.__cause__))
    return next((it.status_code for it in responses if it is not None), None)


# Kubernetes evicts pods from a disk that is 90% full, and Ray stops spilling at 95%.
_KEPT_FREE = 0.15


def copy_here(address: str, fingerprint: str, files: Sequence[FileInfo]) -> Path:
    """Return the folder that holds those files, once the missing ones are downloaded."""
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
    """Keep a copy from being evicted, until the block or the process ends."""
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
    """Return the bytes that will be free once the downloads under way have ended."""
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
