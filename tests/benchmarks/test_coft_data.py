"""The suite's loaders and scorers, on the real files and on published predictions."""

import gzip
import json
import tracemalloc
from collections import Counter
from functools import cache

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ray_eval
from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.benchmarks.open_domain import NQ
from ray_eval.benchmarks.race import RACE_HIGH, RACE_MIDDLE
from ray_eval.data.files import read_rows
from ray_eval.data.load import load
from ray_eval.data.passages import MOST_DOCUMENTS, Answers
from ray_eval.store import open_store
from tests.support.jobs import counts, write_json_lines


@cache
def dataset(name, data, split=None):
    return load(BENCHMARKS[name], split, str(data))


def scored(name, rows, data, tmp_path, **options):
    file = write_json_lines(tmp_path / "outputs.jsonl", rows)
    results = ray_eval.score(name, file, data=data, **options).results
    return {(it.subset, it.metric): it for it in results}


def test_felm_has_its_documented_segments(real_data):
    felm = dataset("felm", real_data)
    found = {}
    for subset in ("wk", "sci_tech", "wri_rec"):
        rows = [it for it in felm.samples if it.subset == subset]
        segments = sum(len(it.problem.segments) for it in rows)
        with_evidence = sum(bool(it.problem.evidence) for it in rows)
        found[subset] = (len(rows), segments, sum(len(it.gold) for it in rows), with_evidence)
    assert found == {
        "wk": (184, 532, 147, 156),
        "sci_tech": (125, 684, 102, 70),
        "wri_rec": (136, 1586, 267, 73),
    }
    assert Counter(it.subset for it in felm.excluded) == {"math": 194, "reasoning": 208}
    assert [it.id for it in felm.samples if "" in it.problem.segments] == [
        "780",
        "783",
        "785",
        "804",
    ]


def test_felms_constant_predictors_and_its_golds(real_data, tmp_path):
    def figures(predict, *metrics):
        rows = [predict(it) for it in dataset("felm", real_data).samples]
        found = scored("felm", rows, real_data, tmp_path)
        values = [
            found[it, metric].value for metric in metrics for it in ("wk", "sci_tech", "wri_rec")
        ]
        return [value and round(100 * value, 2) for value in values]

    def everything(sample):
        return {"prediction": [False] * len(sample.problem.segments)}

    def gold(sample):
        return {"output": f"Final Answer: {', '.join(map(str, sample.gold)) or 'none'}"}

    assert figures(everything, "f1", "balanced_accuracy") == [43.30, 25.95, 28.82, 50, 50, 50]
    for nothing in ({"output": "none"}, {"output": "I cannot say."}, {"prediction": []}):
        found = figures(lambda _, row=nothing: row, "factual_f1", "f1", "precision")
        assert found == [83.97, 91.94, 90.81, 0, 0, 0, None, None, None]
    assert set(figures(gold, *(it.name for it in BENCHMARKS["felm"].metrics))) == {100}
    # 85 of 184 responses have an error.
    assert figures(everything, "response_f1")[0] == round(100 * 170 / (170 + 99), 2)


def test_a_published_felm_row_from_its_counts(real_data, tmp_path):
    left, rows = {True: 40, False: 12}, []
    for sample in (it for it in dataset("felm", real_data).samples if it.subset == "wk"):
        rows.append({"id": sample.id, "prediction": []})
        for number in range(1, len(sample.problem.segments) + 1):
            left[number in sample.gold] -= 1
            rows[-1]["prediction"] += [number] * (left[number in sample.gold] >= 0)
    found = scored("felm", rows, real_data, tmp_path, subsets="wk")
    figures = [round(100 * found["wk", it].value, 1) for it in ("precision", "recall", "f1")]
    assert figures == [76.9, 27.2, 40.2]


def test_predictions_are_matched_by_the_datas_own_ids_or_their_order_is_checked(
    real_data, tmp_path
):
    felm, race = (dataset(name, real_data).samples for name in ("felm", "race_middle"))
    rows = [{"index": it.id, "prediction": it.gold} for it in reversed(felm)]
    assert scored("felm", rows, real_data, tmp_path)["all", "f1"].value == 1
    rows = [
        {"example_id": it.id.partition("/")[0], "output": f'"Final Answer: {it.gold[1]}"'}
        for it in race
    ]
    rows.sort(key=lambda row: row["example_id"], reverse=True)
    assert scored("race_middle", rows, real_data, tmp_path)["all", "precision"].value == 1
    rows = [{"prompt": f"{it.problem.question.lower()}?", "output": "1"} for it in reversed(felm)]
    with pytest.raises(InputError, match="its question is that of sample 846"):
        scored("felm", rows, real_data, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,question,answer\n1,a,x\n1,b,y\n", "several rows have the id '1'"),
        ("query\tgold\na\tx\n", "there is no 'answers'"),
        ("question,answer,ctxs\na,x,[{'text': 'p'} {'text': 'q'}]\n", "list that cannot be read"),
    ],
)
def test_questions_that_could_be_misread_are_refused(tmp_path, text, message):
    (file := tmp_path / "data").write_text(text)
    with pytest.raises(InputError, match=message):
        load(NQ, None, str(file))


