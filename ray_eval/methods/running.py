"""Runs a method: against an engine to record its calls, or against nothing to see its first."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from ray_eval.core.generation import Call, Prompt, Reply, Sampling
from ray_eval.core.identity import call_seed
from ray_eval.core.method import Method
from ray_eval.core.sample import Problem

T = TypeVar("T")
Generate = Callable[[Prompt, Sampling], Awaitable[Reply]]


class _NoReplyError(Exception):
    """Ends a method at a call that the model cannot answer."""


async def run_method(
    method: Method, problem: Problem, sampling: Sampling, generate: Generate
) -> tuple[tuple[Call, ...], tuple[int, ...]]:
    """The method's calls, and which of them are final: none, if a prompt was too long."""
    calls: list[Call] = []

    async def model(prompt: Prompt, *, repeat: int = 0) -> Reply:
        seed = 0 if sampling.greedy else call_seed(sampling.seed, prompt, repeat)
        reply = await generate(prompt, replace(sampling, seed=seed))
        calls.append(Call(prompt, reply))
        if reply.finish == "too_long":
            raise _NoReplyError
        return reply

    try:
        finals = await method(problem, model)
    except _NoReplyError:
        return tuple(calls), ()
    places = {id(call.reply): index for index, call in enumerate(calls)}
    return tuple(calls), tuple(places[id(reply)] for reply in finals)


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Concurrently. All are awaited even if one fails, so that no call outlives its sample."""
    results = []
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


def first_prompts(method: Method, problems: Sequence[Problem]) -> list[Prompt]:
    async def probe_all() -> list[Prompt]:
        return [await _first_prompt(method, problem) for problem in problems]

    # In a thread, since the caller may be a notebook whose own event loop is running.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, probe_all()).result()


async def _first_prompt(method: Method, problem: Problem) -> Prompt:
    asked: list[Prompt] = []

    async def model(prompt: Prompt, *, repeat: int = 0) -> Reply:
        asked.append(prompt)
        raise _NoReplyError

    # A method that fails on this problem will fail again in the run, which reports it.
    with suppress(Exception):
        await method(problem, model)
    return asked[0] if asked else ()
