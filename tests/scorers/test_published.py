"""Outputs that others have published, against the verdicts that they published with them."""

import csv
import gzip
import json
import re
from collections import defaultdict

import pytest

import ray_eval
from ray_eval.analysis.derived import shapley
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core.generation import Reply
from ray_eval.data.load import load
from ray_eval.scorers.grading import grade
from tests.support.jobs import write_json_lines

# The reply picks an option whose text is the gold's.
TWINS = {"124", "126"}


def read(path):
    text = (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode()
    return list(map(json.loads, text.splitlines())) if ".jsonl" in path.name else json.loads(text)


@pytest.fixture
def compare(tmp_path):
    """Gives how many `score` finds right, and the ids on which the published verdict differs."""

    def compare(name, data, outputs, **options):
        """`outputs` has each sample's reply and published verdict, by its id."""
        rows = [{"id": key, "output": text} for key, (text, _) in outputs.items()]
        file = write_json_lines(tmp_path / "outputs.jsonl", rows)
        results = ray_eval.score(name, file, data=data, **options)
        assert results.complete
        result, differing = results.results[-1], set()
        for sample in load(BENCHMARKS[name], None, str(data)).samples:
            if sample.id in outputs:
                text, verdict = outputs[sample.id]
                scores = grade(BENCHMARKS[name], sample, [Reply(text, "stop")]).scores
                differing |= {sample.id} if scores[result.metric] != verdict else set()
        return round(result.value * result.n / 100), differing

    return compare


@pytest.mark.parametrize(
    ("file", "published", "differing"),
    [
        ("aqua/non-cot", 113, TWINS),
        ("aqua/cot", 214, TWINS),
        ("aqua/AQUA_v1", 202, TWINS | {"193"}),
        ("gaokao/non-cot", 18, set()),
        ("gaokao/cot", 31, set()),
        # "The correct answer is:" and the right option, with no marker.
        ("gaokao/symbolicot", 32, {"28"}),
    ],
)
def test_the_comat_authors_runs(compare, real_data, reference, file, published, differing):
    rows = read(reference / f"comat/comat_authors/{file}.json")
    outputs = {str(n): (row["gpt_result"], row["is_correct"]) for n, row in enumerate(rows)}
    found = compare(file.partition("/")[0], real_data, outputs)
    assert found == (published + len(differing), differing)


def test_the_comat_authors_run_on_all_of_college_maths(compare, reference, tmp_path):
    rows = read(reference / "comat/comat_authors/mmlu/symbolicot.json")
    data = [{**row, "choices": row["options"], "answer": row["correct_answer"]} for row in rows]
    outputs = {str(n): (row["gpt_result"], row["is_correct"]) for n, row in enumerate(rows)}
    # Row 17 lacks a space: "Final Answer:C".
    assert compare("mmlu_redux", write_json_lines(tmp_path / "data", data), outputs) == (80, {"17"})


def test_a_students_run_on_the_kept_rows_of_college_maths(real_data, reference):
    results = ray_eval.score(
        "mmlu_redux",
        reference / "comat/coursework/comat_gpt_normal.json",
        data=real_data,
        column="model_result",
        subsets=["college_mathematics"],
    )
    exact, choice = results.results[:2]
    assert (exact.value, choice.value) == (0, pytest.approx(100 * 73 / 99))
    assert choice.counts["unparsed"] == 6


@pytest.mark.parametrize(
    ("log", "right", "differing"),
    [
        # Gained: "31 + 11 - 5 = 37" was read as 31. Lost: a list of eight numbers, twice.
        ("multiarith_zero_shot", 105, {"175", "342", "352"}),
        # Gained: results of sums, and numbers in words.
        ("multiarith_zero_shot_cot", 479, {"41", "51", "153", "175", "270", "404", "487"}),
        # Gained: twins. Lost: "A, B, C, D, or E" was read as A.
        ("aqua_zero_shot_cot", 86, {"126", "193", "217"}),
    ],
)
def test_zero_shot_cot_logs(compare, real_data, reference, log, right, differing):
    name, ids = log.partition("_")[0], defaultdict(list)
    for sample in load(BENCHMARKS[name], None, str(real_data)).samples:
        ids[sample.problem.question].append(sample.id)
    records = re.findall(
        r"\nQ: (.*?)(?: Answer Choices:.*?)?\nA: .*?\npred_before : (.*?)\npred_after : (.*?)\n"
        r".*?GT : (.*?)\n",
        (reference / f"comat/zero_shot_cot/{log}.log").read_text(),
        re.DOTALL,
    )
    outputs = {
        ids[asked.strip()].pop(): (said, found == gold) for asked, said, found, gold in records
    }
    assert compare(name, real_data, outputs) == (right, differing)


def open_ended(compare, path, cases):
    """`cases` are of a gold, a tolerance, a reply and its published verdict."""
    data = [{"question": "?", "final_answer": [gold], "error": error} for gold, error, *_ in cases]
    outputs = {str(number): case[2:] for number, case in enumerate(cases)}
    return compare("olympiadbench_en", write_json_lines(path / "data", data), outputs)


def test_the_authors_judge_on_aime(compare, reference, tmp_path):
    rows = read(reference / "comat/comat_authors/aime/cot_gpt_normal.json.gz")
    cases = [(row["correct_answer"], None, row["model_result"], row["is_correct"]) for row in rows]
    # The judge failed "025" for 25 and a boxed 8 for 8, and passed "p+q+r".
    assert open_ended(compare, tmp_path, cases) == (184, {"153", "419", "528"})


def test_qwens_math_replies(compare, reference, tmp_path):
    cases = [
        (row["answer"], None, *pair)
        for row in read(reference / "comat/qwen_math/math_cot_100.jsonl.gz")
        for pair in zip(row["response"], row["score"], strict=True)
    ]
    # The known false negatives: a time of day, and 10000 for 10{,}000.
    assert open_ended(compare, tmp_path, cases) == (737, {*map(str, range(24, 32)), "583"})


def test_olympiadbenchs_own_cases(compare, reference, tmp_path):
    cases = [
        (gold["GT"], case.get("precision"), f"Final Answer: {case['answer']}", case["equal"])
        for gold in read(reference / "comat/olympiadbench/scoring_examples.json")
        for case in gold["Ans"]
    ]
    assert (len(cases), open_ended(compare, tmp_path, cases)) == (36, (30, set()))


def own_scores(folder, scorer, rows):
    """Whether each row's reply is right, as `score` writes it."""
    data = write_json_lines(folder / "data.jsonl", rows)
    keys = {"path": str(data), "prompt": "{{ question }}", "gold": "gold", "scorer": scorer}
    (folder / "modern.yaml").write_text(json.dumps(keys))
    results = ray_eval.score(str(folder / "modern.yaml"), data, samples=folder / "samples.jsonl")
    assert "bad_gold" not in results.results[0].flags
    return [bool(it["scores"][results.results[0].metric]) for it in read(folder / "samples.jsonl")]


@pytest.mark.parametrize(
    ("file", "scorer", "right"),
    [
        ("math_level5_json_replies", "maths", 433),
        ("gsm8k_json_replies", "number", 1242),
        ("gaokao2023en", "maths", 270),
        ("minerva", "maths", 113),
        ("integration", "maths", 415),
    ],
)
def test_current_models_replies(reference, tmp_path, file, scorer, right):
    rows = [row for row in read(reference / f"modern/{file}.jsonl.gz") if row["gold"]]
    assert sum(own_scores(tmp_path, scorer, rows)) == right


def test_each_gold_of_math_equals_itself(reference, tmp_path):
    golds = read(reference / "modern/math_golds.jsonl.gz")
    rows = [it | {"question": "?", "output": rf"So $\boxed{{{it['gold']}}}$."} for it in golds]
    assert own_scores(tmp_path, "maths", rows) == [True] * 5000


def test_the_shapley_table(reference):
    verdicts = defaultdict(list)
    with (reference / "comat/coursework/evaluation_with_steps.csv").open() as file:
        for *present, right in list(csv.reader(file))[1:]:
            steps = frozenset(step for step, flag in enumerate(present, 1) if flag == "1")
            verdicts[steps].append(int(right))
    values = shapley({steps: sum(rows) / len(rows) for steps, rows in verdicts.items()})
    assert values == pytest.approx({1: 0.036253, 2: 0.040654, 3: 0.032403, 4: 0.019201}, abs=5e-7)
