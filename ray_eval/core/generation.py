"""What goes to a model and what comes back."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

# "filtered" is a reply that an API's content filter withheld or cut short.
Finish = Literal["stop", "length", "too_long", "filtered"]


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


Prompt = tuple[Message, ...]


def with_system(prompt: Prompt, system: str) -> Prompt:
    """With a model's own system prompt before any that the method has written."""
    if not (system and prompt):
        return prompt
    if prompt[0].role == "system":
        return (Message("system", f"{system}\n\n{prompt[0].content}"), *prompt[1:])
    return (Message("system", system), *prompt)


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    seed: int = 0
    # 0 keeps every token.
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    # In the endpoint's own words, such as "low". Empty leaves it to the endpoint.
    reasoning_effort: str = ""

    @property
    def greedy(self) -> bool:
        return self.temperature == 0

    @property
    def only_scores(self) -> bool:
        return self.max_tokens == 0

    @property
    def in_effect(self) -> "Sampling":
        """Without the settings that greedy decoding makes idle."""
        return replace(self, top_p=1.0, top_k=0, min_p=0.0, seed=0) if self.greedy else self

    def to_dict(self) -> dict[str, Any]:
        """As `run.json` has it: the settings after `seed` are left out while at their defaults."""
        usual = asdict(Sampling(self.max_tokens))
        always = ("max_tokens", "temperature", "top_p", "stop", "seed")
        shown = {
            name: it for name, it in asdict(self).items() if name in always or it != usual[name]
        }
        return shown | {"stop": list(self.stop)}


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
    # None if an endpoint did not say.
    prompt_tokens: int | None = 0
    completion_tokens: int | None = 0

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
class Runtime:
    """What made a reply, so far as its key cannot tell. All is empty where it was not stored."""

    # The engine's name, with the versions of its libraries.
    engine: str = ""
    device: str = ""
    dtype: str = ""
    # For an endpoint: a hash of its address, and the `name` that the job gave the model, if any.
    server: str = ""
    name: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.engine, self.device, self.dtype])) or "not recorded"

    @property
    def platform(self) -> tuple[str, str]:
        """What the cluster decides. Given that, the dtype follows from the model's key."""
        return self.engine, self.device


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
    runtime: Runtime = Runtime()

    @property
    def final_replies(self) -> list[Reply]:
        return [self.calls[index].reply for index in self.finals]

    @property
    def prompt_tokens(self) -> int | None:
        return _total([call.reply.prompt_tokens for call in self.calls])

    @property
    def completion_tokens(self) -> int | None:
        return _total([call.reply.completion_tokens for call in self.calls])


def _total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
