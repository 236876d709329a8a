"""Comparisons and the gate's verdict, as they are stored in `gate.json` and handed to callers."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ray_eval.core.cell import CellName
from ray_eval.core.metric import Unit
from ray_eval.core.version import FORMAT

Correction = Literal["holm", "bh"]
Finding = Literal["regression", "tolerated", "improvement", "not_significant", "not_comparable"]
Outcome = Literal["pass", "regression", "inconclusive"]

# What the mean over a model's cells has in place of a benchmark.
OVERALL = "overall"


@dataclass(frozen=True, kw_only=True)
class Policy:
    level: float = 0.05
    correction: Correction = "holm"
    # In points, by benchmark, with "default" for the others and "overall" for their mean.
    tolerance: dict[str, float] = field(default_factory=dict)
    # None for all that the baseline has.
    required: tuple[str, ...] | None = None
    # For each cell.
    missing_rows: int = 0
    # Those that gate beside each benchmark's primary metric and pass@1.
    metrics: tuple[str, ...] = ()

    @property
    def gating_metrics(self) -> list[str]:
        # A vote can hide that most single samples have become wrong.
        return list(dict.fromkeys(["pass@1", *self.metrics]))

    def tolerated(self, benchmark: str) -> float:
        return self.tolerance.get(benchmark, self.tolerance.get("default", 0))


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One metric of two cells, over the samples that pair. None where a figure is undefined."""

    model: str
    benchmark: str
    method: str
    context: str
    base_model: str
    base_method: str
    base_context: str
    subset: str = "all"
    metric: str
    primary: bool
    unit: Unit
    base: float | None = None
    candidate: float | None = None
    delta: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    test: Literal["mcnemar", "permutation"] | None = None
    p: float | None = None
    p_adjusted: float | None = None
    verdict: Finding = "not_comparable"
    detectable_drop: float | None = None
    n: int = 0
    # Samples of either side that are not in `n`.
    missing: int = 0
    # Of the missing, how many the base failed to score.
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
    def cell(self) -> CellName:
        return CellName(self.model, self.benchmark, self.method, self.context)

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
    # For each pair of models, the mean of their cells' primary metrics.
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
    verdict: Outcome
    # Of each candidate model.
    verdicts: dict[str, Outcome]
    # The significant drops, and what kept the gate from a verdict on anything.
    regressions: tuple[str, ...]
    doubts: tuple[str, ...]
    policy: Policy
    # A sentence for each cell of either side in which many samples have no answer.
    unanswered: tuple[str, ...] = ()
