"""The standard suite: its data, the figures of published replies, and its job."""

import gzip
import json
import zipfile
from collections import Counter
from dataclasses import replace

import pytest
import yaml

import ray_eval
from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS, SUITES
from ray_eval.config.reading import read_job
from ray_eval.core.generation import Reply
from ray_eval.data.load import load
from ray_eval.plan.tasks import load_tasks
from ray_eval.report.tables import print_results
from ray_eval.scorers.grading import grade
from ray_eval.store import file_sha256, in_parallel
from tests.support import standard
from tests.support.jobs import ROOT, command, job, simulated, stored_samples, write_json_lines
from tests.support.own import definition, values
from tests.support.pages import chromium, opened
from tests.support.plugins import SOURCE, plugged
from tests.support.shared_cluster import ONE_GPU


@pytest.fixture
def mirror(real_data, tmp_path):
    return standard.mirror(real_data, tmp_path / "mirror")


def dataset_of(name, data):
    return load(BENCHMARKS[name], None, str(data), alone=False)


def rows_of(file):
    return [*map(json.loads, gzip.open(file) if file.suffix == ".gz" else file.open())]


@pytest.mark.parametrize(
    ("name", "rows", "first_id"),
    [
        ("math500", 500, "test/precalculus/807.json"),
        ("aime24", 30, "60"),
        ("aime25", 30, "I-1"),
        ("mmlu_pro", 12_032, "70"),
        ("gpqa_diamond", 8, "rec0"),
        ("humaneval", 164, "HumanEval/0"),
        ("mbpp", 500, "11"),
    ],
)
def test_every_gold_is_right(mirror, name, rows, first_id):
    dataset = dataset_of(name, mirror)
    benchmark, metric = dataset.benchmark, dataset.benchmark.metrics[0]

    def is_wrong(sample):
        reply = Reply(f"Final Answer:\n{benchmark.scorer.format_gold(sample)}", "stop")
        return not grade(benchmark, sample, [reply]).scores.get(metric.name)

    assert (len(dataset.samples), dataset.ids[0], metric.unit) == (rows, first_id, "percent")
    assert not any(in_parallel(is_wrong, dataset.samples, 1 if benchmark.scorer.can_vote else 2))


@pytest.mark.parametrize(
    ("name", "wrong"),
    # That solution has no box, and ends with its author's name, which ends in 2010.
    [("math500", []), ("aime24", ["60"]), ("aime25", [])],
)
def test_the_worked_solutions_are_right(real_data, name, wrong):
    dataset = dataset_of(name, real_data)
    solved = (it for it in dataset.samples if it.solution)
    grades = {it.id: grade(dataset.benchmark, it, [Reply(it.solution, "stop")]) for it in solved}
    assert [id_ for id_, it in grades.items() if not all(it.scores.values())] == wrong


def test_published_math500(real_data, reference, tmp_path):
    file, each = reference / "standard/math500/qwen25_math_1.5b.jsonl.gz", tmp_path / "each.jsonl"
    results = ray_eval.score("math500", file, column="response", data=real_data, samples=each)
    assert values(results) == {"symbolic_accuracy": pytest.approx(100 * 317 / 500)}
    pairs = zip(rows_of(each), rows_of(file), strict=True)
    # Math-Verify reads only boxes, and this reply ends in the right number with none.
    differing = [
        it["index"] for ours, it in pairs if all(ours["scores"].values()) != it["math_verify"]
    ]
    assert differing == [42]


def test_published_humaneval(real_data, reference, tmp_path):
    rows = rows_of(reference / "standard/humaneval/wizardcoder15b.jsonl.gz")
    raw = [it | {"output": it["all_code"].partition("### Response:")[2]} for it in rows]
    file, each = write_json_lines(tmp_path / "raw.jsonl", raw), tmp_path / "each.jsonl"
    for column in ("output", "completion"):
        results = ray_eval.score("humaneval", file, column=column, data=real_data, samples=each)
        assert values(results) == {"pass@1": pytest.approx(100 * 98 / 164)}
        verdicts = {it["id"]: bool(it["scores"]["pass@1"]) for it in rows_of(each)}
        assert verdicts == {it["task_id"]: it["passed"] for it in rows}


