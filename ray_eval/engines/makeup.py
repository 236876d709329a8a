"""What a checkpoint is made of, so as to tell how it differs from another."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from ray_eval.core.identity import digest
from ray_eval.store.base import file_sha256, in_parallel

# What an engine reads once, when it starts.
_SETTINGS = (
    *("*config.json", "params.json", "*.py", "chat_template*", "tokenizer*", "tekken.json"),
    *("*_tokens*.json", "vocab*", "merges.txt", "*.model", "*.tiktoken"),
)
# Trainers write these, and no engine heeds them.
_PROVENANCE = ("_name_or_path", "transformers_version")
_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class Makeup:
    # Of all but the weights' values: the settings, and each tensor's name, type and shape.
    frame: str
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


def makeup_of(folder: Path) -> Makeup | None:
    """None unless its weights are safetensors. It reads them all, so the engine finds them warm."""
    tensors = sorted(it for file in folder.glob("*.safetensors") for it in _tensors(file))
    kinds = defaultdict(list)
    for tensor, checksum in zip(tensors, in_parallel(_checksum, tensors), strict=True):
        kinds[re.sub(r"\.\d+(?=\.)", ".*", tensor.name)].append(checksum)
    frame = digest(settings_key(folder), [tensor[:3] for tensor in tensors])
    return Makeup(frame, {kind: digest(it) for kind, it in kinds.items()}) if tensors else None


def _content(file: Path) -> object:
    if file.name not in ("config.json", "generation_config.json"):
        return file_sha256(file)
    settings: dict[str, Any] = json.loads(file.read_bytes())
    return {name: value for name, value in settings.items() if name not in _PROVENANCE}


def _tensors(file: Path) -> list[_Tensor]:
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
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
