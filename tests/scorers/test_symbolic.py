from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from ray_eval.benchmarks.olympiadbench import OLYMPIADBENCH_EN
from ray_eval.core.generation import Reply
from ray_eval.core.sample import Problem, Sample
from ray_eval.scorers import symbolic
from ray_eval.scorers.grading import grade
from ray_eval.scorers.maths import final_expression
from ray_eval.scorers.symbolic import equivalent


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"Final Answer: $\dfrac{1}{2n+2}$.", r"\frac{1}{2n+2}"),
        (r"So \boxed{\{1, 2\}} it is.", r"\{1, 2\}"),
        (r"Final Answer: $\boxed{1}$, $\boxed{3}$ and $\boxed{5}$", "1, 3, 5"),
        (r"First \boxed{1}. That was wrong: it is \boxed{3}.", "3"),
        ("**Final Answer:**\n\\[\n(n-1)! + 1\n\\]", "(n-1)! + 1"),
        (r"Final Answer: The least $n$ is $2^{10}$ for all $k$.", "2^{10}"),
        (r"Final Answer: The pairs are \((1,2)\) and \((3,4)\).", "(1,2) and (3,4)"),
        ("Final Answer: The least $k$ for which it holds is $20$.", "20"),
        ("So for a square we get $4n$.", "4n"),
        (r"Final Answer: $f(x) = x$ for all real $x$", "f(x) = x"),
        ("Final Answer: $f(x)=cx$, where $c$ is an integer.", "f(x)=cx, where c is an integer"),
        ("Final Answer: $cx$ where $c>0$", "cx where c>0"),
        ("So we get $cx$ where $c>0$.", "cx where c>0"),
        ("Final Answer: n for n>1", "n for n>1"),
        ("Final Answer: $n$ for all $n$", "n"),
        ("Final Answer: only for $n=2$", "n=2"),
        ("The maximum of $f(x)$ occurs for $x=3$.", "x=3"),
        ("The equation has a root $x$ for $k=2$.", "k=2"),
        ("Final Answer: 45 apples", "45"),
        ("Final Answer: There are 12 ways.", "12"),
        (r"最终答案：$3\sqrt{3}$。", r"3\sqrt{3}"),
        (r"所以，面积为 $3\sqrt{3}$。", r"3\sqrt{3}"),
        (r"With $n = 3$, the sum comes to $\sqrt{2}$.", r"\sqrt{2}"),
        (r"\frac{1}{2}", r"\frac{1}{2}"),
        ("Final Answer: <answer>", None),
        ("Final Answer: I do not know", None),
        (r"\[ \text{Final Answer: } 8 - \sqrt{2} \]", r"8 - \sqrt{2}"),
        (r"\boxed{\text{Final Answer: 20}}", "20"),
        ("Final Answer: The minimum value of $x+y$ is $20$.", "20"),
        ("最终答案：$a+b$ 的最小值为 $20$。", "20"),
        ("**Final Answer:** The value of $n$ is 20.", "20"),
        ("Final Answer: $20$ is the least value of $x+y$.", "20"),
        ("Final Answer: $f(x)=x$ for all $x$, or $f(x)=0$ for all $x$", "f(x)=x, or f(x)=0"),
        ("Final Answer:\n1. $f(x)=x$\n2. $f(x)=-x$\n\nThat is all.", "f(x)=x, f(x)=-x"),
        ("Final Answer:\n$69$\n$84$", "69, 84"),
        (r"The first is \boxed{69} and the second is \boxed{84}.", "69, 84"),
        (r"\boxed{-2}, \boxed{-2}", "-2, -2"),
        (r"It is \boxed{5}, and so the answer is \boxed{5}.", "5"),
        (r"\boxed{不是20}", None),
        ("Cannot tell.", None),
        (r"\boxed{}", None),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_expression_in_a_reply(text, answer):
    assert final_expression(Reply(text, "stop")) == answer


