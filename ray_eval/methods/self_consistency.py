"""Self-consistency (Wang et al., arXiv 2203.11171): another method, sampled and put to a vote."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ray_eval.core.generation import Prompt, Reply, Sampling
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Problem
from ray_eval.methods.running import together
from ray_eval.methods.single_call import ChainOfThought
from ray_eval.scoring.passing import PassAt

_TEMPERATURE = 0.7


class SelfConsistency(Method):
    name = "self_consistency"
    version = 1
    summary = "The commonest answer of several samples of another method"

    method: Method = ChainOfThought()
    samples: Annotated[int, Field(ge=2, le=1000)] = 5
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    pass_at: PassAt = ()

    @property
    def passes_at(self) -> tuple[int, ...]:
        return self.pass_at

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        def numbered(sample: int) -> Model:
            async def ask(prompt: Prompt, *, repeat: int = 0) -> Reply:
                return await model(prompt, repeat=repeat * self.samples + sample)

            return ask

        attempts = (self.method(problem, numbered(sample)) for sample in range(self.samples))
        return [reply for finals in await together(attempts) for reply in finals]

    def sampling(self, given: Sampling) -> Sampling:
        # Greedy samples would all be the same.
        temperature = self.temperature or given.temperature or _TEMPERATURE
        return self.method.sampling(replace(given, temperature=temperature))

    def conclude(self, reply: Reply, problem: Problem) -> Reply:
        return self.method.conclude(reply, problem)
