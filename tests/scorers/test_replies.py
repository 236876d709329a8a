"""Whole kinds of replies that current models give. All of them here are model-written."""

import json
from pathlib import Path

import pytest

from ray_eval.benchmarks.gsm8k import GSM8K
from ray_eval.benchmarks.olympiadbench import OLYMPIADBENCH_EN
from ray_eval.benchmarks.race import RACE_HIGH
from ray_eval.core.generation import Reply
from ray_eval.core.sample import Problem, Sample
from ray_eval.scorers.grading import grade
from tests.support.own import graded

CASES = [*map(json.loads, Path(__file__).with_name("replies.jsonl").read_bytes().splitlines())]
METALS = ("copper", "iron", "zinc", "tin", "lead", "gold", "silver", "nickel", "cobalt", "sodium")
# Each kind of span.
FORMS = [
    "So we get $\\boxed{{{}}}$.".format,
    "Final Answer: {}".format,
    "<answer>{}</answer>".format,
    lambda it: json.dumps({"steps": "the answer is 9", "answer": it, "note": "final answer: 9"}),
]


def pairs(table):
    """Of what a reply says, and the gold."""
    return [tuple(line.split(" ¦ ")) for line in table.replace("\n    ¦", " ¦").strip().split("\n")]


def outcome(benchmark, text, gold, question="How many?", **problem):
    sample = Sample("0", Problem(question, "", "", **problem), gold)
    result = grade(benchmark, sample, [Reply(text, "stop")])
    if result.status != "ok":
        return result.status
    return "right" if result.scores[benchmark.test_metric.name] else "wrong"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_a_reply_that_was_once_scored_wrongly(own, case):
    row = {"question": "Q", "answer": case["gold"], "options": case.get("options")}
    task = own([row], scorer=case["scorer"])
    result = graded(task, case["output"])
    right = bool(result.scores[task.benchmark.metrics[0].name])
    holds = {
        "right": right,
        "not_right": not right,
        "right_or_unparsed": right or result.status == "unparsed",
    }
    assert holds[case["expected"]], result


