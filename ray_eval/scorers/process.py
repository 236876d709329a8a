"""Grades in a child process, so that a scorer that hangs or crashes costs one sample its score.

Left to Ray, such a sample would take its whole batch with it, and after some retries the stream.
"""

import pickle
import signal
import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import cloudpickle

from ray_eval.core.cell import Cell, CellName, Grade, Status
from ray_eval.core.errors import explain
from ray_eval.core.generation import Reply
from ray_eval.core.processes import Child, ChildEndedError, serve
from ray_eval.core.sample import Sample
from ray_eval.scorers.grading import grade

# The time that a scorer has for each final reply of a sample.
SECONDS = 60.0
# A scorer is given up once it has lost this many samples, and more than this share.
_LOSSES_BORNE = 5
_SHARE_BORNE = 0.1
# How the error of a sample begins on which the scorer hung or died.
LOST = "scoring failed: the scorer "

Case = tuple[Sample, Sequence[Reply]]


@dataclass(frozen=True)
class ScorerLimits:
    """What the driver sets for one stream."""

    stream: str
    seconds: float
    # Samples that an earlier try lost. They say nothing of the scorer, or five of them would
    # keep every rerun from the rest.
    lost_before: Collection[tuple[CellName, str]] = ()

    @classmethod
    def new(cls, lost_before: Collection[tuple[CellName, str]]) -> "ScorerLimits":
        return cls(uuid.uuid4().hex, SECONDS, lost_before)


@dataclass
class _Tally:
    """How a benchmark's scorer has fared in this process."""

    graded: int = 0
    lost: int = 0
    cause: str = ""

    @property
    def is_hopeless(self) -> bool:
        return self.lost >= _LOSSES_BORNE and self.lost > _SHARE_BORNE * (self.graded + self.lost)


class ScorerProcess:
    """One child for all batches, since a scorer may take seconds to load what it needs."""

    def __init__(self) -> None:
        self._child = Child(__name__)
        self._tallies: dict[tuple[str, str], _Tally] = defaultdict(_Tally)

    def grade_all(self, cell: Cell, rows: Sequence[Case], limits: ScorerLimits) -> list[Grade]:
        function = cloudpickle.dumps(partial(grade, cell.benchmark, method=cell.method))
        calls = [(limits.seconds * max(len(row[1]), 1), (function, row)) for row in rows]
        tally = self._tallies[limits.stream, cell.benchmark.name]
        grades: list[Grade] = []
        retried = None
        while len(grades) < len(rows) and not tally.is_hopeless:
            try:
                for result in self._child.map(calls[len(grades) :]):
                    grades.append(result)
                    tally.graded += 1
            except ChildEndedError as error:
                at = len(grades)
                # The first death may be no fault of the sample's.
                if error.code != -signal.SIGALRM and retried != at:
                    retried = at
                    continue
                cause = _cause(error.code, seconds=calls[at][0])
                if (cell.name, rows[at][0].id) not in limits.lost_before:
                    tally.lost, tally.cause = tally.lost + 1, cause
                grades.append(Grade(Status.ERROR, error=LOST + cause))
        given_up = (
            f"not tried, after {tally.lost} samples on which the scorer {tally.cause}. "
            "Mend the scorer, or run the job again to go on past them."
        )
        return grades + [Grade(Status.ERROR, error=given_up)] * (len(rows) - len(grades))


def _cause(code: int, seconds: float) -> str:
    if code == -signal.SIGALRM:
        return f"did not finish in {seconds:g} s"
    return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"


_load = lru_cache(maxsize=8)(pickle.loads)


def _grade_case(function: bytes, row: Case) -> Grade:
    try:
        grade: Grade = _load(function)(*row)
    except Exception as error:
        return Grade(Status.ERROR, error=f"the scorer cannot be loaded: {explain(error)}")
    return grade


if __name__ == "__main__":
    serve(_grade_case, signal.ITIMER_REAL)
