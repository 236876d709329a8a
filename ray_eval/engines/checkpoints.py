"""Finds a model on the hub, in a folder or on S3, and identifies it by content."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from filelock import FileLock

from ray_eval.core.errors import InfrastructureError, InputError, explain
from ray_eval.core.identity import digest
from ray_eval.store import open_store
from ray_eval.store.base import Entry, Store, file_sha256, in_parallel, local_cache, published
from ray_eval.store.folder import Folder

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")

_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.gguf")
_SETTINGS = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py")
_LOADED = (*_WEIGHTS, *_SETTINGS)
_TRAINER_STATE = ("*/*", "train*", "optimizer*", "scheduler*", "rng_state*", "*_results.json")


@dataclass(frozen=True)
class Checkpoint:
    address: str
    # A hub model's commit, or a hash over the files of a folder or an S3 prefix.
    fingerprint: str
    on_hub: bool

    @property
    def revision(self) -> str | None:
        return self.fingerprint if self.on_hub else None


def find(address: str, revision: str | None = None, needs: str = "config.json") -> Checkpoint:
    """`needs` is a file without which this is no checkpoint."""
    store = open_store(address)
    if isinstance(store, Folder) and not store.root.is_dir():
        return Checkpoint(address, _hub_commit(address, revision, needs), on_hub=True)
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
    """What to hand to `from_pretrained` on this machine."""
    if checkpoint.on_hub:
        return checkpoint.address
    store = open_store(checkpoint.address)
    folder = store.root if isinstance(store, Folder) else _copy_here(store, checkpoint, weights)
    if not (files := _files(store)):
        raise InputError(f"{store.uri} is not on this node. Use a shared folder, or S3.")
    # Otherwise the new weights' replies would be stored under the old weights' key.
    if _fingerprint(store, files) != checkpoint.fingerprint:
        raise InfrastructureError(
            f"{store.uri} has changed since the run began. Run the job again."
        )
    return str(folder)


def download(checkpoint: Checkpoint, args: Mapping[str, Any]) -> Path:
    """A folder on this machine, also for a hub model. `args` are the engine's."""
    if not checkpoint.on_hub:
        return Path(fetch(checkpoint))
    from huggingface_hub import snapshot_download  # slow to import

    folder = snapshot_download(
        checkpoint.address,
        revision=checkpoint.revision,
        cache_dir=args.get("download_dir"),
        token=args.get("hf_token"),
        # A repository often has its weights in several forms, and this is the one that is read.
        allow_patterns=["*.safetensors", *ADAPTER_WEIGHTS, *_SETTINGS],
        ignore_patterns=list(_TRAINER_STATE),
    )
    return Path(folder)


def _files(store: Store) -> list[Entry]:
    """By name and content alone, as they go into a fingerprint."""
    return [
        Entry(entry.key, entry.stamp)
        for entry in store.files("")
        if any(fnmatch(entry.key, pattern) for pattern in _LOADED)
        and not any(fnmatch(entry.key, pattern) for pattern in _TRAINER_STATE)
    ]


def _fingerprint(store: Store, files: list[Entry]) -> str:
    # On S3 the stamp holds the ETag, which the service derives from the content.
    if isinstance(store, Folder):
        files = in_parallel(lambda entry: Entry(entry.key, _sha256(store, entry)), files)
    return digest(files)


def _sha256(folder: Folder, entry: Entry) -> str:
    """Remembered while the file stays untouched: weights run to many gigabytes."""
    note = local_cache() / "hashes" / digest(folder.uri, entry)
    if not note.exists():
        with published(note) as draft:
            draft.write_text(file_sha256(folder.root / entry.key))
    return note.read_text()


def _copy_here(store: Store, checkpoint: Checkpoint, weights: bool) -> Path:
    folder = local_cache() / "models" / checkpoint.fingerprint
    folder.mkdir(parents=True, exist_ok=True)

    def link(entry: Entry) -> None:
        wanted = weights or not any(fnmatch(entry.key, pattern) for pattern in _WEIGHTS)
        if wanted and (path := store.local_path(entry.key)):
            with published(folder / entry.key) as draft:
                draft.symlink_to(path.absolute())

    # Replicas on one node share one download.
    with FileLock(folder.with_suffix(".lock")):
        in_parallel(link, _files(store))
    return folder


def _hub_commit(repository: str, revision: str | None, needs: str) -> str:
    from huggingface_hub import errors, hf_hub_download  # slow to import

    try:
        # Into `snapshots/<commit>/`. Offline, this finds what was downloaded before.
        return Path(hf_hub_download(repository, needs, revision=revision)).parent.name
    except errors.HFValidationError:
        raise InputError(f"there is no folder {repository}. Check the model's path.") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repository} has no revision {revision!r}. Check it.") from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(f"{repository} has no {needs}. Name a transformers model.") from None
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        cause = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__ or error
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in (
            401,
            403,
            404,
        ):
            raise InputError(
                f"{repository} is neither a folder nor a model that the hub lets you read. "
                "Check its spelling; a gated or private model needs HF_TOKEN."
            ) from None
        raise InfrastructureError(
            f"{repository} is not a folder, and the hub cannot be reached ({explain(cause)}). "
            "Check the network and HF_HUB_OFFLINE, or name a folder."
        ) from error
