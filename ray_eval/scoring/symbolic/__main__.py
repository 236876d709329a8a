"""The child process: one JSON request a line in, one verdict a line out."""

import json
import resource
import signal
import sys
import warnings
from contextlib import redirect_stdout

import psutil

from ray_eval.scoring.symbolic.answers import same_answer
from ray_eval.scoring.symbolic.values import TooLargeError

_SPARE_MEMORY = 2**30


def main() -> None:
    warnings.simplefilter("ignore")
    # The signal's default action ends the process, whatever it is doing.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        limit = psutil.Process().memory_info().vms + _SPARE_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for line in sys.stdin:
        answer, gold, tolerance, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            with redirect_stdout(sys.stderr):
                verdict = same_answer(answer, gold, tolerance)
        except (TooLargeError, MemoryError, RecursionError):
            verdict = None
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    main()
