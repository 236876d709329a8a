"""Own data and templates that could give a wrong number with no word."""

import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.config.reading import read_job
from tests.support.jobs import job
from tests.support.own import definition, golds, graded, prompts, task_of, values


def questions(task):
    return [sample.problem.question for sample in task.view.samples]


def answered(*answers):
    return [{"question": "Q", "answer": it} for it in answers]


@pytest.mark.parametrize(
    "gold",
    [
        *("2^10", "5²", "5!", r"\sqrt{2}", "√2", r"3\pi", "2x", "3a", "<5", "2-Jan"),
        *("2.5M", "2.5 M", "1.5k", "1.2b", "2.5m people", "3 zillion", "3 hours 20 minutes"),
    ],
)
def test_a_number_is_not_read_in_part(own, gold):
    with pytest.raises(InputError, match=r"line 1: .* is not one number"):
        own(answered(gold), scorer="number")


def test_a_gold_may_have_a_scale_in_words(own):
    written = ["$2bn", "2 billions", "20億", "200 crore", "2 tỷ", "2e9", r"2 \times 10^9"]
    assert golds(own(answered(*written), scorer="number")) == ["2000000000"] * len(written)


def test_an_invented_label_is_not_passed_over(own):
    task = own(answered("cat, dog", "cat"), scorer={"name": "labels", "several": True})
    replies = ("cat, dog, eel", "cat, **dog**.", "cat, dog, since both are named")
    assert [graded(task, f"Final Answer: {it}").scores["accuracy"] for it in replies] == [0, 1, 1]


def test_a_number_may_have_a_unit(own):
    written = ["$18", "18 dollars", "18%", "18 cm^2", "18个", r"\boxed{18}", "x = 18", "18."]
    written += ["18g", "18m/s^2", "18 K", r"\approx 18", "18m", "18 mm", "18 miles", "18千克"]
    assert golds(own(answered(*written), scorer="number")) == ["18"] * len(written)


@pytest.mark.parametrize("scorer", ["number", "maths"])
@pytest.mark.parametrize(
    ("said", "zeros"),
    [
        *(("3 thousand", 3), ("3 Million", 6), ("3 billion", 9), ("3 trillion", 12), ("3万亿", 12)),
        *((it, 6) for it in ("**3** million", "$3$ million", r"\(3\) million", "**3 million**")),
        *((it, 6) for it in (r"\boxed{3 \text{ million}}", r"\boxed{3\text{ million}}")),
        *((it, 6) for it in (r"\boxed{3} million", r"$\boxed{3}$ \text{ million}")),
        *((it, 6) for it in (r"\boxed{3~\text{million}}", r"\boxed{3 \text{ million dollars}}")),
    ],
)
def test_a_scale_multiplies(own, scorer, said, zeros):
    task = own(answered("3" + "0" * zeros, "3"), scorer=scorer)
    scores = [graded(task, f"Final Answer: {said}", row=row).scores for row in (0, 1)]
    assert [[*it.values()] for it in scores] == [[1], [0]]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        *((it, it) for it in ("2**3", "2 ** 3", "x**2 + y**2", "(a+b)**-1", "a[0]**(n)")),
        ("Final Answer: **2**3**", "2**3"),
        *((f"Final Answer: {it}", it) for it in ("**kwargs", "f(**a, **b)")),
        ("**Final Answer:** **kwargs", "**kwargs"),
        ("**Final Answer:** 2**3", "2**3"),
        ("**Final Answer: 10**6**", "10**6"),
        ("An odd ** here.\nFinal Answer: `2**3`", "2**3"),
        ("Final Answer: **2**nd", "2nd"),
        ("Final Answer: **2** or **3**", "2 or 3"),
        ("Final Answer: **9**am to **5**pm", "9am to 5pm"),
        ("After the **1**st round, the answer is **2**nd.", "2nd"),
        ("** Final Answer: 2 **", "2"),
        ("The answer is ** Paris **.", "Paris"),
        ("The answer is ** St. Paul **.", "St. Paul"),
        *((it, it) for it in ("2 ** 3 ** 2", "width ** 2 + height ** 2")),
        *((it, it) for it in ("base ** exp ** 2", "num ** 2 if flag else num ** 3")),
        ("Final Answer: 在**北京**市", "在北京市"),
    ],
)
def test_a_power_is_no_emphasis(own, reply, answer):
    assert graded(own(answered("x")), reply).prediction == answer


