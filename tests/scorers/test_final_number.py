import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_eval.benchmarks.gsm8k import GSM8K
from ray_eval.core.generation import Reply
from ray_eval.core.sample import Problem, Sample
from ray_eval.engines.replies import make_reply
from ray_eval.scorers.grading import grade
from ray_eval.scorers.number import final_number


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("She pays $1,240.00.", "1240"),
        ("It is 18, so, in all, we are done.", "18"),
        ("Final Answer: 18.5", "18.5"),
        ("**Final Answer:**\n\n\\boxed{2{,}125}", "2125"),
        ("#### 7\n\nQuestion: 2+9?\n#### 11", "7"),
        ("It is 7.\n\nQuestion: 2+9?\nIt is 11.", "7"),
        ("Given: 3 and 4.\nQuestion: their sum?\nFinal Answer: 7", "7"),
        ("Question: What is 3 + 4?\nFinal Answer: 7", "7"),
        ("Let us read it.\nProblem: What is 3 + 4?\nFinal Answer: 7", "7"),
        ("The answer is −8", "-8"),
        ("Final Answer: -$8", "-8"),
        ("Final Answer: $-8", "-8"),
        ("She has 10-8 = 2", "2"),
        ("Final Answer: 5\nWait, no.\nFinal Answer: 6", "6"),
        ("Final Answer: 5. I hope the final answer is correct, all 3 steps.", "5"),
        ("Final Answer: 5\nThe answer is based on 3 steps.", "5"),
        ("#### 1. Add them\n3 + 4 = 7", "7"),
        ("### Final Answer\nShe makes **$18** in 2 days.", "18"),
        ("Final Answer: 18 eggs in 3 days", "18"),
        ("Final Answer: After 3 days she has 18 eggs.", "18"),
        ("Final Answer: Mr. Lee has 18 (from 3 boxes).", "18"),
        ("Final Answer: 250 x 6 = 1500 eggs.", "1500"),
        ("Final Answer: She has 18 eggs after 3 days.", "18"),
        ("**Final Answer:** Josh made a profit of $70,000 on 1 house", "70000"),
        ("Final Answer: She buys 5 pens at $2 each.", "5"),
        ("Final Answer: Her 9 eggs earn $18.", "18"),
        ("Final Answer: He has 3 cats, and she has 4 dogs.", None),
        ("Final Answer:\n1. Janet makes 18 dollars", "18"),
        ("To find the answer: first 3+4=7.\nQ1: how many left? 9\nFinal Answer: 18", "18"),
        ("Final Answer: 24 cm^2", "24"),
        ("The area is 24 m²", "24"),
        ("Final Answer: 25%", "25"),
        ("Final Answer: .5", "0.5"),
        ("Final Answer: 007", "7"),
        ("Final Answer: 1 450 000", "1450000"),
        ("Final Answer: $1.2 million", "1200000"),
        ("Final Answer: 1e3", "1000"),
        ("Final Answer: 1½", "1.5"),
        ("Final Answer: 2/6", "1/3"),
        ("\\boxed{\\frac14}", "0.25"),
        ("\\boxed{-\\dfrac{1}{2}}", "-0.5"),
        ("\\boxed{\\$10,\\!000}", "10000"),
        ("\\boxed{18 \\text{ dollars}}", "18"),
        ("答案：１８", "18"),
        ("最终答案是：２，因为 3 > 1", "2"),
        ("答案是 27.6万元。", "276000"),
        ("答案是 3万5千", None),
        ("最终答案：一百零五个", "105"),
        ("最终答案：两万三千四百五十", "23450"),
        ("最终答案：一百五", None),
        ("最终答案：一共", None),
        ("Final Answer: ১৮", "18"),
        ("Final Answer: ๒,๑๒๕", "2125"),
        ("Final Answer: Thirty-seven apples.", "37"),
        ("Final Answer: one of the boys", None),
        ("Final Answer: two thirds", None),
        ("Final Answer:\r\n\r\n\\[\r\n18\r\n\\]", "18"),
        ("Final Answer: $\\boxed{18}$. I hope it is correct.", "18"),
        ("18\n\nShe sells 9 eggs at $2.", "18"),
        ("1.\nShe has 9 eggs, which earn $18.", "18"),
        ("A: apples\nQ: their price\nQ = 2 * A\nFinal Answer: 18", "18"),
        ("The answer is 7.\n\nQuestion: 2+9?\nFinal Answer: 11", "7"),
        ("Final Answer: 7\nUser: And 2+9?\nFinal Answer: 11", "7"),
        ("The answer (in dollars) is 5, 8, 11.", None),
        ("5, 8, 11.", None),
        ("\\boxed{18} or \\boxed{19}", None),
        ("Final Answer: 18 dollars, since 16 - 3 - 4 = 9", "18"),
        ("The answer is 18 because she sells 16 - 7 = 9 eggs at $2 each.", "18"),
        ("Final Answer: 18\nThe final answer is consistent with 16 - 7 = 9 eggs.", "18"),
        ("16-3-4的结果是9。\n9×2=18\n所以她每天赚18美元。", "18"),
        ("Final Answer: negative 10", "-10"),
        ("最终答案：负10", "-10"),
        ("\\boxed{- 10}", "-10"),
        ("Final Answer:\n- 10 eggs", "10"),
        ("**Question 1:** Eggs?\n**Answer:** 9\n**Question 2:** Pay?\nFinal Answer: 18", "18"),
        ("Let's solve it.\n\n**Problem:** She has 16 eggs.\n\nShe makes $18.", "18"),
        ("Final Answer: 18\n\n## Question 2\nTom has 3.\nFinal Answer: 3", "18"),
        ("A: Her ducks lay 16 eggs. She sells 9. She makes 18 dollars.", "18"),
        ("Answer: She makes 18 dollars.\n\nShe sells 9 eggs.", "18"),
        ("Therefore, she makes **$18** a day from the remaining 9 eggs.", "18"),
        ("So she makes 18 dollars in 2 days.", "18"),
        ("<answer>18</answer> That took 3 steps.", "18"),
        ("Final Answer: more than 18", None),
        ("Final Answer:\n\n```\n18\n```", "18"),
        ("Answer:\nStep 1: 16-3-4=9\nStep 2: 9*2=18\nShe makes $18.", "18"),
        ("First, the answer is not 16.\nShe makes $18.", "18"),
        ("Final Answer: 18\nThe final answer is a positive number below 30.", "18"),
        ("#### 1 Eggs left\n9\n#### 2. 9 eggs at $2\nShe makes $18.", "18"),
        ("So she makes $18 every day by selling 9 eggs.", "18"),
        ("最终答案：她每天卖9个鸡蛋，赚18美元。", "18"),
        ("Cannot tell.", None),
        ("", None),
        ("3 + 4 = 7\nFinal Answer: I do not know", None),
        ("Final Answer: 18 or 19", None),
        ("Final Answer: 18, 19", None),
        ("Final Answer: 3:30", None),
        ("Final Answer: 1,5", None),
        ("Final Answer: 1/0", None),
        ("Final Answer: 2^3", None),
        ("Final Answer: 2³", None),
        ("\\boxed{3\\sqrt{2}}", None),
        ("\\boxed{\\frac{2}{\\sqrt{7}}}", None),
        ("Final Answer: " + "9" * 5000, None),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_finished_reply(text, number):
    assert final_number(Reply(text, "stop")) == number


