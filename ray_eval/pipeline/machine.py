"""The GPUs of this machine, counted without Ray and without starting CUDA."""

import os
from itertools import takewhile

from ray_eval.job.placement import Capacity


def this_machine(*, local: bool) -> Capacity:
    gpus = _installed()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA ignores the list from the first entry that names no device, such as -1.
        gpus = min(gpus, len([*takewhile(_names_a_device, visible.split(","))]))
    return Capacity((gpus,) if gpus else (), local=local)


def _names_a_device(entry: str) -> bool:
    return entry.strip().isdigit() or entry.strip().startswith(("GPU-", "MIG-"))


def _installed() -> int:
    import pynvml  # A cluster's nodes need not have it

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return 0
    try:
        return int(pynvml.nvmlDeviceGetCount())
    finally:
        pynvml.nvmlShutdown()
