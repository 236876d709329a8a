"""`samples` and `history`, on stored runs."""

import csv
import json
import subprocess
import sys

import pytest

import ray_eval
from ray_eval import InputError
from tests.support.jobs import command, sums
from tests.support.scripted import play

REPLIES = ["=1+1", " @SUM(A1)", "\t+cmd", "-2+3", "-8", 'Đà Nẵng, "x"\n\u2028\x1b[2J', "x" * 40_000]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    odd = {reply: [100 + index] for index, reply in enumerate(REPLIES)}
    models = {"base": {"wrong": [1, 2]}, "new": {"truncated": [2, 3], "error": [4], **odd}}
    return play(
        tmp_path_factory.mktemp("samples"), "r", models, rows=200, methods=["direct", "cot"]
    )


def ids(run, **options):
    return [int(row["id"]) for row in ray_eval.samples(f"{run}@new", method="cot", **options)]


def test_filters(run):
    assert len(list(ray_eval.samples(run))) == 800
    assert ids(run, status=["truncated", "error"]) == [2, 3, 4]
    assert ids(run, against=f"{run}@base", flip="gained") == [1]
    assert ids(run, against=f"{run}@base", flip="any", ids=["1", "2", "3", "4"]) == [1, 3]
    assert ids(run, against=f"{run}@base", flip="lost", status="truncated") == [3]
    assert ids(run, base_method="direct", flip="any") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"status": "truncate"}, "Did you mean 'truncated'"),
        ({"benchmark": "aqua"}, "Choose from: gsm8k"),
        ({"subset": "x"}, "unknown subset"),
        ({"flip": "lost"}, "Add --against"),
        ({"base_method": "direct", "metric": "f1"}, "Choose from: exact_match"),
    ],
)
def test_a_filter_that_can_match_nothing_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        ray_eval.samples(run, **options)


def test_exports_keep_text_as_text(run, tmp_path):
    chosen = [f"--id={100 + index}" for index in range(len(REPLIES))]
    words = ["samples", f"{run}@new", "--method", "cot", "--against", f"{run}@base", *chosen]
    rows = [*map(json.loads, command(*words, "--format", "jsonl").stdout.splitlines())]
    assert [row["reply"] for row in rows] == REPLIES
    assert (rows[0]["base_reply"], rows[0]["flip"]) == ("Final Answer: 101", "lost")

    command(*words, "--output", tmp_path / "flips.csv")
    with (tmp_path / "flips.csv").open(encoding="utf-8-sig", newline="") as file:
        *replies, long = (row["reply"] for row in csv.DictReader(file))
    assert replies == [*(f"'{it}" for it in REPLIES[:4]), *REPLIES[4:6]]
    assert (len(long) < 32_767, "[8,000 characters left out]" in long) == (True, True)
    for form in ("text", "csv"):
        shown = command(*words, "--format", form).stdout
        assert ("\\x1b[2J" in shown, "\x1b" in shown) == (True, False)


def test_a_terminal_gets_the_first_few_and_a_closed_pipe_is_no_failure(run):
    shown = command("samples", run).stdout
    assert (shown.count("── "), "These are the first 20" in shown) == (20, False)
    words = [sys.executable, "-m", "ray_eval", "samples", run, "--format", "jsonl"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["id"] == "0"
        process.stdout.close()
        assert process.wait() == 0


def test_history_follows_checkpoints_and_marks_what_else_changed(tmp_path):
    play(tmp_path, "b", {"base": {}, "step-1": {"wrong": [0]}}, rows=10)
    play(tmp_path, "a", {"base": {}, "step-2": {"wrong": [0, 1]}}, rows=10)
    play(tmp_path, "c", {"step-3": {}}, data=sums(tmp_path / "more.jsonl", 20))
    store = tmp_path / "store"
    (store / "runs/broken").mkdir()
    (store / "runs/broken/run.json").write_text("{")

    found = ray_eval.history(store, model="step-*")
    assert [(it.run, it.checkpoint, it.value, it.changed) for it in found.points] == [
        ("b", "step-1", 90, ()),
        ("a", "step-2", 80, ()),
        ("c", "step-3", 100, ("data", "prompts")),
    ]
    assert "broken/run.json is damaged" in found.notes[0]
    [base] = [line for line in command("history", store).stdout.splitlines() if " base " in line]
    assert "1 more, up to a" in base
    assert len(json.loads(command("history", store, "--json").stdout)["points"]) == 5
    with pytest.raises(InputError, match="Choose from: exact_match"):
        ray_eval.history(store, metric="f1")