@pytest.mark.parametrize("text", ["Final Answer: x", r"\boxed{x + \frac{1}", "It is $x$"])
def test_an_expression_that_was_cut_off_is_none(text):
    assert final_expression(Reply(text, "length")) is None


SAME = [
    ("0.25", r"\frac14"),
    ("1,000", "1000"),
    ("10{,}000", "10^4"),
    (r"2\frac{1}{2}", "2.5"),
    ("2 1/2", "2.5"),
    ("2(3)", "6"),
    ("(4)(0.5)", r"\log_2(4)"),
    ("2e3", "2000"),
    (r"0.1\overline{6}", "1/6"),
    ("0.333333333", r"\frac{1}{3}"),
    (r"62.5\%", "5/8"),
    ("62.5", "62.5%"),
    ("90", r"$90^{\circ}$"),
    (r"\frac{600}{7} \text{ km/h}", r"$\frac{600}{7}$"),
    ("166 cm^2", "$166$"),
    ("2√2", r"\sqrt{8}"),
    ("sqrt(2)*pi", r"\pi \sqrt{2}"),
    (r"\sqrt{3+2\sqrt{2}}", r"1+\sqrt{2}"),
    (r"\sin \pi", "0"),
    (r"2 \cdot 2^{1008}", "$2^{1009}$"),
    ("(1+i)^2", "2i"),
    ("n²-n", "$n(n-1)$"),
    ("2xd", "2 d x"),
    (r"\lfloor (n+1)/2 \rfloor", r"\lceil n / 2\rceil"),
    (r"C_{2n}^{n}", r"\frac{(2n)!}{(n!)^2}"),
    ("m = n^2-n-1", r"$m_{\max }=n^{2}-n-1$"),
    ("k = n - 4", "n=k+4"),
    (r"f(x) = 2x \quad \forall x \in \mathbb{R}", "$f(x)=2 x$"),
    (r"84 \text{ and } 69", "$69$,$84$"),
    (r"x \in \{9, 4, 1\}", "x=1,4,9"),
    ("12或16", "$12 , 16$"),
    (r"\frac{3 \pm \sqrt{21}}{2}", r"$\frac{3 + \sqrt{21}}{2}$,$\frac{3 - \sqrt{21}}{2}$"),
    ("(x, y) = (2, 4)", "$(2,4)$"),
    ("x = 2, y = 4", "$(2,4)$"),
    (r"\{1\} \cup (-\infty, 0)", r"$(-\infty, 0) \cup\{1\}$."),
    ("x < -5", r"(-\infty,-5)"),
    (r"0 < t \leq 4", "$t(0,4]$"),
    (r"x < 0 \text{ or } x \ge 1", r"(-\infty, 0) \cup [1, +\infty)"),
    (r"2 \le k", r"$k \geqslant 2$"),
    ("a + b > 1", "2 < 2a + 2b"),
    (r"2\sqrt{2} \approx 2.83", r"\sqrt{8}"),
    (r"\approx 4.2", "4.2"),
    ("a + b = 20", "20"),
    ("f(x) = x^2", "$f(n)=n^{2}$"),
    (r"548\pi \text{ cm}^2", r"$548 \pi$"),
    ("2**1009", "$2^{1009}$"),
    (r"(\pm3, \pm2)", "$(3,2),(-3,2),(3,-2),(-3,-2)$"),
    (r"a<0 \text{ or } a=1", r"$(-\infty, 0) \cup\{1\}$."),
    (r"\{x \mid x<-5\}", r"(-\infty,-5)"),
    (r"\text{all } k \geq 2", r"$k \geqslant 2$"),
    (r"{2n \choose n}", r"\binom{2n}{n}"),
    ("mn - floor(m/2)", r"$m n-\lfloor m / 2\rfloor$"),
    (r"(4, \lg 2)", r"$(4, \log _{10} 2)$"),
    ("20万", "200000"),
    ("20个", "20"),
]
DIFFERENT = [
    (r"2n \text{ for even } n, 2n+1 \text{ for odd } n", "2n"),
    (r"2n \text{ for } n \text{ even, and } 2n-1 \text{ otherwise}", "2n"),
    (r"f(x)=x \text{ for all } x, \quad f(x)=0 \text{ for all } x", "f(x)=x"),
    (r"f(x)=x \text{ for all } x \text{ and } f(x)=0", "f(x)=x"),
    (r"20\mathrm{\pi}", "20"),
    ("负20", "20"),
    ("大于20", "20"),
    (r"20\text{ million}", "20"),
    ("3^{-60}", "3^{-61}"),
    ("x=2,5,9", "x=1,4,9"),
    ("50", "0.5"),
    ("0.0000000001", "0"),
    ("0.33", r"\frac{1}{3}"),
    ("2^{1009}+1", "2^{1009}"),
    ("2(3)", "5"),
    ("(1,2,3)", "(1,2)"),
    ("(2,1)", "(1,2)"),
    ("1,2", "(1,2)"),
    ("[0,4]", "(0,4]"),
    ("x <= -5", r"(-\infty,-5)"),
    ("1,3", "1,3,5"),
    ("1,1,3", "1,3,3"),
    ("y=1", "x=1"),
    ("f(n)=1, g(n)=n", "$f(n)=n$, $g(n)=1$"),
    ("|x|", "x"),
    ("n/2", r"\lfloor n/2 \rfloor"),
    (r"\lfloor n/3 \rfloor", r"\lfloor (n+1)/3 \rfloor"),
    (r"2\pi", "2"),
    (r"2\mathrm{i}", "2"),
    ("2n", "2"),
    ("1/0", "2/0"),
    ("a + b < 1", "a + b > 1"),
    ("x + y = 1", "x = 1"),
    ("1", "x^2 + y^2 = 1"),
    (r"\frac{", "1"),
    ("__import__('os').abort()", "1"),
]


