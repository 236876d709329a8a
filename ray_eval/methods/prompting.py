"""The prompt layout that methods share."""

from collections.abc import Callable

from ray_eval.core.generation import Message, Prompt
from ray_eval.core.sample import Example, Problem, labelled

_ATTEND = "The key parts of the text above have ** on both sides. Attend to them closely."
_MAY_IGNORE = "If they do not help, ignore the marks."


def answer_line(answer: str) -> str:
    return f"Final Answer: {answer}"


def answer_form(problem: Problem) -> str:
    return f'"{answer_line("<answer>")}", where <answer> is {problem.answer_format}.'


def chat(problem: Problem, approach: str, solve: Callable[[Example], str]) -> Prompt:
    """The task, the method's approach and the answer line; then `turns`."""
    return turns(f"{problem.instruction} {approach} {answer_form(problem)}", problem, solve)


def turns(system: str, problem: Problem, solve: Callable[[Example], str]) -> Prompt:
    """Each example as a solved turn, then the question."""
    messages = [Message("system", system)]
    for example in problem.examples:
        messages += [Message("user", _question(example)), Message("assistant", solve(example))]
    return (*messages, Message("user", with_documents(problem, _question(problem))))


def with_documents(problem: Problem, question: str) -> str:
    """Documents come first, so that the questions on one passage share a prefix."""
    parts = [f"Document {number}:\n{text}" for number, text in enumerate(problem.documents, 1)]
    if problem.highlighted:
        # The paper lets the model ignore marks only where it answers a question.
        parts.append(_ATTEND if problem.segments else f"{_ATTEND} {_MAY_IGNORE}")
    return "\n\n".join([*parts, question])


def _question(problem: Problem | Example) -> str:
    options = "\n".join(labelled(index, text) for index, text in enumerate(problem.options))
    segments = "\n".join(f"Segment {n}: {text}" for n, text in enumerate(problem.segments, 1))
    return (
        f"Question: {problem.question}"
        + (options and f"\n\nOptions:\n{options}")
        + (segments and f"\n\nResponse:\n{segments}")
    )
