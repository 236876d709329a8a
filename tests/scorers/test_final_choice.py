import pytest

from ray_eval.benchmarks.aqua import AQUA
from ray_eval.core.generation import Reply
from ray_eval.core.sample import Problem, Sample
from ray_eval.scorers.choice import final_choice
from ray_eval.scorers.grading import grade

OPTIONS = ("2 hours", "$\\frac{2}{3}$", "36 minutes", "A group of order 2", "None of these")


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("Answer: **(C)**\nDo ask again.", "(C)"),
        ("答案：（Ｃ）", "(C)"),
        ("选 (A)，电荷为 2 C", "(A)"),
        ("故选：B。", "(B)"),
        ("Final Answer:C", "(C)"),
        ("Final Answer: c", "(C)"),
        ("Final Answer: Option C, since it fits.", "(C)"),
        ("Final Answer: C is the only one that fits", "(C)"),
        ("\\boxed{\\textbf{(C)}}", "(C)"),
        ("\\boxed{68}\nSo the answer is (C).", "(C)"),
        ("Final Answer: 36", "(C)"),
        ("Final Answer: 36 mins", "(C)"),
        ("Final Answer: 36 miles", None),
        ("Final Answer: (C) 36", "(C)"),
        ("Final Answer: (C) 36 minutes and 20 seconds", "(C)"),
        ("The final answer is 36 minutes.\nFinal Answer: C", "(C)"),
        ("C", "(C)"),
        ("C.\n\nIt takes 20 + 16 minutes in all.", "(C)"),
        ("(A) is too long.\n(B) is too short.\nThat leaves option C.", "(C)"),
        ("Final Answer: (C) 36 minutes", "(C) 36 minutes"),
        ("**Final Answer: C) 36 Minutes.**", "(C) 36 minutes"),
        ("Final Answer: C (36 minutes)", "(C) 36 minutes"),
        ("Final Answer: C - 36 minutes, because 20 + 16 = 36", "(C) 36 minutes"),
        ("Final Answer: 36 minutes. Anything else?", "(C) 36 minutes"),
        ("Final Answer: $\\boxed{C}$ 36 minutes", "(C) 36 minutes"),
        ("\\boxed{\\text{(C) } 36 \\text{ minutes}}", "(C) 36 minutes"),
        ("Final Answer: (A) 36 minutes", "(C) 36 minutes"),
        ("Final Answer: B. \\(\\dfrac{2}{3}\\)", "(B) $\\frac{2}{3}$"),
        ("Final Answer: A group of order 2", "(D) A group of order 2"),
        ("Final Answer: None of these", "(E) None of these"),
        ("Final Answer: (A) 2 hours\n\nQuestion: And now?\nFinal Answer: (C)", "(A) 2 hours"),
        ("答案：A\n解析：选项B不符合题意。", "(A)"),
        ("故选A。\n选B是错误的。", "(A)"),
        ("【答案】C", "(C)"),
        ("答案应该是C", "(C)"),
        ("因此，C选项正确。", "(C)"),
        ("Thus, C is the correct answer.", "(C)"),
        ('The answer is "C".', "(C)"),
        ("(A) 2 hours\n\nExplanation: option (B) is a trap.", "(A) 2 hours"),
        ("\\[ \\text{Final Answer: (C) } 36 minutes \\]", "(C) 36 minutes"),
        ("Final Answer: (C) 36 minutes\n\n\\boxed{C}", "(C) 36 minutes"),
        ("Final Answer: <(C) 36 minutes>", "(C) 36 minutes"),
        ("<answer>(B) 2/3</answer>", "(B) $\\frac{2}{3}$"),
        ("Final Answer: 36 hours", None),
        ("\\boxed{A} or \\boxed{C}", None),
        ("选项B不符合题意。", None),
        ("Cannot tell.", None),
        ("Final Answer: Cannot tell", None),
        ("Final Answer: A group of order 4", None),
        ("Final Answer: I cannot tell", None),
        ("Final Answer: (F)", None),
        ("Final Answer: B = 5", None),
        ("Final Answer: A or C", None),
        ("Final Answer: (A), (C)", None),
        ("Final Answer: (A) 2 hours or (C) 36 minutes", None),
        ("Final Answer: 37", None),
        ("Final Answer: None of the options (A, B, C, D, E) match, as it is 6.", None),
        ("Final Answer: C\nNo, wait.\nFinal Answer: None of the options match.", None),
        ("The options are:\nA) 2 hours\nC) 36 minutes", None),
        ("It is not (C).", None),
        ("35. Still going\n36. Day 36: it reaches the top", None),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_finished_reply(text, choice):
    assert final_choice(Reply(text, "stop"), OPTIONS) == choice


def test_an_option_may_begin_with_an_article():
    assert (
        final_choice(Reply("The answer is a point.", "stop"), ("a ray", "a point")) == "(B) a point"
    )


@pytest.mark.parametrize(
    ("text", "choice"),
    [("Final Answer: (C) 3", "(C)"), ("Final Answer: C", None), ("So it is (C)", None)],
)
def test_reply_that_was_cut_off(text, choice):
    assert final_choice(Reply(text, "length"), OPTIONS) == choice


@pytest.mark.parametrize(
    ("text", "choice"), [("E", "(E)"), ("e", "(A) e"), ("1 1/2", "(C) 1 1/2"), ("11/2", "(D) 11/2")]
)
def test_options_that_look_alike(text, choice):
    options = ("e", "1", "1 1/2", "11/2", "12")
    assert final_choice(Reply(f"Final Answer: {text}", "stop"), options) == choice


def scores(*answers):
    sample = Sample("0", Problem("", "", "", options=("5 km", "6 km", "5 km")), "(C) 5 km")
    graded = grade(AQUA, sample, [Reply(f"Final Answer: {it}", "stop") for it in answers])
    return graded.scores["exact_match"], graded.scores["choice_accuracy"]


def test_a_bare_letter_counts_in_choice_accuracy_alone():
    assert [scores(it) for it in ("(C) 5 km", "5 km", "C", "(B) 6 km", "?")] == [
        (1, 1),
        (1, 1),
        (0, 1),
        (0, 0),
        (0, 0),
    ]


def test_options_with_one_text_are_one_answer():
    assert (scores("(A) 5 km"), scores("A")) == ((1, 1), (0, 1))


def test_spellings_of_one_option_do_not_split_its_vote():
    assert scores("B", "B", "(C) 5 km", "C", "(C) 5 km") == (1, 1)
