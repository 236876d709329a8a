"""The gate's verdicts, its policy, its files, and which checkpoints a job's gate looks at."""

import json
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

import ray_eval
from perf.outcomes import Design, counts_of, pairs_of
from perf.stores import guesser, job_of, scripted_run
from ray_eval import InfrastructureError, InputError
from ray_eval.analysis.comparing import with_verdicts
from ray_eval.analysis.measuring import measure
from ray_eval.config.reading import read_job
from ray_eval.config.sections import read_policy
from ray_eval.core.generation import Reply
from ray_eval.core.results import Policy
from ray_eval.runner.gate import Gating, gate_job
from ray_eval.runner.preflight import preflight
from ray_eval.store import open_store
from ray_eval.store.runs import Run, write_manifest
from tests.support.jobs import command, job, simulated, stored_json, sums
from tests.support.scripted import play

MODELS = {
    "base": {"wrong": range(200)},
    "same": {"wrong": range(6, 208)},
    "better": {},
    "worse": {"wrong": range(220)},
    "flaky": {"wrong": range(200), "error": [500]},
    "both": {"wrong": range(220), "error": [500]},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return play(tmp_path_factory.mktemp("gate"), "r", MODELS)


def verdict(run, model, **policy):
    return ray_eval.gate(f"{run}@base", f"{run}@{model}", policy=policy).verdict


@pytest.mark.parametrize(
    ("model", "code"), [("same", 0), ("better", 0), ("worse", 1), ("flaky", 3), ("both", 1)]
)
def test_exit_codes(run, model, code):
    done = command("gate", f"{run}@base", f"{run}@{model}", "--json")
    assert done.returncode == code
    assert json.loads(done.stdout)["comparisons"][0]["model"] == model


def test_each_candidate_has_a_verdict(run):
    found = ray_eval.gate(f"{run}@base", run)
    assert found.verdicts == {
        "same": "pass",
        "better": "pass",
        "worse": "regression",
        "flaky": "inconclusive",
        "both": "regression",
    }


def test_a_policy_bears_drops_and_missing_rows(run):
    assert verdict(run, "worse", tolerance=2) == "pass"
    assert verdict(run, "worse", tolerance=1.9) == "regression"
    assert verdict(run, "worse", tolerance={"comat": 2}) == "pass"
    assert verdict(run, "worse", tolerance={"gsm8k": 1, "comat": 5, "default": 5}) == "regression"
    assert verdict(run, "worse", level=1e-7) == "pass"
    assert verdict(run, "flaky", missing_rows=1) == "pass"
    assert verdict(run, "same", required=["gsm8k", "aqua"]) == "inconclusive"


def test_a_tolerance_is_in_points_whatever_the_unit(real_data, tmp_path):
    def answer(cell, sample):
        fails = cell.name.model == "new" and sample.id.endswith("0")
        return Reply(
            f"Final Answer: {'qq' if fails else cell.benchmark.scorer.format_gold(sample)}", "stop"
        )

    job = job_of(["base", "new"], [{"benchmarks": "webq"}])
    run = scripted_run(job, answer, tmp_path, "r", data=real_data, limit=300)
    assert [verdict(run, "new", tolerance=it) for it in (5, 15)] == ["regression", "pass"]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"tolerence": 1}, "Did you mean 'tolerance'"),
        ({"tolerance": {"gsm8": 1}}, "Did you mean 'gsm8k'"),
        ({"tolerance": -1}, "greater than or equal to 0"),
        ({"level": 5}, "level: should be less than"),
        ({"correction": "bonferroni"}, "Choose from: bh, holm"),
        ({"required": "aqa"}, "Did you mean 'aqua'"),
    ],
)
def test_a_mistake_in_a_policy(policy, message):
    with pytest.raises(InputError, match=message):
        read_policy(policy)


def test_a_policy_file_as_windows_saves_it(tmp_path):
    text = "level: 1e-2\r\ntolerance: {gsm8k: 1.50}\r\nrequired: gsm8k\r\nmissing_rows: 2\r\n"
    (tmp_path / "policy.yaml").write_bytes(text.encode("utf-16"))
    assert read_policy(tmp_path / "policy.yaml") == Policy(
        level=0.01, tolerance={"gsm8k": 1.5}, required=("gsm8k",), missing_rows=2
    )


METHODS = ["direct", "cot", "comat"]


