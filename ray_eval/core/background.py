"""Work that goes on beside the driver's own."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
InCaller = Callable[[Callable[[], object]], Awaitable[object]]

_STOP_SECONDS = 30


def in_background(work: Callable[[], T]) -> Future[T]:
    """In a daemon thread, which unlike an executor's lets an interrupted driver exit."""
    outcome: Future[T] = Future()
    threading.Thread(target=_settle, args=(outcome, work, BaseException), daemon=True).start()
    return outcome


class _DaemonThreads(ThreadPoolExecutor):
    """A thread for each call, so that one that is stuck holds up neither the rest nor the exit."""

    def submit(self, function: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
        return in_background(partial(function, *args, **keywords))


def run_async(main: Callable[[InCaller], Coroutine[Any, Any, T]], say: Callable[[str], None]) -> T:
    """On an event loop in another thread. Its argument lets `main` call functions in this one.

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