@pytest.mark.parametrize("scorer", ["exact", "labels"])
def test_a_power_is_not_its_digits(own, scorer):
    task = own(answered("2**3", "23"), scorer=scorer)
    primary = task.benchmark.metrics[0].name
    right = [graded(task, it, row=row).scores[primary] for row in (0, 1) for it in ("2**3", "23")]
    assert right == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("The complexity is O(n**2).", "O(n**2)"),
        ("The complexity is ** linear **.", "linear"),
        ("The complexity is ** linear ** because it loops once.", "linear"),
    ],
)
def test_a_label_in_a_sentence(own, reply, label):
    task = own(answered("O(n**2)", "O(n)", "linear"), scorer="labels")
    assert graded(task, reply).prediction == label


@pytest.mark.parametrize("lead", ["Final Answer: ", "That makes "])
@pytest.mark.parametrize(
    ("said", "number"),
    [("2**3", None), ("2 ** 3", None), ("**2**(1+1)", "2"), ("** 2 **", "2")],
)
def test_a_power_is_no_number(own, lead, said, number):
    assert graded(own(answered("2"), scorer="number"), lead + said).prediction == number


@pytest.mark.parametrize("scorer", ["number", "maths"])
@pytest.mark.parametrize(
    "gold",
    [
        *(r"\boxed{3} million", r"So it is $\boxed{3}$ Million.", r"\boxed{\frac{1}{2}} million"),
        *(r"\boxed{3}\,million", r"\boxed{3}~million", r"$\boxed{3}$ \text{ million}"),
    ],
)
def test_a_gold_with_its_scale_outside_the_box(own, scorer, gold):
    with pytest.raises(InputError, match=r"line 1: .* the scale is outside the box"):
        own(answered(gold), scorer=scorer)


@pytest.mark.parametrize("scorer", ["number", "maths"])
@pytest.mark.parametrize(
    "gold",
    [
        *("3,142", "1.200", "-1.200", "3,142 ", "1.200 €", "$3,142", "15.000đ", r"\(3,142\)"),
        *('"400 * 3 = 1.200\n#### 1.200"', r"400 * 3 = \boxed{1.200}"),
    ],
)
def test_a_lone_separator_between_semicolons_may_be_either_kind(own, scorer, gold):
    with pytest.raises(InputError, match=r"line 3: 'answer' is .* ambiguous between semicolons"):
        own(f"id;question;answer\n1.1;Q;7\n1.2;R;{gold}\n", scorer=scorer)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ('question,answer\nQ,"3,142"\nR,1.200\n', ["3142", "1.2"]),
        ("question;answer\nQ;3.142\nR;0.125\n", ["3.142", "0.125"]),
        ("question;answer\nQ;3.142 m\nR;2.5 m\n", ["3.142", "2.5"]),
        ("question;answer\nQ;3.1420\nR;1200\n", ["3.142", "1200"]),
        ("question;answer\nQ;1.125\nR;$1,200.50\n", ["1.125", "1200.5"]),
        ("question;answer\nQ;Add them. #### 2,125\nR;\\boxed{5,600}\n", ["2125", "5600"]),
        ("question;answer\nQ;1.414\nR;0.7070\n", ["1.414", "0.707"]),
        ("question;answer\nQ;3.142\nR;.5\n", ["3.142", "0.5"]),
        ("question;answer\nQ;3.142\nR;1.5e3\n", ["3.142", "1500"]),
    ],
)
def test_a_separator_that_its_file_explains(own, data, expected):
    assert golds(own(data, scorer="number")) == expected


def test_one_mended_row_does_not_explain_the_others(own):
    with pytest.raises(InputError, match=r"line 3: 'answer' is '1\.200'"):
        own("question;answer\nQ;3.1420\nR;1.200\n", scorer="number")


