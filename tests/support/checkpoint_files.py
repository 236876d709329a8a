"""Folders that look like whole checkpoints, and that no engine could load."""

import numpy as np
from safetensors.numpy import save

from ray_eval.store import open_store

WEIGHTS = save({"w": np.zeros(100)}, {"format": "pt"})
WHOLE = {
    **dict.fromkeys(("config.json", "tokenizer_config.json", "tokenizer.json"), b"{}"),
    "model.safetensors": WEIGHTS,
}


def write_checkpoint(root, path, changes=None):
    for name, content in (WHOLE | (changes or {})).items():
        if content is not None:
            open_store(str(root)).put(f"{path}/{name}", content)
