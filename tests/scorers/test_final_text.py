"""Free-text answers, FELM's lists of segments, and the overlap of an answer with its aliases."""

import unicodedata

import pytest

from ray_eval.core.generation import Reply
from ray_eval.engines.replies import make_reply
from ray_eval.scorers.extract.text import final_text
from ray_eval.scorers.segments import final_segments
from ray_eval.scorers.text import ShortAnswer


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Hanoi? No.</think>Hue", "Hue"),
        ("St. Paul, Minnesota", "St. Paul, Minnesota"),
        (unicodedata.normalize("NFD", "Đà Nẵng"), "Đà Nẵng"),
        ("Final Answer: 2017–18", "2017–18"),
        ("Final Answer: Liverpool F.C.", "Liverpool F.C."),
        ("Final Answer: M*A*S*H", "M*A*S*H"),
        ("Final Answer: F**k It", "F**k It"),
        ("**Final Answer:** **Bobby** Scott", "Bobby Scott"),
        ("Final Answer: the **theme song**", "the theme song"),
        ("**Final Answer: *Jaws***", "Jaws"),
        ("### Final Answer\n\nParis\n\nIt is the capital.", "Paris"),
        (
            "Final Answer:\n- Bobby Scott\n- Bob Russell\n\nBoth wrote it.",
            "Bobby Scott, Bob Russell",
        ),
        ("Final Answer: <Paris>", "Paris"),
        ("Final Answer: <answer>Paris</answer>", "Paris"),
        ("So:\n$\\boxed{\\text{Paris}}$", "Paris"),
        ("Final Answer: Lyon\nNo, wait.\nFinal Answer: Paris", "Paris"),
        ("Final Answer: Paris\n\nQuestion: And Spain?\nFinal Answer: Madrid", "Paris"),
        ("Paris\nQuestion: And Spain?\nAnswer: Madrid", "Paris"),
        ("Notes first.\nQuestion: which city?\nFinal Answer: Paris", "Paris"),
        ("Let me see. The answer is Paris.", "Paris"),
        ("The final answer is Washington, D.C.", "Washington, D.C."),
        ("Paris\n\nIt has been the capital since 987.", "Paris"),
        ("The capital is:\n\nParis", "Paris"),
        ("Final Answer: Paris\n\nThe final answer is clear from Document 2.", "Paris"),
        ("Answer: Paris\nThis answer is backed by Document 2.", "Paris"),
        ("Paris\n\nThe answer is found in Document 1.", "Paris"),
        ("**Final Answer**\n\\[\n\\boxed{\\text{Paris}}\n\\]", "Paris"),
        ("Final Answer:\n```text\nParis\n```", "Paris"),
        ("So my final answer is as follows:\nParis", "Paris"),
        ('"Final Answer: Paris"', "Paris"),
        ('Final Answer: "Hello"', '"Hello"'),
        ("Final Answer:", None),
        (" \n", None),
    ],
)
def test_the_answer_of_a_finished_reply(reply, answer):
    assert final_text(make_reply(reply, "stop", (), 0, 0)) == answer


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Final Answer: New", None),
        ("Let me think.\nIt may be Paris, or", None),
        ("Final Answer: New York\nIt lies on the", "New York"),
        ("Final Answer:\n- Bobby Scott\n- Bob", None),
    ],
)
def test_the_answer_of_a_reply_that_was_cut_off(reply, answer):
    assert final_text(Reply(reply, "length")) == answer


@pytest.mark.parametrize(
    ("reply", "segments"),
    [
        ("Final Answer: 2, 4", [2, 4]),
        ("Segment 1 is right.\n**Final Answer:** Segments 4 and 2.", [2, 4]),
        ("Final Answer: [1, 3]", [1, 3]),
        ("Final Answer: 1,2", [1, 2]),
        ("Final Answer: 2–4", [2, 3, 4]),
        ("Final Answer: Segment 3 (it was in 1965, not in 4 BC)", [3]),
        ("Final Answer: 2, 9", [2]),
        ("Segment 2 contains a factual error.", [2]),
        ('Final Answer: "None"', []),
        ("Final Answer: None of the segments holds an error.", []),
        ("All segments are correct.", []),
        ("Final Answer: []", []),
        ("Final Answer: (2 and 4)", [2, 4]),
        ("Final Answer: (see above)", None),
        ("Final Answer: 2 (wrong date), 4 (wrong name)", [2, 4]),
        ("Final Answer:\n2\n4\n\nThat is all.", [2, 4]),
        ("Final Answer:\n- Segment 2: wrong date\n- Segment 4: wrong", [2, 4]),
        ("The final answer is $\\boxed{2}$, $\\boxed{4}$", [2, 4]),
        ("Final Answer: 2, 4. Segment 2 is wrong because of the date.", [2, 4]),
        ("Final Answer: Segments 2 and 4 hold factual errors.", [2, 4]),
        ("Final Answer: The segments with factual errors are 2 and 4.", [2, 4]),
        ("Final Answer: $\\{2, 4\\}$", [2, 4]),
        ("Final Answer: [True, False, True, False, True]", [2, 4]),
        ("Final Answer: true, false", None),
        ("Final Answer: 1 (correct), 2 (wrong)", None),
        ("Final Answer: 2: wrong date, 4: wrong name", None),
        ("Final Answer:\n1: false\n2: true\n3: false", None),
        ("Segment 1 is wrong.\nSegment 2 is right.\nSegment 3 is wrong.", None),
        ("**Segment 1**\nCorrect.", None),
        ("Final Answer: none, 3", None),
        ("Final Answer: 9", None),
        ("Final Answer: 1965", None),
        ("Final Answer: 2.5", None),
        ("Final Answer: 1 is correct, 2 is wrong", None),
        ("Final Answer: None, except segment 2", None),
        ("Final Answer: None of the segments are correct", None),
        ("Segment 1: true\nSegment 2: false", None),
        ("1. The first claim is fine.\n2. So is the second.", None),
    ],
)
def test_the_segments_that_a_reply_flags(reply, segments):
    assert final_segments(Reply(reply, "stop"), 5) == segments


def test_the_two_recipes_by_hand():
    # As sets, {new, york} is two of three words. As multisets, two of four.
    assert ShortAnswer().overlap("The New York, New City", ["Boston", "new york"]) == pytest.approx(
        {
            "f1": 0.8,
            "precision": 2 / 3,
            "recall": 1,
            "em": False,
            "official_f1": 2 / 3,
            "official_em": False,
        }
    )


def test_precision_and_recall_are_those_of_the_first_best_alias():
    scores = ShortAnswer().overlap("red fox", ["red", "red fox den cub"])
    assert (scores["precision"], scores["recall"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("prediction", "gold", "raw", "official"),
    [
        ("Paris", "Paris", True, True),
        ("paris.", "Paris", False, True),
        ("May 18", "May\xa018", False, True),
        ("bàn", "bán", False, False),
        ("---", "---", False, True),
    ],
)
def test_exact_matches(prediction, gold, raw, official):
    scores = ShortAnswer().overlap(prediction, ["other", gold])
    assert (scores["em"], scores["official_em"]) == (raw, official)


def test_a_quotation_in_a_reply_is_no_new_problem():
    text = 'I recall this.\nThe document says:\n"""\nParis is.\n"""\nThe answer is Paris.'
    assert final_text(Reply(text, "stop")) == "Paris"
