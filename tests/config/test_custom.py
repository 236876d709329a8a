"""Benchmarks with no code: their files, templates and scorers."""

import gzip
import json
import unicodedata
from datetime import date, datetime

import openpyxl
import pandas as pd
import pytest
import yaml
from sklearn.metrics import f1_score

import ray_eval
from perf.stores import job_of, scripted_run
from ray_eval import InputError
from ray_eval.config.reading import read_job
from ray_eval.core.generation import Reply
from ray_eval.plan.tasks import load_tasks
from tests.support.jobs import job, stored_json, write_json_lines
from tests.support.own import MINE, definition, golds, graded, prompts, task_of, values

CLEAN = 'id,question,gold answer\n007,Which agent?,007\n1.10,"Which, Việt?",1.10\nx,Where?,NA\n'
ROWS = [("007", "Which agent?", "007"), ("1.10", "Which, Việt?", "1.10"), ("x", "Where?", "NA")]


def rows_in(task):
    return [(it.id, it.problem.question, it.gold) for it in task.view.samples]


def headed(header):
    return CLEAN.replace("id,question,gold answer", header)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(",", ";").replace("Which;", "Which,").encode(),
        CLEAN.replace(",", "\t").replace("Which\t", "Which,").encode(),
        headed(" ID , Question ,GOLD_Answer").encode(),
        headed("id,question,Gold\xa0 answer,").replace("NA", "NA,").encode(),
        f"My test set,,\n\n{CLEAN}".replace("\nx", "\n,,\n\nx").encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
        unicodedata.normalize("NFD", CLEAN).encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(own, tmp_path, content):
    (tmp_path / "saved").write_bytes(content)
    assert rows_in(own(tmp_path / "saved", gold="Gold answer")) == ROWS


@pytest.mark.parametrize("form", ["json", "jsonl", "parquet", "excel"])
def test_every_format(own, tmp_path, form):
    frame, path = pd.DataFrame(ROWS, columns=["id", "question", "answer"]), tmp_path / "data.xlsx"
    if form.startswith("json"):
        frame.to_json(path, orient="records", lines=form == "jsonl")
    else:
        getattr(frame, f"to_{form}")(path, index=False)
    assert rows_in(own(path)) == ROWS


def test_data_on_s3(own, bucket):
    from ray_eval.store import open_store

    open_store(bucket).put("mine.csv", CLEAN.encode())
    assert rows_in(own("", path=f"{bucket}/mine.csv", gold="gold_answer")) == ROWS


