"""CoMAT (Leang, Gema and Cohen, arXiv 2410.10336): formalise, then reason, in one reply."""

from itertools import chain
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from ray_eval.core.generation import Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Example, Problem, with_example
from ray_eval.methods.prompting import answer_line, chat


class Part(NamedTuple):
    heading: str
    instruction: str
    # This part of the shared example. It must make sense whichever steps are left out.
    worked: str


STEPS = {
    1: Part(
        "Identification and definition",
        "Name and define the variables, functions and predicates that the problem involves.",
        "- boxes: the number of boxes\n- per_box: the candles in one box\n"
        "- lit: the candles that are lit\n- total, unlit: all candles, and those not lit",
    ),
    2: Part(
        "Structural logic translation",
        "Restate how the quantities relate, as formal rules over symbols.",
        "- total = boxes * per_box\n- unlit = total - lit",
    ),
    3: Part(
        "Explicit factual representation",
        "List every fact that the problem states, as a formal statement.",
        "- boxes = 4\n- per_box = 6\n- lit = 5",
    ),
    4: Part("Question formalisation", "Express what is asked, in symbols.", "Find unlit."),
}
EXECUTION = Part(
    "Reasoning execution",
    "Solve the problem in small steps and justify each, using only what is set out before it.",
    "- total = 4 * 6 = 24, since each box holds the same number.\n"
    "- unlit = 24 - 5 = 19, since every candle is either lit or not.",
)
DERIVED = Part("Derived answer", "State the answer that you have derived.", "unlit = 19")
MATCHING = Part(
    "Matching the options",
    "Only now look at the options, and pick the one nearest to your answer. Neither the options "
    "nor their order may influence the earlier parts.",
    "The option that agrees with 19 is 19 candles.",
)
APPROACH = (
    "Derive the answer: do not rely on one that you remember. "
    "Write these parts, each under its heading:\n\n{parts}\n\nThen end with the line"
)


class Comat(Method):
    name = "comat"
    templates = (APPROACH, *chain(*STEPS.values(), EXECUTION, DERIVED, MATCHING))
    summary = "CoMAT: the problem in symbols, then reasoning over them"
    takes_shots = False

    steps: Annotated[
        tuple[Annotated[int, Field(ge=1, le=len(STEPS))], ...],
        AfterValidator(lambda steps: tuple(sorted(set(steps)))),
    ] = tuple(STEPS)

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        parts = [*(STEPS[step] for step in self.steps), EXECUTION, DERIVED]
        numbered = list(enumerate([*parts, MATCHING] if problem.options else parts, 1))
        listed = "\n".join(f"{n}. {part.heading}: {part.instruction}" for n, part in numbered)
        worked = "\n\n".join(f"### {n}. {part.heading}\n{part.worked}" for n, part in numbered)

        def solve(example: Example, problem: Problem) -> str:
            return f"{worked}\n\n{answer_line(example.answer, problem)}"

        return [await model(chat(with_example(problem), APPROACH.format(parts=listed), solve))]
