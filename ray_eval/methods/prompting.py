"""The prompt layout that methods share."""

from collections.abc import Callable

from ray_eval.core.generation import Message, Prompt
from ray_eval.core.sample import Example, Problem, labelled

Solve = Callable[[Example, Problem], str]

_FORM = '"Final Answer: <answer>", where <answer> is {}.'
_ATTEND = "The key parts of the text above have ** on both sides. Attend to them closely."
_MAY_IGNORE = "If they do not help, ignore the marks."


def answer_line(answer: str, problem: Problem) -> str:
    gap = "\n" if "\n" in answer else " "
    return f"{translated('Final Answer', problem)}:{gap}{answer}"


def answer_alone(example: Example, problem: Problem) -> str:
    return answer_line(example.answer, problem)


def answer_form(problem: Problem) -> str:
    return translated(_FORM, problem).format(problem.answer_format)


def chat(problem: Problem, approach: str, solve: Solve) -> Prompt:
    """Build a prompt whose system message has the task, the approach and the answer's form."""
    system = f"{problem.instruction} {translated(approach, problem)} {answer_form(problem)}"
    return turns(system, problem, solve)


def turns(system: str, problem: Problem, solve: Solve, *, headed: bool = True) -> Prompt:
    """Lay out each example as a solved turn and then the question, or all that as one text."""
    solved = [
        (
            "\n\n".join([*_documents(example, problem), _question(example, problem, headed)]),
            solve(example, problem).lstrip(),
        )
        for example in problem.examples
    ]
    asked = with_documents(problem, _question(problem, problem, headed))
    # A user's own benchmark may have no instruction.
    opening = [system.lstrip()] if system else []
    if problem.plain:
        earlier = [*map("\n".join, solved), *(turn.content for turn in problem.history)]
        return (Message("user", "\n\n".join([*opening, *earlier, asked])),)
    messages = [Message("system", text) for text in opening]
    for question, solution in solved:
        messages += [Message("user", question), Message("assistant", solution)]
    return (*messages, *problem.history, Message("user", asked))


def with_documents(problem: Problem, question: str) -> str:
    """Documents come first, so that the questions on one passage share a prefix."""
    parts = _documents(problem, problem)
    if problem.highlighted:
        # The paper lets the model ignore marks only where it answers a question.
        parts.append(_ATTEND if problem.segments else f"{_ATTEND} {_MAY_IGNORE}")
    return "\n\n".join([*parts, question])


def _documents(shown: Problem | Example, problem: Problem) -> list[str]:
    heading = translated("Document", problem)
    return [f"{heading} {number}:\n{text}" for number, text in enumerate(shown.documents, 1)]


def _question(shown: Problem | Example, problem: Problem, headed: bool) -> str:
    if problem.heading and headed:
        # A comment may itself ask or order something, so it is set apart as a quotation.
        return f'{problem.heading}:\n"""\n{shown.question}\n"""'
    listed = shown.options if problem.lists_options else ()
    options = "\n".join(labelled(index, text) for index, text in enumerate(listed))
    segments = "\n".join(f"Segment {n}: {text}" for n, text in enumerate(shown.segments, 1))
    return (
        f"{translated('Question', problem)}: " * headed
        + shown.question
        + (options and f"\n\nOptions:\n{options}")
        + (segments and f"\n\nResponse:\n{segments}")
    )


def reasoned_answer(example: Example, problem: Problem) -> str:
    return f"{example.reasoning}\n{answer_line(example.answer, problem)}"


_PHRASES = {
    "vi": {
        "Document": "Đoạn văn",
        "Question": "Câu hỏi",
        "Answer": "Đáp án",
        "Final Answer": "Đáp án",
        '"Final Answer: <answer>", where <answer> is {}.': (
            '"Đáp án: <nội dung>", trong đó <nội dung> là {}.'
        ),
        "Do not explain or show any working. Reply with the single line": (
            "Không giải thích gì thêm. Chỉ trả lời theo mẫu"
        ),
        "Reason step by step, then end with the line": (
            "Hãy suy luận từng bước, rồi kết thúc theo mẫu"
        ),
    }
}


def translated(english: str, problem: Problem) -> str:
    return _PHRASES.get(problem.asked_in, {}).get(english, english)