@pytest.mark.parametrize(
    ("text", "german", "english"),
    [("5.600", "5600", "5.6"), ("18,50 €", "18.5", None), ("2,125", "2125", "2125")],
)
def test_separators_follow_the_language(text, german, english):
    reply = Reply(f"Final Answer: {text}", "stop")
    assert (final_number(reply, "de"), final_number(reply, "en")) == (german, english)


@pytest.mark.parametrize(
    ("text", "finish", "status", "right"),
    [
        ("Final Answer: 4", "stop", "ok", 1),
        ("Final Answer: 4.5", "stop", "ok", 0),
        ("Hmm.", "stop", "unparsed", 0),
        ("2 + 2 = 4 and then", "length", "truncated", 0),
        ("Final Answer: 4", "length", "truncated", 0),
        ("Final Answer: 4\nThat is because", "length", "ok", 1),
        ("<think>maybe \\boxed{4}", "length", "truncated", 0),
        ("Sure.\n<think>maybe \\boxed{4} hmm", "length", "truncated", 0),
        ("Final Answer: 4<|endoftext|>What is 2+3?\nFinal Answer: 5", "length", "ok", 1),
        ("Final Answer: 4,", "length", "truncated", 0),
        ("Final Answer: 4?</think>I give up.", "stop", "unparsed", 0),
    ],
)
def test_status(text, finish, status, right):
    result = grade(GSM8K, SAMPLE, [make_reply(text, finish, (), 0, 0)])
    assert (result.status, result.scores) == (status, {"exact_match": right})


SAMPLE = Sample("0", Problem("2 + 2?", "", ""), "4")


def test_several_final_replies_are_put_to_a_vote():
    texts = ["It is 5", "Hmm", "It is 4.0", "Hmm", "Hmm", "It is $4"]
    assert grade(GSM8K, SAMPLE, [Reply(text, "stop") for text in texts]).prediction == "4"


def test_a_prompt_that_was_too_long_is_scored_as_wrong():
    result = grade(GSM8K, SAMPLE, [])
    assert (result.status, result.scores) == ("too_long", {"exact_match": 0})


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{}", "{:,}", "${:,}.00", "**{}**."]))
def test_every_spelling_of_an_integer_gives_the_same(value, spelling):
    assert final_number(Reply(f"Final Answer: {spelling.format(value)}", "stop")) == str(value)
