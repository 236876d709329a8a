"""The methods that make one call with a fixed prompt."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

from ray_eval.core.generation import Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Example, Problem, labelled, unlabelled, with_example
from ray_eval.methods.prompting import answer_alone, answer_line, chat, reasoned_answer, turns
from ray_eval.scorers.choice import final_choice, quantity
from ray_eval.scorers.extract.numerals import format_number
from ray_eval.scorers.programs import InvalidProgramError, Value, run_program
from ray_eval.scorers.symbolic import equivalent

DIRECT = "Do not explain or show any working. Reply with the single line"


class Direct(Method):
    name = "direct"
    templates = (DIRECT,)
    summary = "The answer alone, with no reasoning"

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        return [await model(chat(problem, DIRECT, answer_alone))]


STEP_BY_STEP = "Reason step by step, then end with the line"


class ChainOfThought(Method):
    name = "cot"
    templates = (STEP_BY_STEP,)
    summary = "Reasoning step by step, then the answer"
    reasons = True

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        return [await model(chat(problem, STEP_BY_STEP, reasoned_answer))]


class Verbatim(Method):
    name = "verbatim"
    summary = "The instruction and the question as they are, with no word on how to answer"
    is_bare = True

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        prompt = turns(problem.instruction, problem, lambda it, _: it.answer, headed=False)
        return [await model(prompt)]


class Ralm(Method):
    name = "ralm"
    summary = "The answer alone, with the retrieved evidence shown"
    retrieves = True

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        return await Direct()(problem.with_evidence(), model)


TAKE_NOTES = (
    "First write a short note on each document: whether it is relevant, and what it says that "
    "bears on the task. Rely on the relevant ones; if none helps, use your own knowledge. "
    "Then end with the line"
)
NO_NOTES = "There is no document to take notes on, so I use my own knowledge."


class ChainOfNote(Method):
    """Chain-of-Note, by Yu et al. (arXiv 2311.09210)."""

    name = "chain_of_note"
    templates = (TAKE_NOTES, NO_NOTES)
    summary = "A note on each document's relevance and content, then the answer"
    retrieves = True
    takes_shots = False

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        return [await model(chat(problem.with_evidence(), TAKE_NOTES, _noted_answer))]


def _noted_answer(example: Example, problem: Problem) -> str:
    return f"{NO_NOTES}\n{reasoned_answer(example, problem)}"


WRITE_PROGRAM = (
    "Do not work out the answer yourself. Reply with one Python program that breaks the problem "
    "into smaller questions, each a comment followed by the code that answers it, and that leaves "
    "the result in the variable `answer`; several results as a list. Use only numbers, lists, "
    "arithmetic, `if`, loops and the `math` module: no other imports, and no functions of your "
    "own."
)
FOR_OPTIONS = (
    " Give the number in the units of the options. If the options are not plain numbers, have the "
    'program choose one, and set `answer` to its letter, such as "B".'
)
PROGRAM = """\
```python
# 1. How many candles does the shelf hold?
boxes = 4
per_box = 6
total = boxes * per_box
# 2. How many candles does Mara light?
lit = 5
# 3. How many are not lit? (from 1 and 2)
answer = total - lit
```"""


class FaithfulCot(Method):
    """Faithful CoT, by Lyu et al. (arXiv 2301.13379)."""

    name = "faithful_cot"
    templates = (WRITE_PROGRAM, FOR_OPTIONS, PROGRAM)
    summary = "A program that a restricted interpreter runs"
    takes_shots = False

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        system = f"{problem.instruction} {WRITE_PROGRAM}{FOR_OPTIONS * bool(problem.options)}"
        return [await model(turns(system, with_example(problem), lambda *_: PROGRAM))]

    def postprocess(self, reply: Reply, problem: Problem) -> Reply:
        answer = _solve(reply, problem.options)
        if answer is None:
            return replace(reply, text="")
        return Reply(answer_line(answer, problem), "stop")


_ASSIGNS_ANSWER = re.compile(r"\banswer ?[-+*/]?=")
# Options are often rounded.
_NEAR = Fraction(1, 100)
# These are enough for any answer, and few enough to hide the rounding of roots and logarithms.
_FLOAT_DIGITS = 12


def _solve(reply: Reply, options: Sequence[str]) -> str | None:
    """Run the reply's program. Return None if it was cut off, or its result is no option."""
    source = _program(reply)
    if source is None:
        return None
    result = run_program(source, "answer")
    if options:
        index = _option(result, options)
        return None if index is None else labelled(index, options[index])
    parts = result if isinstance(result, list) else [result]
    return ", ".join(map(_written, parts))


def _program(reply: Reply) -> str | None:
    """Find the first closed block that sets the answer. Later ones are output, or other tasks."""
    pieces = reply.text.split("```")
    blocks = [block.partition("\n")[2] for block in pieces[1:-1:2]]
    if found := next(filter(_ASSIGNS_ANSWER.search, blocks), None):
        return textwrap.dedent(found)
    if reply.finish == "length":
        return None
    return textwrap.dedent(pieces[1].partition("\n")[2] if pieces[1:] else reply.text)


def _option(result: Value, options: Sequence[str]) -> int | None:
    if isinstance(result, str):
        choice = final_choice(Reply(result, "stop"), options)
        return unlabelled(choice)[0] if choice else None
    value = _exact(result)
    bound = abs(value) * _NEAR
    plain = {index: found[0] for index, it in enumerate(options) if (found := quantity(it))}
    distances = {index: abs(Fraction(number) - value) for index, number in plain.items()}
    if distances and min(distances.values()) <= bound:
        return min(distances, key=distances.__getitem__)
    # The others may be expressions, such as 4\sqrt{2}.
    others = (index for index in range(len(options)) if index not in plain)
    tolerance = [float(min(bound, Fraction(10**9)))]
    near = [
        index for index in others if equivalent(format_number(value), options[index], tolerance)
    ]
    return near[0] if len(near) == 1 else None


def _written(value: Value) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_written, value))})"
    return format_number(_exact(value))


def _exact(value: Value) -> Fraction:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | Fraction | float)
        or abs(value) == math.inf
    ):
        raise InvalidProgramError("`answer` is not a number")
    return Fraction(Decimal(f"{value:.{_FLOAT_DIGITS}g}") if isinstance(value, float) else value)