FELM_ROW = {"prompt": "?", "segmented_response": ["a", "b", "c"], "labels": [True, False, True]}


@pytest.mark.parametrize("prediction", [[1, 0, 1], [1, 1, 1], [0], [4], [True, False]])
def test_felm_refuses_a_prediction_that_could_be_misread(tmp_path, prediction):
    data = write_json_lines(tmp_path / "data", [FELM_ROW])
    with pytest.raises(InputError, match="numbers, from 1 to 3, or 3 labels"):
        scored("felm", [{"prediction": prediction}], data, tmp_path)


@pytest.mark.parametrize(
    "prediction",
    ["2", "[2]", "[True, False, True]", "segment 2", "[ True False  True]", "true, false, true"],
)
def test_felm_reads_lists_from_a_spreadsheet(tmp_path, prediction):
    pd.DataFrame([FELM_ROW | {"prediction": prediction}]).to_csv(file := tmp_path / "both.csv")
    assert ray_eval.score("felm", file, data=file).results[0].value == 1


@pytest.mark.parametrize(
    ("name", "passages", "letters"),
    [("race_high", 1045, [754, 935, 950, 859]), ("race_middle", 362, [309, 388, 374, 365])],
)
def test_race_is_scored_by_letter(real_data, tmp_path, name, passages, letters):
    samples = dataset(name, real_data).samples
    assert len({sample.id.partition("/")[0] for sample in samples}) == passages
    assert [Counter(it.gold[1] for it in samples)[letter] for letter in "ABCD"] == letters
    rows = [{"full": f"Final Answer: {it.gold}", "bare": it.gold[1], "c": "(C)"} for it in samples]
    for column, share in (("full", 1), ("bare", 1), ("c", letters[2] / len(samples))):
        [result] = scored(name, rows, real_data, tmp_path, column=column).values()
        assert result.value == pytest.approx(share)


def test_race_in_the_hubs_layout_and_another_order_is_the_reference(real_data, tmp_path):
    passages = [json.loads(it.read_text()) for it in (real_data / "race/test/middle").iterdir()]
    rows = [
        {"example_id": it["id"], "article": it["article"], "answer": a, "question": q, "options": o}
        for it in sorted(passages, key=lambda it: it["article"])
        for a, q, o in zip(it["answers"], it["questions"], it["options"], strict=True)
    ]
    (tmp_path / "race/middle").mkdir(parents=True)
    pd.DataFrame(rows).to_parquet(tmp_path / RACE_MIDDLE.splits["test"].downloads[0].path)
    hub = load(RACE_MIDDLE, None, str(tmp_path), alone=False)
    assert hub.is_reference
    assert hub.ids[0] == f"{rows[0]['example_id']}/0"
    for folder in ("race", "race/test", "race/test/middle"):
        assert load(RACE_MIDDLE, None, str(real_data / folder)).is_reference
    with pytest.raises(InputError, match="leaves out every row"):
        load(RACE_HIGH, None, str(real_data / "race/test/middle"))


def test_races_original_files_on_s3(bucket):
    row = {"article": "Text.", "questions": ["?"], "options": [["x", "y"]], "answers": ["B"]}
    for key in ("1.txt", "2.txt", "._1.txt", "old/3.txt"):
        content = json.dumps(row | {"id": f"high{key}"}).encode()
        open_store(bucket).put(f"race/test/high/{key}", content)
    assert load(RACE_HIGH, None, bucket, alone=False).ids == ("high1.txt/0", "high2.txt/0")


@pytest.mark.parametrize(("name", "wordless"), [("nq", 2), ("triviaqa", 0), ("webq", 0)])
def test_gold_replies_score_full_marks(real_data, tmp_path, name, wordless):
    """But for NQ's `---` and `)`, which have no word for the summary's recipe to count."""
    golds = [sample.gold for sample in dataset(name, real_data).samples]
    best = (max(aliases, key=lambda it: sum(map(str.isalnum, it)) > 1) for aliases in golds)
    found = scored(name, [{"output": f"Final Answer: {it}"} for it in best], real_data, tmp_path)
    assert found["all", "official_em"].value == 1
    for metric in ("f1", "precision", "recall", "em", "official_f1"):
        assert round((1 - found["all", metric].value) * len(golds), 6) == wordless


def test_oddities_of_the_open_domain_files(real_data):
    trivia = dataset("triviaqa", real_data).samples
    assert 'Who was the target of the failed "Bomb Plot" of 1944?' in {
        sample.problem.question for sample in trivia
    }
    assert sum(any("disambiguation" in alias for alias in it.gold) for it in trivia) == 1328
    assert dataset("webq", real_data).ids[-1] == "wqs002031"
    # Its own ids repeat.
    assert dataset("webq", real_data, "personarag").ids[-1] == "499"
    first = dataset("nq", real_data, "activerag").samples[0].retrieved[0]
    assert first.text.startswith("River Thames\nRiver Thames The")
    oracle = dataset("nq", real_data, "oracle").samples
    texts = [(it.gold, it.retrieved[0].text.partition("\n")[2]) for it in oracle]
    assert sum(Answers(gold).occur_in(text) for gold, text in texts) == 2655


