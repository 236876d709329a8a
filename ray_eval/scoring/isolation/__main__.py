"""The child process: a pickled batch in, and each grade out as soon as it is known."""

import faulthandler
import os
import pickle
import signal
import sys
from contextlib import suppress
from functools import lru_cache

from ray_eval.core.cell import Grade, Status
from ray_eval.core.errors import explain
from ray_eval.scoring.isolation import Case

_load = lru_cache(maxsize=8)(pickle.loads)


def main() -> None:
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
                grade = _grade(function, row)
                signal.setitimer(signal.ITIMER_REAL, 0)
                pickle.dump(grade, grades)
                grades.flush()


def _grade(function: bytes, row: Case) -> Grade:
    try:
        grade: Grade = _load(function)(*row)
    except Exception as error:
        return Grade(Status.ERROR, error=f"the scorer cannot be loaded: {explain(error)}")
    return grade


if __name__ == "__main__":
    main()
