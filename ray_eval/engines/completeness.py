"""Whether a trainer has finished writing a checkpoint."""

import json
import re
from collections.abc import Collection
from pathlib import Path

from ray_eval.store.base import Store
from ray_eval.store.folder import Folder

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_VOCABULARY = re.compile(r"tokenizer\.json|vocab\.(?:json|txt)|[^/]+\.(?:model|tiktoken)")


def shortfall(store: Store, marker: str | None, *, needs_tokenizer: bool) -> str:
    """What it lacks, as the end of a sentence. Empty if it is complete."""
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


def _is_cut_short(path: Path) -> bool:
    """The file starts with the length of a JSON header, which says where each tensor ends."""
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if 8 + length > size:
            return True
        try:
            tensors = json.loads(file.read(length)).values()
        except ValueError:
            return True
    ends = (tensor["data_offsets"][1] for tensor in tensors if "data_offsets" in tensor)
    return bool(8 + length + max(ends, default=0) > size)
