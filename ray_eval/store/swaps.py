"""`swaps/`: whether swapped weights have agreed with a fresh engine."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from ray_eval.core import FORMAT
from ray_eval.store import Store, in_parallel


@dataclass(frozen=True)
class SwapResult:
    key: str
    # What the key stands for in words: the architecture, the versions and the device.
    about: Mapping[str, str]
    agrees: bool
    # The kinds of tensor that the trials changed. Of any other, they have shown nothing.
    tensors: tuple[str, ...]

    def after(self, earlier: "SwapResult | None") -> "SwapResult":
        """One disagreement outweighs any number of agreements."""
        if earlier is None:
            return self
        tensors = tuple(sorted({*self.tensors, *earlier.tensors}))
        return replace(self, agrees=self.agrees and earlier.agrees, tensors=tensors)


def read_swap_results(store: Store) -> dict[str, SwapResult]:
    found = in_parallel(lambda entry: _read_swap_result(store, entry.key), store.files("swaps"))
    return {result.key: result for result in found if result}


def add_swap_result(store: Store, result: SwapResult) -> SwapResult:
    """Store a trial's result together with earlier ones, and return what is now known."""
    name = f"swaps/{result.key}.json"
    known = result.after(_read_swap_result(store, name))
    store.put(name, f"{json.dumps({'format': FORMAT, **asdict(known)}, indent=2)}\n".encode())
    return known


def _read_swap_result(store: Store, name: str) -> SwapResult | None:
    """Return None for a file that cannot be read, which costs no more than another trial."""
    with suppress(ValueError, KeyError, TypeError):
        stored = json.loads(store.get(name) or b"")
        if stored["format"] <= FORMAT:
            agrees = stored["agrees"] is True
            return SwapResult(stored["key"], stored["about"], agrees, tuple(stored["tensors"]))
    return None
