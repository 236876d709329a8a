"""The records that commands give back, most of which are also stored as JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ray_eval.core import FORMAT
from ray_eval.core.cell import UNSCORED, CellName
from ray_eval.core.scorer import Unit

# "trial" is a swap that is checked against a fresh engine, "shared" an engine that already had the
# weights, and "unfinished" a start that failed or was no longer needed.
Start = Literal["fresh", "swap", "trial", "shared", "unfinished"]


@dataclass(frozen=True, kw_only=True)
class ReplicaTime:
    replica: str
    gpus: float
    start: Start
    start_seconds: float
    # The time with at least one request, and the time with none.
    generating_seconds: float = 0
    idle_seconds: float = 0
    # The share of its slots that had a request, while it was generating.
    slots_busy: float = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    tokens_per_second: float = 0


@dataclass(frozen=True, kw_only=True)
class ModelTime:
    model: str
    samples: int
    # The samples whose reply was already in the store.
    cached: int
    replicas: tuple[ReplicaTime, ...]


@dataclass(frozen=True, kw_only=True)
class Timings:
    """The times of one attempt at a run, from the call of `run` until its metrics were known."""

    seconds: float
    # The time before the first stream began, and the time after the last one ended.
    preparing_seconds: float
    finalising_seconds: float
    # The highlighter's scorer and the judge are among them.
    models: tuple[ModelTime, ...]


def duration(seconds: float) -> str:
    """Spell a length of time as a job would, such as 1h30m."""
    minutes, rest = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count:g}{unit}" for count, unit in parts if count)


Correction = Literal["holm", "bh"]
ComparisonVerdict = Literal[
    "regression", "tolerated", "improvement", "not_significant", "not_comparable"
]
GateVerdict = Literal["pass", "regression", "inconclusive"]

# What the mean over a model's cells has in place of a benchmark.
OVERALL = "overall"
# The mark of a result that no paired test applies to.
NOT_GATED = "not_gated"
# The mark of a result of a run that is not finished.
PARTIAL = "partial"


@dataclass(frozen=True, kw_only=True)
class Policy:
    level: float = 0.05
    correction: Correction = "holm"
    # The points of drop allowed by benchmark. "default" covers the rest, and "overall" their mean.
    tolerance: dict[str, float] = field(default_factory=dict)
    # The benchmarks that must be compared. None stands for all that the baseline has.
    required: tuple[str, ...] | None = None
    # How many samples each cell may lack.
    missing_rows: int = 0
    # The metrics that gate beside each benchmark's primary metric and pass@1.
    metrics: tuple[str, ...] = ()

    @property
    def gating_metrics(self) -> list[str]:
        # A vote can hide that most single samples have become wrong.
        return list(dict.fromkeys(["pass@1", *self.metrics]))

    def tolerated(self, benchmark: str) -> float:
        return self.tolerance.get(benchmark, self.tolerance.get("default", 0))


@dataclass(frozen=True, kw_only=True)
class OfCell:
    """The names of the cell that a record is about."""

    model: str
    benchmark: str
    method: str
    context: str

    @property
    def cell(self) -> CellName:
        return CellName(self.model, self.benchmark, self.method, self.context)


@dataclass(frozen=True, kw_only=True)
class Comparison(OfCell):
    """One metric of two cells, over the samples that pair. None where a figure is undefined."""

    base_model: str
    base_method: str
    base_context: str
    subset: str = "all"
    metric: str
    primary: bool
    unit: Unit
    lower_is_better: bool = False
    base: float | None = None
    candidate: float | None = None
    delta: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    test: Literal["mcnemar", "permutation"] | None = None
    p: float | None = None
    p_adjusted: float | None = None
    verdict: ComparisonVerdict = "not_comparable"
    detectable_drop: float | None = None
    n: int = 0
    # Samples of either side that are not in `n`.
    missing: int = 0
    # How many of the missing samples the base failed to score.
    base_unscored: int = 0
    # Of those in `n`, how many have no answer in the base.
    base_unanswered: int = 0
    gained: int = 0
    lost: int = 0
    # The parts of `delta` that are down to wrong, unparsed, truncated and too_long samples.
    causes: dict[str, float] = field(default_factory=dict)
    marks: tuple[str, ...] = ()
    # What differs between the two sides, other than what is being compared.
    notes: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return str(self.cell) if self.subset == "all" else f"{self.cell} [{self.subset}]"


@dataclass(frozen=True, kw_only=True)
class Comparisons:
    """`complete` is false if nothing pairs, or if anything is not comparable or misses samples."""

    # The two runs' addresses.
    base: str
    candidate: str
    level: float
    correction: Correction
    complete: bool
    comparisons: tuple[Comparison, ...] = ()
    # The mean of the cells' primary metrics, for each pair of models.
    overall: tuple[Comparison, ...] = ()
    notes: tuple[str, ...] = ()
    # What a reader must know before the figures, such as that the sides ran on different engines.
    caveats: tuple[str, ...] = ()
    # Where a job's gate has stored its baseline's replies with today's scores, if it has.
    rescored_base: str = ""

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


@dataclass(frozen=True, kw_only=True)
class Gate(Comparisons):
    verdict: GateVerdict
    # The verdict on each candidate model.
    verdicts: dict[str, GateVerdict]
    # The significant drops, and what kept the gate from a verdict on anything.
    regressions: tuple[str, ...]
    doubts: tuple[str, ...]
    policy: Policy
    # A sentence for each cell of either side in which many samples have no answer.
    unanswered: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Result(OfCell):
    """One metric of one cell, with its 95% interval. None where it is undefined."""

    subset: str
    metric: str
    primary: bool
    unit: Unit
    value: float | None
    ci_low: float | None
    ci_high: float | None
    n: int
    counts: dict[str, int]
    marks: tuple[str, ...]
    # How many of the samples in `n` bear each flag.
    flags: dict[str, int] = field(default_factory=dict)
    # Another judge is another metric. Empty for a metric that has none.
    judge: str = ""
    # For an open-domain benchmark, where its passages are from, or "closed-book".
    documents: str = ""
    lower_is_better: bool = False
    # The training step of the model's checkpoint, if it has one.
    step: int | None = None

    @property
    def unscored(self) -> int:
        return sum(self.counts.get(status, 0) for status in UNSCORED)


@dataclass(frozen=True, kw_only=True)
class Results:
    """`complete` is false while any sample is unscored; `failures` then says why."""

    complete: bool
    results: tuple[Result, ...]
    failures: tuple[str, ...] = field(default=())
    # The run's address. None for predictions that were made elsewhere.
    run: str | None = None
    # This is None unless the job has a gate.
    gate: Gate | None = None
    # One for each attempt at the run that came to an end.
    timings: tuple[Timings, ...] = ()

    @property
    def headlines(self) -> dict[CellName, Result]:
        """This maps each cell to its primary result, or to the next best if that is missing.

        It counts all of the cell's samples, whereas a later one may be of two cells.
        """
        return {it.cell: it for it in reversed(self.results) if it.subset == "all"}

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        if self.gate is None:
            del fields["gate"]
        if not self.timings:
            del fields["timings"]
        return {"format": FORMAT, **fields}


@dataclass(frozen=True, kw_only=True)
class Export:
    """What came of sending a run to one service. It has either an outcome or an error."""

    service: str
    outcome: str = ""
    error: str = ""

    def __str__(self) -> str:
        if self.error:
            return f"warning: the export to {self.service} failed: {self.error}"
        return f"export to {self.service}: {self.outcome}"


@dataclass(frozen=True, kw_only=True)
class HistoryPoint(Result):
    run: str
    # This is the start of the run that made the replies, which for a rescoring is an earlier one.
    started_at: str
    # The model as the job names it, and its identity in the cache.
    checkpoint: str
    model_key: str
    # What else than the model differs from the run before: data, prompts, scorer and so on.
    changed: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class History:
    """The oldest point first. `notes` names the runs that are left out."""

    store: str
    points: tuple[HistoryPoint, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CellPreview(OfCell):
    samples: int
    # Of those, how many have a reply in the store.
    stored: int
    # The first call of the first sample, as the model would see it.
    prompt: str
    # The tokens of all the samples' first calls, and of the longest.
    prompt_tokens: int
    longest_prompt: int
    # Whether the counts are the model's own tokenizer's.
    exact: bool
    max_tokens: int
    # Both are None if the window is not known.
    window: int | None
    over_window: int | None


@dataclass(frozen=True, kw_only=True)
class Preview:
    store: str
    # The address of the run that the job would go on with. None if it would begin one.
    resumes: str | None
    cells: tuple[CellPreview, ...]
    judge: str | None
    # The most replies that the judge could be asked about, and how it would be asked.
    judge_calls: int
    judge_prompt: str | None
    notes: tuple[str, ...]


State = Literal["running", "dead", "interrupted", "failed", "incomplete", "complete"]


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    model: str
    # The state in words, such as "loading" or "2 replicas".
    state: str
    total: int
    answered: int
    failed: int
    # These are known only while the model generates.
    samples_per_second: float | None = None
    seconds_left: float | None = None


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    run: str
    state: State
    # The id of the run whose replies it scores, if it is a rescoring.
    rescored_from: str | None = None
    # Times are in ISO 8601.
    started_at: str
    finished_at: str | None = None
    # The process that last worked on an unfinished run, and its last sign of life.
    driver: str | None = None
    heard_at: str | None = None
    models: tuple[ModelStatus, ...] = ()
    failures: tuple[str, ...] = ()
    events: tuple[str, ...] = ()
