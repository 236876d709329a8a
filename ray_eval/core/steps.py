"""Where a checkpoint stands in its training run, as its address tells."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# As in step-500, checkpoint-500, global_step500, iter_0000500, step-2.5k and epoch=3-step=500.
# A number such as that of epoch-7b is a model's size.
_COUNTER = re.compile(
    r"((?<![a-z])(steps?|checkpoint|ckpt|iter|iteration|epoch)[-_=]?)"
    r"(\d+(?:\.\d+)?k(?![a-z])|\d+(?:_\d{3}(?!\d))*(?![.]?\d|[bm](?![a-z])))",
    re.IGNORECASE,
)
# This grows with the step, as in step500-tokens2B.
_TOKENS = re.compile(r"(?<=tokens)[\d.]+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[\dT:_-]*")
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
    # A bucket's name is no step.
    first = 3 if "://" in address else 0
    for place, folder in reversed([*enumerate(folders)][first:]):
        starred, step = _read(folder, varies=is_of_pattern and name.endswith(folder))
        if starred != folder:
            step = step if given is None else given
            source = "/".join([*folders[:place], starred, *folders[place + 1 :]])
            label = name.replace(folder, starred) if folder in name else _starred(name, step)
            return Checkpoint(label, source, step)
    return Checkpoint(_starred(name, given), address if given is None else "", given)


def _read(folder: str, *, varies: bool) -> tuple[str, int | None]:
    """Return the name with a * for whatever counts the training's progress, and the step.

    Other numbers stay, since a seed or a learning rate tells one training run from another.
    """
    if counters := _COUNTER.findall(folder):
        *_, count = min(reversed(counters), key=lambda it: it[1].lower() == "epoch")
        step = round(1000 * float(count[:-1])) if count[-1] in "kK" else int(count)
        return _TOKENS.sub(_ANY, _COUNTER.sub(rf"\1{_ANY}", folder)), step
    # Where a pattern has its wildcard, a number needs no word before it, and a date gives an order.
    if varies and (numbered := re.fullmatch(r"(\D*)(\d+)", folder)):
        return numbered[1] + _ANY, int(numbered[2])
    return _DATE.sub(_ANY, folder) if varies else folder, None


def _starred(name: str, step: int | None) -> str:
    """Put a * for the last number in the name that is the step."""
    return name if step is None else re.sub(rf"^(.*)(?<!\d)0*{step}(?!\d)", rf"\1{_ANY}", name)