def test_a_small_drop_in_many_cells_is_caught(tmp_path):
    spread = {
        ("new", method): {"wrong": range(5 * i, 5 * i + 5)} for i, method in enumerate(METHODS)
    }
    alike = {"wrong": range(5)}
    run = play(tmp_path, "r", {"base": {}, **spread, "alike": alike}, rows=200, methods=METHODS)
    found = ray_eval.gate(f"{run}@base", f"{run}@new")
    assert {it.verdict for it in found.comparisons} == {"not_significant"}
    assert found.regressions == (
        "new/overall: mean is 2.5 points below base's (adjusted p = 6.1e-05)",
    )
    assert verdict(run, "new", tolerance=3) == "pass"
    assert verdict(run, "new", tolerance={"default": 3, "overall": 2}) == "regression"
    # Five questions that fail under every method are five observations, not fifteen.
    assert verdict(run, "alike") == "pass"


def concluded(*flips, gating=True, **policy):
    """For cells of 1,000 rows, each given as the rows that it loses and gains."""
    measured = []
    for number, (lost, gained) in enumerate(flips):
        design = Design(1000, lost=lost / 1000, gained=gained / 1000)
        rows = np.arange(1000)
        counts = counts_of(design, (rows + 0.5) / 1000, rows + 1000 * number, None)
        measured += measure(pairs_of(design, counts, f"b{number}"), subsets=False)
    return with_verdicts(measured, Policy(**policy), gating=gating)


def test_one_benchmarks_tolerance_is_not_lent_to_the_others():
    def overall(first):
        return concluded(first, *[(30, 20)] * 9, tolerance={"b0": 20})[1][0].verdict

    assert overall((20, 20)) == overall((150, 20)) == "regression"
    assert concluded((150, 20), (20, 20), tolerance={"b0": 20})[1][0].verdict == "tolerated"


def test_gains_elsewhere_do_not_make_a_drop_significant():
    def first(*others, **options):
        return concluded((40, 20), *others * 9, **options)[0][0]

    assert first((0, 100), correction="bh", gating=False).verdict == "regression"
    assert first((0, 100), correction="bh").verdict == "not_significant"
    assert first((40, 20), correction="bh").verdict == "regression"
    assert first((40, 20)).verdict == "not_significant"
    assert first((40, 20)).detectable_drop > 1.2 * first().detectable_drop


def test_what_is_not_compared_must_still_be_there_and_scored(tmp_path):
    base = play(tmp_path, "base", {"a": {}, "b": {}}, rows=20)
    models = {"a": {}, ("a", "direct"): {"error": [1]}}
    assert ray_eval.gate(base, play(tmp_path, "r", models, rows=20, methods=METHODS)).doubts == (
        "a/gsm8k/direct: 1 sample(s) unscored",
        "the base has models that were not run: b",
    )


def test_a_cell_that_the_candidate_lacks(tmp_path):
    both = {"tasks": [{"benchmarks": ["gsm8k", "demo"]}]}
    (tmp_path / "data/gsm8k").mkdir(parents=True)
    narrow = play(tmp_path, "narrow", {"m": {}}, rows=20)
    (tmp_path / "data/gsm8k/test.jsonl").write_bytes((tmp_path / "sums.jsonl").read_bytes())
    wide = play(tmp_path, "wide", {"m": {}}, keys=both, data=tmp_path / "data")
    assert "were not run: m/demo/cot" in ray_eval.gate(wide, narrow).doubts[0]
    assert ray_eval.gate(wide, narrow, policy={"required": "gsm8k"}).verdict == "pass"
    assert ray_eval.gate(narrow, wide).verdict == "pass"
    other = play(tmp_path, "other", {"m": {}}, rows=20, methods=["direct"])
    assert command("gate", narrow, other).returncode == 3


@pytest.mark.parametrize("fault", ["damaged", "missing"])
def test_a_night_that_cannot_be_read_does_not_pass_on_the_night_before(tmp_path, fault):
    base, store = play(tmp_path, "base", {"m": {}}, rows=20), tmp_path / "store"
    play(tmp_path, "monday", {"m": {}}, rows=20)
    play(tmp_path, "tuesday", {"m": {"wrong": range(20)}}, rows=20)
    record = store / "runs/tuesday/run.json"
    record.write_text("{")
    if fault == "missing":
        record.unlink()
    with pytest.raises(InfrastructureError, match=f"tuesday/run.json is {fault}. Restore it, or"):
        ray_eval.gate(base, store / "latest")
    assert ray_eval.gate(base, store / "runs/monday").verdict == "pass"
    record.parent.rename(tmp_path / "tuesday")
    assert ray_eval.gate(base, store / "latest").verdict == "pass"