SAME = r"""
$f(x)=xc$, where $0<c$ ¦ f(x)=cx \text{ where } c>0
$f(x)=cx$ (where $c>0$) ¦ $f(x)=cx$ for all $x$, where $c>0$
$f(x)=x^2$ ¦ $f(x)=x^2$ for all $x>0$
$f(x)=x+c$, where $c$ is an integer ¦ $f(x)=x+c$
2^k \text{ for } k \geq 1 ¦ $2^k$ for all $k \ge 1$
$k\pi$, where $k \in \mathbb{Z}$ ¦ $k\pi$, where $k$ is an integer
$2k$ for any positive integer $k$ ¦ $2k$, where $k \in \mathbb{Z}^+$
$k\pi$，其中 $k$ 为整数 ¦ $k\pi$，其中 $k \in \mathbb{Z}$
$1$ for $x>0$, $-1$ for $x<0$ ¦ 1 \text{ for } x>0, -1 \text{ for } x<0
$12$ for $n = 3$ ¦ 12
\begin{bmatrix} 2 \\ 5 \end{bmatrix} ¦ \begin{pmatrix}2\\5\end{pmatrix}
(2, 5) ¦ \begin{pmatrix}2\\5\end{pmatrix}
\langle 2, 5 \rangle ¦ \begin{pmatrix}2\\5\end{pmatrix}
\left(\begin{array}{cc} 1 & 2 \\ 3 & 4 \end{array}\right) ¦ \begin{pmatrix}1&2\\3&4\end{pmatrix}
[[1, 2], [3, 4]] ¦ \begin{pmatrix}1&2\\3&4\end{pmatrix}
\frac{1}{5}\begin{pmatrix}1&2\\3&4\end{pmatrix} ¦ \begin{pmatrix}1/5&2/5\\3/5&0.8\end{pmatrix}
\mathbf{A} = \begin{pmatrix}1&2\\[2pt]3&4\\ \end{pmatrix} ¦ \begin{pmatrix}1&2\\3&4\end{pmatrix}
\begin{pmatrix}-\frac12\\\sqrt{4}\end{pmatrix} ¦ \begin{pmatrix}-0.5\\2\end{pmatrix}
\begin{pmatrix}1\\2\end{pmatrix}, \begin{pmatrix}3\\4\end{pmatrix}
    ¦ \begin{pmatrix}3\\4\end{pmatrix}, \begin{pmatrix}1\\2\end{pmatrix}
\begin{pmatrix}1&100\\2&200\end{pmatrix} ¦ \begin{bmatrix}1&100\\2&200\end{bmatrix}
\begin{cases} 2n, & \text{if } n>0 \\ 1, & \text{if } n=0 \end{cases}
    ¦ \begin{cases} 1 & n=0 \\ 2n & n>0 \end{cases}
f(n)=\begin{cases} n/2 & \text{for } n \text{ even} \\ 3n+1 & \text{otherwise} \end{cases}
    ¦ \begin{cases} \frac{n}{2} & n \text{ is even} \\ 1+3n & \text{otherwise} \end{cases}
\left\{\begin{array}{ll} 1 & n=0 \\ 2n & n>0 \end{array}\right.
    ¦ \begin{cases} 1 & n=0 \\ 2n & n>0 \end{cases}
\begin{cases} x=1 \\ y=2 \end{cases} ¦ (1,2)
even ¦ \text{even}
\text{East} ¦ east
\textbf{Monday} ¦ \text{Monday}
June 20 ¦ \text{June 20}
no solution ¦ \emptyset
\varnothing ¦ \text{No solutions}
\mathbb{R} ¦ (-\infty,\infty)
\text{all real numbers} ¦ (-\infty, \infty)
\mathbb{R}\setminus\{2\} ¦ (-\infty,2)\cup(2,\infty)
x \neq 2 ¦ x\ne 2
4:30 PM ¦ \text{4:30 p.m.}
16:30 ¦ \text{4:30 p.m.}
3 p.m. ¦ 3\text{ PM}
3:00 pm ¦ 3\text{ p.m.}
4:30 ¦ 4:30 \text{ p.m.}
6:2 ¦ 3:1
3:1 ¦ 3
101_{2} ¦ 101_2
101 ¦ 101_2
101_{\text{two}} ¦ 101_2
101 \text{ (base 2)} ¦ 101_2
152A_{11} ¦ 152A_{11}
1.25E-4 ¦ 0.000125
1e-5 ¦ 10^{-5}
0.00001 ¦ 1e-5
3 \times 10^{8} ¦ 3e8
3e+8 ¦ 300,000,000
2e-1 ¦ -1+2e
-1+2e ¦ 2e-1
1234567 ¦ 1,234,567
1,234.5 ¦ 1234.50
4700 ¦ \$4,\!700
-4700 ¦ -4,700
2.5 ¦ \frac{2,500}{1,000}
X**2 ¦ X^2
x ** 2 + 1 ¦ 1+x^2
2**(n*(n+1)) ¦ 2^{n^2+n}
2**3**2 ¦ 512
e**-x ¦ \frac{1}{e^x}
sqrt(2*(3+x)) ¦ \sqrt{6+2x}
exp(2*x) ¦ e^{2x}
ln(2) ¦ \ln 2
abs(x-1) ¦ |1-x|
2*pi ¦ 2\pi
arctan(1) ¦ \pi/4
¾ ¦ 0.75
1½ ¦ 1.5
\sqrt[3]{27} ¦ 3
\sqrt[4]x ¦ x^{1/4}
binomial(5,2) ¦ 10
C(5, 2) ¦ 10
f(x)=2x ¦ y=2x
x=1, y=2 ¦ (x,y)=(1,2)
(y,x)=(2,1) ¦ x=1,y=2
\text{(C)} ¦ C
C ¦ \text{(C)}
\textbf{(C) } 12 ¦ \text{(C)}
\text{(B)}\ \frac{1}{2} ¦ 0.5
5 \text{ cm} ¦ 5 \text{ centimeters}
5 \text{ square inches} ¦ 5\text{ in}^2
12 red balls ¦ 12
12 m/s ¦ 12
576\pi ¦ 576\pi\;m^{2}
3 lakh ¦ 300000
D, A ¦ \text{A,D}
−8 ¦ -8
‑8 ¦ -8
z^* ¦ z^*
\infty ¦ infinity
2^{10} ¦ 1,024
x \ge 2 ¦ [2,\infty)
yx ¦ xy
0 ¦ 0
5! ¦ 120
2:4:6 ¦ 1:2:3
No ¦ no
2.5M ¦ 2500000
9.8\,\mathrm{m/s^2} ¦ 9.8
12\text{ cm²} ¦ 12
5\,\Omega ¦ 5
25^\circ C ¦ 25
5\text{ N}\cdot\text{m} ¦ 5
\frac{3}{4} (or 0.75) ¦ 0.75
\text{two} ¦ 2
"""
DIFFERENT = r"""
\begin{pmatrix}5\\2\end{pmatrix} ¦ \begin{pmatrix}2\\5\end{pmatrix}
\begin{pmatrix}2&5\end{pmatrix} ¦ \begin{pmatrix}2\\5\end{pmatrix}
\begin{pmatrix}1&3\\2&4\end{pmatrix} ¦ \begin{pmatrix}1&2\\3&4\end{pmatrix}
\begin{vmatrix}1&2\\3&4\end{vmatrix} ¦ \begin{pmatrix}1&2\\3&4\end{pmatrix}
(1,2,3,4) ¦ \begin{pmatrix}1&2\\3&4\end{pmatrix}
\{2,5\} ¦ \begin{pmatrix}2\\5\end{pmatrix}
2\begin{pmatrix}2\\5\end{pmatrix} ¦ \begin{pmatrix}2\\5\end{pmatrix}
\begin{pmatrix}2\\5\end{pmatrix}+t\begin{pmatrix}1\\5\end{pmatrix}
    ¦ \begin{pmatrix}2\\5\end{pmatrix}
\begin{cases} 2n & n=0 \\ 1 & n>0 \end{cases} ¦ \begin{cases} 1 & n=0 \\ 2n & n>0 \end{cases}
\begin{cases} 1 & n=0 \\ 2n & n<0 \end{cases} ¦ \begin{cases} 1 & n=0 \\ 2n & n>0 \end{cases}
\text{east} ¦ \text{seat}
east ¦ seat
abc ¦ bca
\text{BCD} ¦ \text{DCB}
\text{no} ¦ \text{on}
June 21 ¦ \text{June 20}
July 20 ¦ \text{June 20}
4:30 ¦ 2:15
3 p.m. ¦ 3 a.m.
3\text{ p.m.} ¦ 3\text{ a.m.}
12:30 am ¦ 12:30 pm
1:10 ¦ 1:01
1:10 ¦ 1:00
2:03 ¦ 2/3
101_3 ¦ 101_2
5 ¦ 101_2
12_3 ¦ 101_2
x_2 ¦ x_3
10**-3 ¦ 7
X**2 ¦ 2*X
2**3 ¦ 23
2 ** 3 ¦ 6
1.25e-4 ¦ 1.25e-5
5 \text{ cm} ¦ 5 \text{ m}
5 hours ¦ 5 \text{ minutes}
3 \text{ km east} ¦ 3 \text{ km west}
3 hours 20 minutes ¦ 3
3 \text{ hours } 20 \text{ minutes} ¦ 3
3 \text{ hours } 20 \text{ minutes} ¦ 60
2 and a half ¦ 2
3 lakh ¦ 3
3 \text{ quadrillion} ¦ 3
2.5M ¦ 2.5
(y,x)=(1,2) ¦ x=1,y=2
x \neq 3 ¦ (-\infty,2)\cup(2,\infty)
x \neq 2 ¦ 2
x \neq 2 ¦ x = 2
\textbf{(C)}\ 12 ¦ 13
\textbf{(C)}\ 12 ¦ \text{(B)}
\emptyset ¦ 0
4,700 ¦ 4.7
47 ¦ 4,700
\text{not 5} ¦ 5
5 or 6 ¦ 5
2:3:4 ¦ 2:4:3
DCB ¦ BCD
5\text{ kJ} ¦ 5\text{ J}
5\text{ cm}^2 ¦ 5\text{ cm}^3
25^\circ C ¦ 25^\circ F
square root of 2 ¦ 2
2 over 3 ¦ 2
2 to the power of 5 ¦ 2
f(x)=cx \text{ where } c<0 ¦ f(x)=cx \text{ where } c>0
f(x)=cx ¦ f(x)=cx \text{ where } c>0
$f(x)=cx$ for all $x$, where $c<0$ ¦ $f(x)=cx$ for all $x$, where $c>0$
2^k \text{ for } k \ge 0 ¦ 2^k \text{ for } k \ge 1
$2^k$ for all $k \ge 0$ ¦ $2^k$ for all $k \ge 1$
$2^k$ for $k=0,1,2$ ¦ $2^k$ for $k=0,1,2,3$
$k\pi$, where $k$ is an integer ¦ $k\pi$, where $k$ is a positive integer
$2k$, where $k$ is a non-negative integer ¦ $2k$, where $k$ is a negative integer
$k\pi$, where $k \in \mathbb{N}$ ¦ $k\pi$, where $k \in \mathbb{Z}$
$k\pi$，其中 $k$ 为正整数 ¦ $k\pi$，其中 $k$ 为整数
1 \text{ for } x>0, -1 \text{ for } x<0 ¦ 1
$1$ for $x>0$ and $-1$ for $x<0$ ¦ 1
$1$ if $x>0$, and $0$ otherwise ¦ 1
$2n$ for even $n$, $2n+1$ for odd $n$ ¦ 2n
$1$ for $x>0$, $-1$ for $x<0$ ¦ $1$ for $x>0$, $0$ for $x<0$
$f(x)=1$ for $x>0$, $f(x)=0$ for $x<0$ ¦ $f(x)=0$ for $x>0$, $f(x)=1$ for $x<0$
"""


