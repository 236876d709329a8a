"""What every engine offers, and what it is started with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ray_eval.core import limits
from ray_eval.core.errors import InfrastructureError
from ray_eval.core.generation import SCORE_ONLY, Prompt, Reply, Sampling, Token
from ray_eval.engines.checkpoints import Checkpoint

EngineName = Literal["vllm", "transformers", "openai", "simulated"]


@dataclass(frozen=True)
class Endpoint:
    base_url: str | None = field(repr=False)
    api_key: str = field(repr=False)
    concurrency: int


@dataclass(frozen=True)
class EngineConfig:
    engine: EngineName
    model: str
    args: Mapping[str, Any] = field(default_factory=dict)
    # For each replica.
    gpus: float = 0
    weights: Checkpoint | None = None
    # Only where it does not come with the weights.
    tokenizer: Checkpoint | None = None
    endpoint: Endpoint | None = None
    chat_template: bool = True

    @property
    def runs_on_cpus(self) -> bool:
        return self.weights is not None and not self.gpus


class Engine(Protocol):
    """A call raises `InputError` if no request can succeed, as with a wrong API key, and
    `EngineDiedError` if a new engine is needed. Any other exception fails that request alone.
    """

    # How many requests it works on at once.
    slots: int

    async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply: ...

    async def logprobs(self, prefix: str, text: str) -> list[Token]:
        """Each token of `text`, given `prefix` and the text before it, with no chat template.

        Either may exceed the window. `prefix` must not be empty.
        """

    async def close(self) -> None:
        """Returns once the engine's processes have ended."""


async def answer(engine: Engine, prompt: Prompt, sampling: Sampling) -> Reply:
    if sampling != SCORE_ONLY:
        return _bounded(await engine.generate(prompt, sampling))
    prefix, text = prompt
    return Reply.of_tokens(await engine.logprobs(prefix.content, text.content))


def _bounded(reply: Reply) -> Reply:
    if (size := len(reply.text) + len(reply.reasoning)) > limits.REPLY_CHARACTERS:
        raise InfrastructureError(
            f"the reply has {size:,} characters, and the limit is {limits.REPLY_CHARACTERS:,}. "
            "Lower max_tokens, or check that the endpoint honours it."
        )
    return reply


class EngineDiedError(InfrastructureError):
    """The engine will answer nothing more."""