def test_a_night_that_failed_does_not_pass_on_the_night_before(tmp_path):
    base, store = play(tmp_path, "base", {"m": {}}, rows=20), tmp_path / "store"
    play(tmp_path, "monday", {"m": {}}, rows=20)
    assert ray_eval.gate(base, store / "latest").verdict == "pass"
    tuesday = play(tmp_path, "tuesday", {"m": {"error": [0]}}, rows=20)
    assert "1 sample(s) missing" in ray_eval.gate(base, store / "latest").doubts[0]
    assert ray_eval.gate(base, store / "latest", policy={"missing_rows": 1}).candidate == tuesday
    record = stored_json(tuesday, "run.json") | {"state": "running"}
    (store / "runs/tuesday/run.json").write_text(json.dumps(record))
    done = command("gate", base, tuesday, "--markdown", tmp_path / "pr.md")
    assert (done.returncode, "is still running" in done.stdout) == (3, True)
    assert (tmp_path / "pr.md").read_text().startswith("## Gate: inconclusive")
    assert ray_eval.gate(store / "runs/monday", store / "latest").verdict == "inconclusive"
    assert (
        preflight(
            read_job(job(benchmarks=["gsm8k"], gate=f"{store}/latest")),
            tmp_path / "sums.jsonl",
            "monday",
            None,
        )
        .inputs.result()
        .gating.baseline.run.id
        == "base"
    )


def test_names_stay_text_in_markdown_and_junit(tmp_path, bucket):
    name = "<img src=x> | *a* [b](c) @all `d` &amp; \x07"
    run = play(tmp_path, "r", {"base": {}, name: MODELS["both"], "ok": {"error": [1]}}, rows=600)
    ray_eval.gate(f"{run}@base", run, markdown=tmp_path / "pr/gate.md", junit=f"{bucket}/gate.xml")

    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "pr/gate.md").read_text())
    tree = ElementTree.fromstring(f"<body>{page}</body>")
    assert "".join(tree.find(".//td").itertext()) == f"{name[:-1]}\\x07 vs base"
    assert not {"img", "em", "a"} & {it.tag for it in tree.iter()}
    assert "@<!---->all" in page

    suite = ElementTree.fromstring(open_store(bucket).get("gate.xml"))[0]
    assert [suite.get(it) for it in ("tests", "failures", "errors")] == ["3", "1", "2"]
    assert suite[0].get("classname") == f"{name[:-1]}\\x07"


def test_a_job_gates_the_newest_checkpoint_and_those_without_a_verdict(tmp_path):
    def night(run_id, steps, rows=30):
        record = stored_json(play(tmp_path, run_id, {"base": {}, **steps}, rows=rows), "run.json")
        run = Run(open_store(str(tmp_path / "store")), run_id)
        write_manifest(run, record | {"series": [list(steps)]})
        found = gate_job(run, Gating(Policy(), "base"))
        assert ray_eval.show(run.uri).gate == found
        return found.verdicts

    bad = {"wrong": range(15)}
    assert night("1", {"s1": bad, "s2": {"error": [0]}}) == {
        "s1": "regression",
        "s2": "inconclusive",
    }
    steps = {"s1": bad, "s2": {}, "s3": bad, "s4": {}}
    assert night("2", steps) == {"s2": "pass", "s3": "regression", "s4": "pass"}
    assert night("again", steps) == {"s2": "pass", "s3": "regression", "s4": "pass"}
    assert night("3", steps | {"s5": {}}) == {"s5": "pass"}
    assert list(night("wider", steps | {"s6": {}}, rows=40)) == [*steps, "s6"]


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("bsae", "Did you mean 'base'"),
        ({"baseline": "base", "required": "aqua"}, "required has aqua, and no task does"),
        ("{store}/runs/absent@base", "unknown run 'absent'.* For a first run, add gate=null"),
        ("{store}/runs/r@base", "none of the job's cells, such as demo/cot"),
        ("{store}/runs/r", "none named new. Pick one"),
    ],
)
def test_a_jobs_gate_is_checked_before_the_run(gate, message, run):
    gate = gate.format(store=run.removesuffix("/runs/r")) if isinstance(gate, str) else gate
    with pytest.raises(InputError, match=message):
        preflight(read_job(job(simulated("base"), simulated("new"), gate=gate)), None, None, None)


def test_a_gate_that_fails_leaves_no_earlier_pass_in_its_files(tmp_path):
    run, page = play(tmp_path, "r", {"base": {}, "same": {}}, rows=20), tmp_path / "gate.md"
    assert ray_eval.gate(f"{run}@base", run, markdown=page).verdict == "pass"
    with pytest.raises(ray_eval.InputError):
        ray_eval.gate(f"{run}@gone", run, markdown=page)
    assert page.read_text().startswith("## Gate: inconclusive")


def test_show_says_when_latest_is_not_the_newest(tmp_path, capsys):
    play(tmp_path, "monday", {"base": {}}, rows=20)
    play(tmp_path, "tuesday", {"base": {"error": [1]}}, rows=20)
    assert ray_eval.show(tmp_path / "store/latest").run.endswith("monday")
    assert "runs/tuesday is not complete" in capsys.readouterr().err


