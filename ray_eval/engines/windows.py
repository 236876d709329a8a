"""Scores a text of any length, in windows that each begin with its prefix."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from ray_eval.core.generation import Token
from ray_eval.engines.base import OverWindowError
from ray_eval.engines.tokens import Tokenizer

# Gives the log-probability of each token but the first.
Score = Callable[[list[int]], Awaitable[list[float]]]


async def windowed_logprobs(
    tokenizer: Tokenizer, window: int, prefix: str, text: str, score: Score, *, whole: bool = False
) -> list[Token]:
    # Together, since some tokenizers treat the start of a string apart.
    ids, spans = tokenizer.locate(prefix + text)
    # A first token has nothing before it, and so counts as prefix even if it reaches into the text.
    first = max(sum(end <= len(prefix) for _, end in spans), 1)
    # vLLM must generate one token, and all engines are to agree.
    room = window - 1 - len(tokenizer.bos)
    if whole and len(ids) > room:
        raise OverWindowError

    async def last(count: int, tokens: list[int]) -> list[float]:
        return (await score(tokenizer.bos + tokens))[-count:]

    parts = await asyncio.gather(*(last(*it) for it in _windows(ids[:first], ids[first:], room)))
    logprobs = (logprob for part in parts for logprob in part)
    return [
        Token(max(start - len(prefix), 0), end - len(prefix), logprob)
        for (start, end), logprob in zip(spans[first:], logprobs, strict=True)
    ]


def _windows(prefix: list[int], text: list[int], room: int) -> Iterator[tuple[int, list[int]]]:
    """How many of each window's tokens are new, and its tokens.

    Where not all fits, the prefix's end gets up to half of the room. A later window repeats
    what went before in a quarter of the rest, or in all that its new tokens leave.
    """
    prefix = prefix[-max(room - len(text), room // 2) :]
    room -= len(prefix)
    done = 0
    while done < len(text):
        end = min(done + room - (room // 4 if done else 0), len(text))
        yield end - done, prefix + text[max(end - room, 0) : end]
        done = end
