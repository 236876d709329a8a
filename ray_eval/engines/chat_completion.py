"""Reads a chat completion, whole or in chunks, in the forms that servers give it."""

import re
from collections.abc import Mapping
from typing import Any

from ray_eval.core.errors import InfrastructureError
from ray_eval.core.generation import Finish, Reply
from ray_eval.engines.replies import storable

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
        self._usage: Mapping[str, Any] = {}
        self._has_choice = False
        self._model: object = ""
        self.finish_reason = ""

    def add(self, chunk: Any) -> bool:
        """Takes a chunk or a whole response, and tells whether it held any tokens."""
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
        return self._pieces > before

    def reply(self) -> Reply:
        """With its text as it came: any reasoning in tags is still in it."""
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
        )

    @property
    def snapshot(self) -> str:
        """The model that the server names, if that name holds a date."""
        return name if _DATE.search(name := str(self._model)) else ""

    @property
    def _pieces(self) -> int:
        return len(self._text) + len(self._reasoning) + len(self._refusal)


def _gather(text: Any, pieces: list[str]) -> None:
    """Mistral's reasoning is itself a list of parts."""
    found = [part.get("text") for part in text] if isinstance(text, list) else [text]
    pieces += (piece for piece in found if piece and isinstance(piece, str))