@pytest.mark.parametrize("gold", ["[0,100]", "(45,135)", r"\{1,100\}", "[-1,999)"])
def test_a_comma_in_brackets_parts_two_numbers(own, gold):
    task = own(f"question;answer\nQ;{gold}\n", scorer="maths")
    assert graded(task, rf"\boxed{{{gold.replace(',', ', ')}}}").scores["symbolic_accuracy"] == 1
    with pytest.raises(InputError, match="line 2"):
        own(f"question;answer\nQ;{gold}\n", scorer="number")


def test_a_separator_in_text_is_kept(own):
    assert golds(own("question;answer\nQ;3,142\nR;1.200\n")) == ["3,142", "1.200"]


def test_a_float32_is_what_was_written(own, tmp_path):
    table = pa.table({"question": ["Q", "R"], "answer": pa.array([0.1, 1e-7], pa.float32())})
    pq.write_table(table, tmp_path / "data")
    assert golds(own(tmp_path / "data", scorer="number")) == ["0.1", "0.0000001"]


def test_a_maths_gold_is_the_answer_of_its_solution(own):
    written = [
        r"We have $2+2=\boxed{4}$.",
        "2 + 2 = 4\n#### 4",
        "#### Why\n$\\boxed{4}$\n#### Check\nSo.",
    ]
    written += [r"\{1, 2\}", "2e - 1", r"\begin{aligned}a&=1\\{b}&=2\end{aligned}"]
    assert golds(own(answered(*written), scorer="maths")) == ["4", "4", "4", *written[3:]]


@pytest.mark.parametrize(
    ("labels", "said", "label"),
    [
        *(
            (["-1", "0", "1"], said, "-1")
            for said in ("-1 (negative)", '"-1"', "(-1)", "The sentiment is -1.", "−1")
        ),
        (["-1", "0", "1"], "1 (positive)", "1"),
        (["0", "1"], "-1", None),
        (["3", "4"], "3-4", None),
        (["0", "1"], "0.5", None),
        (["0", "1", "1", "1.0"], "1.0", "1"),
        (["0.0", "1.0"], "1", "1.0"),
        (["0.0", "1.0"], "It is 0.", "0.0"),
        (["1.0", "1.5"], "It is 1.5", "1.5"),
        (["C", "C++", "C#"], "The language is C++.", "C++"),
        (["C", "C++", "C#"], '"C#"', "C#"),
        (["C", "C++", "C#"], "It is C.", "C"),
        (["C", "Go"], "It is C++.", None),
        (["A+", "A", "A-"], "A+ (great)", "A+"),
        (["<5", "5", ">5"], "It is >5.", ">5"),
    ],
)
def test_a_labels_signs_are_part_of_it(own, labels, said, label):
    task = own(answered(*labels), scorer="labels")
    assert graded(task, f"Final Answer: {said}").prediction == label


def test_several_labels_may_be_a_list_in_a_cell(own):
    data = 'question,answer\nQ,"[1, 2]"\nR,"[cat, dog]"\nS,"[""cat""]"\n'
    task = own(data, scorer={"name": "labels", "several": True})
    assert golds(task) == [["1", "2"], ["cat", "dog"], ["cat"]]
    assert graded(task, "Final Answer: 1.0, 2.0").prediction == ["1", "2"]