def test_published_mmlu_pro(reference, tmp_path):
    archive = reference / "standard/mmlu_pro/model_outputs_Meta-Llama-3-70B_5shots.zip"
    with zipfile.ZipFile(archive) as zipped:
        file = zipped.extract(zipped.namelist()[0], tmp_path)
    each = tmp_path / "each.jsonl"
    results = ray_eval.score("mmlu_pro", file, column="generated_text", data=file, samples=each)
    published = json.loads((tmp_path / file).read_text())
    changes = Counter(
        (theirs["pred"] is None, ours["prediction"] is None, ours["scores"]["accuracy"])
        for ours, theirs in zip(rows_of(each), published, strict=True)
        if ours["scores"]["accuracy"] != (theirs["pred"] == theirs["answer"])
    )
    # Six replies name several options, five pick one in other words, and one changes its mind.
    assert changes == {(False, True, 0): 6, (True, False, 1): 5, (False, False, 0): 1}
    assert round(values(results)["accuracy"] * 120.32) == 6258 - 6 + 5 - 1
    assert len({it.subset for it in results.results}) == 1 + 14


def test_published_aime_with_50_repeats(reference, tmp_path):
    published = json.loads(
        gzip.decompress((reference / "standard/aime/llama3b_rl_aime24.json.gz").read_bytes())
    )
    rows = [
        {"problem": it["question"], "answer": it["expected_answer"]}
        | {"output": [reply["full_model_response"] for reply in it["completions"]]}
        for it in published["categories"][0]["datasets"][0]["results"]
    ]

    def figures():
        file = write_json_lines(tmp_path / "aime.jsonl", rows)
        done = command("score", "aime24", file, "--data", file, "--repeats", 50, "--json")
        found = {it["metric"]: round(it["value"], 4) for it in json.loads(done.stdout)["results"]}
        return [found[name] for name in ("avg@50", "pass@8", "pass@32", "pass@50")]

    assert figures() == [2.4667, 12.023, 25.2887, 30]
    # One reply gives the right 809 as `809>`, which its authors count as wrong.
    for row in rows:
        row["output"] = [it.replace("809>", "-1") for it in row["output"]]
    assert figures() == [2.4, 11.6325, 25.0112, 30]


def test_mmlu_pros_examples_are_of_the_questions_category(real_data):
    spec = {"models": "m", "tasks": [{"benchmarks": ["mmlu_pro"], "shots": 5}]}
    [task] = load_tasks(read_job(spec), str(real_data), 280)
    categories = {it.problem.question: it.subset for it in task.view.shots.source.samples}
    examples = [(it.subset, shown) for it in task.view.samples for shown in it.problem.examples]
    assert (task.column, len({shown for _, shown in examples})) == ("mmlu_pro/cot/shots=5", 70)
    for subset, shown in examples:
        assert categories[shown.question] == subset
        assert "N/A" not in shown.options
        assert shown.reasoning[:3] not in ("", "A: ")


def test_gpqas_options_are_shuffled_alike_every_time(tmp_path):
    file = standard.gpqa(tmp_path / "gpqa_diamond.csv", rows=198)
    first, again = (load(BENCHMARKS["gpqa_diamond"], None, str(file)) for _ in range(2))
    assert first.samples == again.samples
    assert all(it.gold[4:].startswith("The zeton") for it in first.samples)
    letters = Counter(it.gold[1] for it in first.samples)
    assert (sorted(letters), min(letters.values()) > 30) == ([*"ABCD"], True)
    assert first.marks == ("custom_data",)