@pytest.mark.parametrize(("said", "gold"), pairs(SAME))
def test_the_same_mathematics(said, gold):
    assert {outcome(OLYMPIADBENCH_EN, form(said), gold) for form in FORMS} == {"right"}


@pytest.mark.parametrize(("said", "gold"), pairs(DIFFERENT))
def test_other_mathematics(said, gold):
    assert {outcome(OLYMPIADBENCH_EN, form(said), gold) for form in FORMS} <= {"wrong", "unparsed"}


WHOLE = r"""
$3.4B ¦ 3400000000
$5m ¦ 5000000
18K ¦ 18000
1.5 bn ¦ 1500000000
**3** million ¦ 3000000
3 *million* ¦ 3000000
two hundred thousand ¦ 200000
one thousand two hundred and five ¦ 1205
a hundred ¦ 100
three million ¦ 3000000
twenty-one apples ¦ 21
two thousand dollars ¦ 2000
2 hundred thousand ¦ 200000
2.5 × 10³ ¦ 2500
2.5 x 10^-3 ¦ 0.0025
2.5*10**3 ¦ 2500
10**-3 ¦ 0.001
1.25E-4 ¦ 0.000125
6.02 \cdot 10^{23} ¦ 602000000000000000000000
"64" ¦ 64
`64` ¦ 64
18 M&Ms ¦ 18
18 km ¦ 18
18 km/h ¦ 18
12 m ¦ 12
9.8 m/s^2 ¦ 9.8
x = 5 ¦ 5
\textbf{(C)}\ 12 ¦ 12
—8 ¦ -8
4,700 ¦ 4700
50% ¦ 50
90° ¦ 90
18 (eighteen) ¦ 18
$18 per day for 7 days ¦ 18
about 18 ¦ 18
18 years old ¦ 18
3 days ¦ 3
十八 ¦ 18
<18> ¦ 18
18 ✅ ¦ 18
3 MİLLİON ¦ 3000000
"""
PARTS = r"""
5 feet 3 inches ¦ 5
5 ft, 3 in ¦ 5
5'3" ¦ 5
3h 20min ¦ 3
3 hours and 20 minutes ¦ 3
3 hours, 20 minutes ¦ 20
2 years 6 months ¦ 2
18 dollars and 50 cents ¦ 18
2 and a half ¦ 2
2 hours and a half ¦ 2
two and a half ¦ 2
half a million ¦ 1000000
3 million 200 thousand ¦ 3000000
3 million two hundred ¦ 3000000
2 thirds ¦ 2
3 Millionen ¦ 3
3 millones ¦ 3
3 Mio. ¦ 3
3 тысячи ¦ 3
3 mil ¦ 3
3 grand ¦ 3
2.5 M ¦ 2.5
5 out of 8 ¦ 5
10**-3 ¦ 7
10**-3 ¦ 10
2**-3 ¦ 2
X**2 ¦ 2
3x ¦ 3
x + 3 ¦ 3
sqrt(2) ¦ 2
3π ¦ 3
<5 ¦ 5
5-7 ¦ 5
between 5 and 7 ¦ 7
(2, 3) ¦ 2
101_2 ¦ 101
4:30 ¦ 4
5 ± 1 ¦ 5
2 1/2 ¦ 2
1/2 ¦ 1
3 squared ¦ 3
3+\sqrt{2} ¦ 3
1+i ¦ 1
18t ¦ 18
0.\overline{3} ¦ 0
18 remainder 2 ¦ 18
half of 18 ¦ 18
1 in 6 ¦ 1
It takes 6 weeks to save $120 ¦ 120
"""