ROW = {"q": "cat", "m": 2, "n": 10, "zero": 0, "hard": False, "range": "r", "steps": ["x", "y"]}


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("{% if m %}Context: {{ m }}{% endif %}\n{{ q }}", "Context: 2\ncat"),
        ("{% for s in steps %}\n- {{ s }}\n{% endfor %}\n{{ q }}", "- x\n- y\ncat"),
        ("{{ m == 2 }} {{ m != 2 }} {{ m < n }} {{ m in [1, 2] }}", "True False True True"),
        ("{{ hard == false }} {{ zero is defined }} {{ m == '2' }}", "True True True"),
        ("{{ m | int + n | int }} {{ m ~ n }}", "12 210"),
        ("{{ steps | length }} {{ q | length }} {{ q[:1] }}", "2 3 c"),
        ("{{ range }}", "r"),
        ("{{ m + '. ' + q }}", "2. cat"),
        ("{{ q }} \\boxed{12\\%}\nGo.", "cat \\boxed{12\\%}\nGo."),
        ("{{ q -}}\n\n: {%raw%}\n{% a %}{%endraw%}", "cat: \n{% a %}"),
        ("{% for n in range(2) %}{{ q }}{% endfor %}", "catcat"),
        ("{% if m %}{{ m }}{% endif %}\r\n{{ q }}", "2\ncat"),
        ("{{ steps[:1] | join }}", "x"),
        ("{{ (steps or []) | join }}", "xy"),
        ("{% set all = steps %}{{ all | join }}", "xy"),
        ("{% if ',' not in steps and 'a' in q %}{{ q }}{% endif %}", "cat"),
        ("{% for q in steps %}{{ q[0] }}{% endfor %} {{ q }}", "xy cat"),
        ("{{ q }} {# why #}\n{# and\nhow #}\n{{ m }}", "cat \n2"),
        ("{{ steps | default([]) | join('+') }} {{ steps | max }} {{ q.upper() }}", "x+y y CAT"),
    ],
)
def test_a_template_means_what_it_says_in_any_format(own, prompt, text):
    table = 'q,m,n,zero,hard,range,steps,answer\ncat,2,10,0,FALSE,r,"[""x"", ""y""]",a\n'
    for data in ([ROW | {"answer": "a"}], table):
        assert questions(own(data, prompt=prompt)) == [text]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompt": "{% if hard %}Think. {% endif %}{{ q }}"}, "holds False, which is filled in"),
        ({"prompt": "{{ zero or q }}"}, "holds 0, which is filled in"),
        ({"prompt": "{{ m + n }}"}, "the cell 2 is text"),
        ({"prompt": "{{ n - 1 }}"}, "the cell 10 is text"),
        ({"prompt": "{{ 2 * n }}"}, "the cell 10 is text"),
        ({"prompt": "{{ q[0] }}"}, "takes 'q' for a list"),
        ({"prompt": "{{ steps }}"}, "it prints a list"),
        ({"prompt": "{{ q }}", "instruction": "In {{ mm }} words."}, "unknown column 'mm'"),
        ({"prompt": "{{ q }}", "instruction": "Say {{answer}}."}, "shows the gold"),
        (
            {"prompt": "{{ q }}", "instruction": "In {{ m }} {% if %}"},
            "`instruction` of mine: line 1",
        ),
        ({"prompt": "{{ q }}", "scorer": {"name": "judge", "rubric": "{{q}}"}}, "`scorer` of mine"),
        ({"prompt": "{{ q }} {{ o.a.hint }}"}, "'hint' is empty"),
        ({"prompt": "{{ q }} {{ o['a']['hint'] }}"}, "'hint' is empty"),
        ({"prompt": "{{ q }} {{ o.a.hnit | default('') }}"}, "Did you mean 'o.a.hint'"),
        ({"prompt": "{{ q.title | default('') }}"}, "takes 'q' for a list or an object"),
        ({"prompt": "{{ q ~ steps }}"}, "it prints a list"),
        ({"prompt": "{{ o }}"}, "it prints an object"),
        ({"prompt": "{{ o.a }}", "gold": "o.a"}, "shows 'o.a', the gold"),
        ({"prompt": "{{ o.values() | join }}", "gold": "o.a"}, "shows 'o.a', the gold"),
        ({"prompt": "{{ o | tojson }}", "gold": "o.a"}, "shows 'o.a', the gold"),
        ({"prompt": "{{ q }}", "gold": "o"}, "'o' is an object. Name a field, such as o.b"),
    ],
)
def test_a_template_that_would_mislead_is_refused(own, keys, message):
    with pytest.raises(InputError, match=message):
        own([ROW | {"answer": "a", "o": {"a": {"hint": None}, "b": "y"}}], **keys)


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        ("q,A,B,answer\nQ,x,y,B\n", {"prompt": "{{ q }}"}),
        ([{"question": "Q", "options": {"A": "x", "B": "y"}, "answer": "B"}], {}),
        ('question,options,answer\nQ,"{""A"": ""x"", ""B"": ""y""}",B\n', {}),
        ([{"question": "Q", "picks": {"A": "x", "B": "y"}, "answer": "B"}], {"options": "picks"}),
        (
            [{"question": {"stem": "Q", "choices": ["x", "y"]}, "answer": "B"}],
            {"prompt": "{{ question.stem }}", "options": "question.choices"},
        ),
    ],
)
def test_options_reach_the_model(own, data, keys):
    task = own(data, scorer="choice", **keys)
    assert prompts(task)[0][1] == "Question: Q\n\nOptions:\n(A) x\n(B) y"


