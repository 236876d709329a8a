"""Reads an engine's raw output, and a server's chat completions and echoed prompts."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ray_eval.core.errors import InfrastructureError, storable
from ray_eval.core.generation import (
    Finish,
    Logprobs,
    Message,
    Prompt,
    ReasoningTags,
    Reply,
    Sampling,
    Token,
    ToolCall,
    split_reasoning,
)
from ray_eval.engines.base import OverWindowError

Ask = Callable[[Prompt, Sampling], Awaitable[Reply]]

BRIEF = (Message("user", "Reply with the word OK."),)
# This leaves room to think about that question.
_BRIEF_TOKENS = 2048


def make_reply(
    raw: str,
    finish: Finish,
    stop: Sequence[str],
    prompt_tokens: int | None,
    completion_tokens: int | None,
    tags: ReasoningTags | None = None,
) -> Reply:
    parts = split_reasoning(raw, tags, cut_off=finish == "length")
    text = parts.answer
    if (end := first_stop(text, stop)) is not None and finish != "filtered":
        text, finish = text[:end], "stop"
    return Reply(text, finish, parts.reasoning, prompt_tokens, completion_tokens)


def first_stop(answer: str, stop: Sequence[str]) -> int | None:
    # White space that comes first may be followed by a reasoning block.
    start = len(answer) - len(answer.lstrip())
    return min((at for string in stop if (at := answer.find(string, start)) >= 0), default=None)


class UnseenTemplate:
    """Makes the replies of an engine whose chat template we cannot see, such as an endpoint.

    Some templates open the reasoning block themselves. A reply that is cut off then has no tag at
    all, and only a finished one, by its lone closing tag, shows that it was a thought.
    """

    def __init__(self, tags: ReasoningTags | None) -> None:
        self._tags = tags
        self._asking = asyncio.Lock()
        # How many replies have begun with reasoning, and how many finished ones have not.
        self._thinking = self._plain = 0
        self._has_asked = False

    async def reply(self, raw: Reply, sampling: Sampling, ask: Ask) -> Reply:
        """`ask` gets a short reply to look at, if one is cut off before any has finished."""
        self._learn_from(raw)
        is_bare = (
            not raw.reasoning
            and split_reasoning(raw.text, self._tags, cut_off=True).answer == raw.text
        )
        is_doubtful = raw.finish == "length" and raw.text and is_bare
        if is_doubtful and await self._begins_with_reasoning(sampling, ask):
            return replace(raw, text="", reasoning=raw.text.strip())
        counts = raw.prompt_tokens, raw.completion_tokens
        reply = make_reply(raw.text, raw.finish, sampling.stop, *counts, self._tags)
        reasoning = "\n\n".join(filter(None, [raw.reasoning, reply.reasoning]))
        return replace(reply, reasoning=reasoning, tool_calls=raw.tool_calls)

    def _learn_from(self, raw: Reply) -> None:
        # A server that sets reasoning apart may still give an unfinished thought as the content.
        if raw.reasoning or split_reasoning(raw.text, self._tags).began_inside:
            self._thinking += 1
        elif raw.finish == "stop":
            self._plain += 1

    async def _begins_with_reasoning(self, sampling: Sampling, ask: Ask) -> bool:
        # A model whose tags are named is known to think.
        if self._tags:
            return True
        async with self._asking:
            if not (self._thinking or self._plain or self._has_asked):
                free = replace(sampling, max_tokens=_BRIEF_TOKENS, json_schema="", tools="")
                self._learn_from(await ask(BRIEF, free))
                self._has_asked = True
        # The majority decides, so that one stray tag does not blank every later reply.
        return self._thinking >= max(self._plain, 1)


_WORDS: dict[Finish, tuple[str, ...]] = {
    "stop": ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls"),
    "length": ("length", "max_tokens", "model_length", "model_context_window_exceeded"),
    "filtered": ("content_filter", "refusal", "safety", "recitation", "sensitive"),
}
_FINISHES = {word: finish for finish, words in _WORDS.items() for word in words}
_DATE = re.compile(r"20\d\d-?[01]\d-?[0-3]\d(?!\d)")


class BrokenOffError(InfrastructureError):
    """The answer ended before the reply did, so it is worth asking again."""


class ChatCompletion:
    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._refusal: list[str] = []
        # The pieces of each tool call's name and arguments, by the call's index and id.
        self._calls: dict[object, tuple[list[str], list[str]]] = {}
        # Only a call's first piece has its id.
        self._ids: dict[object, object] = {}
        self._usage: Mapping[str, Any] = {}
        self._has_choice = False
        self._model: object = ""
        self.finish_reason = ""

    def add(self, chunk: Any) -> bool:
        """Take a chunk or a whole response, and tell whether it held any tokens."""
        fields = chunk if isinstance(chunk, dict) else {}
        self._usage = fields.get("usage") or self._usage
        self._model = self._model or fields.get("model")
        if not fields.get("choices"):
            return False
        choice, self._has_choice = fields["choices"][0], True
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        message, before = choice.get("delta") or choice.get("message") or {}, self._pieces
        _gather(message.get("reasoning") or message.get("reasoning_content"), self._reasoning)
        _gather(message.get("refusal"), self._refusal)
        content = message.get("content")
        for part in content if isinstance(content, list) else [{"text": content}]:
            _gather(part.get("text"), self._text)
            _gather(part.get("thinking"), self._reasoning)
            _gather(part.get("refusal"), self._refusal)
        for call in message.get("tool_calls") or ():
            self._add_call(call)
        return self._pieces > before

    def _add_call(self, call: Mapping[str, Any]) -> None:
        """Take a call or a piece of one. Some servers give all calls one index, or none."""
        function, index = call.get("function") or {}, call.get("index")
        if function.get("name") and (call.get("id") or index is None):
            self._ids[index] = call.get("id") or object()
        name, arguments = self._calls.setdefault((index, self._ids.get(index)), ([], []))
        given = function.get("arguments")
        # Some servers repeat the name in every piece.
        _gather(None if name else function.get("name"), name)
        _gather(json.dumps(given) if isinstance(given, dict) else given, arguments)

    def reply(self) -> Reply:
        """Return the reply with its text as it came, so any reasoning in tags is still in it."""
        if not self._has_choice:
            raise InfrastructureError("the endpoint's answer holds no choices. Check `base_url`.")
        # vLLM says "abort", with whatever text it had, when it is shut down in mid-reply.
        finish = "filtered" if self._refusal else _FINISHES.get(self.finish_reason.lower())
        if finish is None:
            reason = repr(self.finish_reason) if self.finish_reason else "no finish reason"
            raise BrokenOffError(f"the endpoint ended the reply with {reason}.")
        return Reply(
            storable("".join(self._refusal or self._text)),
            finish,
            storable("".join(self._reasoning)),
            self._usage.get("prompt_tokens"),
            self._usage.get("completion_tokens"),
            tuple(
                ToolCall(*(storable("".join(it)) for it in call)) for call in self._calls.values()
            ),
        )

    @property
    def snapshot(self) -> str:
        """The model that the server names, if that name holds a date."""
        return name if _DATE.search(name := str(self._model)) else ""

    @property
    def _pieces(self) -> int:
        of_calls = (pieces for call in self._calls.values() for pieces in call)
        return sum(map(len, (self._text, self._reasoning, self._refusal, *of_calls)))


def _gather(text: Any, pieces: list[str]) -> None:
    """Mistral's reasoning is itself a list of parts."""
    found = [part.get("text") for part in text] if isinstance(text, list) else [text]
    pieces += (piece for piece in found if piece and isinstance(piece, str))


