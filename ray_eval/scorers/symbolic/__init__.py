"""Whether two answers in LaTeX mean the same, decided within a hard limit on time.

SymPy can spend for ever inside one C call, where no exception reaches it, and Ray may run a scorer
off the main thread, where no signal handler does. So the check runs in a child process, which the
kernel ends when its time is up. The limit is on processor time: a busy machine changes no verdict.
"""

import re
import signal
import threading
from collections.abc import Sequence
from typing import cast

from ray_eval.core.errors import InfrastructureError
from ray_eval.core.processes import Child, ChildEndedError
from ray_eval.scorers.extract.markup import spelling

SECONDS = 10.0
_MODULE = f"{__name__}.answers"
# One child takes all checks, since importing SymPy takes longer than a hundred of them.
_CHILD, _CHILD_LOCK = Child(_MODULE), threading.Lock()
_INTEGER = re.compile(r"-?[1-9]\d*|0")


def equivalent(answer: str, gold: str, tolerance: Sequence[float] = ()) -> bool | None:
    """Tell whether two answers mean the same, or None if the limits leave that undecided."""
    spelled = spelling(answer), spelling(gold)
    if spelled[0] == spelled[1]:
        return True
    if not tolerance and all(map(_INTEGER.fullmatch, spelled)):
        return False
    try:
        with _CHILD_LOCK:
            [same] = _CHILD.map([(SECONDS, (answer, gold, tolerance))])
    except ChildEndedError as error:
        if error.code == -signal.SIGPROF:
            return None
        raise InfrastructureError(
            f"the symbolic check ended with code {error.code}. Check this node's memory, and that "
            f"`python -m {_MODULE} < /dev/null` runs on it."
        ) from None
    return cast(bool | None, same)