def test_a_workbooks_cells_read_as_they_are_shown(own, tmp_path):
    shown = [
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (1.234, "0.00", "1.234"),
        (0.125, "0.0%", "12.5%"),
        (date(2024, 1, 2), "yyyy-mm-dd", "2024-01-02"),
        (datetime(2024, 1, 2, 3, 4), "yyyy-mm-dd hh:mm", "2024-01-02 03:04:00"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    for value, form, _ in shown:
        book.active.append(["Why?", value])
        book.active.cell(book.active.max_row, 2).number_format = form
    book.save(tmp_path / "mine.xlsx")
    assert golds(own(tmp_path / "mine.xlsx")) == [text for *_, text in shown]


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        ("id,question,answer\na,Q,1\nb,R,2\na,S,3\n", {}, "line 4: the id 'a' is also at line 2"),
        ("question,answer\nQ,1\nR, \n", {}, "mine.csv, line 3: 'answer' is empty"),
        ([{"question": "Q", "answer": "1"}, {"question": "R"}], {}, "line 2: 'answer' is empty"),
        ("question,answer\n,1\n", {}, "line 2: .*'question' is empty"),
        ("question,answer\nQ,#N/A\n", {}, "line 2: 'answer' is #N/A, a formula that failed"),
        ("question,answer\nQ,1\n", {"prompt": "{{ qestion }}"}, "`prompt`.* mean 'question'"),
        ("question,answer\nQ,1\n", {"gold": "answers"}, "column.* 'answers'"),
        ("question,answer\nQ,1\n", {"subset": "topic"}, "`subset` of mine: unknown column"),
        ("question,answer,s\nQ,1,all\n", {"subset": "s"}, "line 2: the subset `all`"),
        ("question,answer\nQ,1\nR,2\nTotal,3\n", {}, "line 4: the last row looks like a total"),
        ('question,answer\nQ,"a\nb"\n', {}, "several lines"),
        ('question,answer\nQ,"3,5"\n', {"scorer": "number"}, "line 2: .*ambiguous"),
        ("question,answer\nQ,1\n", {"prompt": "{{ question }} {{ Answer }}"}, "shows 'answer'"),
        ("question,answer\nQ,1\n", {"prompt": "{question}"}, "prompt: it names no column"),
        ("question,answer\nQ,1\n", {"prompt": "{{ question"}, "prompt: line 1: unexpected end"),
        ("question,answer\nQ,1\n", {"prompt": "{{ (question | trim).__class__ }}"}, "unsafe"),
        ("question,answer\nQ,1\n", {"prompt": "{% include question %}"}, "the prompt failed"),
        ("question,answer\nQ,1\n", {"name": "gsm8k"}, "'gsm8k' is taken"),
        ("question,answer\nQ,1\n", {"name": "a/b"}, "Use letters"),
        ("question,answer\nQ,1\n", {"gold": None}, "`gold` is missing"),
        ("question,answer\nQ,1\n", {"scorer": "math"}, "Did you mean 'maths'"),
        ("question,answer\nQ,1\n", {"scorer": "judge"}, "`rubric` is missing"),
        ("question,answer\nQ,1\n", {"scorer": "choice"}, "no column `options`"),
        ("question,answer\nQ,1\n", {"path": "nowhere.csv"}, "there is no file nowhere.csv"),
        ("question,answer\nQ,1\n", {"prompt": "A {{ question }}", "scorer": "spans"}, "one column"),
    ],
)
def test_what_is_wrong_is_named(own, data, keys, message):
    with pytest.raises(InputError, match=message):
        own(data, **keys)


def test_a_template_has_lists_fields_and_optional_columns(own, tmp_path):
    prompt = (
        "{{ Meta.Items }}: {{ steps | join('+') }} {{ steps[0] }}"
        "{% if hint %} ({{ hint }}){% endif %} {{ note | default('-') }}"
    )
    rows = [
        {"meta": {"items": "x"}, "steps": ["ab", "c"], "hint": "h", "note": "n", "answer": 1},
        {"meta": {"items": "{{ 1 }}"}, "steps": ["de"], "hint": None, "answer": 2},
    ]
    expected = ["x: ab+c ab (h) n", "{{ 1 }}: de de -"]
    assert [row[1] for row in rows_in(own(rows, prompt=prompt))] == expected
    pd.json_normalize(rows).to_csv(tmp_path / "flat.csv")
    assert [row[1] for row in rows_in(own(tmp_path / "flat.csv", prompt=prompt))] == expected


@pytest.mark.parametrize(
    ("scorer", "gold", "said", "score"),
    [
        ("exact", "New York", "new  york.", 1),
        ("exact", "007", "7", 0),
        ("exact", "1.10", "1.1", 0),
        ("exact", "<div>", "<div>", 1),
        ("exact", ["NYC", "New York"], "**New York**", 1),
        ({"name": "exact", "case_sensitive": True}, "Co", "CO", 0),
        ("number", "1,240", "$1240.00", 1),
        ("number", 0.5, "1/2", 1),
        ("number", "0.3", "0.4", 0),
        ({"name": "number", "tolerance": 0.1}, "0.3", "0.4", 1),
        ({"name": "number", "tolerance": 0.1}, "0.3", "5/12", 0),
        ("token_f1", "the red fox", "A fox", 2 / 3),
        ("token_f1", "A", "the", 0),
        ("token_f1", "A", "a", 1),
        ("maths", r"\frac{x}{2}", "$0.5x$", 1),
        ("maths", r"\sqrt{2}", "1.414", 0),
        ({"name": "maths", "tolerance": 0.01}, r"\sqrt{2}", "1.414", 1),
    ],
)
def test_short_answers(own, scorer, gold, said, score):
    task = own([{"question": "Q", "answer": gold}], scorer=scorer)
    primary = task.benchmark.metrics[0].name
    assert graded(task, f"Final Answer: {said}").scores[primary] == pytest.approx(score)
    assert graded(task, "").scores[primary] == 0


