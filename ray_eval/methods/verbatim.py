"""The question as it is written, for a prompt that says all by itself."""

from ray_eval.core.generation import Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Problem
from ray_eval.methods.prompting import turns


class Verbatim(Method):
    name = "verbatim"
    version = 1
    summary = "The instruction and the question as they are, with no word on how to answer"

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        prompt = turns(problem.instruction, problem, lambda it, _: it.answer, headed=False)
        return [await model(prompt)]
