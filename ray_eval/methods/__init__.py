"""The built-in methods by name, and the base of a plug-in method."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from ray_eval.core.generation import Prompt, Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.plugins import Plugin
from ray_eval.core.sample import Problem
from ray_eval.methods.comat import Comat
from ray_eval.methods.cove import ChainOfVerification
from ray_eval.methods.loglikelihood import Loglikelihood
from ray_eval.methods.prompting import chat, reasoned_answer
from ray_eval.methods.self_consistency import SelfConsistency
from ray_eval.methods.single_call import (
    ChainOfNote,
    ChainOfThought,
    Direct,
    FaithfulCot,
    Ralm,
    Verbatim,
)

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        *(Direct, ChainOfThought, Comat, FaithfulCot),
        *(Ralm, ChainOfVerification, ChainOfNote, SelfConsistency),
        *(Loglikelihood, Verbatim),
    )
}


class MethodPlugin(Plugin, Method):
    """Set `name`, and define `__call__`. Fields are the options that a job may set."""

    # Its code is part of a generation's key.
    version: ClassVar[int] = 1

    @abstractmethod
    async def __call__(self, problem: Problem, model: Model) -> Sequence[Reply]:
        """Those of `model`'s replies that hold the answer. Several are put to a vote."""

    def chat(self, problem: Problem, approach: str) -> Prompt:
        """The usual prompt. `approach` leads up to the form of the answer's line."""
        return chat(problem, approach, reasoned_answer)