def quiz(*answers, options=("red", "green", "blue")):
    return [{"question": "Q", "choices": list(options), "answer": it} for it in answers]


@pytest.mark.parametrize("answers", ["Ac", ("Red", "blue"), (0, 2), (1, 3), ("(A)", "C.")])
def test_a_choices_gold_in_any_one_form(own, answers):
    task = own(quiz(*answers), scorer="choice")
    assert golds(task) == ["(A) red", "(C) blue"]
    assert [graded(task, f"Final Answer: {it}").scores for it in ("A", "red", "(B)")] == [
        {"accuracy": right} for right in (1, 1, 0)
    ]


def test_a_choices_gold_is_never_guessed(own):
    with pytest.raises(InputError, match="index_from_0 or index_from_1"):
        own(quiz(1, 2), scorer="choice")
    with pytest.raises(InputError, match="text or index_from_0"):
        own(quiz(0, 2, options="210"), scorer="choice")
    with pytest.raises(InputError, match="line 3: 'answer' is 'E'"):
        own(quiz(*"ABE"), scorer="choice")
    told = own(quiz(1, 2), scorer={"name": "choice", "gold_is": "index_from_1"})
    assert golds(told) == ["(A) red", "(B) green"]


def test_options_in_columns_are_shown_once(own):
    data = "question,A,B,C,answer\nQ,x,y,,B\n"
    assert prompts(own(data, scorer="choice"))[0][1] == "Question: Q\n\nOptions:\n(A) x\n(B) y"
    listing = {"scorer": "choice", "prompt": "{{ question }} A. {{ a }} B. {{ b }}"}
    assert prompts(own(data, **listing))[0][1] == "Question: Q A. x B. y"
    with pytest.raises(InputError, match="`swap_seed` cannot move them"):
        own(data, **listing, swap_seed=0)


LABELS = ["C++", "C", "not_sure", "0", "a, b", "non-toxic", "toxic"]


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        *((f"Final Answer: {label}", label) for label in LABELS),
        ("Final Answer: **Not sure**.", "not_sure"),
        ("I think it is non-toxic, because it is kind.", "non-toxic"),
        ("Final Answer: toxic or non-toxic", None),
        ("Final Answer: rude", None),
    ],
)
def test_labels_are_read_as_they_are_written(own, reply, label):
    task = own([{"question": "Q", "answer": it} for it in LABELS], scorer="labels")
    assert graded(task, reply).prediction == label


def test_labels_are_checked_and_may_be_several(own):
    data = 'question,answer\nQ,"Joy, fear"\nR,joy\n'
    task = own(data, scorer={"name": "labels", "several": True})
    assert golds(task) == [["Joy", "fear"], ["Joy"]]
    assert graded(task, "Final Answer: fear and joy").scores["accuracy"] == 1
    assert graded(task, "Final Answer: fear").scores == {"accuracy": 0, "tp fear": 1, "fn Joy": 1}
    with pytest.raises(InputError, match="line 2: 'answer' has 'Joy, fear', which is not among"):
        own(data, scorer={"name": "labels", "labels": ["joy", "fear"]})


