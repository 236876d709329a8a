"""Grades in a child process, so that a scorer that hangs or crashes costs one sample its score.

Left to Ray, such a sample would take its whole batch with it, and after some retries the stream.
"""

import faulthandler
import os
import pickle
import signal
import sys
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

import cloudpickle

from ray_eval.core.cell import Cell, CellName, Grade, Status
from ray_eval.core.errors import explain
from ray_eval.core.generation import Reply
from ray_eval.core.processes import Child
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


class _LostError(Exception):
    def __init__(self, cause: str, *, may_pass: bool) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


class ScorerProcess:
    """One child for all batches, since a scorer may take seconds to load what it needs."""

    def __init__(self) -> None:
        self._child = Child(__name__)
        self._records: dict[tuple[str, str], _Tally] = defaultdict(_Tally)

    def grade_all(self, cell: Cell, rows: Sequence[Case], terms: ScorerLimits) -> list[Grade]:
        function = cloudpickle.dumps(partial(grade, cell.benchmark, method=cell.method))
        record = self._records[terms.stream, cell.benchmark.name]
        grades: list[Grade] = []
        retried = None
        while len(grades) < len(rows) and not record.is_hopeless:
            try:
                for result in self._ask(function, rows[len(grades) :], terms.seconds):
                    grades.append(result)
                    record.graded += 1
            except _LostError as error:
                # The first death may be no fault of the sample's.
                if error.may_pass and retried != len(grades):
                    retried = len(grades)
                    continue
                sample, _ = rows[len(grades)]
                if (cell.name, sample.id) not in terms.lost_before:
                    record.lost, record.cause = record.lost + 1, str(error)
                grades.append(Grade(Status.ERROR, error=f"{LOST}{error}"))
        given_up = (
            f"not tried, after {record.lost} samples on which the scorer {record.cause}. "
            "Mend the scorer, or run the job again to go on past them."
        )
        return grades + [Grade(Status.ERROR, error=given_up)] * (len(rows) - len(grades))

    def _ask(self, function: bytes, rows: Sequence[Case], seconds: float) -> Iterator[Grade]:
        limits = [seconds * max(len(finals), 1) for _, finals in rows]
        child = self._child.send(pickle.dumps((function, rows, limits)))
        assert child.stdout
        for limit in limits:
            try:
                yield pickle.load(child.stdout)
            except (EOFError, pickle.UnpicklingError):
                child.communicate()
                raise _lost(child.returncode, limit) from None
        self._child.keep(child)


def _lost(code: int, limit: float) -> _LostError:
    if code == -signal.SIGALRM:
        return _LostError(f"did not finish in {limit:g} s", may_pass=False)
    cause = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
    return _LostError(cause, may_pass=True)


_load = lru_cache(maxsize=8)(pickle.loads)


def _serve() -> None:
    # What a scorer prints goes to the log, and not among the grades.
    grades = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # The signal ends the process, whatever it is doing, and the log shows where that was.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, rows, limits = pickle.load(sys.stdin.buffer)
            for row, seconds in zip(rows, limits, strict=True):
                signal.setitimer(signal.ITIMER_REAL, seconds)
                grade = _grade_case(function, row)
                signal.setitimer(signal.ITIMER_REAL, 0)
                pickle.dump(grade, grades)
                grades.flush()


def _grade_case(function: bytes, row: Case) -> Grade:
    try:
        grade: Grade = _load(function)(*row)
    except Exception as error:
        return Grade(Status.ERROR, error=f"the scorer cannot be loaded: {explain(error)}")
    return grade


if __name__ == "__main__":
    _serve()
