"""The screen that a run ends with, and what the commands give while a run is not finished."""

import json
import re
import shlex
import time
from dataclasses import replace
from pathlib import Path

import pytest
from rich.cells import cell_len

import ray_eval
from perf.stores import guesser, job_of, scripted_run
from ray_eval.analysis.partial import open_so_far
from ray_eval.core.progress import Progress
from ray_eval.report.screen import screen_of
from ray_eval.report.summary import summary_for
from ray_eval.store import heartbeats
from ray_eval.store.finished import find_run
from ray_eval.store.heartbeats import Heartbeat
from tests.support.jobs import command
from tests.support.scripted import night, play, unfinished


def screen(run):
    opened = open_so_far(run)
    lines = screen_of(opened, summary_for(opened))
    assert len(lines) < 60
    assert [it for it in lines if cell_len(it) > 120] == []
    return "\n".join(lines)


def test_a_run_ends_with_its_models_side_by_side_what_moved_and_the_verdict(tmp_path):
    models = {"base": {"wrong": range(10)}, "m": {"wrong": range(10), "truncated": range(10, 40)}}
    run = play(tmp_path, "r", models, rows=100, keys={"gate": "base"})
    text = screen(run)
    assert text.splitlines()[:3] == [
        "benchmark  method  metric       base               m",
        "─────────  ──────  ───────────  ─────────────────  ────────────────────",
        "gsm8k      cot     exact_match  90.0 [82.6, 94.5]  60.0 [50.2, 69.1] ▼!",
    ]
    assert "m/gsm8k/cot: exact_match 90.0 -> 60.0 (-30.0), 30 lost, 0 gained, mostly trunc" in text
    assert "! m/gsm8k/cot: 30% of 100 samples have no answer (30 truncated)" in text
    ending = f"m is worse than base\nray-eval: run {run} complete, gate: regression (exit 0)\n"
    assert command("show", run).stdout == text.removesuffix("m is worse than base") + ending

    flips = re.search(r"See the flips: (.*?)\nSee", text.replace("\\\n", ""), re.DOTALL)[1]
    assert len(json.loads(command(*shlex.split(flips)[1:], "--json").stdout)) == 30
    assert {"adjusted", "start-up"} < set(command("show", run, "--all").stdout.split())

    for damage in (lambda it: it.write_text("?"), Path.unlink):
        damage(Path(run, "summary.json"))
        assert screen(run) == text


def test_a_large_matrix_fits_and_keeps_what_moved(tmp_path, real_data):
    contexts = {"noise": [0, 0.2, 0.4, 0.6, 0.8], "seed": [0, 1, 2, 3]}
    tasks = [
        {"benchmarks": "nq", "methods": ["direct", "cot"], "contexts": contexts},
        {"benchmarks": ["felm", "aqua", "race_high"], "methods": ["direct", "cot"]},
    ]
    last = "Qwen2.5-72B-Instruct-tuned"

    def skill(cell):
        return 0 if (cell.name.model, cell.name.benchmark) == (last, "race_high") else 1

    spec = job_of(["base", "other", last], tasks) | {"gate": "base"}
    text = screen(scripted_run(spec, guesser(skill), tmp_path, "r", data=real_data, limit=24))
    assert len(re.findall(r"(?m)^race_high .*▼", text)) == 2
    assert re.search(r"Not shown: \d+ more row", text)
    assert text.endswith("worse than base")


def test_many_models_with_wide_names_fit_and_the_baseline_and_the_worst_stay(tmp_path):
    names = [f"模型\x1b[2J\n{'很长' * 12}-{number}" for number in range(14)]
    models = {"base": {}, "worst": {"wrong": range(30)}, **{it: {"error": [1]} for it in names}}
    text = screen(play(tmp_path, "r", models, rows=30))
    assert "\x1b" not in text
    assert re.search(r"(?m)^benchmark +method +metric +base +worst ", text)
    assert re.search(r"Not shown: \d+ more model", text)


def test_a_fall_since_the_last_step_is_named_and_another_training_run_is_no_fall(tmp_path):
    night(tmp_path, "monday", {"base": 40, "sft-step-100": 84}, keys={"gate": "base"})
    scores = {"base": 40, "sft-step-200": 60, "dpo-step-300": 41}
    text = screen(night(tmp_path, "tuesday", scores, keys={"gate": "base"}))
    assert re.findall(r"↓ \S+/.*", text) == [
        "↓ sft-step-200/gsm8k/cot: exact_match is 60.0, and was 84.0 for sft-step-100 in the run "
        "monday"
    ]
    assert "but sft-step-200 is worse than before" in text
    assert " 60.0 [50.2, 69.1] ▲↓" in text
    # A night with no new checkpoint says the same.
    again = night(tmp_path, "wednesday", scores, keys={"gate": "base"})
    assert "but sft-step-200 is worse than before" in screen(again)
    assert screen(f"{again}@dpo-step-300").endswith("The next line is of the whole run.")