@pytest.mark.parametrize(("said", "gold"), pairs(WHOLE))
def test_a_number_is_read_whole(said, gold):
    assert {outcome(GSM8K, form(said), gold) for form in FORMS} == {"right"}


@pytest.mark.parametrize(("said", "part"), pairs(PARTS))
def test_part_of_a_number_never_passes(said, part):
    assert {outcome(GSM8K, form(said), part) for form in FORMS} <= {"wrong", "unparsed"}


@pytest.mark.parametrize("benchmark", [GSM8K, OLYMPIADBENCH_EN], ids=["number", "maths"])
@pytest.mark.parametrize(
    ("question", "said", "gold"),
    [
        ("How many dozens of eggs will she eat?", "7 dozen", "7"),
        ("How many eggs will she eat?", "7 dozen", "84"),
        ("What is the total (in millions of dollars)?", r"\boxed{946} million", "946"),
        ("Sales are given in millions. How many were sold?", "3 million", "3000000"),
    ],
)
def test_a_scale_that_the_question_asks_for_is_a_unit(benchmark, question, said, gold):
    assert outcome(benchmark, f"Final Answer: {said}", gold, question) == "right"


@pytest.mark.parametrize(
    "marker", ["The answer is {}.", "#### {}", "$\\boxed{{{}}}$", "Answer:\n{}"]
)
@pytest.mark.parametrize(
    "heading",
    [
        *(
            "",
            "---",
            "Problem 3",
            "### Exercise",
            "Frage:",
            "问题：",
            "**Question**",
            "Q3)",
            "user",
        ),
        *("<|user|>", "<start_of_turn>user", "[INST]", "<|eot_id|>", "<｜User｜>", "<seed:eos>"),
    ],
)
def test_a_problem_that_the_model_sets_itself_is_dropped(marker, heading):
    another = f"{heading}\nA shop has 9 pens and sells 4. How many are left?\n{marker.format(5)}"
    assert outcome(GSM8K, f"{marker.format(7)}\n\n{another}", "7") == "right"