@pytest.mark.parametrize(("answer", "gold"), SAME + DIFFERENT)
def test_equivalence(answer, gold):
    assert equivalent(answer, gold) is ((answer, gold) in SAME)


def test_a_tolerance_is_absolute_and_inclusive():
    answers = ("4.3", r"4.17\%", "4.31", "42")
    assert [equivalent(answer, "4.2", [0.1]) for answer in answers] == [True, True, False, False]
    assert equivalent("1.1, 1.0", "1.05, 1.15", [0.05])


@pytest.mark.parametrize(
    "halves", [*permutations((r"\frac12", "x=1/2", "$0.5$ for $n=2$"))], ids=" ".join
)
def test_a_vote_is_by_meaning(halves):
    replies = [Reply(f"Final Answer: {it}", "stop") for it in ("1", "1", *halves)]
    graded = grade(OLYMPIADBENCH_EN, Sample("0", Problem("", "", ""), "1/2"), replies)
    assert graded.scores == {"symbolic_accuracy": 1}


@pytest.mark.parametrize(
    "answers",
    [("$cx$", "$cx$ where $c>0$", "$cx$ where $c<0$"), (r"$60\%$", "0.6", "60")],
    ids=" ".join,
)
def test_an_answer_that_agrees_with_two_rivals_does_not_pool_their_votes(answers):
    replies = [Reply(f"Final Answer: {it}", "stop") for it in ("1", "1", *answers)]
    assert grade(OLYMPIADBENCH_EN, Sample("0", Problem("", "", ""), "1"), replies).prediction == "1"


def test_a_tower_of_powers_is_refused_and_flagged():
    sample = Sample("0", Problem("", "", ""), "9")
    graded = grade(OLYMPIADBENCH_EN, sample, [Reply(r"\boxed{9^{9^{9^9}}}", "stop")])
    assert (graded.status, graded.scores) == ("ok", {"symbolic_accuracy": 0, "undecided": 1})


def test_a_check_that_would_not_end_is_stopped_off_the_main_thread(monkeypatch):
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as thread:
        patch.setattr(symbolic, "SECONDS", 0.5)
        assert thread.submit(equivalent, "((9^{99999})^{99999})^{99999}", "x").result() is None
    assert equivalent("1/2", "0.5")
