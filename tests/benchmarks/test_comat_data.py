"""The suite's loaders, and what a job may do to a data set."""

import hashlib
import json
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS, SUITES
from ray_eval.benchmarks.aqua import AQUA
from ray_eval.benchmarks.gaokao import GAOKAO
from ray_eval.benchmarks.mgsm import MGSM
from ray_eval.benchmarks.mmlu_redux import MMLU_REDUX
from ray_eval.benchmarks.olympiadbench import OLYMPIADBENCH_ZH
from ray_eval.config.reading import read_job
from ray_eval.core.sample import unlabelled
from ray_eval.data.load import load
from ray_eval.data.options import IRRELEVANT, with_swapped_options
from ray_eval.plan.tasks import load_tasks
from tests.support.jobs import counts, job, write_json_lines

PHRASINGS = ["Final Answer: {}", "The answer is {}.", "So:\n\\boxed{{{}}}", "最终答案：**{}**。"]


def samples(benchmark, data):
    return {sample.id: sample for sample in load(benchmark, None, str(data)).samples}


@pytest.mark.parametrize("name", sorted({*SUITES["comat"], "mgsm"} - {"olympiadbench_zh"}))
def test_golds_phrased_as_replies_score_full_marks(real_data, tmp_path, name):
    golds = [sample.gold for sample in samples(BENCHMARKS[name], real_data).values()]
    rows = [{str(n): it.format(gold) for n, it in enumerate(PHRASINGS)} for gold in golds]
    file = write_json_lines(tmp_path / "golds.jsonl", rows)
    for column in rows[0]:
        results = ray_eval.score(name, file, data=real_data, column=column).results
        assert {result.value for result in results} == {100}


def test_olympiad_golds_are_told_from_one_another(real_data, tmp_path):
    golds = [it.gold for it in samples(BENCHMARKS["olympiadbench_en"], real_data).values()]
    kept = sorted({gold for gold in golds if not gold.strip("$").isdigit()})[::3]
    data = [{"question": "?", "final_answer": gold} for gold in kept]
    shifted = [{"prediction": gold} for gold in kept[1:] + kept[:1]]
    [result] = ray_eval.score(
        "olympiadbench_en",
        write_json_lines(tmp_path / "outputs", shifted),
        data=write_json_lines(tmp_path / "data", data),
    ).results
    assert (result.value, result.flags, result.marks) == (0, {}, ("custom_data", "no_judge"))


def test_oddities_of_the_real_files(real_data):
    aqua, gaokao, mgsm = (samples(it, real_data) for it in (AQUA, GAOKAO, MGSM))
    assert aqua["29"].problem.options[0] == "59"
    assert Counter(it.gold[1] for it in aqua.values()) == {
        "A": 63,
        "B": 58,
        "C": 46,
        "D": 53,
        "E": 34,
    }
    assert Counter(it.gold[1] for it in gaokao.values()) == {"A": 10, "B": 12, "C": 16, "D": 11}
    assert {len(it.problem.options) for it in gaokao.values()} == {4}
    assert not [it for it in gaokao.values() if "\nA" in it.problem.question]
    assert gaokao["6"].problem.options[0] == r"$\frac{1}{5}$"
    assert (mgsm["te/146"].gold, mgsm["te/146"].cluster) == ("2125", mgsm["zh/146"].cluster)
    assert samples(BENCHMARKS["olympiadbench_en"], real_data)["2592"].tolerance == (0.1,)


def test_mmlu_redux_is_scored_by_subject_and_pooled_without_its_faulty_rows(real_data, tmp_path):
    file = write_json_lines(tmp_path / "outputs.jsonl", [{"prediction": "A"}] * 400)
    results = ray_eval.score("mmlu_redux", file, data=real_data).results
    assert {it.subset: (it.n, counts(it)["excluded"]) for it in results} == {
        "all": (385, 15),
        "abstract_algebra": (90, 10),
        "college_mathematics": (99, 1),
        "elementary_mathematics": (97, 3),
        "high_school_mathematics": (99, 1),
    }


def test_indices_are_not_taken_for_options_texts(real_data, tmp_path):
    file = write_json_lines(tmp_path / "outputs.jsonl", [{"prediction": i % 4} for i in range(49)])
    with pytest.raises(InputError, match="seems to hold the options' indices"):
        ray_eval.score("gaokao", file, data=real_data)


def test_lists_survive_parquet_and_a_csv_written_from_it(real_data, tmp_path):
    pd.read_json(real_data / "aqua/test.json", lines=True).to_parquet(tmp_path / "copy.parquet")
    pd.read_parquet(tmp_path / "copy.parquet").to_csv(tmp_path / "copy.csv")
    for name in ("copy.parquet", "copy.csv"):
        assert load(AQUA, None, str(tmp_path / name)).is_reference


def test_one_file_or_the_folder_of_a_benchmark_with_several(real_data):
    assert load(MMLU_REDUX, None, str(real_data / "mmlu_redux")).is_reference
    assert next(iter(samples(MGSM, real_data / "mgsm/mgsm_de.tsv"))) == "de/0"


def test_text_without_a_header_may_have_quotes(tmp_path):
    (tmp_path / "rows").write_text('"Hi," she said. How many?\t2\n\n"A ""b"" c?"\t1,000\n')
    assert [(it.problem.question, it.gold) for it in samples(MGSM, tmp_path / "rows").values()] == [
        ('"Hi," she said. How many?', "2"),
        ('A "b" c?', "1000"),
    ]


def test_cells_as_a_spreadsheet_or_a_typist_leaves_them(tmp_path):
    rows = [
        "question,choices,answer,error_type",
        *(f"?,\"['a', 'b']\",{it}" for it in ("1.0,Ok.", "１,ＯＫ", "b,ok")),
    ]
    (tmp_path / "rows").write_text("\n".join(rows))
    assert [it.gold for it in samples(MMLU_REDUX, tmp_path / "rows").values()] == ["(B) b"] * 3


