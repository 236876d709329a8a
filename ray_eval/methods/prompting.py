"""The prompt layout that methods share."""

from collections.abc import Callable

from ray_eval.core.generation import Message, Prompt
from ray_eval.core.sample import Example, Problem, labelled


def answer_line(answer: str) -> str:
    return f"Final Answer: {answer}"


def chat(problem: Problem, approach: str, solve: Callable[[Example], str]) -> Prompt:
    """The task, the method's approach and the answer line; then `turns`."""
    ending = f'"{answer_line("<answer>")}", where <answer> is {problem.answer_format}.'
    return turns(f"{problem.instruction} {approach} {ending}", problem, solve)


def turns(system: str, problem: Problem, solve: Callable[[Example], str]) -> Prompt:
    """Each example as a solved turn, then the question."""
    messages = [Message("system", system)]
    for example in problem.examples:
        messages += [_ask(example), Message("assistant", solve(example))]
    return (*messages, _ask(problem))


def _ask(problem: Problem | Example) -> Message:
    options = "\n".join(labelled(index, text) for index, text in enumerate(problem.options))
    return Message(
        "user", f"Question: {problem.question}" + (options and f"\n\nOptions:\n{options}")
    )
