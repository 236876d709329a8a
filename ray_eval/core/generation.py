"""What goes to a model and what comes back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

# "filtered" is a reply that an API's content filter withheld or cut short.
Finish = Literal["stop", "length", "too_long", "filtered"]


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


Prompt = tuple[Message, ...]


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    seed: int = 0

    @property
    def greedy(self) -> bool:
        return self.temperature == 0

    @property
    def only_scores(self) -> bool:
        return self.max_tokens == 0


# With no room for a new token, a call has its prompt's last message scored, and not continued.
# Log-probabilities thus travel, and are stored, as any reply is.
SCORE_ONLY = Sampling(max_tokens=0)
# The same, but a prompt over the window is `too_long`, and is not scored in parts.
SCORE_WHOLE = Sampling(max_tokens=0, top_p=0)


class Token(NamedTuple):
    """A span of a text, in characters, and the natural logarithm of its probability."""

    start: int
    end: int
    logprob: float


@dataclass(frozen=True)
class Reply:
    text: str
    finish: Finish
    # A thinking model's reasoning block, which is never searched for an answer.
    reasoning: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @classmethod
    def announcing(cls, answer: str) -> "Reply":
        """To put an answer that came from no reply through a parser."""
        return cls(f"Final Answer: {answer}", "stop")

    @classmethod
    def of_tokens(cls, tokens: Sequence[Token]) -> "Reply":
        rounded = [(start, end, round(logprob, 6)) for start, end, logprob in tokens]
        # A model that overflows gives NaN, which would rank as anything.
        return cls(json.dumps(rounded, allow_nan=False), "stop", prompt_tokens=len(tokens))

    def tokens(self) -> list[Token]:
        """Of the reply to a call that only scores."""
        return [Token(*token) for token in json.loads(self.text)]


@dataclass(frozen=True)
class Call:
    prompt: Prompt
    reply: Reply


@dataclass(frozen=True)
class Generation:
    """All that a method did for one sample: the unit that is stored, cached and scored."""

    key: str
    calls: tuple[Call, ...]
    # Which of the calls hold the answer. None do if a prompt exceeded the window.
    finals: tuple[int, ...]
    seconds: float
    replica: str
    generated_at: datetime

    @property
    def final_replies(self) -> list[Reply]:
        return [self.calls[index].reply for index in self.finals]

    @property
    def prompt_tokens(self) -> int:
        return sum(call.reply.prompt_tokens for call in self.calls)

    @property
    def completion_tokens(self) -> int:
        return sum(call.reply.completion_tokens for call in self.calls)
