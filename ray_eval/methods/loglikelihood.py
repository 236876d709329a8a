"""The option or label that the model finds likeliest. It needs no following of instructions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from ray_eval.core.generation import SCORE_WHOLE, Message, Reply, Sampling
from ray_eval.core.keys import AT_SCORING
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Example, Problem, labelled, unlabelled
from ray_eval.methods.prompting import translated, turns
from ray_eval.methods.running import together


class Loglikelihood(Method):
    name = "loglikelihood"
    summary = "The likeliest option or label, with nothing generated"
    ranks = True

    letters: bool = False
    per_character: Annotated[bool, AT_SCORING] = False

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        cue = f"{translated('Answer', problem)}:"

        def solve(example: Example, problem: Problem) -> str:
            if not example.options:
                return f"{cue} {example.answer}"
            return f"{cue} {self._spelled(example.options)[unlabelled(example.answer)[0]]}"

        shown = replace(problem, plain=True, lists_options=problem.lists_options and self.letters)
        [asked] = turns(problem.instruction, shown, solve)
        context = Message("user", f"{asked.content}\n{cue}")
        choices = (Message("assistant", f" {choice}") for choice in self._choices(problem))
        return await together(model((context, choice)) for choice in choices)

    def sampling(self, given: Sampling) -> Sampling:
        return SCORE_WHOLE

    def choose(self, finals: Sequence[Reply], problem: Problem) -> int:
        def likelihood(reply: Reply, choice: str) -> float:
            # With no token at all, it would be the likeliest.
            first, *rest = (token.logprob for token in reply.tokens())
            return sum(rest, first) / (len(choice) if self.per_character else 1)

        found = [likelihood(*pair) for pair in zip(finals, self._choices(problem), strict=True)]
        return found.index(max(found))

    def _choices(self, problem: Problem) -> Sequence[str]:
        return self._spelled(problem.options) or problem.labels

    def _spelled(self, options: Sequence[str]) -> Sequence[str]:
        return [labelled(index)[1] for index in range(len(options))] if self.letters else options