@pytest.mark.parametrize(
    "text",
    [
        "The answer is 7.\n\nExample 2:\nCompute 9 - 4.\nThe answer is 5.",
        "Final Answer: 5\n\nWait, is that right?\nFinal Answer: 7",
        "How many eggs?\nAnswer: 9\n\nHow much does she earn from them?\nAnswer: 7",
        "So 7.<|im_end|>\n<|im_start|>user\nAnd?<|im_end|><think>Hm.</think>The answer is 5.",
        "<|im_start|>assistant\nThe answer is 7.",
        "<|begin_of_thought|>5<|end_of_thought|><|begin_of_solution|>\nSo 7<|end_of_solution|>",
        "<reasoning>Maybe \\boxed{5}.</reasoning>\nIt is 7.",
        "**Answer: 7**\n\nThis rests on \\boxed{E = mc^2}.",
        *('{"answer": 7, "confidence": 0.9}', "{'answer': '7', 'p': 0.9}", '{"result": 7}'),
        '```json\n{"steps": [{"answer": 1}], "final_answer": 7.0}\n```\nIt took 3 steps.',
        '{"why": "so \\(x\\) is\n9", "answer": "\\frac{14}{2}"\n\nIt took 3 steps.',
        '{"answer": "5"}\nNo.\nFinal Answer: 7',
        *(
            "Die Antwort ist 7. Das sind 3 Schritte.",
            "Réponse : 7\nen 3 étapes",
            "Ответ: 7\n3 шага",
        ),
        *("<answer>\nShe has 3 and 4.\nSo the total is 7.\n</answer>", "Not 3.\n<answer>7"),
        "**Final Answer:**\nThe total is as follows:\n\\[ 7 \\]",
        r"Since a = \boxed{3} and b = 4, the answer is \boxed{7}.",
        "There are 3 steps.\n\n### Problem\nFind 3 + 4.\n\n### Solution\nIt is 7.",
        *('{"answer": {"value": 7, "unit": "m"}}', '{"steps": ["3+4"], "result": 7, "p": 1}'),
        " 7\n\nQuestion: And 2 + 3?\nAnswer: 5",
        "Final Answer: \\boxed{7} or \\boxed{7.0}",
    ],
)
def test_where_the_answer_is(text):
    assert outcome(GSM8K, text, "7") == "right"