@pytest.mark.parametrize(
    ("file", "figures"),
    [
        ("NQ_DPR", [8.4765, 47.7998, 40.9141, 47.7848]),
        ("NQ_FiD", [44.1828, 53.7031, 46.4820, 53.6921]),
        ("NQ301_text-davinci-003_zeroshot", [0.6645, 27.8594, 12.6246, 27.5377]),
        ("NQ301_text-davinci-003_fewshot-n64", [29.2359, 50.5235, 33.8870, 50.4689]),
    ],
)
def test_published_predictions_against_their_own_answers(reference, file, figures):
    path = reference / f"coft/{file}.jsonl"
    found = {it.metric: it for it in ray_eval.score("nq", path, data=path).results}
    metrics = ("em", "f1", "official_em", "official_f1")
    assert [round(100 * found[metric].value, 4) for metric in metrics] == figures
    assert counts(found["f1"]).get("unparsed", 0) == 3 * (file == "NQ_FiD")


def test_published_predictions_against_the_official_answers(reference, real_data):
    results = ray_eval.score("nq", reference / "coft/NQ_DPR.jsonl", data=real_data).results
    assert [round(100 * it.value, 4) for it in results[-2:]] == [47.8028, 40.9418]


def test_the_hubs_triviaqa_layout(tmp_path):
    answer = {"value": "Paris", "aliases": ["Lutetia", "Paris"], "normalized_value": "paris"}
    rows = [{"question": "Where?", "question_id": "tc_2", "answer": answer}]
    pd.DataFrame(rows).to_parquet(file := tmp_path / "validation.parquet")
    [sample] = load(BENCHMARKS["triviaqa"], None, str(file)).samples
    assert (sample.id, sample.gold) == ("tc_2", ["Paris", "Lutetia"])


def test_dprs_results_are_streamed(tmp_path):
    def passage(rank):
        return {"title": "T", "text": f"{rank} {'x' * 4000}", "has_answer": rank == 249}

    rows = [{"question": "?", "answers": ["x"], "ctxs": [*map(passage, range(250))]}] * 60
    content = json.dumps(rows, indent=4).encode()
    (file := tmp_path / "nq-test.json.gz").write_bytes(gzip.compress(content, 1))
    tracemalloc.start()
    loaded = load(NQ, None, str(file))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(content) / 3
    assert (len(loaded.samples), loaded.documents) == (60, "nq-test.json.gz")
    assert [it.relevant for it in loaded.samples[59].retrieved] == [False] * MOST_DOCUMENTS + [True]


@pytest.mark.parametrize(
    ("alias", "text", "holds"),
    [
        ("art", "A party.", False),
        ("Röntgen", "by RO\u0308NTGEN,", True),
        ("May 18 , 2018", "on May 18, 2018", True),
        ("U.S.", "the US", False),
        ("*", "No star here.", False),
    ],
)
def test_relevance_by_dprs_rule(alias, text, holds):
    assert Answers([alias]).occur_in(text) == holds


values = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.text(max_size=20), st.lists
)


@given(st.lists(st.dictionaries(st.sampled_from("abc"), values, min_size=1), min_size=1))
def test_json_reads_the_same_in_every_layout(tmp_path_factory, records):
    file = tmp_path_factory.getbasetemp() / "layout.json"
    for text in (
        json.dumps(records, indent=1),
        json.dumps({"data": records}, indent=0),
        '{"data": [' + "\n,".join(map(json.dumps, records)) + "]}",
        "\n".join(map(json.dumps, records)),
        "\n".join(json.dumps(it, indent=2) for it in records),
    ):
        file.write_text(text)
        assert [row.record for row in read_rows(file, (), under="data")] == records


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_large_array_is_streamed(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr("ray_eval.data.files._STREAMED_BYTES", 0)
    records, file = [{"a": "Hà Nội", "b": [0.1, number]} for number in range(9999)], tmp_path / "a"
    file.write_text(json.dumps(records, ensure_ascii=False), encoding)
    assert [row.record for row in read_rows(file, ())] == records
    file.write_text(json.dumps(records)[:-9], encoding)
    assert next(read_rows(file, ())).record == records[0]
    with pytest.raises(InputError, match="line 1: not valid JSON"):
        list(read_rows(file, ()))
    records[5000] = {"a": float("inf"), "b": 10**24}
    file.write_text(json.dumps(records), encoding)
    assert [row.record for row in read_rows(file, ())] == records


@pytest.mark.parametrize(
    "text", ['[{"a": 1},\n{"a": 2}', '[{"a": 1},\n{"a', '[{"a": 1}\n{"a": 2}]']
)
def test_an_array_that_is_cut_short_or_broken_is_refused(text, tmp_path):
    (tmp_path / "a").write_text(text)
    with pytest.raises(InputError, match="line 2: not valid JSON"):
        list(read_rows(tmp_path / "a", ()))
