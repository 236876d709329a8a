"""Finds a model on the hub, in a folder or on S3, and identifies it by content."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from ray_eval.core.errors import InfrastructureError, InputError, explain
from ray_eval.core.identity import digest
from ray_eval.engines import disk
from ray_eval.store import open_store
from ray_eval.store.base import Entry, Store, file_sha256, in_parallel, local_cache, published
from ray_eval.store.folder import Folder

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
    # For the hub, where the job gives one in place of HF_TOKEN.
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
    """What to hand to `from_pretrained` on this machine."""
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
    return str(disk.copy_here(store.uri, checkpoint.fingerprint, wanted))


def download(checkpoint: Checkpoint, args: Mapping[str, Any]) -> Path:
    """A folder on this machine, also for a hub model. `args` are the engine's."""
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
    """Those of the named files that the checkpoint has."""
    read = (
        partial(_from_hub, checkpoint) if checkpoint.on_hub else open_store(checkpoint.address).get
    )
    return {name: content for name in names if (content := read(name)) is not None}


@contextmanager
def kept(*checkpoints: Checkpoint | None) -> Iterator[None]:
    """While an engine reads them, their copies on this node are not evicted."""
    with ExitStack() as held:
        for checkpoint in checkpoints:
            if checkpoint and checkpoint.address.startswith("s3://"):
                held.enter_context(disk.in_use(checkpoint.fingerprint))
        yield


def _files(store: Store) -> list[Entry]:
    found = store.files("")
    return [it for it in found if _matches(it, _LOADED) and not _matches(it, _TRAINER_STATE)]


def _matches(file: Entry, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(file.key, pattern) for pattern in patterns)


def _fingerprint(store: Store, files: list[Entry]) -> str:
    """A hash of the files' names and content alone."""
    # On S3 the stamp holds the ETag, which the service derives from the content.
    if isinstance(store, Folder):
        files = in_parallel(lambda entry: Entry(entry.key, _sha256(store, entry)), files)
    return digest([{"key": file.key, "stamp": file.stamp} for file in files])


def _sha256(folder: Folder, entry: Entry) -> str:
    """Remembered while the file stays untouched: weights run to many gigabytes."""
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
        # Into `snapshots/<commit>/`. Offline, this finds what was downloaded before.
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
    """The hub's HTTP status, which its client may have wrapped in an error about the cache."""
    responses = (getattr(it, "response", None) for it in (error, error.__cause__))
    return next((it.status_code for it in responses if it is not None), None)