@pytest.mark.parametrize("benchmark", [GSM8K, OLYMPIADBENCH_EN], ids=["number", "maths"])
@pytest.mark.parametrize(
    "text",
    [
        *('{"reasoning": "3 and 4", "confidence": 4}', '{"reasoning": "it is 4", "answer": null}'),
        *('{"reasoning": "so 2 + 2 = 4', "}", "<|endoftext|>It is 4", r"\boxed{?}", "See above."),
        "The answer is not $4$.",
        *("Final Answer: 4\nFinal Answer: I don't know", r"\boxed{4}, no: \boxed{\frac{1}{}}"),
    ],
)
def test_what_cannot_be_read_is_unparsed(benchmark, text):
    assert outcome(benchmark, text, "4") == "unparsed"


@pytest.mark.parametrize(
    ("text", "gold"),
    [
        ("Final Answer:\n\\[\n\\begin{pmatrix}\n1 \\\\\n2\n\\end{pmatrix}\n\\]", "(1,2)"),
        ('{"answer": [[1, 2], [3, 4]]}', r"\begin{pmatrix}1&2\\3&4\end{pmatrix}"),
        ('{"answer": [3, 5]}', "5, 3"),
        (r'{"answer": "x \neq 2"}', r"x \ne 2"),
        ("The answer is Monday.", r"\text{Monday}"),
        (r"\boxed{5}. So the final answer is unchanged.", "5"),
        ("Final Answer: **x**2 + y**2**", "x^2+y^2"),
        ("<answer>x < 3</answer>", r"(-\infty,3)"),
        (r"\boxed{\text{The answer is } 20}", "20"),
        (r"\boxed{1\frac12}, or \boxed{\frac32}", "1.5"),
        ("Final Answer: 12 m", "12"),
        ("Final Answer: $4$ when $x=1$, and when $x=-1$.", "4"),
        ("Final Answer: $4$, attained for $x=1$ and for $x=-1$.", "4"),
        ("The answer is 12 because each side is 3.", "12"),
        ("Final Answer: $x+1$, when $x$ is 3.", "x+1"),
        (r"The roots are $\boxed{-2}$ and also $\boxed{2}$.", "2, -2"),
        (r"\boxed{\text{cannot be determined}}", r"\text{Cannot be determined}"),
    ],
)
def test_where_the_mathematics_is(text, gold):
    assert outcome(OLYMPIADBENCH_EN, text, gold) == "right"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (f"The answer is {it}", "right")
            for it in ("G. A coin is.", "(G). (A) is not.", "G, I think")
        ),
        *((it, "right") for it in ("Respuesta: G", "正解はGです", '{"choice": "G"}', "Answer - G")),
        ("Answer: G.\n\nIncorrect answer: A", "right"),
        ("Options:\nA. copper\nB. iron\n\nThe best is:\nG. silver\n\nIt shines.", "right"),
        ("It shines.\n\nG. silver\n\nI hope that helps.", "right"),
        *((f"Answer: {it}", "unparsed") for it in ("G, H", "G and I", "G/H")),
        *((it, "unparsed") for it in ('{"answer": ["G", "H"]}', "G. silver\nH. nickel")),
        ("Answer: G. silver, H. nickel", "unparsed"),
        *((it, "unparsed") for it in ("Answer: G (or maybe D)", "We can eliminate (G).")),
        *((it, "right") for it in ("The answer is most likely G.", "I would choose **G**.")),
        ("The answer is G. B and D are distractors.", "right"),
        ("**G) silver**\n\nWhy not the others:\nA) copper is soft\nB) iron rusts", "right"),
    ],
)
def test_one_of_ten_options(text, expected):
    assert outcome(RACE_HIGH, text, "(G) silver", options=METALS) == expected


