"""A module of this package as a child process, which is spoken to through pipes."""

import os
import subprocess
import sys
from contextlib import suppress


class Child:
    """The module must end when its input does, so that it cannot outlive this process for long."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._idle: subprocess.Popen[bytes] | None = None

    def send(self, request: bytes) -> subprocess.Popen[bytes]:
        """Gives the process to read the answer from. Unless it is kept, the next is a new one."""
        process, self._idle = self._idle, None
        if process is None or process.poll() is not None:
            process = start_module(self._module)
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(request)
            process.stdin.flush()
        return process

    def keep(self, process: subprocess.Popen[bytes]) -> None:
        """Only once all of its answer is read, or the next request would get the rest."""
        self._idle = process


def start_module(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # Ray may have put the package on this process's path alone.
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        # Ctrl-C is the parent's to handle.
        process_group=0,
    )
