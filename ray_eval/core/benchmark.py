"""A benchmark's definition, and its data once loaded."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import JsonValue

from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.sample import Answer, Flagged, Problem, Sample

CLOSED_BOOK = "closed-book"
# "unverified" has the reference's number of rows, where nothing more is known of that.
DataState = Literal["reference", "unverified", "custom"]


@dataclass(frozen=True)
class Download:
    """A file at a fixed address, and its place in a mirror."""

    path: str
    # Empty if users must bring the file. Its hash may then be unknown too.
    url: str
    sha256: str
    # Where a split has several files, each is one subset.
    subset: str = ""
    # Other places in a mirror, for a file that people have in another form. A `*` stands for
    # many files, and `**` for any folders.
    other_paths: tuple[str, ...] = ()


@dataclass(frozen=True)
class Split:
    # A plain path is a file that ships with the package.
    source: tuple[Download, ...] | Path
    rows: int
    # Of the reference copy's samples, not its bytes: the same data saved otherwise still matches.
    # If it is not known, only the pinned bytes are the reference.
    fingerprint: str | None

    @property
    def downloads(self) -> tuple[Download, ...]:
        return () if isinstance(self.source, Path) else self.source


@dataclass(frozen=True)
class Benchmark:
    name: str
    # Of `parse` and `score`. Prompts need none: their text is part of a generation's key.
    version: int
    summary: str
    # The first is the default.
    splits: Mapping[str, Split]
    # Is given a file, and its subset if that is known.
    load: Callable[[Path, str], Iterable[Sample]]
    # Gives None where the reply holds no answer. It never sees the gold.
    parse: Callable[[Reply, Problem], Answer | Flagged]
    # Also scores None, as the protocol scores a missing answer.
    score: Callable[[Answer, Sample], Scores]
    # The primary one first.
    metrics: tuple[Metric, ...]
    max_tokens: int
    default_method: str
    marks: tuple[str, ...] = ()
    # Whether two unequal predictions are one answer in a vote.
    agree: Callable[[Answer, Answer, Problem], bool] | None = None
    # Reads a prediction that was parsed elsewhere, given as a list of its items, and raises
    # ValueError if it is none. Without this, it is parsed as a reply's marked answer.
    accept: Callable[[list[JsonValue], Problem], Answer | Flagged] | None = None
    # Whether empty text is an answer: that there is none.
    abstains: bool = False
    # What its own files call `id`, and so may a file of predictions.
    id_columns: tuple[str, ...] = ()
    # Those of a user's data that every prompt has. They show a shuffled file of predictions.
    prompt_columns: tuple[str, ...] = ()
    # Whether the protocol allows no other decoding.
    greedy: bool = False
    # Whether the protocol reports each subset, and not their total.
    by_subset: bool = False
    # For an open-domain benchmark, the split that contexts use if the job names no documents.
    open_book_split: str = ""
    # A sample's gold, as a right reply gives it.
    spell: Callable[[Sample], str] = lambda sample: str(sample.gold)
    # For data that is never downloaded unasked, how to get it.
    access: str = ""
    # Splits that people have and that cannot be scored, each with the reason.
    unscorable: Mapping[str, str] = field(default_factory=dict)
    # What an answer may be, as a reply spells it, if that is the same for every sample.
    labels: tuple[str, ...] = ()
    # What a judge is shown of a reply. By default, it is held to the gold as mathematics.
    case: Callable[[str, Sample], Problem] | None = None
    # Of a user's own benchmark, as a job gives it.
    scorer: Mapping[str, JsonValue] = field(default_factory=dict)
    scored_by_plugin: bool = False

    @property
    def is_custom(self) -> bool:
        return bool(self.scorer)

    @property
    def default_split(self) -> str:
        return next(iter(self.splits))

    @property
    def judged_metric(self) -> Metric | None:
        return next((metric for metric in self.metrics if metric.judged), None)

    @property
    def unjudged_metrics(self) -> tuple[Metric, ...]:
        return tuple(metric for metric in self.metrics if not metric.judged)

    @property
    def test_metric(self) -> Metric | None:
        """What tells a right answer from a wrong one, with no judge."""
        return next((metric for metric in self.unjudged_metrics if metric.right_or_wrong), None)


@dataclass(frozen=True)
class Dataset:
    """One split of a benchmark, loaded."""

    benchmark: Benchmark
    split: str
    samples: tuple[Sample, ...]
    excluded: tuple[Sample, ...]
    # Of every row, in the data's order: the samples and the excluded.
    ids: tuple[str, ...]
    origin: str
    fingerprint: str
    standing: DataState
    # What has been done to it since it was loaded, such as "swap_seed=0".
    variant: tuple[str, ...] = ()
    # Of the split's other subsets, if only some were chosen.
    unchosen: tuple[Sample, ...] = ()
    # For an open-domain benchmark, where its passages are from.
    documents: str = ""

    @property
    def is_reference(self) -> bool:
        return self.standing == "reference"

    @property
    def label(self) -> str:
        split = [] if self.split == self.benchmark.default_split else [f"split={self.split}"]
        shown = ", ".join([*split, *self.variant])
        return f"{self.benchmark.name}({shown})" if shown else self.benchmark.name

    @property
    def marks(self) -> tuple[str, ...]:
        is_usual = self.is_reference or self.benchmark.is_custom
        return self.benchmark.marks + (() if is_usual else (f"{self.standing}_data",))