def test_options_that_differ_only_in_case(own):
    task = own([{"question": "Q", "options": ["AA", "Aa", "aa"], "answer": "C"}], scorer="choice")
    assert graded(task, "Answer: aa").prediction == "(C) aa"


@pytest.mark.parametrize(
    "text",
    [
        *('```json\n{\n  "label": "good",\n  "why": "It is fun."\n}\n```', "<label>good</label>"),
        *("I would classify this as **Good**.", "The start is bad, but it is clearly good."),
        "Let me see.\n\n**Sentiment: Good**\n\nThe reviewer loves it.",
    ],
)
def test_where_the_label_is(own, text):
    task = own([{"question": "Q", "answer": it} for it in ("good", "bad")], scorer="labels")
    assert graded(task, text).prediction == "good"


LITERALS = ["**kwargs", "*args", "__init__", "_id_", "<div>", "a*b*c", "**/*.py", "- 5", "def f():"]


def test_a_literal_is_itself_and_nothing_else(own):
    stripped = [it.strip("*_<>-: ").replace("*", "") for it in LITERALS]
    task = own([{"question": "Q", "answer": it} for it in LITERALS])
    for row, (literal, other) in enumerate(zip(LITERALS, stripped, strict=True)):
        replies = [f"Final Answer: {it}" for it in (literal, f"`{literal}`", other)]
        assert [graded(task, it, row=row).scores["exact_match"] for it in replies] == [1, 1, 0]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Final Answer: `**a**`", "**a**"),
        ("Final Answer:\n```\n**a** b\n```", "**a** b"),
        (r'{"answer": "H\u00e0 \"N\""}', 'Hà "N"'),
        ('{"answer": 1.10}', "1.10"),
        ("答案是北京。", "北京"),
        ("*Final Answer:* Paris", "Paris"),
        ("Final Answer: The final answer is Paris. I hope it is correct.", "Paris"),
        ("Final Answer: `</s>`", "</s>"),
        ("Answer: The Answer Is Blowing", "The Answer Is Blowing"),
        ('{"result": 3}', '{"result": 3}'),
    ],
)
def test_where_the_text_is(own, text, answer):
    assert graded(own([{"question": "Q", "answer": "x"}]), text).prediction == answer


@pytest.mark.parametrize(
    "text", ["答案：B，D", "答案：BD", "答案是B和D。", '{"answer": ["B", "D"]}']
)
def test_several_letters(own, text):
    scorer = {"name": "labels", "several": True, "labels": [*"ABCD"]}
    task = own([{"question": "Q", "answer": "B"}], scorer=scorer)
    assert graded(task, text).prediction == ["B", "D"]