def test_gpqa_is_fetched_with_the_hubs_client(tmp_path, monkeypatch):
    file, asked = standard.gpqa(tmp_path / "copy.csv"), []
    benchmark = BENCHMARKS["gpqa_diamond"]
    [pinned] = benchmark.splits["test"].downloads

    def fetch(address):
        asked.append(address)
        if not asked[1:]:
            raise InputError("the hub refuses.")
        return file

    monkeypatch.setenv("RAY_EVAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("ray_eval.data.downloads.fetch_file", fetch)
    with pytest.raises(InputError, match=r"the hub refuses. Accept its terms .* HF_TOKEN"):
        ray_eval.pull_data(["gpqa_diamond"])
    with pytest.raises(ray_eval.InfrastructureError, match="is not the pinned file"):
        load(benchmark, None, None)
    source = [replace(pinned, sha256=file_sha256(file))]
    splits = {"test": replace(benchmark.splits["test"], source=source)}
    assert load(replace(benchmark, splits=splits), None, None).is_reference
    assert set(asked) == {pinned.url}


def test_a_report_has_gpqas_questions_only_if_asked(mirror, tmp_path):
    failing = simulated("b", args={"fail_on": "charge 3"})
    spec = job(simulated("a"), failing, benchmarks=["gpqa_diamond", "aime25"])
    run = ray_eval.run(spec, store=tmp_path, data=mirror, local=True).run
    with pytest.raises(InputError, match="Add --output"):
        ray_eval.write_report(run, confidential=True)
    assert (
        command("report", run, "--confidential", "--output", tmp_path / "all.html").returncode == 0
    )
    own, whole = ((tmp_path / it).read_text() for it in (f"{run}/report.html", "all.html"))
    for text in (standard.QUESTION.format(3), "The zeton", "simulated failure"):
        assert (text in own, text in whole) == (False, True)
    with chromium() as browser, opened(browser, f"{run}/report.html") as page:
        assert page.get_by_text("The samples of gpqa_diamond are left out").is_visible()
        assert page.locator(".card").count()
        page.locator("select[name=benchmark]").select_option("gpqa_diamond")
        page.locator(".card").first.wait_for(state="detached")


def test_users_own_definitions_keep_the_names_that_are_now_built_in(tmp_path):
    source = SOURCE.replace('"doubles"', '"standard"').replace('"near", "by"', '"json", "by"')
    spec = plugged(tmp_path, source.replace('name = "near"', 'name = "json"'))
    mine = definition(tmp_path, [{"question": "Say 4", "answer": "4"}], name="math500")
    spec["tasks"][0]["benchmarks"] = ["standard", mine]
    run = ray_eval.run(spec, store=tmp_path, local=True).run
    found = {(it.benchmark, it.metric): it.n for it in ray_eval.show(run).results if it.primary}
    assert found == {("standard", "near"): 4, ("math500", "exact_match"): 1}


def standard_job(model):
    return yaml.safe_load((ROOT / "jobs/standard.yaml").read_text()) | {"models": [model]}


@ONE_GPU
def test_the_job_runs_through_ray(mirror, tmp_path, capsys):
    spec = standard_job(simulated(args={"max_model_len": 4096}))
    results = ray_eval.run(spec, store=tmp_path, data=mirror, limit=30)
    primary = [it for it in results.results if it.primary and it.subset == "all"]
    assert results.complete
    assert {it.benchmark for it in primary} == set(SUITES["standard"])
    assert [(it.metric, it.n) for it in primary] == [
        *(("avg@16", 480), ("avg@16", 480), ("avg@4", 32), ("accuracy", 30)),
        *(("symbolic_accuracy", 30), ("pass@1", 30), ("pass@1", 30)),
        ("prompt_level_strict_acc", 30),
    ]
    print_results(results)
    header, _, row, end = capsys.readouterr().out.partition("Primary metrics\n")[2].splitlines()[:4]
    # IFEval is sampled here, and so has the mark off_protocol before its figure.
    assert (header.split()[1:], len(row.split()), end) == ([it.benchmark for it in primary], 10, "")
    # The simulated programs define nothing, so their errors show that they were run.
    errors = stored_samples(results.run).query("benchmark == 'mbpp' and status == 'ok'").error
    assert {it.partition(":")[0] for it in errors} == {"NameError"}


@pytest.mark.heavy
@pytest.mark.long
def test_a_slice_of_the_job_runs_on_vllm(mirror, hub_model, vllm_args, tmp_path):
    model = {"model": hub_model, "engine": "vllm", "gpus": 0, "sampling": {"max_tokens": 96}}
    spec = standard_job(model | {"engine_args": vllm_args | {"max_model_len": 4096}})
    results = ray_eval.run(spec, store=tmp_path, data=mirror, limit=1, local=True)
    samples = stored_samples(results.run)
    assert (results.complete, len(samples), samples.completion_tokens.min() > 0) == (True, 41, True)
    assert samples.query("benchmark == 'aime24'").reply.nunique() == 16
