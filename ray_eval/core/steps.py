"""Where a checkpoint stands in its training run, as its address tells."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# As in step-500, checkpoint-500, global_step500, iter_0000500, step-2.5k and epoch=3-step=500.
_COUNTER = re.compile(
    r"(?<![a-z])(step|checkpoint|ckpt|iter|iteration|epoch)s?[-_=]?"
    r"(?:(\d+(?:\.\d+)?)k(?![a-z])|(\d+)(?!\.?\d))",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:[kK](?![a-zA-Z]))?")
_ANY = "*"


@dataclass(frozen=True)
class Checkpoint:
    """All checkpoints of one training run have the same `training_run` and `source`."""

    # The model's name and its address, each with a * where the step was.
    training_run: str
    source: str
    step: int | None


def checkpoint_of(name: str, entry: Mapping[str, Any], *, is_of_pattern: bool) -> Checkpoint:
    """`entry` is the model's entry in the job. A `step` that it has beats one in the address."""
    address = "/".join(entry[key] for key in ("model", "revision", "adapter") if entry.get(key))
    folders, given = address.split("/"), entry.get("step")
    for place, folder in reversed([*enumerate(folders)]):
        # A pattern's checkpoint is named after the folders that vary, so any number there counts.
        varies = is_of_pattern and name.endswith(folder)
        if first := _COUNTER.search(folder) or (varies and _NUMBER.search(folder)):
            start = first.start()
            starred = folder[:start] + _NUMBER.sub(_ANY, folder[start:])
            source = "/".join([*folders[:place], starred, *folders[place + 1 :]])
            step = _step_in(folder) if given is None else given
            label = name.replace(folder, starred) if folder in name else _starred(name, step)
            return Checkpoint(label, source, step)
    return Checkpoint(_starred(name, given), address if given is None else "", given)


def _step_in(folder: str) -> int | None:
    if counters := _COUNTER.findall(folder):
        _, thousands, units = min(reversed(counters), key=lambda it: it[0].lower() == "epoch")
        return int(units) if units else round(1000 * float(thousands))
    # Several numbers, as in a date, are no step.
    numbers = re.findall(r"\d+", folder)
    return int(numbers[0]) if len(numbers) == 1 else None


def _starred(name: str, step: int | None) -> str:
    """Put a * for the last number in the name that is the step."""
    return name if step is None else re.sub(rf"^(.*)(?<!\d)0*{step}(?!\d)", rf"\1{_ANY}", name)
