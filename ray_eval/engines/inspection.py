"""What a checkpoint's files say: whether it is whole, its adapter's rank, tensors and chat format.

The driver needs these, and may have neither transformers nor vLLM.
"""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ray_eval.core.errors import InputError
from ray_eval.core.keys import digest
from ray_eval.engines.checkpoints import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    Checkpoint,
    download,
    fetch,
    read_files,
)
from ray_eval.store import Folder, Store, file_sha256, in_parallel, open_store

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_VOCABULARY = re.compile(r"tokenizer\.json|vocab\.(?:json|txt)|[^/]+\.(?:model|tiktoken)")


def shortfall(store: Store, marker: str | None, *, needs_tokenizer: bool) -> str:
    """Return what the checkpoint lacks, as the end of a sentence, or empty text if nothing."""
    sizes = {entry.key: entry.size for entry in store.files("")}
    if marker and store.get(marker) is None:
        return f"has no {marker}"
    try:
        weights = _weights(store, sizes)
    except (ValueError, KeyError, TypeError, AttributeError):
        return "has an index of its weights that cannot be read"
    for name in ("config.json", *weights, *["tokenizer_config.json"] * needs_tokenizer):
        if not sizes.get(name):
            return f"has no {name}"
    if needs_tokenizer and not any(map(_VOCABULARY.fullmatch, sizes)):
        return "has no tokenizer.json"
    # On S3 a file appears whole or not at all.
    if isinstance(store, Folder):
        for name in weights:
            if name.endswith(".safetensors") and _is_cut_short(store.root / name):
                return f"has only part of {name}"
    return ""


def _weights(store: Store, names: Collection[str]) -> list[str]:
    for whole in _WEIGHTS:
        if whole in names:
            return [whole]
        if (index := f"{whole}.index.json") in names:
            return sorted(set(json.loads(store.get(index) or b"")["weight_map"].values()))
    is_sharded = any(re.search(r"-\d+-of-\d+\.", name) for name in names)
    return [f"{_WEIGHTS[0]}.index.json" if is_sharded else _WEIGHTS[0]]


def _is_cut_short(file: Path) -> bool:
    try:
        return max((tensor.end for tensor in _tensors(file)), default=0) > file.stat().st_size
    except (ValueError, KeyError):
        return True


# Those that vLLM can make room for.
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# vLLM refuses these, or in some releases ignores them and gives another model's replies.
_UNSUPPORTED = (
    *("modules_to_save", "trainable_token_indices", "use_dora", "lora_bias", "rank_pattern"),
    *("alpha_pattern", "layer_replication", "alora_invocation_tokens", "use_qalora", "use_bdlora"),
)
# Others, such as PiSSA, change the base's weights too.
_PLAIN_STARTS = ("true", "false", "none", "gaussian", "eva", "orthogonal", "mica", "lora_ga")
_MERGE = "Merge it into its base, and name the result in `model`."


def lora_rank(adapter: Checkpoint) -> int:
    """Return the rank that an engine must allow for. Refuse an adapter that vLLM cannot apply."""
    folder = download(adapter, {}) if adapter.on_hub else Path(fetch(adapter, weights=False))
    try:
        settings = json.loads((folder / ADAPTER_CONFIG).read_bytes())
        kind, rank = settings.get("peft_type", "LORA"), int(settings.get("r", 0))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{adapter.address}/{ADAPTER_CONFIG} is damaged. Save it again."
        ) from error
    if kind != "LORA" or not 0 < rank <= _RANKS[-1]:
        raise InputError(f"{adapter.address} is no LoRA of rank 1 to {_RANKS[-1]}. {_MERGE}")
    used = [name for name in _UNSUPPORTED if settings.get(name)]
    if settings.get("bias", "none") != "none":
        used.append("bias")
    if str(settings.get("init_lora_weights")).lower() not in _PLAIN_STARTS:
        used.append("init_lora_weights")
    if used:
        raise InputError(f"{adapter.address} sets {used[0]}, which vLLM may not apply. {_MERGE}")
    files = open_store(str(folder) if adapter.on_hub else adapter.address).files("")
    if not any(file.key in ADAPTER_WEIGHTS for file in files):
        raise InputError(f"{adapter.address} has no {ADAPTER_WEIGHTS[0]}. Save it again.")
    return next(allowed for allowed in _RANKS if allowed >= rank)


# What an engine reads once, when it starts.
_SETTINGS = (
    *("*config.json", "params.json", "*.py", "chat_template*", "tokenizer*", "tekken.json"),
    *("*_tokens*.json", "vocab*", "merges.txt", "*.model", "*.tiktoken"),
)
# Trainers write these, and no engine heeds them.
_PROVENANCE = ("_name_or_path", "transformers_version")
_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class CheckpointSignature:
    # A hash of all but the weights' values: the settings, and each tensor's name, type and shape.
    structure_hash: str
    # A checksum for each kind of tensor, such as `model.layers.*.mlp.up_proj.weight`.
    tensors: Mapping[str, str]


