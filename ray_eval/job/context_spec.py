"""The keys of a task's `contexts`."""

from itertools import product
from math import prod
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from ray_eval.contexts.highlight.selector import Bounds, Granularity, Range, Weights
from ray_eval.core import limits
from ray_eval.datasets.passages import MOST_DOCUMENTS
from ray_eval.job.section import Count, Section, among, listed

DEFAULT_K = 5

_MARKING = ("highlight", "weights", "threshold", "bounds")


def _ordered(bounds: Range) -> Range:
    if bounds[0] > bounds[1]:
        raise ValueError("write the least first, as in [100, 900].")
    return bounds


def _unless_none(value: Any) -> Any:
    return None if str(value).lower() == "none" else value


Share = Annotated[float, Field(ge=0, le=1)]


class BoundsSpec(Section):
    words: Annotated[Range, AfterValidator(_ordered)]
    information: Annotated[Range, AfterValidator(_ordered)]


class ContextSpec(Section):
    noise: Share | None = None
    k: Annotated[Count, Field(le=MOST_DOCUMENTS)] | None = None
    min_words: Count | None = None
    seed: int = 0
    highlight: Annotated[Granularity, among("granularity", get_args(Granularity))] | None = None
    weights: Annotated[Weights, among("weights", get_args(Weights))] = "full"
    threshold: Share | None = None
    bounds: BoundsSpec | None = None

    @property
    def picks_passages(self) -> bool:
        return self.noise is not None or self.k is not None

    @property
    def fixed_bounds(self) -> Bounds | None:
        return Bounds(self.bounds.words, self.bounds.information) if self.bounds else None

    @property
    def unmarked(self) -> "ContextSpec":
        kept = self.model_dump(exclude={*_MARKING, *(["seed"] if self.noise is None else [])})
        return ContextSpec(**kept)

    @property
    def label(self) -> str:
        """One context has one label, however it was written."""
        shown = self.model_dump(exclude_defaults=True)
        if self.noise is not None and self.k == DEFAULT_K:
            del shown["k"]
        if self.bounds:
            shown["bounds"] = "/".join(f"{a:g}-{b:g}" for a, b in shown["bounds"].values())
        pairs = ((key, f"{it:g}" if isinstance(it, float) else it) for key, it in shown.items())
        return ", ".join(f"{key}={value}" for key, value in pairs)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        noisy = (self.noise or 0) * (k := self.k or DEFAULT_K)
        if abs(noisy - round(noisy)) > 1e-6:
            raise ValueError(
                f"a noise of {self.noise:g} is {noisy:g} of {k} documents. Change `noise` or `k`."
            )
        if self.min_words and self.noise is None:
            raise ValueError("`min_words` is for a mix with noise. Add `noise`, even if it is 0.")
        if not self.highlight and (keys := self.model_fields_set.intersection(_MARKING)):
            raise ValueError(f"`{min(keys)}` is for highlighting. Add `highlight: word`.")
        if self.bounds and self.threshold is not None:
            raise ValueError("`bounds` set the dynamic threshold. Remove them, or `threshold`.")
        return self


def combinations(written: Any) -> list[Any]:
    """A key with a list of values stands for a context with each. `none` leaves a key out."""
    contexts: list[Any] = []
    for entry in map(_unless_none, listed(written) or [None]):
        if not isinstance(entry, dict):
            contexts.append({} if entry is None else entry)
            continue
        if empty := [key for key, values in entry.items() if values == []]:
            raise ValueError(f"`{empty[0]}` lists no value. Give one, or remove it.")
        if len(contexts) + prod(len(listed(it)) for it in entry.values()) > limits.CELLS:
            raise ValueError(f"its lists make over {limits.CELLS:,} contexts. Split the job.")
        for values in product(*map(listed, entry.values())):
            context = dict(zip(entry, map(_unless_none, values), strict=True))
            # In a list of granularities, `none` is the baseline of them all.
            if context.get("highlight") is None and isinstance(entry.get("highlight"), list):
                context = {key: value for key, value in context.items() if key not in _MARKING}
            contexts.append(context)
    return contexts
