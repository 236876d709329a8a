"""Plug-ins that are written on `Benchmark`, `Scorer` and `Metric`, as the built-in ones are."""

import hashlib
import json

import pytest

import ray_eval
from perf.stores import job_of, scripted_run
from ray_eval import InputError, Reply
from ray_eval.analysis.ranking import standings_of
from tests.support.jobs import job, simulated, stored_samples
from tests.support.own import definition, values
from tests.support.pages import chromium, opened
from tests.support.servers import http_server
from tests.support.shared_cluster import on_both_executors

SCORER = """
from ray_eval import Metric, Scorer
from ray_eval.scorers import TokenF1, rubric_prompt

class Errors(TokenF1):
    name = "errors"
    metrics = [
        Metric("wer", "errors / words", lower_is_better=True),
        Metric("rude", right_or_wrong=True, lower_is_better=True),
    ]
    columns = ["Banned word"]

    def score(self, prediction, sample):
        said, gold = (prediction or "").split(), sample.gold.split()
        errors = sum(it not in said for it in gold) + sum(it not in gold for it in said)
        rude = sample.columns["Banned word"] in said
        return {"errors": errors, "words": len(gold), "rude": rude}

class Graded(Scorer):
    name = "graded"
    metrics = [Metric("passed", right_or_wrong=True, judged=True)]
    columns = ["Banned word"]

    def parse(self, reply, problem):
        return reply.text

    def score(self, prediction, sample):
        return {}

    def judge_prompt(self, response, sample):
        return rubric_prompt(f"It avoids {sample.columns['Banned word']}.", response, sample)
"""
BENCHMARK = """
import json
from pathlib import Path
from ray_eval import Benchmark, Download, Metric, Problem, Sample, Split
from ray_eval.scorers import Number

class Near(Number):
    metrics = [Metric("near", right_or_wrong=True)]

    def score(self, prediction, sample):
        return {{"near": prediction is not None and abs(int(prediction) - int(sample.gold)) < 2}}

def load(path, subset):
    for number in json.loads(path.read_text()):
        problem = Problem(f"Double {{number}}.", "Do the sum.", Near.answer_format)
        yield Sample(str(number), problem, str(2 * number))

DOUBLES = Benchmark(
    name="doubles",
    splits={{
        "test": Split([Download("doubles/test.json", "{url}/test.json", "{sha256}")]),
        "train": Split(Path(__file__).with_name("train.json")),
    }},
    load=load,
    scorer=Near(),
)
"""
ROWS = [
    {"question": f"Say {n}.", "answer": "a b c" if n % 2 else "a", "Banned word": "drat"}
    for n in range(60)
]


@pytest.fixture
def spec(tmp_path):
    def spec(source=SCORER, scorer="errors", rows=ROWS, models=("m",)):
        (tmp_path / "mine.py").write_text(source)
        tasks = [{"benchmarks": [definition(tmp_path, rows, scorer=scorer)]}]
        return job_of(models, tasks) | {"plugins": [str(tmp_path / "mine.py")]}

    return spec


def test_a_corpus_level_metric_that_is_better_lower_gates_without_its_code(spec, tmp_path):
    extra = {"base": "x", "worse": "x y z drat", "better": ""}

    def answer(cell, sample):
        return Reply(f"Final Answer: {sample.gold} {extra[cell.name.model]}", "stop")

    run = scripted_run(spec(models=extra), answer, tmp_path / "store", "r")
    (tmp_path / "mine.py").unlink()
    results = {(it.model, it.metric): it for it in ray_eval.show(run).results}
    # The mean of each sample's own rate would be 66.7.
    assert results["base", "wer"].value == 50
    assert results["worse", "wer"].ci_low < 200 == results["worse", "wer"].value
    assert results["worse", "wer"].ci_high > 200
    assert results["worse", "rude"].value == 100

    gate = ray_eval.gate(f"{run}@base", run)
    assert gate.verdicts == {"worse": "regression", "better": "pass"}
    assert "wer is 150 points above base's" in gate.regressions[0]
    worse, better = (it for it in gate.comparisons if it.primary)
    assert (worse.base, worse.candidate, worse.delta, worse.lost) == (50, 200, 150, 60)
    assert worse.ci_low < 150 < worse.ci_high
    assert sum(worse.causes.values()) == pytest.approx(150)
    assert (better.verdict, better.delta, better.gained) == ("improvement", -50, 60)
    assert ray_eval.gate(f"{run}@base", run, policy={"tolerance": 60}).verdict == "regression"
    ranked = standings_of(ray_eval.show(run).headlines)
    assert [it.model for it in ranked] == ["better", "base", "worse"]


def test_a_column_that_the_scorer_reads_is_scored_again_and_never_shown(spec, tmp_path):
    def run(banned):
        rows = [row | {"Banned word": banned} for row in ROWS[:2]]
        models = {"models": [simulated(args={"reply": "Final Answer: a"})]}
        return ray_eval.run(spec(rows=rows) | models, store=tmp_path / "store", local=True)

    first, second = run("drat"), run("a")
    assert (values(first)["rude"], values(second)["rude"]) == (0, 100)
    assert stored_samples(second.run).cached.all()
    assert "drat" not in str(stored_samples(first.run).calls.tolist())


