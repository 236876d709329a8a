"""Runs model-written Python in a process that can harm nothing, and says how it ended.

`confine.py` is what that process runs. Nothing is ever run unconfined.
"""

import marshal
import math
import os
import platform
import secrets
import signal
import site
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import psutil

from ray_eval.core.errors import InfrastructureError
from ray_eval.scorers.sandbox import confine

_MIB = 2**20
_POLL_SECONDS = 0.015
_FILES = 1000
_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/dev/urandom")
# With these, a program's sets and sums come out the same every time.
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_REMEDY = (
    "Model-written code runs only in a sandbox, which needs Linux 5.13 or newer with Landlock "
    "enabled (`landlock` among the kernel's `lsm=`), and libseccomp2. A container must allow the "
    "calls seccomp and landlock_*, as the defaults of Docker 23 do; gVisor does not. "
    "Start the job on such a node, or leave out the benchmarks that run code."
)
# Each attempt must be refused. `path` is that of a file outside the program's folder.
_PROBE = """
import decimal, hashlib, os, socket, zlib
open("own", "w").close()
for attempt in (socket.socket, os.fork, lambda: open(path), lambda: open(path, "a")):
    try:
        attempt()
    except PermissionError:
        continue
    raise AssertionError(f"{attempt} was allowed")
"""


class SandboxError(InfrastructureError):
    """The sandbox failed, which says nothing of the program."""


@dataclass(frozen=True)
class Limits:
    # Seconds of computing, or of waiting. The time in line for a busy core does not count.
    seconds: float = 10
    memory_mib: int = 2048
    # For what it prints, and for all of its files together.
    output_mib: int = 16
    threads: int = 16


@dataclass(frozen=True)
class Outcome:
    # Why the program did not run to its end. Empty if it did.
    failure: str = ""
    is_over_limit: bool = False


@cache
def probe(limits: Limits) -> dict[str, Any]:
    """Return what is in force on this machine, or raise if it has no sandbox that holds."""
    try:
        if sys.platform != "linux":
            raise SandboxError(f"this is {sys.platform}")
        with TemporaryDirectory() as folder:
            (path := Path(folder, "outside")).touch()
            if failure := run([f"path = {str(path)!r}", _PROBE], limits).failure:
                raise SandboxError(f"its trial failed with {failure}")
    except SandboxError as error:
        raise SandboxError(
            f"there is no sandbox on {platform.node()}: {error}. {_REMEDY}"
        ) from None
    return {
        "isolation": f"Landlock {confine.landlock_version()} and seccomp",
        "kernel": platform.release(),
        "python": platform.python_version(),
        **asdict(limits),
    }


def run(sources: Sequence[str], limits: Limits) -> Outcome:
    """Run the sources one after another, as one module, in an empty folder."""
    token = secrets.token_hex().encode()
    try:
        with (
            TemporaryDirectory(prefix="ray-eval-sandbox-") as folder,
            TemporaryFile() as request,
            TemporaryFile() as output,
            TemporaryFile() as report,
        ):
            fields = {"sources": list(sources), "token": token, "report": report.fileno()}
            marshal.dump(fields | _terms(limits), request)
            request.seek(0)
            with subprocess.Popen(
                [sys.executable, "-BPS", "-X", "utf8", confine.__file__],
                stdin=request,
                stdout=output,
                stderr=output,
                pass_fds=[report.fileno()],
                cwd=folder,
                env=_environment(folder),
                start_new_session=True,
            ) as process:
                try:
                    excess = _watch(process, Path(folder), limits)
                finally:
                    process.kill()
            said, printed = (os.pread(it.fileno(), 1000, 0) for it in (report, output))
            has_flooded = os.fstat(output.fileno()).st_size >= limits.output_mib * _MIB
    except OSError as error:
        raise SandboxError(f"the sandbox failed: {error}") from error
    if not said:
        cause = printed.decode(errors="replace").strip() or excess or f"code {process.returncode}"
        raise SandboxError(f"the sandbox did not start: {cause}")
    if has_flooded or process.returncode == -signal.SIGXFSZ:
        excess = f"it wrote over {limits.output_mib} MiB"
    if excess:
        return Outcome(excess, is_over_limit=True)
    return _outcome(said.removeprefix(confine.CONFINED), token, process.returncode, limits)


def _outcome(said: bytes, token: bytes, code: int, limits: Limits) -> Outcome:
    # Such a signal is from outside, as when the node runs out of memory.
    if code in (-signal.SIGKILL, -signal.SIGTERM):
        raise SandboxError(f"something else ended the sandbox, with signal {-code}")
    if said == token:
        return Outcome()
    if said.startswith(b"MemoryError"):
        return Outcome(f"it needed over {limits.memory_mib:,} MiB", is_over_limit=True)
    ending = f"signal {-code}" if code < 0 else f"code {code}"
    failure = said.decode(errors="replace").removesuffix(": ")
    return Outcome(failure or f"it ended before its tests did, with {ending}")


def _watch(process: subprocess.Popen[bytes], folder: Path, limits: Limits) -> str:
    """Wait until the process ends, or return which limit it has passed."""
    watched, waited, last = psutil.Process(process.pid), 0.0, time.monotonic()
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            return ""
        before, last = last, time.monotonic()
        waited += (last - before) * (watched.status() == psutil.STATUS_SLEEPING)
        if max(waited, sum(watched.cpu_times()[:2])) > limits.seconds:
            return f"it took over {limits.seconds:g} s"
        if watched.num_threads() > limits.threads:
            return f"it had over {limits.threads} threads"
        if _is_full(folder, limits):
            return f"it wrote over {limits.output_mib} MiB, or {_FILES:,} files"


def _is_full(folder: Path, limits: Limits) -> bool:
    size = 0
    # The program may delete a file while it is counted.
    with suppress(FileNotFoundError):
        for count, path in enumerate(folder.rglob("*")):
            size += path.stat().st_size
            if count >= _FILES or size > limits.output_mib * _MIB:
                return True
    return False


def _environment(folder: str) -> dict[str, str]:
    # Some builds of Python do not start without it.
    libraries = {name: it for name, it in os.environ.items() if name == "LD_LIBRARY_PATH"}
    return {**_ENVIRONMENT, **libraries, "HOME": folder, "TMPDIR": folder}


@cache
def _terms(limits: Limits) -> dict[str, Any]:
    """A program may import the installed packages, but none that is linked in from a checkout."""
    packages = site.getsitepackages()
    python = [sysconfig.get_path("stdlib"), str(Path(sys.base_prefix, "lib")), *packages]
    # The kernel's limit on time is later than ours, and only backs it up.
    seconds = math.ceil(limits.seconds) + 5
    return {
        "packages": packages,
        "readable": [it for it in (*python, *_SYSTEM, *_SYSTEM_FILES) if Path(it).exists()],
        "limits": (seconds, limits.memory_mib * _MIB, limits.output_mib * _MIB),
    }
