"""Chain-of-Note (Yu et al., arXiv 2311.09210): a note on each document, then the answer."""

from ray_eval.core.generation import Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Example, Problem
from ray_eval.methods.prompting import answer_line, chat

APPROACH = (
    "First write a short note on each document: whether it is relevant, and what it says that "
    "bears on the task. Rely on the relevant ones; if none helps, use your own knowledge. "
    "Then end with the line"
)
NO_NOTES = "There is no document to take notes on, so I use my own knowledge."


class ChainOfNote(Method):
    name = "chain_of_note"
    version = 1
    templates = (APPROACH, NO_NOTES)
    summary = "A note on each document's relevance and content, then the answer"
    retrieves = True
    takes_shots = False

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        return [await model(chat(problem.with_evidence(), APPROACH, _solve))]


def _solve(example: Example, problem: Problem) -> str:
    return f"{NO_NOTES}\n{example.reasoning}\n{answer_line(example.answer, problem)}"
