"""What a benchmark is made of."""

from dataclasses import dataclass

from pydantic import JsonValue

# A gold or a prediction: text, a label, or a list of aliases, offsets or tags.
Answer = JsonValue


@dataclass(frozen=True, slots=True)
class Example:
    """A solved problem that shows the model what is wanted."""

    question: str
    reasoning: str
    answer: str


@dataclass(frozen=True, slots=True)
class Problem:
    """All that a method, and so a model, may see of a sample."""

    question: str
    instruction: str
    answer_format: str
    examples: tuple[Example, ...] = ()


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    problem: Problem
    gold: Answer
    subset: str = ""
    # Samples on one passage share a cluster: their errors are not independent.
    cluster: str = ""