def test_a_scorer_asks_the_judge_in_its_own_words(spec, tmp_path):
    judged = spec(scorer="graded", rows=ROWS[:2]) | {"judge": simulated("j", args={"reply": "1"})}
    options = {"store": tmp_path / "store", "local": True}
    assert "It avoids drat." in ray_eval.dry_run(judged, **options).judge_prompt
    assert values(ray_eval.run(judged, **options)) == {"passed": 100}


@on_both_executors
def test_a_benchmark_with_splits_and_a_pinned_file(local, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_EVAL_CACHE", str(tmp_path / "cache"))
    content = json.dumps([1, 2, 3, 4]).encode()
    (tmp_path / "train.json").write_text("[10, 20]")
    with http_server(lambda request: (200, content)) as url:
        source = BENCHMARK.format(url=url, sha256=hashlib.sha256(content).hexdigest())
        (tmp_path / "mine.py").write_text(source)
        spec = job(
            simulated(args={"reply": "Final Answer: 3"}),
            benchmarks=["doubles"],
            plugins=[str(tmp_path / "mine.py")],
        )
        spec["tasks"][0]["shots"] = 2
        results = ray_eval.run(spec, store=tmp_path / "store", local=local)
    assert (values(results), results.results[0].marks) == ({"near": 50}, ("simulated",))
    assert "Double 20." in str(stored_samples(results.run).calls[0])
    rescored = ray_eval.rescore(results.run, local=True)
    assert [it.delta for it in ray_eval.compare(results.run, rescored.run).comparisons] == [0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"errors / words"', '"max(errors)"', "formula may hold only"),
        ('"errors / words"', '"errors /"', "formula may hold only"),
        ('"errors / words"', "lambda sums: 0", "needs `metrics` such as"),
        ("judged=True", "judged=True, lower_is_better=True", "cannot be better when lower"),
        ('Metric("rude"', 'Metric("wer"', "a name of its own"),
        ("def judge_prompt", "def other", "must then define `judge_prompt`"),
        ('columns = ["Banned word"]', 'columns = ["Baned word"]', "Did you mean 'banned_word'"),
    ],
)
def test_a_mistake_in_a_scorer_is_refused_before_the_run(spec, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        ray_eval.dry_run(spec(SCORER.replace(old, new)), store=tmp_path / "store", local=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"words": len', '"word": len', "must return a dictionary with 'words'"),
        ('"errors": errors', '"errors": float("nan")', "'errors' is nan"),
        ('"rude": rude', '"rude": 2', "must be True or False"),
    ],
)
def test_scores_that_would_spoil_a_metric_make_an_error(spec, tmp_path, old, new, message):
    broken = spec(SCORER.replace(old, new), rows=ROWS[:2])
    results = ray_eval.run(broken, store=tmp_path / "store", local=True)
    assert message in results.failures[0]


LOCAL = """
from pathlib import Path
from ray_eval import Benchmark, Download, Metric, Problem, Sample, Split
from ray_eval.scorers import Choice, Labels

def load(path, subset):
    problem = Problem("Good?", "", "", options=["a", "b"])
    return [Sample(str(n), problem, "pos") for n in (0, 1)]

MINE = Benchmark(
    name="mine",
    splits={"test": Split(Path(__file__))},
    load=load,
    scorer=Labels(labels=["pos", "neg"]),
)
"""


def run_local(source, folder):
    (folder / "mine.py").write_text(source)
    model = simulated(args={"reply": "Final Answer: pos"})
    spec = job(model, benchmarks=["mine"], plugins=[str(folder / "mine.py")])
    return ray_eval.run(spec, store=folder / "store", local=True)


def test_a_built_in_scorer_serves_a_plug_ins_benchmark(tmp_path):
    assert values(run_local(LOCAL, tmp_path)) == {"accuracy": 100, "macro_f1": 100}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Path(__file__)", "__file__", "needs `splits` such as"),
        ("Path(__file__)", '[Download("a", "http://127.0.0.1/a")]', "url, sha256"),
        ('"pos") for', '"pos", cluster=n) for', "sample '0', cluster: should be a valid string"),
        ('"pos") for', '"pos", "all") for', "the subset `all`"),
        ('"pos") for', '"A") for', None),
    ],
)
def test_a_mistake_in_a_benchmark_is_refused_before_the_run(tmp_path, old, new, message):
    source = LOCAL.replace(old, new)
    if not message:
        source = source.replace('Labels(labels=["pos", "neg"])', "Choice()")
    with pytest.raises(InputError, match=message or "the gold 'A' is not in the form"):
        run_local(source, tmp_path)


def test_the_report_shows_a_rise_in_errors_as_a_loss(spec, tmp_path):
    def answer(cell, sample):
        return Reply(f"Final Answer: {sample.gold}{' x' * (cell.name.model == 'worse')}", "stop")

    run = scripted_run(spec(models=["base", "worse"]), answer, tmp_path / "store", "r")
    with chromium() as browser, opened(browser, ray_eval.write_report(run)) as page:
        links = page.locator("a[href*=flip]").evaluate_all("all => all.map(it => it.outerHTML)")
        assert {"flip=gained" in it for it in links} == {False}
        assert any("flip=lost" in it for it in links)
        assert "wer (lower is better)" in page.locator("body").inner_text()
        chart = page.locator("#changes svg").first
        zero = chart.locator("[aria-label=rule] line").first.get_attribute("x1")
        assert float(chart.locator("circle").first.get_attribute("cx")) < float(zero)
