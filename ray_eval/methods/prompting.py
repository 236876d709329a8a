"""The prompt layout that methods share."""

from collections.abc import Callable

from ray_eval.core.generation import Message, Prompt
from ray_eval.core.sample import Example, Problem


def answer_line(answer: str) -> str:
    return f"Final Answer: {answer}"


def chat(problem: Problem, approach: str, solve: Callable[[Example], str]) -> Prompt:
    """The task and the method's approach, each example as a solved turn, then the question."""
    ending = f'"{answer_line("<answer>")}", where <answer> is {problem.answer_format}.'
    messages = [Message("system", f"{problem.instruction} {approach} {ending}")]
    for example in problem.examples:
        messages.append(Message("user", f"Question: {example.question}"))
        messages.append(Message("assistant", solve(example)))
    return (*messages, Message("user", f"Question: {problem.question}"))
