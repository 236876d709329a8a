"""From raw output to a `Reply`: reasoning is set apart, and then stop strings are applied."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from ray_eval.core.generation import Finish, Message, Prompt, Reply, Sampling
from ray_eval.core.reasoning import Tags, split

Ask = Callable[[Prompt, Sampling], Awaitable[Reply]]

BRIEF = (Message("user", "Reply with the word OK."),)
# Room to think about that.
_BRIEF_TOKENS = 2048


def make_reply(
    raw: str,
    finish: Finish,
    stop: Sequence[str],
    prompt_tokens: int | None,
    completion_tokens: int | None,
    tags: Tags | None = None,
) -> Reply:
    parts = split(raw, tags, cut_off=finish == "length")
    text = parts.answer
    if (end := first_stop(text, stop)) is not None and finish != "filtered":
        text, finish = text[:end], "stop"
    return Reply(text, finish, parts.reasoning, prompt_tokens, completion_tokens)


def first_stop(answer: str, stop: Sequence[str]) -> int | None:
    # White space that comes first may be followed by a reasoning block.
    start = len(answer) - len(answer.lstrip())
    return min((at for string in stop if (at := answer.find(string, start)) >= 0), default=None)


def storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which Parquet cannot store."""
    return str.encode(text, errors="replace").decode()


class UnseenTemplate:
    """Makes the replies of an engine whose chat template we cannot see, such as an endpoint.

    Some templates open the reasoning block themselves. A reply that is cut off then has no tag at
    all, and only a finished one, by its lone closing tag, shows that it was a thought.
    """

    def __init__(self, tags: Tags | None) -> None:
        self._tags = tags
        self._asking = asyncio.Lock()
        # How many replies have begun with reasoning, and how many finished ones have not.
        self._thinking = self._plain = 0
        self._has_asked = False

    async def reply(self, raw: Reply, sampling: Sampling, ask: Ask) -> Reply:
        """`ask` gets a short reply to look at, if one is cut off before any has finished."""
        self._learn_from(raw)
        is_bare = not raw.reasoning and split(raw.text, self._tags, cut_off=True).answer == raw.text
        is_doubtful = raw.finish == "length" and raw.text and is_bare
        if is_doubtful and await self._begins_with_reasoning(sampling, ask):
            return replace(raw, text="", reasoning=raw.text.strip())
        counts = raw.prompt_tokens, raw.completion_tokens
        reply = make_reply(raw.text, raw.finish, sampling.stop, *counts, self._tags)
        return replace(reply, reasoning="\n\n".join(filter(None, [raw.reasoning, reply.reasoning])))

    def _learn_from(self, raw: Reply) -> None:
        # A server that sets reasoning apart may still give an unfinished thought as the content.
        if raw.reasoning or split(raw.text, self._tags).began_inside:
            self._thinking += 1
        elif raw.finish == "stop":
            self._plain += 1

    async def _begins_with_reasoning(self, sampling: Sampling, ask: Ask) -> bool:
        # A model whose tags are named is known to think.
        if self._tags:
            return True
        async with self._asking:
            if not (self._thinking or self._plain or self._has_asked):
                self._learn_from(await ask(BRIEF, replace(sampling, max_tokens=_BRIEF_TOKENS)))
                self._has_asked = True
        # By the majority, so that one stray tag does not blank every later reply.
        return self._thinking >= max(self._plain, 1)