SQUAD = "question,answer\nQ,\"{'text': ['P', 'R'], 'answer_start': [1, 2]}\"\n"


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        (answered(["1/2", "0.5"]), {"scorer": "maths"}, "one answer or several"),
        ("question,A,B,D,answer\nQ,x,y,z,A\n", {"scorer": "choice"}, "Name the options' columns"),
        ('question,answer\nQ,"3,5"\n', {"scorer": "maths"}, "one answer or several"),
        (answered(r"\frac{1}{"), {"scorer": "maths"}, "braces do not pair up"),
        (answered("\frac{1}{2}"), {"scorer": "maths"}, r"\\frac was read as an escape"),
        ("question,answer\nQ,[]\n", {"scorer": "labels"}, "line 2: 'answer' is empty"),
        (SQUAD, {}, "`gold: answer.text`"),
        ('question\tanswer\n"Q\t1\nR\t2\nS"\t3\n', {}, "line 2: a quote joins the rows"),
        ([{"question": {"0": "Q"}, "answer": {"0": "1"}}], {}, "one for each row"),
        (
            'question,answer\r\n"Hi\r\nin Paris now","[[7, 12]]"\r\n',
            {"scorer": "spans"},
            "line 2: the text's lines end in CRLF",
        ),
        (
            "question,A,B,C,answer\nQ,x,y,z,B\n",
            {"scorer": "choice", "prompt": "{{ question }} A. {{ a }} B. {{ b }}"},
            "shows some options, but not 'c'",
        ),
    ],
)
def test_what_could_be_misread_is_refused(own, data, keys, message):
    with pytest.raises(InputError, match=message):
        own(data, **keys)


def in_each_format(rows, folder):
    """Parquet gives each row the fields of all, and a CSV holds objects and lists as text."""
    pq.write_table(pa.Table.from_pylist(rows), folder / "rows.parquet")
    return rows, folder / "rows.parquet", pd.DataFrame(rows).to_csv(index=False)


@pytest.mark.parametrize(
    "prompt",
    [
        "{% for k, v in options.items() %}{{ k }}.{{ v }} {% endfor %}",
        "{% for k in 'ABCD' if k in options %}{{ k }}.{{ options[k] }} {% endfor %}",
        "{% for k in 'abcd' if options.get(k) %}{{ k | upper }}.{{ options[k] }} {% endfor %}",
    ],
)
def test_each_row_shows_its_own_options(own, tmp_path, prompt):
    options = [{"A": "x", "B": "y", "C": "z"}, {"A": "x", "B": "y"}]
    for data in in_each_format([{"options": it, "answer": "B"} for it in options], tmp_path):
        task = own(data, scorer="choice", prompt=prompt)
        assert [it[1] for it in prompts(task)] == ["Question: A.x B.y C.z", "Question: A.x B.y"]


@pytest.mark.parametrize("prompt", ["{{ options | length }}", "{{ options.keys() | join }}"])
def test_options_that_are_only_counted_are_still_listed(own, prompt):
    task = own([{"options": {"A": "x", "B": "y"}, "answer": "B"}], scorer="choice", prompt=prompt)
    assert prompts(task)[0][1].endswith("Options:\n(A) x\n(B) y")


