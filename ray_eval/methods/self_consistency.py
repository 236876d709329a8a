"""Self-consistency (Wang et al., arXiv 2203.11171): another method, sampled and put to a vote."""

from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from ray_eval.core.generation import Prompt, Reply, Sampling
from ray_eval.core.keys import AT_SCORING
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Problem
from ray_eval.methods.running import together
from ray_eval.methods.single_call import ChainOfThought

_TEMPERATURE = 0.7


def _within_samples(ks: tuple[int, ...], info: ValidationInfo) -> tuple[int, ...]:
    if (most := max(ks, default=0)) > (samples := info.data.get("samples", most)):
        raise ValueError(f"pass@{most} needs {most} samples, and there are {samples}. Raise them.")
    return tuple(sorted(set(ks)))


PassAt = Annotated[
    tuple[Annotated[int, Field(ge=1)], ...],
    BeforeValidator(lambda ks: ks if isinstance(ks, list | tuple) else [ks]),
    AfterValidator(_within_samples),
    AT_SCORING,
]


class SelfConsistency(Method):
    name = "self_consistency"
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

    def postprocess(self, reply: Reply, problem: Problem) -> Reply:
        return self.method.postprocess(reply, problem)
