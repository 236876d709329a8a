"""`swaps/<key>.json`: where swapping weights has been tried against a fresh engine."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from ray_eval.core.version import FORMAT
from ray_eval.store.base import Store, in_parallel


@dataclass(frozen=True)
class SwapVerdict:
    key: str
    # In words, what the key stands for: the architecture, the versions and the device.
    about: Mapping[str, str]
    agrees: bool
    # The kinds of tensor that the trials changed. Of any other, they have shown nothing.
    tensors: tuple[str, ...]

    def after(self, earlier: "SwapVerdict | None") -> "SwapVerdict":
        """One disagreement outweighs any number of agreements."""
        if earlier is None:
            return self
        tensors = tuple(sorted({*self.tensors, *earlier.tensors}))
        return replace(self, agrees=self.agrees and earlier.agrees, tensors=tensors)


def read_verdicts(store: Store) -> dict[str, SwapVerdict]:
    found = in_parallel(lambda entry: _read(store, entry.key), store.files("swaps"))
    return {verdict.key: verdict for verdict in found if verdict}


def add_verdict(store: Store, verdict: SwapVerdict) -> SwapVerdict:
    """Gives what is now known."""
    name = f"swaps/{verdict.key}.json"
    known = verdict.after(_read(store, name))
    store.put(name, f"{json.dumps({'format': FORMAT, **asdict(known)}, indent=2)}\n".encode())
    return known


def _read(store: Store, name: str) -> SwapVerdict | None:
    """None for one that cannot be read, which costs no more than another trial."""
    with suppress(ValueError, KeyError, TypeError):
        stored = json.loads(store.get(name) or b"")
        if stored["format"] <= FORMAT:
            agrees = stored["agrees"] is True
            return SwapVerdict(stored["key"], stored["about"], agrees, tuple(stored["tensors"]))
    return None
