"""A method is ordinary control flow over one or more calls of a model."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol

from pydantic import BaseModel, ConfigDict

from ray_eval.core.generation import Prompt, Reply
from ray_eval.core.sample import Problem


class Model(Protocol):
    async def __call__(self, prompt: Prompt, *, repeat: int = 0) -> Reply:
        """Ask once. Calls with the same prompt need another `repeat` to get another seed."""


class Method(BaseModel):
    """A subclass's fields are the options that a job may set."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]
    # Of the control flow. Wording needs none: the module's text is part of a generation's key.
    version: ClassVar[int]
    summary: ClassVar[str]

    @abstractmethod
    async def __call__(self, problem: Problem, model: Model) -> Sequence[Reply]:
        """The replies that hold the answer. Several are put to a vote at scoring."""

    @property
    def label(self) -> str:
        options = self.model_dump(mode="json", exclude_defaults=True)
        shown = ", ".join(f"{name}={value}" for name, value in options.items())
        return f"{self.name}({shown})" if shown else self.name
