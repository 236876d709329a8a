"""The keys of a task's `shots`."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, Literal

from pydantic import Field

from ray_eval.contexts.shots import Shots
from ray_eval.core.benchmark import Dataset
from ray_eval.job.section import OneOrMore, Section, Text, among


class ShotsSpec(Section):
    count: Annotated[OneOrMore[Annotated[int, Field(ge=0)]], Field(min_length=1)]
    seed: Annotated[OneOrMore[int], Field(min_length=1)] = (0,)
    format: Annotated[Literal["chat", "plain"], among("format", ("chat", "plain"))] = "chat"
    split: Text | None = None
    path: Text | None = None

    def each(self, source: Dataset | None) -> Iterator[Shots]:
        """One for each count and seed."""
        plain = self.format == "plain"
        for count, seed in product(self.count, self.seed):
            drawn = {"shots_seed": seed, "shots_split": self.split} if count else {}
            keys = {**drawn, "shots_format": plain and self.format}
            label = [f"shots={count}", *(f"{key}={value}" for key, value in keys.items() if value)]
            yield Shots(count, seed, plain, source if count else None, ", ".join(label))