class _Tensor(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    file: Path
    start: int
    end: int


def settings_key(folder: Path) -> str:
    files = sorted(it for it in folder.iterdir() if any(fnmatch(it.name, p) for p in _SETTINGS))
    return digest([(file.name, _content(file)) for file in files if file.is_file()])


def signature_of(folder: Path) -> CheckpointSignature | None:
    """Return None unless the weights are safetensors. Reading them all also warms the cache."""
    tensors = sorted(it for file in folder.glob("*.safetensors") for it in _tensors(file))
    kinds = defaultdict(list)
    for tensor, checksum in zip(tensors, in_parallel(_checksum, tensors), strict=True):
        kinds[re.sub(r"\.\d+(?=\.)", ".*", tensor.name)].append(checksum)
    structure_hash = digest(settings_key(folder), [tensor[:3] for tensor in tensors])
    checksums = {kind: digest(it) for kind, it in kinds.items()}
    return CheckpointSignature(structure_hash, checksums) if tensors else None


def _content(file: Path) -> object:
    if file.name not in ("config.json", "generation_config.json"):
        return file_sha256(file)
    settings: dict[str, Any] = json.loads(file.read_bytes())
    return {name: value for name, value in settings.items() if name not in _PROVENANCE}


def _tensors(file: Path) -> list[_Tensor]:
    """The file starts with the length of a JSON header, which says where each tensor is."""
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if 8 + length > file.stat().st_size:
            raise ValueError(f"{file} ends within its header")
        header = json.loads(stream.read(length))
    header.pop("__metadata__", None)
    return [
        _Tensor(name, it["dtype"], it["shape"], file, *(8 + length + n for n in it["data_offsets"]))
        for name, it in header.items()
    ]


def _checksum(tensor: _Tensor) -> int:
    checksum = 0
    with tensor.file.open("rb") as stream:
        stream.seek(tensor.start)
        for at in range(tensor.start, tensor.end, _CHUNK_BYTES):
            checksum = zlib.crc32(stream.read(min(_CHUNK_BYTES, tensor.end - at)), checksum)
    return checksum


# The values of `tokenizer_mode` under which vLLM applies a Jinja template.
JINJA_MODES = ("auto", "hf", "slow")

_FORMAT_IN_VLLM = re.compile(r"DeepseekV(?:32|4)|KimiK3|Inkling|HYV4VL")
# tokenizer_config.json comes last: once the hub's cache has it, the rest were looked for too.
_TEMPLATE_FILES = (
    *("chat_template.jinja", "chat_template.json", "processor_config.json", "tekken.json"),
    "tokenizer_config.json",
)


@dataclass(frozen=True)
class ChatFormat:
    # A Jinja template is the tokenizer's or the processor's. Mistral's format is in the code of
    # mistral-common, and some others are in vLLM's.
    source: Literal["tokenizer", "processor", "mistral", "vllm", "none"] = "tokenizer"
    template: str = ""
    # Whether the checkpoint has Mistral's own tokenizer file.
    has_tekken: bool = False
    # What vLLM is told, unless the job says otherwise.
    tokenizer_mode: str = "auto"

    @property
    def key(self) -> str:
        """This is empty unless the prompt is other than the tokenizer alone would make it."""
        return "" if self.source in ("tokenizer", "none") else digest(self.source, self.template)

    def check_variables(self, names: Collection[str]) -> None:
        """Refuse a variable that the template never reads. A format in code cannot be checked."""
        for name in names if self.source not in ("mistral", "vllm") else ():
            if not re.search(rf"\b{re.escape(name)}\b", self.template):
                raise InputError(
                    f"its chat template never reads {name!r}. Mend or remove that one of "
                    "`chat_template_kwargs`."
                )


def find_chat_format(
    weights: Checkpoint, tokenizer: Checkpoint | None, args: Mapping[str, Any]
) -> ChatFormat:
    """Look, as vLLM does, for a format in its code, the processor's template, the tokenizer's."""
    config = _json_in(weights, read_files(weights, ["config.json"]), "config.json")
    files = read_files(source := tokenizer or weights, _TEMPLATE_FILES)

    def template_in(name: str) -> str:
        found = _json_in(source, files, name).get("chat_template") or ""
        # A list holds several, each with its name.
        named = found if isinstance(found, list) else [{"name": "default", "template": found}]
        return next((it["template"] for it in named if it["name"] == "default"), "")

    own = files.get("chat_template.jinja", b"").decode() or template_in("tokenizer_config.json")
    processors = template_in("chat_template.json") or template_in("processor_config.json")
    tekken, mode = "tekken.json" in files, args.get("tokenizer_mode", "auto")
    is_in_vllm = any(map(_FORMAT_IN_VLLM.match, config.get("architectures") or ()))
    if mode == "mistral" or (tekken and mode == "auto" and not (own or processors)):
        return ChatFormat("mistral", "", tekken, "mistral")
    if mode not in JINJA_MODES or (is_in_vllm and mode == "auto"):
        return ChatFormat("vllm")
    # vLLM would use an older Mistral tokenizer file on the hub, but an S3 copy leaves it out.
    mode = "hf" if config.get("model_type") in ("mistral", "mixtral") and not tekken else "auto"
    if processors and processors != own:
        return ChatFormat("processor", processors, tekken, mode)
    return ChatFormat("tokenizer" if own else "none", own, tekken, mode)


def _json_in(checkpoint: Checkpoint, files: Mapping[str, bytes], name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(files.get(name, b"{}")))
    except (ValueError, TypeError) as error:
        # No engine starts without these two, so it reports them, and the other models go on.
        if name in ("config.json", "tokenizer_config.json"):
            return {}
        raise InputError(f"{checkpoint.address}/{name} is damaged. Save it again.") from error
