"""The methods that make one call with a fixed prompt."""

from dataclasses import replace

from ray_eval.core.generation import Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Example, Problem, with_example
from ray_eval.methods.prompting import answer_alone, answer_line, chat, reasoned_answer, turns
from ray_eval.scorers.programs import solve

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
        answer = solve(reply, problem.options)
        if answer is None:
            return replace(reply, text="")
        return Reply(answer_line(answer, problem), "stop")
