"""Which run `latest` is in a gate, and which checkpoints a night looks at."""

from pathlib import Path

import pytest

import ray_eval
from ray_eval import InputError
from tests.support.checkpoint_files import write_checkpoint
from tests.support.jobs import command, simulated
from tests.support.scripted import play
from tests.support.served import Served, serving


@pytest.fixture
def latest(tmp_path):
    return f"{tmp_path}/store/latest"


@pytest.fixture
def night(run):
    """A run in which that many of 100 samples are right."""

    def night(run_id, right, name="nightly", gate=None, fails=False, **options):
        served.right = right
        vars(served).pop("say", None)
        if fails:
            served.say = lambda it: (400, {}) if "is 7 plus" in it else Served.say(served, it)
        keys = {"name": name, "gate": gate}
        return run(served.entry(), rows=100, keys=keys, run_id=run_id, **options)

    with serving(Served()) as served:
        yield night


def taken(gate):
    return gate.verdict, Path(gate.base).name, Path(gate.candidate).name


def test_the_baseline_is_no_trial_and_is_of_the_jobs_own_name(night, run, latest):
    night("monday", 90)
    night("other", 30, name="other")
    run(simulated("m"), rows=100, run_id="trial", keys={"name": "trial"})
    night("smoke", 90, limit=5)
    results = night("tuesday", 40, gate=latest)
    assert taken(results.gate) == ("regression", "monday", "tuesday")
    assert Path(results.run, "gate.md").read_text().split("\n\n")[1] == (
        r"- the baseline \`latest\` is monday, and not the newer smoke (--limit 5); "
        "trial (simulated); other (of another job)"
    )


def test_the_candidate_is_no_trial(night, run, latest):
    base = night("monday", 90).run
    night("smoke", 90, limit=5)
    assert ray_eval.gate(base, latest).doubts[0].endswith("(--limit 5). That is the base itself.")
    night("tuesday", 40, limit=100)
    night("again", 90, limit=5)
    run(simulated("m"), rows=100, run_id="trial")
    found = ray_eval.gate(base, latest)
    assert taken(found) == ("regression", "monday", "tuesday")
    assert found.caveats[0].startswith("the candidate `latest` is tuesday, and not the newer trial")


def test_a_job_that_is_always_limited_keeps_to_its_own_runs(night, latest):
    night("full", 90)
    night("monday", 90, limit=50)
    assert taken(night("tuesday", 90, gate=latest, limit=50).gate) == ("pass", "monday", "tuesday")


@pytest.mark.parametrize(("right", "verdict"), [(40, "regression"), (90, "inconclusive")])
def test_two_jobs_that_could_be_the_candidate_never_pass(night, latest, right, verdict):
    base = night("monday", 90).run
    night("tuesday", right)
    night("other", 130 - right, name="other")
    assert taken(ray_eval.gate(base, latest)) == (verdict, "monday", "tuesday")


def test_simulated_against_real_is_inconclusive(night, run, latest):
    run(simulated("m"), rows=100, run_id="trial")
    found = night("monday", 90, gate=latest).gate
    assert (found.verdict, "was simulated" in found.doubts[0]) == ("inconclusive", True)


def test_a_run_that_failed_its_gate_is_the_baseline_only_once_it_is_accepted(night, latest):
    night("monday", 90)
    tuesday = night("tuesday", 40, gate=latest)
    assert taken(night("again", 40, gate=latest).gate) == ("regression", "monday", "again")
    ray_eval.rescore(tuesday.run, local=True)
    assert taken(night("rescored", 40, gate=latest).gate)[:2] == ("regression", "monday")

    words = tuesday.gate.notes[-1].partition("ray-eval ")[2].split()
    assert command(*words).stdout == f"{tuesday.run} is accepted as a baseline\n"
    assert night("wednesday", 40, gate=latest).gate.verdict == "pass"
    assert taken(night("thursday", 40, gate=latest).gate)[1] == "wednesday"


def test_nor_is_one_that_was_inconclusive_or_never_gated(night, latest, tmp_path):
    base = Path(night("monday", 90).run).rename(tmp_path / "store/runs/moved")
    unsure = night("unsure", 40, gate={"baseline": str(base), "level": 1e-40})
    Path(night("killed", 40, gate=str(base)).run, "gate.json").unlink()
    assert unsure.gate.verdict == "inconclusive"
    base.rename(tmp_path / "gone")
    with pytest.raises(InputError, match=r"has passed its gate.*ray-eval accept .*killed"):
        night("tuesday", 40, gate=latest)
    with pytest.raises(InputError, match="has unscored samples"):
        ray_eval.accept(night("flaky", 90, fails=True).run)


