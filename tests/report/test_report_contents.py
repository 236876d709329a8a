"""What goes into a report, and what is left out to keep it small."""

import random
import shutil
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest

import ray_eval
from perf.stores import job_of, scripted_run
from ray_eval import InputError
from ray_eval.core.cell import CellName
from ray_eval.core.generation import Reply
from ray_eval.core.results import Policy
from ray_eval.report.html import report_run
from ray_eval.report.html.scan import Cost, costs_of
from ray_eval.runner.gate import Gating, gate_job
from ray_eval.store import open_store
from ray_eval.store.finished import open_finished
from ray_eval.store.runs import Run
from tests.support.jobs import command, sums
from tests.support.pages import contents
from tests.support.scripted import play


def outcomes(file):
    groups = contents(file)["groups"]
    return [
        it for group in groups for question in group["questions"] for it in question["outcomes"]
    ]


def test_it_stays_under_15_mb_and_keeps_the_flipped_and_the_failed(tmp_path):
    def answer(cell, sample):
        number, is_new = int(sample.id), cell.name.model == "new"
        # Each of these characters takes six bytes in the file.
        filler = f"{cell.name}{number}" + "<" * random.Random(number).choice([500, 50_000])
        said = -1 if is_new and number % 40 == 39 else sample.gold
        return (
            None if is_new and number == 390 else Reply(f"{filler}\nFinal Answer: {said}", "stop")
        )

    job = job_of(["base", "new"], [{"benchmarks": "gsm8k", "methods": ["direct", "cot"]}])
    run = scripted_run(job, answer, tmp_path, "r", data=sums(tmp_path / "sums.jsonl", 400))
    file = ray_eval.write_report(run)
    assert 13e6 < Path(file).stat().st_size < 15e6
    kinds = Counter(it.get("flips", [it["status"]])[0] for it in outcomes(file))
    assert (kinds["lost"], kinds["error"]) == (20, 2)
    assert kinds.total() < 400


def test_a_rare_failure_is_not_crowded_out_by_many_flips(tmp_path, monkeypatch):
    monkeypatch.setattr("ray_eval.report.html.contents.BYTES", 40_000)
    models = {"base": {}, "new": {"wrong": range(1, 500), "too_long": [999], "<" * 19_000: [0]}}
    kept = outcomes(ray_eval.write_report(play(tmp_path, "r", models, methods=["direct", "cot"])))
    flipped = [it for it in kept if it.get("flips")]
    assert len(kept) == 2 * len(flipped) < 200
    assert sum(it["status"] == "too_long" for it in flipped) == 2


@pytest.mark.parametrize(("limit", "value"), [("BYTES", 40_000), ("_CELLS", 10)])
def test_a_matrix_that_is_too_large_is_cut_and_says_so(limit, value, tmp_path, monkeypatch):
    monkeypatch.setattr(f"ray_eval.report.html.contents.{limit}", value)
    models = {f"m{number}": {"wrong": range(30 * (number == 39))} for number in range(40)}
    report = contents(ray_eval.write_report(play(tmp_path, "r", models, rows=30)))
    assert f"has {len(report['cells'])} of the run's 40 cells" in report["run"]["notes"][0]
    assert report["verdict"]["title"] == "m39 is worse than m0"
    assert {"m0", "m39"} < {cell["model"] for cell in report["cells"]}


def test_a_jobs_gate_stands_in_its_report_and_in_no_other(tmp_path):
    base = play(tmp_path, "monday", {"m": {}}, rows=50, methods=["direct", "cot"])
    models = {"good": {"wrong": range(10)}, "bad": {"wrong": range(30), "error": [40]}}
    run = play(tmp_path, "tuesday", models, rows=50, methods=["direct", "cot"])
    gating = Gating(Policy(tolerance={"default": 25}), open_finished(base))
    gate_job(Run(open_store(str(tmp_path / "store")), "tuesday"), gating)

    picked = contents(ray_eval.write_report(f"{run}@good", output=tmp_path / "x.html"))["verdict"]
    assert (picked["title"], picked["doubts"]) == (
        "No regression in good against m in run monday",
        [],
    )
    assert {it["verdict"] for it in picked["moves"]} == {"tolerated"}

    shutil.rmtree(base)
    whole = contents(file := ray_eval.write_report(run))
    assert whole["verdict"]["title"] == "bad is worse than m in run monday"
    assert "baseline's samples cannot be shown" in whole["run"]["notes"][0]
    assert not any(it.get("flips") for it in outcomes(file))


def test_time_is_that_of_the_replicas_and_not_of_their_overlapping_samples():
    def table(*spans):
        return pa.Table.from_pylist(
            [
                {"prompt_tokens": 3, "completion_tokens": 2, "seconds": float(end - start)}
                | {"replica": replica, "generated_at": datetime.fromtimestamp(end, UTC)}
                for replica, start, end in spans
            ]
        )

    one, two = CellName("m", "a", "x"), CellName("m", "b", "x")
    tables = {one: table(("r0", 0, 10), ("r0", 2, 7)), two: table(("r0", 100, 105), ("r1", 0, 10))}
    assert dict(costs_of(tables)) == {one: Cost(6, 4, 12.5), two: Cost(6, 4, 12.5)}


def test_the_command_never_replaces_the_runs_report_with_another(tmp_path):
    run = play(tmp_path, "r", {"a": {}, "b": {}, "c": {}}, rows=20, keys={"gate": "c"})
    assert command("report", run).stdout == f"{run}/report.html\n"
    assert (
        contents(f"{run}/report.html")["verdict"]["title"] == "No regression in a and b against c"
    )
    with pytest.raises(InputError, match="Add --output"):
        ray_eval.write_report(run, baseline="b")
    with pytest.raises(InputError, match="unknown model 'z'"):
        ray_eval.write_report(run, baseline="z", output=tmp_path / "x.html")
    other = contents(ray_eval.write_report(f"{run}@c", baseline="b", output=tmp_path / "x.html"))
    assert other["verdict"]["title"] == "No regression in c against b"


def test_a_report_that_fails_is_a_warning_at_the_end_of_a_run(tmp_path):
    class Watcher(list):
        say = list.append

    next(Path(play(tmp_path, "r", {"a": {}}, rows=5)).glob("samples/*")).write_bytes(b"?")
    report_run(Run(open_store(str(tmp_path / "store")), "r"), said := Watcher())
    assert said[0].startswith("warning: no report was written")
    assert "is damaged" in said[0]


def test_the_leaderboard_goes_from_best_to_worst_with_true_places(tmp_path):
    models = {f"m{n}": {"wrong": range(14 * n)} for n in (*range(7, 14), *range(7))}
    run = play(tmp_path, "r", {"lost": {"error": range(200)}, **models}, rows=200)
    standings = contents(f"{run}/report.html")["standings"]
    assert [(it["model"], it["places"]) for it in standings] == [
        *((f"m{n}", [n + 1, n + 1]) for n in range(14)),
        ("lost", None),
    ]