def test_a_label_or_subset_typed_in_several_ways_is_one(own):
    typed = ["Very good.", "very good", "very\xa0good", "ｖery good", "very good", "bad"]
    task = own(
        [{"question": "Q", "answer": it, "s": it} for it in typed], scorer="labels", subset="s"
    )
    assert golds(task) == [it.subset for it in task.view.samples] == [*["very good"] * 5, "bad"]


def test_spans_are_quotations_or_offsets(own):
    rows = [{"question": " you big fool", "answer": it} for it in (["fool"], [[9, 13]], [])]
    task = own(rows, scorer="spans")
    assert golds(task) == [[9, 10, 11, 12], [9, 10, 11, 12], []]
    assert graded(task, 'Final Answer: ["big fool"]').scores == {"f1": 2 * 4 / (8 + 4)}
    assert graded(task, "Final Answer: []", row=2).scores == {"f1": 1}
    with pytest.raises(InputError, match="quotes 'oaf', which is not in the text"):
        own([{"question": "fool", "answer": ["oaf"]}], scorer="spans")


@pytest.mark.parametrize(
    ("words", "tags"),
    [
        ("Ann Lee left Rome .", "B-PER I-PER O B-LOC O"),
        ("Her dog , he ran .", "PRP$ NN , PRP VBD ."),
    ],
)
def test_tags_may_hold_punctuation(own, words, tags):
    task = own([{"question": words, "answer": tags.split()}], scorer="tags")
    right = task.benchmark.scorer.format_gold(task.view.samples[0])
    assert graded(task, f"Final Answer:\n{right}").prediction == tags.split()
    wrong = graded(task, f"Final Answer:\n{right.replace(tags.split()[0], tags.split()[1], 1)}")
    assert (wrong.scores["right"], wrong.scores["words"]) == (
        len(tags.split()) - 1,
        len(tags.split()),
    )
    with pytest.raises(InputError, match="2 words have 1 tags"):
        own([{"question": "a b", "answer": ["X"]}, {"question": "c", "answer": "Y"}], scorer="tags")


def test_a_rubric_goes_to_the_judge_and_not_to_the_model(own, tmp_path):
    keys = {"scorer": {"name": "judge", "rubric": "It rhymes {x}."}, "gold": None}
    task = own("question\nWrite a poem.\n", **keys)
    assert prompts(task) == [["Write a poem."]]
    case = task.benchmark.scorer.judge_prompt("Roses\nare red", task.view.samples[0])
    assert "It rhymes {x}." in case.instruction
    assert case.question == "Task:\n```\nWrite a poem.\n```\n\nResponse:\n```\nRoses\nare red\n```"
    with pytest.raises(InputError, match="only a judge can score mine"):
        task_of(definition(tmp_path, "question\nQ\n", **keys), judge="none")


def test_it_has_documents_noise_and_shots(own):
    rows = [
        {"question": f"Q{n}", "answer": f"a{n}", "text": f"T{n}", "found": ["no", f"is a{n}"]}
        for n in range(2)
    ]
    assert prompts(own(rows, "ralm", documents="text"))[0][1] == "Document 1:\nT0\n\nQuestion: Q0"
    noisy = own(rows, task={"contexts": {"noise": 1, "k": 1}}, passages="found")
    assert [it.problem.documents for it in noisy.view.samples] == [("no",), ("no",)]
    shown = own(rows, "verbatim", {"shots": {"count": 1, "split": "test"}}, instruction="Be brief.")
    assert prompts(shown)[0] == ["Be brief.", "Q1", "a1", "Q0"]


def test_files_are_found_beside_the_one_that_names_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "jobs/sets").mkdir(parents=True)
    (folder / "data.csv").write_text("question,answer,topic\nQ,1,a\nR,2,b\n")
    keys = MINE | {"path": "data.csv", "subset": "topic"}
    del keys["name"]
    (folder / "quiz.yaml").write_text(yaml.safe_dump(keys), encoding="utf-16")
    spec = job(benchmarks=["sets/quiz.yaml", {"name": "sets/quiz.yaml", "subsets": "b"}])
    (tmp_path / "jobs/job.yaml").write_text(yaml.safe_dump(spec))
    found = read_job("jobs/job.yaml")
    tasks = load_tasks(read_job(found.to_dict()), None, None)
    assert [(it.view.label, golds(it)) for it in tasks] == [
        ("quiz", ["1", "2"]),
        ("quiz(subsets=b)", ["2"]),
    ]
    (tmp_path / "data.csv").write_text("question,answer\nOther,3\n")
    with pytest.raises(InputError, match=r"data\.csv could be"):
        read_job("jobs/job.yaml")


