"""Rows that cannot be scored are found before any model runs, and reported together."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.data.load import load
from ray_eval.scorers.grading import with_bad_golds_marked
from tests.support.jobs import job, write_json_lines
from tests.support.own import definition, golds, graded


def places(error):
    return [line.split(", ")[1].split(":")[0] for line in str(error).split("\n")[1:]]


def rows(*answers):
    return [{"question": f"Q{n}", "answer": it} for n, it in enumerate(answers)]


@pytest.mark.parametrize(
    ("scorer", "good", "bad"),
    [
        *((name, "1", "") for name in ("exact", "token_f1", "labels", "tags", "spans")),
        ("number", "1", "2^10"),
        ("maths", "1", r"\frac{1"),
        ("choice", "A", "Z"),
        ({"name": "labels", "labels": ["a", "b"]}, "a", "c"),
    ],
)
def test_every_scorer_lists_all_its_bad_golds(own, scorer, good, bad):
    good = ["Q"] if scorer == "spans" else good
    data = [it | {"options": ["x", "y"]} for it in rows(bad, good, bad, bad)]
    with pytest.raises(InputError, match="3 rows are bad") as raised:
        own(data, scorer=scorer)
    assert places(raised.value) == ["line 1", "line 3", "line 4"]


@pytest.mark.parametrize("delimiter", ",;")
def test_faults_of_every_kind_are_in_one_report(own, delimiter):
    data = "id,question,answer\na,Q,1\nb,R,2,3\nc,,4\na,S,5\nd,T,six\ne,U,#N/A\nf,V,7\n"
    with pytest.raises(InputError) as raised:
        own(data.replace(",", delimiter), scorer="number")
    assert places(raised.value) == [f"line {n}" for n in range(3, 8)]


def test_lines_that_are_no_json_are_listed_with_the_rest(own, tmp_path):
    lines = ['{"question": "Q", "answer": 1}', '{"question": "R"', '{"question": "S"}', "{x}"]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    with pytest.raises(InputError) as raised:
        own(tmp_path / "rows.jsonl")
    assert places(raised.value) == ["line 2", "line 3", "line 4"]


def test_a_long_list_is_cut_short(own):
    with pytest.raises(InputError, match=r"(?s)^60 rows are bad:.*line 50: .*\n  and 10 more$"):
        own(rows(*[""] * 60))


def test_a_built_in_benchmarks_file_and_predictions(tmp_path):
    data = write_json_lines(tmp_path / "data.jsonl", rows("x", "1", "y"))
    with pytest.raises(InputError) as raised:
        load(BENCHMARKS["gsm8k"], None, str(data))
    assert places(raised.value) == ["line 1", "line 3"]
    outputs = write_json_lines(tmp_path / "out.jsonl", [{"id": it, "output": "1"} for it in "x0y"])
    with pytest.raises(InputError) as raised:
        ray_eval.score("gsm8k", outputs, data=write_json_lines(data, rows("1", "2")))
    assert places(raised.value) == ["line 1", "line 3"]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_typed_file_is_taken_as_it_is(own, tmp_path, form):
    data = [
        {"question": "Question", "answer": "answer", "code": "code"},
        {"question": "    return x\n    pass", "answer": "['a', 'b']", "code": "\tif a:\n\t\tb"},
        {"question": "Sum", "answer": "#DIV/0!", "code": "['c']"},
    ]
    pq.write_table(pa.Table.from_pylist(data), tmp_path / "rows")
    task = own(data if form == "jsonl" else tmp_path / "rows", documents="code")
    problems = [sample.problem for sample in task.view.samples]
    assert golds(task) == [row["answer"] for row in data]
    assert [it.question for it in problems] == [row["question"] for row in data]
    assert [it.documents for it in problems] == [(row["code"],) for row in data]
    lengths = own(data, prompt="{{ code | length }}")
    assert lengths.view.samples[2].problem.question == "5"


def test_a_csv_keeps_its_lists_and_the_indentation_of_code(own):
    task = own("question,answer\n\"  if a:\n    b\",\"['x', 'y']\"\n  Padded,z\n")
    assert golds(task) == [["x", "y"], "z"]
    assert [it.problem.question for it in task.view.samples] == ["  if a:\n    b", "Padded"]


GOLDS = ("Paris", "a<|im_end|>b", "<think>x</think>y", "Rome")


def test_a_gold_that_cannot_be_right_is_listed_before_the_run_and_counted(tmp_path):
    spec = job(benchmarks=[definition(tmp_path, rows(*GOLDS))])
    [note] = [
        it for it in ray_eval.dry_run(spec, store=tmp_path / "s", local=True).notes if "gold" in it
    ]
    assert note.startswith("2 gold(s) of mine do not score as right")
    assert note.split("\n  ")[1:] == [f"id 1: {GOLDS[1]!r}", f"id 2: {GOLDS[2]!r}"]
    [result] = ray_eval.run(spec, store=tmp_path / "s", local=True).results
    assert (result.n, result.flags) == (4, {"bad_gold": 2})


def test_one_alias_that_can_be_right_is_enough(own):
    task = own(rows([GOLDS[1], "b"], GOLDS[1]))
    assert ["bad_gold" in graded(task, "b", row=row).scores for row in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        *((name, []) for name in ("aqua", "gaokao", "olympiadbench_en", "felm", "xquad_vi")),
        # Their only aliases are punctuation, which the protocol drops.
        ("nq", ["290", "363"]),
    ],
)
def test_the_golds_of_real_data(real_data, name, ids):
    samples = load(BENCHMARKS[name], None, str(real_data)).samples
    assert [it.id for it in with_bad_golds_marked(BENCHMARKS[name], samples) if it.bad_gold] == ids


def test_score_writes_each_rows_outcome(tmp_path, caplog):
    (mine := tmp_path / "mine.yaml").write_text(json.dumps(definition(tmp_path, rows(*GOLDS))))
    replies = [{"id": 0, "output": "Paris"}, {"id": 1, "output": "=1+1"}, {"id": 2, "output": ""}]
    outputs = write_json_lines(tmp_path / "out.jsonl", replies)
    results = ray_eval.score(str(mine), outputs, samples=tmp_path / "samples.jsonl")
    written = [*map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines())]
    assert [(it["id"], it["status"], it["prediction"], it["scores"]) for it in written] == [
        ("0", "ok", "Paris", {"exact_match": 1}),
        ("1", "ok", "=1+1", {"exact_match": 0, "bad_gold": 1}),
        ("2", "unparsed", None, {"exact_match": 0, "bad_gold": 1}),
        ("3", "error", None, {}),
    ]
    assert results.results[0].flags == {"bad_gold": 2}
    assert "2 gold(s) of mine" in caplog.text

    ray_eval.score(str(mine), outputs, samples=tmp_path / "samples.csv")
    with (tmp_path / "samples.csv").open(encoding="utf-8-sig") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["Paris", "'=1+1", "", ""]
    refused = {outputs: "being read", tmp_path / "mine.jsonl": "being read", "x.txt": "no known"}
    for address, message in refused.items():
        with pytest.raises(InputError, match=message):
            ray_eval.score(str(mine), outputs, samples=address)
