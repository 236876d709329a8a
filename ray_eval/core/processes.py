"""Threads, child processes and the settings of this process."""

import asyncio
import faulthandler
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
InCaller = Callable[[Callable[[], object]], Awaitable[object]]

# For work that a child process does, this many threads can usefully wait on one each.
CORES = min(os.cpu_count() or 1, 8)

_STOP_SECONDS = 30


def in_background(work: Callable[[], T]) -> Future[T]:
    """Do the work in a daemon thread, which unlike an executor's lets a driver exit."""
    outcome: Future[T] = Future()
    threading.Thread(target=_settle, args=(outcome, work, BaseException), daemon=True).start()
    return outcome


def run_in_thread(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but also for a caller whose own event loop runs, as a notebook's does."""
    return in_background(lambda: asyncio.run(work)).result()


class _DaemonThreads(ThreadPoolExecutor):
    """A thread for each call, so that one that is stuck holds up neither the rest nor the exit."""

    def submit(self, function: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
        return in_background(partial(function, *args, **keywords))


def run_async(main: Callable[[InCaller], Coroutine[Any, Any, T]], say: Callable[[str], None]) -> T:
    """Run `main` on an event loop in another thread. Its argument calls functions in this one.

    If this thread is interrupted, `main` is cancelled and has some time to clean up.
    """
    calls: SimpleQueue[tuple[Future[object], Callable[[], object]] | None] = SimpleQueue()
    interrupted: Future[None] = Future()

    def in_caller(work: Callable[[], object]) -> Awaitable[object]:
        calls.put((outcome := Future[object](), work))
        return asyncio.wrap_future(outcome)

    async def until_interrupted() -> T:
        asyncio.get_running_loop().set_default_executor(_DaemonThreads())
        task = asyncio.create_task(main(in_caller))
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: task.cancel())
        return await task

    ended = in_background(lambda: asyncio.run(until_interrupted()))
    ended.add_done_callback(lambda _: calls.put(None))
    try:
        while call := calls.get():
            _settle(*call, Exception)
    except BaseException:
        interrupted.set_result(None)
        if not wait([ended], 1).done:
            say(f"stopping, for up to {_STOP_SECONDS} s. Press Ctrl-C again to leave at once.")
            wait([ended], _STOP_SECONDS)
        raise
    if error := ended.exception():
        raise _first_cause(error)
    return ended.result()


def _settle(outcome: Future[T], work: Callable[[], T], caught: type[BaseException]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(work())
        except caught as error:
            outcome.set_exception(error)


def _first_cause(error: BaseException) -> BaseException:
    """A task group wraps what its tasks raise."""
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


_ALLOCATIONS = 100_000


def collect_rarely() -> None:
    """Collect garbage rarely, for work that makes millions of objects and next to no cycles."""
    gc.set_threshold(gc.get_threshold()[0] and _ALLOCATIONS)


@contextmanager
def rarely_collected() -> Iterator[None]:
    usual = gc.get_threshold()
    collect_rarely()
    try:
        yield
    finally:
        gc.set_threshold(*usual)


STDOUT, STDERR = 1, 2


@contextmanager
def redirected(*descriptors: int, to: int) -> Iterator[None]:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in descriptors}
    for descriptor in saved:
        os.dup2(to, descriptor)
    try:
        yield
    finally:
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


class ChildEndedError(Exception):
    """The child process ended in the middle of a call."""

    def __init__(self, code: int) -> None:
        self.code = code


class Child:
    """Calls a function in another process, where it can hang or crash without this one.

    The module must call `serve` when it is run. One process takes all calls until it ends.
    """

    def __init__(self, module: str) -> None:
        self._module = module
        self._idle: subprocess.Popen[bytes] | None = None

    def map(self, calls: Sequence[tuple[float, tuple[object, ...]]]) -> Iterator[Any]:
        """Give each call's result. A call is its limit in seconds, and its arguments."""
        process, self._idle = self._idle, None
        if process is None or process.poll() is not None:
            process = _start_module(self._module)
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(pickle.dumps(calls))
            process.stdin.flush()
        for _ in calls:
            try:
                yield pickle.load(process.stdout)
            except (EOFError, pickle.UnpicklingError):
                process.communicate()
                raise ChildEndedError(process.returncode) from None
        self._idle = process

    def close(self) -> None:
        if process := self._idle:
            self._idle = None
            process.kill()
            process.communicate()


def serve(function: Callable[..., object], timer: int) -> None:
    """Answer a `Child`'s calls until its input ends. At a limit, the `timer`'s signal ends it."""
    alarm = {signal.ITIMER_REAL: signal.SIGALRM, signal.ITIMER_PROF: signal.SIGPROF}[timer]
    # What the function prints goes to the log, and not among the results.
    results = os.fdopen(os.dup(STDOUT), "wb")
    os.dup2(STDERR, STDOUT)
    # The signal ends the process, whatever it is doing.
    signal.signal(alarm, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [alarm])
    faulthandler.enable()
    if alarm == signal.SIGALRM:
        # A hang is a fault, so the log shows where it was.
        faulthandler.register(alarm, chain=True)
    with suppress(EOFError, BrokenPipeError):
        while True:
            for seconds, arguments in pickle.load(sys.stdin.buffer):
                signal.setitimer(timer, seconds)
                result = function(*arguments)
                signal.setitimer(timer, 0)
                pickle.dump(result, results)
                results.flush()


def _start_module(module: str, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # Ray may have put the package on this process's path alone.
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        # Ctrl-C is the parent's to handle.
        process_group=0,
    )


_POLL_SECONDS = 0.5


@contextmanager
def reaping() -> Iterator[None]:
    """Have the processes that the block starts killed if this one is. They may hold a GPU."""
    spared = [child.pid for child in psutil.Process().children(recursive=True)]
    with _start_module(__name__, *map(str, [os.getpid(), *spared])) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _watch(parent: int, *spared: int) -> None:
    # Once their parent is gone they cannot be found, so they are listed beforehand.
    known: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        while True:
            found = psutil.Process(parent).children(recursive=True)
            if os.getppid() != parent:
                break
            known = [it for it in found if it.pid not in (*spared, os.getpid())]
            time.sleep(_POLL_SECONDS)
    for process in known:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))