def test_labels_are_no_part_of_an_option(tmp_path):
    row = {"question": "?", "options": ["A. 1", "(B) 2", "C: 3", "D.C."], "correct": "a"}
    [sample] = samples(AQUA, write_json_lines(tmp_path / "rows", [row])).values()
    assert sample.problem.options == ("1", "2", "3", "D.C.")


def test_chinese_olympiadbench_in_its_documented_schema(tmp_path):
    """The rows are model-written: the real file has not been seen."""
    blank = dict.fromkeys(["context", "unit", "error", "image_1"])
    rows = [
        {"id": 0, "question": "求范围。", "final_answer": [r"$(0,2] \cup (3, \sqrt{11}]$"]},
        {"id": 4, "question": "求所有解。", "final_answer": ["$3 , 5$"], "error": ",1e-2"},
    ]
    (tmp_path / "olympiadbench_zh").mkdir()
    file = tmp_path / "olympiadbench_zh/OE_TO_maths_zh_COMP.parquet"
    pd.DataFrame([blank | row for row in rows]).to_parquet(file)
    outputs = [r"最终答案：$(3，\sqrt{11}]∪(0，2]$。", "所以，答案是 5.005 或 3。"]
    predictions = write_json_lines(tmp_path / "outputs", [{"output": it} for it in outputs])
    [result] = ray_eval.score("olympiadbench_zh", predictions, data=tmp_path).results
    assert (result.value, result.marks) == (100, ("custom_data", "no_judge"))

    split = OLYMPIADBENCH_ZH.splits["test"]
    pin = replace(split.source[0], sha256=hashlib.sha256(file.read_bytes()).hexdigest())
    pinned = replace(OLYMPIADBENCH_ZH, splits={"test": replace(split, source=(pin,))})
    assert load(pinned, None, str(tmp_path)).is_reference


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("aqua", {"options": ["A)1", "B)2"], "correct": "C"}, "names none of the 2 options"),
        ("aqua", {"options": "A)1, B)2", "correct": "A"}, r"1 option\(s\) found"),
        ("mmlu_redux", {"choices": ["1", " "], "answer": 0}, "none empty"),
        ("mmlu_redux", {"choices": ["1", "2"], "answer": 0, "error_type": "expert"}, "every row"),
        ("gaokao", {"answer": ["A"]}, "has no options"),
        ("multiarith", {"lSolutions": [1, 2]}, "is not one number"),
        ("olympiadbench_en", {"final_answer": []}, "'final_answer' is empty"),
        ("olympiadbench_en", {"final_answer": ["1"], "error": "small"}, "Write it as 1e-3"),
        ("olympiadbench_en", {"final_answer": ["1"], "error": "0,1"}, "which is ambiguous"),
    ],
)
def test_bad_rows_are_named(tmp_path, name, row, message):
    (tmp_path / "rows").write_text(json.dumps({"question": "Why?", **row}))
    with pytest.raises(InputError, match=message):
        samples(BENCHMARKS[name], tmp_path / "rows")


@pytest.mark.parametrize("benchmark", [AQUA, MMLU_REDUX, GAOKAO], ids=lambda it: it.name)
def test_swapping_adds_an_option_and_moves_the_gold_with_its_own(real_data, benchmark):
    plain = load(benchmark, None, str(real_data))
    swapped, again, other = (with_swapped_options(plain, seed) for seed in (0, 0, 1))
    assert swapped.samples == again.samples != other.samples
    assert (swapped.label, swapped.marks) == (f"{benchmark.name}(swap_seed=0)", ())
    for before, after in zip(plain.samples, swapped.samples, strict=True):
        [added] = (Counter(after.problem.options) - Counter(before.problem.options)).elements()
        index, text = unlabelled(after.gold)
        assert added in IRRELEVANT
        assert after.problem.options[index] == text == unlabelled(before.gold)[1]
    letters = Counter(sample.gold[1] for sample in swapped.samples)
    assert len(letters) == len(swapped.samples[0].problem.options)


def test_swapping_leaves_options_that_cite_others_their_meaning(real_data):
    plain = load(MMLU_REDUX, None, str(real_data))
    before = {it.id: it.problem.options for it in plain.samples}
    after = {it.id: it.problem.options for it in with_swapped_options(plain, 0).samples}
    for name in ("college_mathematics/28", "college_mathematics/57"):
        assert after[name][:4] == before[name]
    assert after["college_mathematics/79"][-1] == "None of the above."


@pytest.mark.parametrize(
    ("benchmark", "message"),
    [
        ({"name": "demo", "swap_seed": 0}, "no options to move"),
        ({"name": "mgsm", "subsets": ["zh", "vi"]}, "unknown subset 'vi'. Choose from: bn, de"),
        ({"name": "comat", "swap_seed": 0}, "a suite takes no keys"),
    ],
)
def test_bad_benchmark_options(real_data, benchmark, message):
    with pytest.raises(InputError, match=message):
        load_tasks(read_job(job(benchmarks=[benchmark])), str(real_data), None)


def test_one_message_names_all_missing_data_and_how_to_run_the_rest(tmp_path):
    with pytest.raises(InputError) as raised:
        load_tasks(read_job(job(benchmarks=["aqua", "demo", "gaokao"])), str(tmp_path), None)
    first, second, way_on = str(raised.value).splitlines()
    assert ("aqua/test.json" in first, "data pull gaokao" in second) == (True, True)
    assert way_on == "To run the rest, add 'tasks.0.benchmarks=[demo]'."
