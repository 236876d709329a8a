"""Whether two answers in LaTeX mean the same, decided within a hard limit on time.

SymPy can spend for ever inside one C call, where no exception reaches it, and Ray may run a scorer
off the main thread, where no signal handler does. So the check runs in a child process, which the
kernel ends when its time is up. The limit is on processor time: a busy machine changes no verdict.
"""

import json
import re
import signal
import threading
from collections.abc import Sequence

from ray_eval.core.errors import InfrastructureError
from ray_eval.core.processes import Child
from ray_eval.scorers.extract.markup import spelling

SECONDS = 10.0
_CHILD = f"{__name__}.answers"
_INTEGER = re.compile(r"-?[1-9]\d*|0")


def equivalent(answer: str, gold: str, tolerance: Sequence[float] = ()) -> bool | None:
    """Tell whether two answers mean the same, or None if the limits leave that undecided."""
    spelled = spelling(answer), spelling(gold)
    if spelled[0] == spelled[1]:
        return True
    if not tolerance and all(map(_INTEGER.fullmatch, spelled)):
        return False
    return _CHECKER.ask([answer, gold, list(tolerance), SECONDS])


class _Checker:
    """One child for all checks, since importing SymPy takes longer than a hundred of them."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._child = Child(_CHILD)

    def ask(self, request: object) -> bool | None:
        with self._turn:
            child = self._child.send(f"{json.dumps(request)}\n".encode())
            assert child.stdout
            if line := child.stdout.readline():
                self._child.keep(child)
                verdict: bool | None = json.loads(line)
                return verdict
            child.communicate()
            if child.returncode == -signal.SIGPROF:
                return None
            raise InfrastructureError(
                f"the symbolic check ended with code {child.returncode}. Check this node's memory, "
                f"and that `python -m {_CHILD} < /dev/null` runs on it."
            )


_CHECKER = _Checker()