def test_a_night_whose_missing_rows_are_borne_is_done(night, latest, tmp_path):
    base = Path(night("monday", 90).run)
    gate = {"baseline": latest, "missing_rows": 1}
    tuesday = night(None, 90, gate=gate, fails=True)
    assert (tuesday.complete, tuesday.gate.verdict) == (False, "pass")
    base.rename(tmp_path / "gone")
    assert ray_eval.show(latest).run == tuesday.run
    assert len(ray_eval.prune_cache(tmp_path / "store", older_than_days=0)) == 1
    wednesday = night(None, 40, gate=gate, fails=True)
    assert (wednesday.gate.verdict, wednesday.gate.base) == ("regression", tuesday.run)


def test_each_training_runs_newest_checkpoint_is_gated_once(run, tmp_path, capsys):
    def night(*new):
        for path in new:
            write_checkpoint(tmp_path, f"runs/{path}")
        capsys.readouterr()
        args = {"reply": "Final Answer: 0"}
        pattern = simulated(f"{tmp_path}/runs/*/step-*", args=args, newest=3)
        results = run(simulated("base", args=args), pattern, keys={"gate": "base"})
        heading = Path(results.run, "gate.md").read_text().split("\n\n")[1]
        first_words = ["no new checkpoint" in it for it in (heading, capsys.readouterr().err[:40])]
        return list(results.gate.verdicts), first_words

    old = [f"a/step-{it}000" for it in range(1, 5)]
    assert night(*old) == (["a-step-2000", "a-step-3000", "a-step-4000"], [False, False])
    assert night("b/step-50", "b/step-100") == (["b-step-100"], [False, False])
    assert night() == (["b-step-100"], [True, True])
    assert night("a/step-5000") == (["a-step-5000"], [False, False])


def test_a_night_without_its_gate_accepts_nothing(night, latest):
    night("monday", 90)
    night("tuesday", 40, gate=latest)
    night("debugging", 40)
    assert taken(night("wednesday", 40, gate=latest).gate)[:2] == ("regression", "monday")


def test_the_baseline_is_never_a_later_run(night, latest):
    night("monday", 90)
    tuesday = night("tuesday", 40, gate=latest).run
    ray_eval.accept(night("wednesday", 40).run)
    assert taken(night("tuesday", 40, gate=latest).gate)[:2] == ("regression", "monday")
    with pytest.raises(InputError, match="is wednesday, a later run"):
        ray_eval.gate(latest, tuesday)


@pytest.mark.parametrize("narrow", [{"small": ["cot", "direct"]}, {"small": ["cot"], "big": []}])
def test_a_run_of_part_of_the_job_is_not_the_baseline(tmp_path, latest, narrow):
    def night(run_id, models, methods=("cot", "direct"), gate=None):
        run = play(tmp_path, run_id, models, rows=50, methods=methods, keys={"gate": gate})
        return ray_eval.show(run).gate

    night("monday", {"small": {"wrong": range(30)}, "big": {}})
    night("part", {name: {"wrong": range(30)} for name in narrow}, narrow["small"])
    found = night(
        "tuesday", {"small": {"wrong": range(30)}, "big": {"wrong": range(25)}}, gate=latest
    )
    assert taken(found)[:2] == ("regression", "monday")
    assert found.caveats[0].endswith("part (has fewer of the cells)")


def test_a_baselines_missing_rows_do_not_count_against_later_nights(tmp_path):
    run = play(tmp_path, "r", {"base": {"error": [1, 2]}, "new": {"error": [3, 4]}}, rows=50)
    verdicts = [
        ray_eval.gate(f"{run}@base", run, policy={"missing_rows": it}).verdict for it in (1, 2)
    ]
    assert verdicts == ["inconclusive", "pass"]


def test_a_patterns_highest_step_is_the_next_nights_baseline(run, tmp_path, latest):
    def night(path, gate=latest):
        write_checkpoint(tmp_path, f"runs/{path}")
        pattern = simulated(f"{tmp_path}/runs/*/step-*", args={"reply": "0"}, newest=1)
        return run(pattern, keys={"gate": gate}).gate

    night("a/step-900", gate=None)
    assert night("b/step-100").verdict == "pass"
    found = night("b/step-200")
    assert (found.verdicts, found.base.endswith("@a-step-900")) == ({"b-step-200": "pass"}, True)