Echoed = Sequence[tuple[str, float | None]]
_BYTES = re.compile(r"^(?:bytes:.*|<0x[0-9A-F]{2}>)$")
# Some servers lose a token's spaces, and some also the characters that tokens split.
_COUNTED = (re.compile(r".", re.DOTALL), re.compile(r"\S"), re.compile(r"[!-~]"))


async def echoed_logprobs(
    prefix: str, text: str, echo: Callable[[str], Awaitable[Echoed | None]], *, whole: bool = False
) -> Logprobs:
    """`echo` gives None for a prompt over the window. The longer part is then halved."""
    if (echoed := await echo(prefix + text)) is not None:
        tokens = [
            Token(max(start - len(prefix), 0), end - len(prefix), logprob)
            for start, end, logprob in _placed(echoed, prefix + text)
            if end > len(prefix)
        ]
        return Logprobs(tokens, len(echoed))
    if whole:
        raise OverWindowError
    if len(prefix) >= max(len(text), 2):
        return await echoed_logprobs(prefix[len(prefix) // 2 :], text, echo)
    if len(text) < 2:
        raise InfrastructureError("the endpoint finds every prompt too long. Check its window.")
    middle = len(text) // 2
    cut = max(text.rfind(" ", middle // 2, middle), 0) or middle
    head = await echoed_logprobs(prefix, text[:cut], echo)
    tail = await echoed_logprobs(prefix, text[cut:], echo)
    moved = [Token(start + cut, end + cut, logprob) for start, end, logprob in tail.tokens]
    return Logprobs(head.tokens + moved, head.prompt_tokens + tail.prompt_tokens)


def _placed(echoed: Echoed, prompt: str) -> Iterator[Token]:
    """Place tokens by the characters that they spell: servers' offsets count a BOS token's name.

    A token that spells none stands for what lies between its neighbours.
    """
    # The first token has no probability, and may be a BOS token that the prompt does not spell.
    scored = [(_BYTES.sub("", token), logprob) for token, logprob in echoed if logprob is not None]
    for counted in _COUNTED:
        spelled = ["".join(counted.findall(token)) for token, _ in scored]
        if scored and "".join(counted.findall(prompt)).endswith("".join(spelled)):
            break
    else:
        raise InfrastructureError("the endpoint's echo is not the prompt. Use a local model.")
    places = [-1, *(match.start() for match in counted.finditer(prompt)), len(prompt)]
    at = len(places) - 1 - sum(map(len, spelled))
    for letters, (token, logprob) in zip(spelled, scored, strict=True):
        if letters:
            yield Token(places[at], places[at + len(letters) - 1] + 1, logprob)
        else:
            # An empty one begins the character that the next completes.
            yield Token(places[at - 1] + 1, places[at] + (not token), logprob)
        at += len(letters)
