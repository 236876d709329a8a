"""The answer with no reasoning: CoMAT's "Standard" baseline."""

from ray_eval.core.generation import Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Problem
from ray_eval.methods.prompting import answer_alone, chat

APPROACH = "Do not explain or show any working. Reply with the single line"


class Direct(Method):
    name = "direct"
    version = 1
    templates = (APPROACH,)
    summary = "The answer alone, with no reasoning"

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        return [await model(chat(problem, APPROACH, answer_alone))]