def test_one_name_is_one_benchmark(tmp_path):
    one = definition(tmp_path, "question,answer\nQ,1\n")
    for keys in ({"scorer": "number"}, {"instruction": "Go."}, {"prompt": "{{ question }}?"}):
        with pytest.raises(InputError, match="mine is defined twice"):
            load_tasks(read_job(job(benchmarks=[one, one | keys])), None, None)


def test_outputs_made_elsewhere_are_scored_by_a_definitions_file(tmp_path):
    gold, said = "aabbcc", "abbbca"
    keys = definition(tmp_path, [{"question": "Q", "answer": it} for it in gold], scorer="labels")
    (tmp_path / "mine.yaml").write_text(json.dumps(keys))
    outputs = write_json_lines(tmp_path / "out.jsonl", ({"prediction": it} for it in said))
    results = ray_eval.score(str(tmp_path / "mine.yaml"), outputs)
    macro = f1_score(list(gold), list(said), average="macro")
    assert values(results) == pytest.approx({"accuracy": 400 / 6, "macro_f1": 100 * macro})
    assert results.results[0].marks == ()


def test_runs_are_compared_gated_and_reported_without_the_definition(tmp_path):
    rows = [{"question": f"Q{n}", "answer": "ab"[n % 2], "page": n // 2} for n in range(80)]
    mine = definition(tmp_path, rows, scorer="labels", cluster="page")

    def answer(cell, sample):
        errs = cell.name.model == "tuned" and int(sample.id) < 40
        return Reply(f"Final Answer: {'a' if errs else sample.gold}", "stop")

    spec = job_of(["base", "tuned"], [{"benchmarks": [mine]}])
    run = scripted_run(
        spec | {"gate": {"baseline": "base", "required": "mine"}}, answer, tmp_path / "s", "r"
    )
    (tmp_path / "mine.jsonl").unlink()
    found = ray_eval.compare(f"{run}@base", f"{run}@tuned").comparisons
    macro = f1_score([it["answer"] for it in rows], [*"a" * 40, *"ab" * 20], average="macro")
    assert {it.metric: it.delta for it in found if it.benchmark == "mine"} == pytest.approx(
        {"accuracy": -25, "macro_f1": 100 * macro - 100}
    )
    assert ray_eval.gate(f"{run}@base", f"{run}@tuned").verdict == "regression"
    lenient = {"tolerance": {"mine": 60, "overall": 60}}
    assert ray_eval.gate(f"{run}@base", f"{run}@tuned", policy=lenient).verdict == "pass"
    with pytest.raises(InputError, match="Did you mean 'mine'"):
        ray_eval.gate(f"{run}@base", f"{run}@tuned", policy={"required": "mien"})
    assert ray_eval.write_report(run).endswith("report.html")
    assert stored_json(run, "run.json")["data"]["mine"]["scorer"] == {"name": "labels"}


def test_runs_with_other_scorer_options_get_no_verdict(tmp_path):
    def play(run_id, scorer):
        mine = definition(tmp_path, "question,answer\nQ,a\n", scorer=scorer)
        spec = job_of(["m"], [{"benchmarks": [mine]}])
        return scripted_run(spec, lambda *_: Reply("A", "stop"), tmp_path / "s", run_id)

    gate = ray_eval.gate(play("a", "exact"), play("b", {"name": "exact", "case_sensitive": True}))
    assert gate.verdict == "inconclusive"
