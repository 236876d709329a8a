"""Starts a module of this package as a child process, to be spoken to through pipes."""

import os
import subprocess
import sys


def start_child(module: str) -> subprocess.Popen[bytes]:
    """The module must end when its input does, so that it cannot outlive this process for long."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # Ray may have put the package on this process's path alone.
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        # Ctrl-C is the parent's to handle.
        process_group=0,
    )
