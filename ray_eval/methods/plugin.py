"""The base of a user's own method."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from ray_eval.core.generation import Prompt, Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.plugin import Plugin
from ray_eval.core.sample import Example, Problem
from ray_eval.methods import prompting


class MethodPlugin(Plugin, Method):
    """Set `name`, and define `__call__`. Fields are the options that a job may set."""

    # Its code is part of a generation's key.
    version: ClassVar[int] = 1

    @abstractmethod
    async def __call__(self, problem: Problem, model: Model) -> Sequence[Reply]:
        """Those of `model`'s replies that hold the answer. Several are put to a vote."""

    def chat(self, problem: Problem, approach: str) -> Prompt:
        """The usual prompt. `approach` leads up to the form of the answer's line."""
        return prompting.chat(problem, approach, _solve)


def _solve(example: Example, problem: Problem) -> str:
    return f"{example.reasoning}\n{prompting.answer_line(example.answer, problem)}"
