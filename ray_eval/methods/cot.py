"""Chain of thought."""

from ray_eval.core.generation import Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Example, Problem
from ray_eval.methods.prompting import answer_line, chat

APPROACH = "Reason step by step, then end with the line"


class ChainOfThought(Method):
    name = "cot"
    version = 1
    templates = (APPROACH,)
    summary = "Reasoning step by step, then the answer"
    reasons = True

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        return [await model(chat(problem, APPROACH, _solve))]


def _solve(example: Example, problem: Problem) -> str:
    return f"{example.reasoning}\n{answer_line(example.answer, problem)}"
