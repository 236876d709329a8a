"""From raw output to a `Reply`: the one place that knows reasoning blocks and stop strings."""

import re
from collections.abc import Sequence

from ray_eval.core.generation import Finish, Reply

_BLOCKS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    # Gemma 4.
    ("<|channel>thought", "<channel|>"),
    # gpt-oss, which may also go straight to its answer.
    ("<|channel|>analysis<|message|>", "assistant<|channel|>final<|message|>"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
)
REASONING_TAGS = frozenset(re.findall(r"<.+?>|\[.+?\]", "".join(map("".join, _BLOCKS))))


def open_tag(prompt: str) -> str:
    """The tag with which a chat template has begun the reply's reasoning, if it has."""
    return next((opening for opening, _ in _BLOCKS if prompt.rstrip().endswith(opening)), "")


def has_stopped(raw: str, stop: Sequence[str]) -> bool:
    return _first_stop(_split(raw)[1], stop) is not None


def make_reply(
    raw: str, finish: Finish, stop: Sequence[str], prompt_tokens: int, completion_tokens: int
) -> Reply:
    reasoning, text = _split(raw)
    if (end := _first_stop(text, stop)) is not None:
        text, finish = text[:end], "stop"
    return Reply(text, finish, reasoning, prompt_tokens, completion_tokens)


def _split(raw: str) -> tuple[str, str]:
    """Reasoning and answer. The opening tag may be in the prompt, and the closing one unwritten."""
    for opening, closing in _BLOCKS:
        if closing in raw:
            reasoning, _, answer = raw.partition(closing)
            # The blank line after the block is not the answer's, and must not stop it.
            return reasoning.lstrip().removeprefix(opening).strip(), answer.lstrip()
        answer, opened, reasoning = raw.partition(opening)
        if opened and not answer.rpartition("\n")[2].strip():
            return reasoning.strip(), answer.strip()
    return "", raw


def _first_stop(text: str, stop: Sequence[str]) -> int | None:
    # White space that comes first may be followed by a reasoning block.
    start = len(text) - len(text.lstrip())
    return min((at for string in stop if (at := text.find(string, start)) >= 0), default=None)
