"""LoRA adapters, as PEFT saves them."""

import json
from pathlib import Path

from ray_eval.core.errors import InputError
from ray_eval.engines.checkpoints import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    Checkpoint,
    download,
    fetch,
)
from ray_eval.store import open_store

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
    """What an engine must allow for. Refuses an adapter that vLLM cannot apply as it is."""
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
