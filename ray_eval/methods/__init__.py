"""The built-in methods by name, and the base of a plug-in method."""

from ray_eval.core.generation import Prompt
from ray_eval.core.generation import Reply as Reply
from ray_eval.core.method import Method
from ray_eval.core.method import Model as Model
from ray_eval.core.sample import Problem
from ray_eval.methods.comat import Comat
from ray_eval.methods.multi_call import ChainOfVerification, Loglikelihood, SelfConsistency
from ray_eval.methods.prompting import chat, reasoned_answer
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


class MethodPlugin(Method):
    """Set `name`, and define `__call__`. Fields are the options that a job may set."""

    def chat(self, problem: Problem, approach: str) -> Prompt:
        """Return the usual prompt. `approach` leads up to the form of the answer's line."""
        return chat(problem, approach, reasoned_answer)
