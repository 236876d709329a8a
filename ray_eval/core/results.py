"""Metrics as they are stored in `metrics.json` and handed to callers."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ray_eval.core.cell import UNSCORED, CellName
from ray_eval.core.comparison import Gate
from ray_eval.core.metric import Unit
from ray_eval.core.timings import Timings
from ray_eval.core.version import FORMAT


@dataclass(frozen=True, kw_only=True)
class Result:
    """One metric of one cell, with its 95% interval. None where it is undefined."""

    model: str
    benchmark: str
    method: str
    context: str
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
    # Of the samples in `n`, how many bear each flag.
    flags: dict[str, int] = field(default_factory=dict)
    # Another judge is another metric. Empty for a metric that has none.
    judge: str = ""
    # For an open-domain benchmark, where its passages are from, or "closed-book".
    documents: str = ""

    @property
    def cell(self) -> CellName:
        return CellName(self.model, self.benchmark, self.method, self.context)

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
    # None unless the job has a gate.
    gate: Gate | None = None
    # One for each attempt at the run that came to an end.
    timings: tuple[Timings, ...] = ()

    @property
    def headlines(self) -> dict[CellName, Result]:
        """Each cell's first result: its primary metric, or the next best if that is missing.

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
