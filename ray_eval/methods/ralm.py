"""The retrieval-augmented baseline: `direct`, with the evidence shown."""

from ray_eval.core.generation import Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Problem
from ray_eval.methods.direct import Direct


class Ralm(Method):
    name = "ralm"
    version = 1
    summary = "The answer alone, with the retrieved evidence shown"
    retrieves = True

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        return await Direct()(problem.with_evidence(), model)