PATIENT = {"Name": "Nguyễn O'Neil <b>", "pH": 7.4, "Dr. (GP)": None, "ok": True, "n": [10, 9, 2]}


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("{{ it | tojson }}", json.dumps(PATIENT, ensure_ascii=False)),
        ("{{ it.n | tojson }} {{ {'x': it.ph} | tojson }}", '[10, 9, 2] {"x": 7.4}'),
        ("{{ it | join(' ') }}", "Name pH Dr. (GP) ok n"),
        ("{{ it['pH'] }} {{ it.PH }} {{ it['ph'] | default('') }}", "7.4 7.4 7.4"),
        ("{{ it['Dr. (GP)'] | default('nobody') }}", "nobody"),
        ("{{ it.values() | list | length }} {{ it['Dr. (GP)'] != '' }}", "5 False"),
        ("{{ it.n | sort | join(' ') }} {{ it.n | max }}", "2 9 10 10"),
    ],
)
def test_an_object_is_as_the_file_has_it(own, tmp_path, prompt, text):
    for data in in_each_format([{"it": PATIENT, "answer": "a"}], tmp_path):
        assert questions(own(data, prompt=prompt)) == [text]


@pytest.mark.parametrize("text", ["[3, 1, 2]", '{"n": 1}', "{1, 2} or {3}"])
@pytest.mark.parametrize(
    "prompt",
    [
        "{% set it = q %}{{ '' ~ it }}",
        "{{ q | trim }}{% if '?' in q %}?{% endif %}",
        "{% if q | length > 0 %}{{ q }}{% endif %}",
    ],
)
def test_text_that_looks_like_a_list_or_an_object_stays_text(own, prompt, text):
    assert questions(own([{"q": text, "answer": "a"}], prompt=prompt)) == [text]


def test_code_may_be_given_as_json(own):
    task = own([{"code": "{ return 1; }", "answer": "a"}], prompt="{{ code | tojson }}")
    assert questions(task) == ['"{ return 1; }"']


def test_a_field_may_be_missing_with_its_object(own, tmp_path):
    rows = [{"q": "Q", "about": about, "answer": "a"} for about in ({"title": "T"}, None)]
    prompt = "{% if about.title is defined %}{{ about.title }}: {% endif %}{{ q }}"
    for data in (*in_each_format(rows, tmp_path), "q,About.Title,answer\nQ,T,a\nQ,,a\n"):
        assert questions(own(data, prompt=prompt)) == ["T: Q", "Q"]


def test_options_are_looped_over_by_letter(own):
    options = {letter: f"{letter}!" for letter in "HGFEDCBA"}
    prompt = "{% for option in options.values() %}{{ option }}{% endfor %}"
    task = own([{"options": options, "answer": "B"}], scorer="choice", prompt=prompt)
    assert questions(task) == ["A!B!C!D!E!F!G!H!"]
    rows = [{"options": {"2": "y", "1": "x"}, "answer": "B"}]
    task = own(rows, scorer="choice", prompt=prompt, options=["options.1", "options.2"])
    assert (questions(task), golds(task)) == (["xy"], ["(B) y"])


def test_other_fields_are_looped_over_as_the_file_has_them(own):
    rows = [{"about": {"z": "1", "y": "2", "x": "3"}, "answer": "B"}]
    prompt = "{% for name in about.keys() %}{{ name }}{% endfor %}"
    assert questions(own(rows, prompt=prompt, subset="about.x", cluster="about.y")) == ["zyx"]


def test_what_only_looks_like_rows_or_a_list(own):
    assert questions(own('answer\tquestion\n1\t"if a:\n\tb"\n')) == ["if a:\n\tb"]
    assert golds(own(answered("[0, 5]", "[1]"), scorer="labels")) == ["[0, 5]", "[1]"]


def test_a_merged_header_is_no_sample(own, tmp_path):
    book = openpyxl.Workbook()
    for row in [("question", "answer", "about"), (None, None, "year"), ("Q", "x", 2)]:
        book.active.append(row)
    for cells in ("A1:A2", "B1:B2"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "mine.xlsx")
    with pytest.raises(InputError, match=r"row 2: .*'question' is empty"):
        own(tmp_path / "mine.xlsx")


