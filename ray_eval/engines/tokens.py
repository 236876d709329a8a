"""Prompts to tokens and tokens to replies, shared by the engines that load a model themselves."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer

from ray_eval.core.errors import InputError
from ray_eval.core.generation import Finish, Message, Prompt, Reply, Sampling
from ray_eval.engines.base import EngineConfig
from ray_eval.engines.checkpoints import fetch
from ray_eval.engines.replies import REASONING_TAGS, has_stopped, make_reply, open_tag

# Some templates write today's date into the prompt, which would move scores from night to night.
# This is the date that Llama 3's templates fall back on.
_TODAY = date(2024, 7, 26)


class Tokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._variables: Mapping[str, Any] = {}
        added = tokenizer.added_tokens_decoder
        special = {id_ for id_, token in added.items() if token.special}
        special |= set(tokenizer.all_special_ids)
        # Reasoning tags are special tokens in some vocabularies, and must survive decoding.
        self._hidden = {id_ for id_ in special if tokenizer.decode([id_]) not in REASONING_TAGS}
        bos = [tokenizer.bos_token_id]
        self.bos: list[int] = bos if tokenizer.encode("a")[:1] == bos else []
        self.eos: int | None = tokenizer.eos_token_id

    def given(self, variables: Mapping[str, Any]) -> "Tokenizer":
        """A copy whose chat template has those. One that it never reads would change nothing."""
        template = self._tokenizer.chat_template and self._tokenizer.get_chat_template()
        for name in variables:
            if not re.search(rf"\b{re.escape(name)}\b", template or ""):
                raise InputError(
                    f"its chat template never reads {name!r}. Mend or remove that one of "
                    "`chat_template_kwargs`."
                )
        other = copy.copy(self)
        other._variables = variables
        return other

    def render(self, prompt: Prompt) -> str:
        if not self._tokenizer.chat_template:
            ends = {"system": "\n\n", "user": "\n", "assistant": "\n\n"}
            return "".join(message.content + ends[message.role] for message in prompt)
        if prompt[0].role != "system":
            return self._apply_template(prompt)
        # A template may refuse a system message, or drop it without a word.
        system, user, *rest = prompt
        try:
            if system.content.strip() in (text := self._apply_template(prompt)):
                return text
        except TemplateError:
            pass
        return self._apply_template((Message("user", f"{system.content}\n\n{user.content}"), *rest))

    def encode(self, text: str) -> list[int]:
        """With one BOS token, whether the template adds it, or the tokenizer, or both."""
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return ids if ids[:1] == self.bos else self.bos + ids

    def locate(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The tokens and their spans. Text that spells a control token stays text."""
        encoded = self._tokenizer(
            text,
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        )
        return encoded["input_ids"], encoded["offset_mapping"]

    def decode(self, ids: Sequence[int]) -> str:
        shown = [id_ for id_ in ids if id_ not in self._hidden]
        return str(self._tokenizer.decode(shown, clean_up_tokenization_spaces=False))

    def _apply_template(self, prompt: Prompt) -> str:
        text: str = self._tokenizer.apply_chat_template(
            [asdict(message) for message in prompt],
            tokenize=False,
            add_generation_prompt=True,
            strftime_now=_TODAY.strftime,
            **self._variables,
        )
        return text


def load_tokenizer(config: EngineConfig) -> Tokenizer:
    source = config.tokenizer or config.weights
    assert source
    trusted = config.args.get("trust_remote_code", False)
    tokenizer = AutoTokenizer.from_pretrained(
        fetch(source, weights=False), revision=source.revision, trust_remote_code=trusted
    )
    if not config.chat_template:
        tokenizer.chat_template = None
    return Tokenizer(tokenizer).given(config.chat_template_kwargs)


@dataclass
class Completion:
    """One request, as its tokens come in."""

    tokenizer: Tokenizer
    sampling: Sampling
    prompt: list[int]
    # The most tokens to generate: what sampling allows and the window leaves.
    room: int
    opening: str
    tokens: list[int]

    @classmethod
    def begin(
        cls, tokenizer: Tokenizer, prompt: Prompt, sampling: Sampling, window: int
    ) -> "Completion":
        text = tokenizer.render(prompt)
        ids = tokenizer.encode(text)
        room = min(sampling.max_tokens, window - len(ids))
        return cls(tokenizer, sampling, ids, room, open_tag(text), [])

    @property
    def too_long(self) -> bool:
        return self.room < 1

    def extend(self, tokens: Sequence[int]) -> bool:
        """Adds tokens, and tells whether a stop string has ended the reply."""
        self.tokens += tokens
        stop = self.sampling.stop
        if not stop:
            return False
        # Decoding everything at each step would take quadratic time. A token is at least a byte.
        reach = len(tokens) + max(len(string.encode()) for string in stop) + 1
        tail = self.tokenizer.decode(self.tokens[-reach:])
        return any(string in tail for string in stop) and has_stopped(self._raw(), stop)

    def reply(self, finish: Finish) -> Reply:
        return make_reply(
            self._raw(), finish, self.sampling.stop, len(self.prompt), len(self.tokens)
        )

    def _raw(self) -> str:
        return self.opening + self.tokenizer.decode(self.tokens)
