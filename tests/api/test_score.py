import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.store import open_store
from tests.support.jobs import command, counts, sums, write_json_lines

OUTPUTS = ['He said "so", then:\nFinal Answer: 1', "Đáp án; 2", "", "Final Answer: 9"]
ROWS = [{"id": number, "output": text} for number, text in enumerate(OUTPUTS)]
JSON_LINES = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in ROWS)


def delimited(delimiter=",", header=("id", "output"), rows=None):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([header, *(rows or enumerate(OUTPUTS))])
    return text.getvalue()


def parquet(rows):
    data = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), data)
    return data.getvalue()


@pytest.fixture
def score(tmp_path):
    def score(content, **options):
        path = tmp_path / "outputs"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ray_eval.score("gsm8k", path, data=sums(tmp_path / "data.jsonl", 4), **options)

    return score


@pytest.mark.parametrize(
    ("system", "right"),
    [
        ("6b_finetuning", 286),
        ("6b_verification", 515),
        ("175b_finetuning", 458),
        ("175b_verification", 742),
    ],
)
def test_published_solutions_get_their_published_scores(real_data, reference, system, right):
    file = reference / "comat/gsm8k/example_model_solutions.jsonl.gz"
    column = f"{system}.solution"
    done = command("score", "gsm8k", file, "--column", column, "--data", real_data, "--json")
    [result] = json.loads(done.stdout)["results"]
    assert (done.returncode, result["n"], result["marks"]) == (0, 1319, [])
    assert result["value"] == pytest.approx(100 * right / 1319)


@pytest.mark.parametrize("split", ["test", "train"])
def test_worked_solutions_score_full_marks(real_data, split):
    file = real_data / f"gsm8k/{split}.jsonl"
    [result] = ray_eval.score("gsm8k", file, data=real_data, split=split, column="answer").results
    assert (result.value, result.marks) == (100, ())


FORMS = {
    "json lines": JSON_LINES,
    "bom, crlf and blank lines": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "utf-16": JSON_LINES.encode("utf-16"),
    "gzip": gzip.compress(JSON_LINES.encode(), mtime=0),
    "line separator in a string": JSON_LINES.replace("He said", "He\u2028said"),
    "json array": json.dumps(ROWS, indent=2),
    "shuffled": json.dumps(ROWS[::-1]),
    "no ids, null for no reply": json.dumps([{"output": text or None} for text in OUTPUTS]),
    "parsed": json.dumps([{"prediction": value} for value in (1, 2.0, None, "9")]),
    "either column": json.dumps(
        [{"output": None, "prediction": 1}, *({"output": text} for text in OUTPUTS[1:])]
    ),
    "gold beside it": json.dumps([{**row, "answer": row["id"] + 1} for row in ROWS]),
    "csv": delimited(),
    "semicolons": delimited(";"),
    "ids with a point": delimited(rows=[(float(row["id"]), row["output"]) for row in ROWS]),
    "a sentence between semicolons": "id;prediction\n0;1\n1;2\n2;\n3;It is 1,200 dollars\n",
    "tabs": delimited("\t"),
    "other header": delimited(header=(" ID", "Output ")),
    "title and padding": f"Night 3, model b\r\n\r\n{delimited()},\r\n,\r\n",
    "one column": delimited(header=["output"], rows=[[text] for text in OUTPUTS]),
    "parquet": parquet(ROWS),
    "ids as floats": parquet([{**row, "id": float(row["id"])} for row in ROWS]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_scores_the_same(score, form):
    results = score(FORMS[form])
    [result] = results.results
    assert (results.complete, result.value, counts(result)) == (True, 50, {"ok": 3, "unparsed": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ('{"answer": "1"}', "no `output` or `prediction`; it has answer"),
        ("id,answer\n0,1\n", "no column named 'output' or 'prediction'"),
        ('{"output": "1"}', "1 rows and no ids, but gsm8k has 4"),
        ('{"id": 4, "output": "1"}', "line 1: gsm8k has no sample with the id '4'"),
        ('{"id": 0, "output": "1"}\n\n{"id": 0, "output": "2"}', "line 3: the id '0' is also at"),
        ('{"id": 0, "output": "1"}\n{"output": "2"}', "line 2: there is no 'id'"),
        ('{"id": 0, "output": "1"}\n{"id": 1}', "line 2: there is no 'output'"),
        ('{"id": 0, "output": "1"}\n{"id": 1, "outp', "line 2: not valid JSON"),
        ('{"id": 0, "output": ["1", "2"]}', "holds a list"),
        ('{"id": 0, "output": "1", "question": "What is 2 plus 1?"}', "that of sample 2"),
        ("id,output\n0,1,240\n", "line 2: 3 cells under 2 columns"),
        ("id,output,\n0,1,240\n", "line 2: 3 cells under 2 columns"),
        ('id,output\n0,"1\n1,2\n', "line 2: unexpected end of data"),
        ("id;prediction\n0;3,5\n", "line 2: 'prediction' is '3,5', which is ambiguous"),
        ("id;prediction\n0;1.200\n", "line 2: 'prediction' is '1.200', which is ambiguous"),
        ("id;prediction\n0;1.200 US dollars\n", "ambiguous between semicolons"),
        ("id;prediction\n0;x = 1.200\n", "ambiguous between semicolons"),
        ("id,prediction\n0,(7)\n", "which is ambiguous"),
        ("id,output,Output\n0,1,2\n", "two columns are named 'output'"),
        ("id,output\n0,caf\xe9\n".encode("cp1252"), "line 2: this is not UTF-8"),
        (gzip.compress(JSON_LINES.encode(), mtime=0)[:-20], "damaged gzip"),
        (parquet(ROWS)[:-20], "damaged Parquet"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_with_its_cause(score, content, message):
    with pytest.raises(InputError, match=message):
        score(content)


def test_missing_rows_are_not_scored_as_wrong(tmp_path):
    outputs = write_json_lines(tmp_path / "outputs.jsonl", ROWS[:2])
    done = command("score", "gsm8k", outputs, "--data", sums(tmp_path / "data.jsonl", 4), "--json")
    results = json.loads(done.stdout)
    [result] = results["results"]
    assert (done.returncode, results["complete"]) == (3, False)
    assert (result["value"], result["n"], result["counts"]["error"]) == (100, 2, 2)


def test_predictions_and_data_can_be_on_s3(bucket, tmp_path):
    open_store(bucket).put("outputs.jsonl", JSON_LINES.encode())
    open_store(bucket).put("mirror/gsm8k/test.jsonl", sums(tmp_path / "data", 4).read_bytes())
    [result] = ray_eval.score("gsm8k", f"{bucket}/outputs.jsonl", data=f"{bucket}/mirror").results
    assert (result.value, result.marks) == (50, ("custom_data",))