def test_a_run_that_is_deleted_from_s3_is_gone(bucket):
    for run_id in ("monday", "tuesday"):
        scripted_run(
            job_of(["m"], [{"benchmarks": ["demo"]}]), guesser(lambda _: 1), bucket, run_id
        )
    store = open_store(bucket)
    for entry in store.files("runs/tuesday"):
        store.delete(entry.key)
    assert ray_eval.show(f"{bucket}/latest").run.endswith("monday")


TRUNCATED = {"truncated": range(1000)}


@pytest.mark.parametrize(
    ("base", "new", "rows", "cause"),
    [
        (TRUNCATED, TRUNCATED, 100, "the base has no answer for 100 of 100 samples"),
        (TRUNCATED, {"wrong": range(100)}, 100, "the base has no answer for 100 of 100 samples"),
        ({}, {"wrong": range(5)}, 5, "5 sample(s) are too few to show any drop"),
        ({"wrong": range(5, 12)}, {"wrong": range(12)}, 12, "too few to show any drop"),
    ],
)
def test_a_gate_in_which_no_drop_could_show_is_inconclusive(tmp_path, base, new, rows, cause):
    run = play(tmp_path, "r", {"base": base, "new": new}, rows=rows)
    policy = {"tolerance": 1}
    found = ray_eval.gate(f"{run}@base", run, policy=policy, junit=tmp_path / "gate.xml")
    assert (found.verdict, cause in found.doubts[0]) == ("inconclusive", True)
    [case] = ElementTree.parse(tmp_path / "gate.xml").iter("testcase")
    assert cause in case.find("error").get("message")


def test_what_does_pass_though_little_could_drop(tmp_path):
    hard = {"wrong": range(2, 100)}
    run = play(tmp_path, "hard", {"base": hard, "new": hard}, rows=100)
    assert verdict(run, "new") == "pass"
    run = play(tmp_path, "mended", {"base": TRUNCATED, "new": {}}, rows=100)
    assert verdict(run, "new") == "pass"

    tasks = [{"benchmarks": "gsm8k"}, {"benchmarks": "demo"}]
    (tmp_path / "data/gsm8k").mkdir(parents=True)
    (tmp_path / "sums.jsonl").rename(tmp_path / "data/gsm8k/test.jsonl")
    run = play(
        tmp_path, "r", {"base": {}, "new": {}}, keys={"tasks": tasks}, data=tmp_path / "data"
    )
    assert [verdict(run, "new"), verdict(run, "new", required="gsm8k")] == ["inconclusive", "pass"]


def test_every_cell_in_which_many_samples_have_no_answer_is_named(tmp_path):
    models = {f"m{n}": {"truncated": range(2), "unparsed": [9]} for n in range(25)}
    run = play(tmp_path, "r", {"base": {"too_long": range(2)}, **models}, rows=40)
    ray_eval.gate(f"{run}@base", run, markdown=tmp_path / "gate.md")
    lines = [it for it in (tmp_path / "gate.md").read_text().splitlines() if it.endswith(" of 40")]
    assert lines == [f"- {it}/gsm8k/cot: 1 unparsed, 2 truncated, of 40" for it in models]


def test_pass_at_1_gates_and_other_drops_are_named(tmp_path):
    calls = Counter()

    def answer(cell, sample):
        """Of five replies, the base gets four right, and the others three. Every vote is right."""
        turn = calls[cell.name, sample.id] = calls[cell.name, sample.id] + 1
        is_right = turn <= (4 if cell.name.model == "base" else 3)
        return Reply(f"Final Answer: {sample.gold if is_right else -turn}", "stop")

    def gated(pass_at, **policy):
        calls.clear()
        method = {"name": "self_consistency", "samples": 5, "pass_at": pass_at}
        job = job_of(["base", "new"], [{"benchmarks": "gsm8k", "methods": [method]}])
        run = scripted_run(job, answer, tmp_path, str(pass_at), data=sums(tmp_path / "s.jsonl", 40))
        return ray_eval.gate(f"{run}@base", run, policy=policy, markdown=tmp_path / "gate.md")

    [drop] = gated(1).regressions
    assert "pass@1 is 20 points below" in drop
    assert "--metric pass@1" in (tmp_path / "gate.md").read_text()
    assert gated(2).verdict == "pass"
    _, _, named = (tmp_path / "gate.md").read_text().partition("metrics that do not gate")
    assert "2 is 10 points below" in named
    assert gated(2, metrics="pass@2").verdict == "regression"
    with pytest.raises(InputError, match="Did you mean 'pass@2'"):
        gated(2, metrics="pas@2")
