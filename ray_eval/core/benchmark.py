"""A benchmark's definition, and its data once loaded."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.sample import Answer, Problem, Sample


@dataclass(frozen=True)
class Download:
    """A file at a fixed address, and its place in a mirror."""

    path: str
    url: str
    sha256: str


@dataclass(frozen=True)
class Split:
    # A plain path is a file that ships with the package.
    source: Download | Path
    rows: int
    # Of the reference copy's samples, not its bytes: the same data saved otherwise still matches.
    fingerprint: str


@dataclass(frozen=True)
class Benchmark:
    name: str
    # Of `parse` and `score`. Prompts need none: their text is part of a generation's key.
    version: int
    summary: str
    # The first is the default.
    splits: Mapping[str, Split]
    load: Callable[[Path], Iterable[Sample]]
    # Gives None where the reply holds no answer. It never sees the gold.
    parse: Callable[[Reply, Problem], Answer]
    # Also scores None, as the protocol scores a missing answer.
    score: Callable[[Answer, Sample], Scores]
    metrics: tuple[Metric, ...]
    max_tokens: int
    default_method: str
    marks: tuple[str, ...] = ()

    @property
    def default_split(self) -> str:
        return next(iter(self.splits))


@dataclass(frozen=True)
class Dataset:
    """One split of a benchmark, loaded."""

    benchmark: Benchmark
    split: str
    samples: tuple[Sample, ...]
    origin: str
    fingerprint: str

    @property
    def label(self) -> str:
        if self.split == self.benchmark.default_split:
            return self.benchmark.name
        return f"{self.benchmark.name}(split={self.split})"

    @property
    def is_reference(self) -> bool:
        return self.fingerprint == self.benchmark.splits[self.split].fingerprint

    @property
    def marks(self) -> tuple[str, ...]:
        return self.benchmark.marks + (() if self.is_reference else ("custom_data",))