def test_a_column_that_some_prompts_omit_is_no_sign_of_a_shuffle(tmp_path):
    rows = [
        {"en": f"e{n}", "vi": f"v{n}", "to": to, "answer": "a"} for n in range(4) for to in "ev"
    ]
    prompt = "{% if to == 'v' %}{{ en }}{% else %}{{ vi }}{% endif %}"
    (tmp_path / "mine.yaml").write_text(json.dumps(definition(tmp_path, rows, prompt=prompt)))
    results = ray_eval.score(str(tmp_path / "mine.yaml"), tmp_path / "mine.jsonl", column="answer")
    assert values(results) == {"exact_match": 100}


def test_a_field_of_an_object_in_a_cell(own):
    assert golds(own(SQUAD, gold="answer.text")) == [["P", "R"]]


def test_files_joined_end_to_end_and_a_title_in_brackets(own):
    data = "[Draft] Quiz\nQuestion,Answer\nQ,1\n\ufeffQuestion,Answer\nR,2\n"
    assert golds(own(data)) == ["1", "2"]


def test_an_old_workbook_is_named(own, tmp_path):
    (tmp_path / "mine.xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1"))
    with pytest.raises(InputError, match=r"Save it as plain \.xlsx"):
        own(tmp_path / "mine.xls")


def test_a_workbooks_merged_cells_and_percentages(own, tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "question", "answer"), ("T", "Q", 0.07), (None, "R", 0.125)]:
        book.active.append(row)
    book.active.merge_cells("A2:A4")
    book.active["C2"].number_format = book.active["C3"].number_format = "0%"
    book.save(tmp_path / "mine.xlsx")
    task = own(tmp_path / "mine.xlsx", documents="text", cluster="text", scorer="number")
    assert [(it.problem.documents, it.cluster, it.gold) for it in task.view.samples] == [
        (("T",), "T", "7"),
        (("T",), "T", "12.5"),
    ]


def test_predictions_meet_their_own_rows(tmp_path):
    def score(predictions, **keys):
        data = "Question ID,country,answer,s\nq1,Peru,Lima,a\nq2,Chad,Ndjamena,a\nq3,Fiji,Suva,b\n"
        keys |= {"prompt": "Capital of {{ country }}?", "id": "Question ID"}
        (tmp_path / "mine.yaml").write_text(json.dumps(definition(tmp_path, data, **keys)))
        (tmp_path / "out.csv").write_text(predictions)
        results = ray_eval.score(str(tmp_path / "mine.yaml"), tmp_path / "out.csv")
        return values(results)["exact_match"], results.results[0].n

    shuffled = "Question ID,output\nq3,Suva\nq1,Lima\nq2,Ndjamena\n"
    assert score(shuffled) == (100, 3)
    assert score(shuffled.replace("q3,Suva\n", ""), subset="s", subsets="a") == (100, 2)
    assert score("country,output\nPeru,Lima\nChad,Ndjamena\nFiji,Suva\n") == (100, 3)
    with pytest.raises(InputError, match="as sample q1, but its question is that of sample q3"):
        score("country,output\nFiji,Suva\nPeru,Lima\nChad,Ndjamena\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("chat_template_kwargs: {enable_thinking: no}", "enable_thinking is no. Write true or"),
        (r'sampling: {stop: ["\boxed{"]}', r"line 3 has \\boxed in double quotes"),
    ],
)
def test_yaml_that_says_something_else(tmp_path, line, message):
    tasks = json.dumps(job()["tasks"])
    (tmp_path / "job.yaml").write_text(f"models:\n- model: m\n  {line}\ntasks: {tasks}\n")
    with pytest.raises(InputError, match=message):
        read_job(tmp_path / "job.yaml")


def test_labels_have_no_letters_to_weigh(tmp_path):
    moods = definition(tmp_path, answered("glad", "sad"), scorer="labels")
    with pytest.raises(InputError, match="mine has no lettered options"):
        task_of(moods, {"name": "loglikelihood", "letters": True})