@pytest.mark.parametrize("names", [("llama-70b", "tiny"), ("step-200", "step-100")])
def test_another_model_and_an_earlier_step_have_not_fallen(names, tmp_path):
    for name, score in zip(names, (90, 30), strict=True):
        run = night(tmp_path, name, {name: score}, [name])
    assert screen(run).endswith("\nNo baseline to compare with")


def test_doubts_speak_only_of_what_there_is(tmp_path):
    models = {"base": {}, "m": {}, "twin": {}, "dead": {"error": range(4)}}
    text = " ".join(screen(play(tmp_path, "r", models, rows=4)).split())
    assert "too few samples to show any drop in m/gsm8k/cot; twin/gsm8k/cot. Add samples " in text
    assert "`required`" not in text
    assert "device" not in text
    lone = play(tmp_path, "lone", {"m": {"error": [1]}}, rows=4)
    assert screen(lone).endswith("Some samples are unscored")


@pytest.fixture
def halfway(tmp_path):
    """A run that has scored 60 of base's samples and 40 of m's, each twice, and some as errors."""
    return unfinished(tmp_path, {"base": {}, "m": {"wrong": range(20)}}, {"base": 60, "m": 40})


def test_an_unfinished_run_shows_what_is_scored_so_far(halfway):
    found = ray_eval.show(halfway)
    assert [(it.model, it.value, it.n, it.marks[0]) for it in found.results] == [
        ("base", 100, 60, "partial"),
        ("m", 50, 40, "partial"),
    ]
    assert (found.complete, found.gate) == (False, None)
    done = command("show", halfway.replace("runs/r", "latest"))
    assert done.returncode == 3
    assert "50.0 [35.2, 64.8] n=40 ▼" in done.stdout
    assert f"from 100 of 200 samples so far\nray-eval: run {halfway} partial" in done.stdout
    assert ray_eval.gate(f"{halfway}@base", f"{halfway}@m").verdict == "inconclusive"


def test_an_unfinished_run_gives_its_samples_and_a_report_of_its_own(halfway):
    lost = list(ray_eval.samples(f"{halfway}@m", against=f"{halfway}@base", flip="lost"))
    assert sorted(int(it["id"]) for it in lost) == list(range(20))
    assert {(it["reply"], it["marks"][0]) for it in lost} == {("Final Answer: -1", "partial")}
    assert all(it["base_reply"] == f"Final Answer: {it['gold']}" for it in lost)
    done = command("samples", halfway, "--json")
    assert (len(json.loads(done.stdout)), "partial" in done.stderr) == (100, True)
    assert ray_eval.write_report(halfway) == f"{halfway}/parts/report.html"
    assert len(ray_eval.show(halfway).results) == 2
    assert not {"report.html", "summary.json"} & {it.name for it in Path(halfway).iterdir()}


def test_partial_figures_are_the_final_ones_once_all_is_scored(tmp_path, real_data, monkeypatch):
    from ray_eval.runner import run as flow
    from tests.support import lm_eval
    from tests.support.own import definition

    def finalise(run, *rest):
        seen.extend(ray_eval.show(run.uri).results)
        screen(run.uri)
        ray_eval.write_report(run.uri)
        return compute_metrics(run, *rest)

    seen, compute_metrics = [], flow.compute_metrics
    monkeypatch.setattr(flow, "compute_metrics", finalise)
    rubric = {"name": "judge", "rubric": "It is polite."}
    own = lm_eval.own_tasks(tmp_path / "tasks")
    tasks = [
        {"benchmarks": ["felm", "vihos", "olympiadbench_en"]},
        {"benchmarks": "gsm8k", "repeats": 2},
        {"benchmarks": [definition(tmp_path, "question,answer\nQ,a\n", scorer=rubric)]},
        {"benchmarks": f"lm_eval:{own}/mood_short.yaml"},
    ]
    spec = job_of(["a", "b"], tasks) | {"judge": {"model": "j", "engine": "simulated"}}
    results = ray_eval.run(spec, store=tmp_path / "store", data=real_data, limit=6, local=True)
    final = {(it.cell, it.subset, it.metric): it.value for it in results.results}
    figures = {(it.cell, it.subset, it.metric): it.value for it in seen if it.metric != "pending"}
    assert figures == pytest.approx({key: final[key] for key in figures})
    assert {it.metric for it in seen} > {"f1", "symbolic_accuracy", "avg@2", "pending", "acc"}
    assert {it.cell for it in seen} == {it.cell for it in results.results}
    assert not Path(results.run, "parts").exists()


def test_status_gives_the_rate_and_the_time_left_of_a_live_driver(halfway):
    run = find_run(halfway)[0]
    progress = Progress("m", "2 replicas", 100, 0, 40, 0, 900, seconds=20, share_done=0.25)
    beat = Heartbeat(driver="9-a", host="h", pid=1, machine="", at=time.time(), models=(progress,))
    heartbeats.write(run, beat)
    assert re.search(r"(?m)^m .* 2\.0 +0:01:00$", command("status", halfway).stdout)
    heartbeats.write(run, replace(beat, at=0))
    assert ray_eval.status(halfway).models[0].seconds_left is None
