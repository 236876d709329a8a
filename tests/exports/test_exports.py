"""A real MLflow server, W&B's offline mode and a webhook, all on this machine."""

import json
import socket
import struct
import threading
import uuid
from pathlib import Path

import pytest

import ray_eval
from perf.stores import guesser, job_of, scripted_run
from tests.support import servers
from tests.support.jobs import command, job, simulated
from tests.support.own import definition
from tests.support.scripted import night, play

METRIC = "gsm8k/cot/exact_match"
NIGHTS = {
    "monday": {"base": 80, "sft-step-100": 81, "dpo-step-10": 60},
    "tuesday": {"base": 80, "sft-step-100": 81, "sft-step-200": 84, "dpo-step-10": 60},
}

# One process has the server.
pytestmark = pytest.mark.xdist_group("exports")


@pytest.fixture(scope="module")
def mlflow_uri(tmp_path_factory):
    with servers.mlflow_server(tmp_path_factory.mktemp("mlflow")) as uri:
        yield uri


class Experiment:
    def __init__(self, uri):
        from mlflow import MlflowClient

        self.client, self.name = MlflowClient(uri), uuid.uuid4().hex
        self.entry = {"mlflow": {"tracking_uri": uri, "experiment": self.name}}

    def runs(self):
        id_ = self.client.get_experiment_by_name(self.name).experiment_id
        return self.client.search_runs([id_])

    def curves(self, metric=METRIC):
        def points(run):
            history = self.client.get_metric_history(run.info.run_id, metric)
            return [
                (it.step, round(it.value)) for it in sorted(history, key=lambda it: it.timestamp)
            ]

        return sorted(
            (it.info.run_name.removesuffix(" (simulated)"), points(it)) for it in self.runs()
        )


@pytest.fixture
def experiment(mlflow_uri):
    return Experiment(mlflow_uri)


def two_nights(folder, *entries):
    keys = {"export": list(entries), "gate": "base"}
    return [night(folder, name, it, newest=2, keys=keys) for name, it in NIGHTS.items()]


def test_mlflow_gets_a_curve_for_each_training_run_and_no_duplicates(experiment, tmp_path):
    runs = two_nights(tmp_path, experiment.entry)
    for run in (*runs, runs[0]):
        assert command("export", run).stdout.startswith("export to mlflow: 0 of ")
    assert experiment.curves() == [
        ("base", [(0, 80)]),
        ("dpo-step-*", [(10, 60)]),
        ("sft-step-*", [(100, 81), (200, 84)]),
    ]
    [sft] = (it for it in experiment.runs() if it.info.run_name.startswith("sft"))
    [result] = ray_eval.show(f"{runs[1]}@sft-step-200").results
    assert result.step == 200
    assert sft.data.metrics == {
        METRIC: result.value,
        f"{METRIC}_ci_low": result.ci_low,
        f"{METRIC}_ci_high": result.ci_high,
    }
    assert (sft.info.status, sft.data.tags["ray_eval.gate"]) == ("FINISHED", "pass")
    copy = experiment.client.download_artifacts(sft.info.run_id, "tuesday/report.html", tmp_path)
    assert Path(copy).read_bytes() == Path(runs[1], "report.html").read_bytes()


def test_mlflow_ends_with_the_latest_figure_and_gets_none_that_may_mislead(experiment, tmp_path):
    keys = {"export": experiment.entry}
    for number, score in enumerate([80, 40, 80]):
        night(tmp_path, f"r{number}", {"sft-step-1": score}, (), keys=keys)
    night(tmp_path, "trial", {"sft-step-1": 100}, (), keys=keys, limit=5)
    broken = play(tmp_path, "broken", {"step-2": {"error": [3]}}, rows=9)
    assert (
        "1 with unscored samples left out" in ray_eval.export(broken, [keys["export"]])[0].outcome
    )
    assert experiment.curves() == [
        ("sft-step-*", [(1, 80), (1, 40), (1, 80)]),
        ("sft-step-* (simulated) (limit 5)", [(1, 100)]),
    ]


def test_mlflow_accepts_every_name_and_keeps_them_apart(experiment, tmp_path, real_data):
    rows = [
        {"question": f"Q{n}", "answer": "a", "kind": n} for n in ("a-b", "a.b", "..", "é" * 300)
    ]
    tasks = [
        {"benchmarks": [definition(tmp_path, rows, name="mine", subset="kind")], "repeats": 2},
        {"benchmarks": "nq", "contexts": {"noise": 0.4}, "limit": 2},
    ]
    spec = job_of(["it's `m`"], tasks)
    run = scripted_run(spec, guesser(lambda _: 1), tmp_path, "r", data=real_data, limit=4)
    assert ray_eval.export(run, [experiment.entry])[0].error == ""
    [sent] = experiment.runs()
    names = {it for it in sent.data.metrics if not it.endswith(("_ci_low", "_ci_high"))}
    assert len(names) == len(ray_eval.show(run).results)
    assert {"mine/direct/repeats_2/avg_at_2", "nq/direct/noise_0_4/limit_2/f1"} < names


def offline_records(file):
    """The file is a LevelDB log, whose blocks of 32 kB hold pieces of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 2**15) in range(1, 7):
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def test_wandb_gets_a_run_for_each_checkpoint_and_no_duplicates(tmp_path):
    import wandb

    with wandb.init(dir=tmp_path / "own", settings={"x_disable_stats": True}) as trainers:
        runs = two_nights(tmp_path, {"wandb": {"project": "evals", "dir": str(tmp_path)}})
        trainers.log({"loss": 1})
        assert wandb.run is trainers
    assert ray_eval.export(runs[1])[0].outcome == "0 of 4 model(s) had new results"
    found = []
    for file in tmp_path.glob("wandb/offline-run-*/*.wandb"):
        records = list(offline_records(file))
        [run], [row], [artifact] = (
            [getattr(it, kind) for it in records if it.HasField(kind)]
            for kind in ("run", "history", "artifact")
        )
        figures = {it.key or it.nested_key[0]: json.loads(it.value_json) for it in row.item}
        assert figures[f"{METRIC}_ci_low"] < figures[METRIC] < figures[f"{METRIC}_ci_high"]
        assert (run.project, artifact.manifest.contents[0].path) == ("evals", "report.html")
        found.append((run.run_group.split()[0], row.step.num, round(figures[METRIC])))
    assert sorted(found) == [
        ("base", 0, 80),
        ("dpo-step-*", 10, 60),
        ("sft-step-*", 100, 81),
        ("sft-step-*", 200, 84),
    ]


def test_offline_runs_outlast_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_EVAL_CACHE", str(tmp_path / "cache"))
    run = play(tmp_path, "r", {"m": {}}, rows=5)
    for night_number, sent in enumerate((1, 0)):
        (folder := tmp_path / f"job-{night_number}").mkdir()
        monkeypatch.chdir(folder)
        assert ray_eval.export(run, [{"wandb": "evals"}])[0].outcome.startswith(f"{sent} of 1")
        assert list(folder.iterdir()) == []
    assert len(list(tmp_path.glob("cache/wandb/offline-run-*"))) == 1


def all_stored(folder):
    return b"".join(it.read_bytes() for it in folder.rglob("*") if it.is_file())


def test_a_webhook_gets_one_post_with_the_verdict_and_stays_secret(tmp_path, monkeypatch):
    name = "<!channel> & *m*"
    with servers.webhook(429) as (url, posts):
        monkeypatch.setattr("ray_eval.exports.webhook._PAUSES", (0, 0))
        keys = {"gate": "base", "export": [{"webhook": url}]}
        run = play(tmp_path, "r", {"base": {}, name: {"wrong": range(30)}}, rows=100, keys=keys)
        refused, post = posts
        again = command("export", run)
        assert command("export", run, "--webhook", url).stdout == "export to webhook: posted\n"
        assert posts[2:] == [post]
    assert post["text"].splitlines() == [
        "run: regression. &lt;!channel&gt; &amp; *m* is worse than base",
        "▼ &lt;!channel&gt; &amp; *m*/gsm8k/cot: exact_match 100.0 -&gt; 70.0 (-30.0), 30 lost, "
        "0 gained",
        "Marks: custom_data, simulated",
        f"Report: {run}/report.html",
    ]
    assert (post["verdict"], post["mrkdwn"], refused) == ("regression", False, post)
    assert url.rpartition("/")[2].encode() not in all_stored(tmp_path / "store")
    assert (again.returncode, "Give it in --webhook" in again.stdout) == (4, True)


def test_a_webhook_from_a_variable_is_found_again(tmp_path, monkeypatch):
    with servers.webhook() as (url, posts):
        monkeypatch.setenv("HOOK", url)
        run = play(tmp_path, "r", {"m": {}}, rows=5, keys={"export": {"webhook": "${HOOK}"}})
        monkeypatch.delenv("HOOK")
        rescored = ray_eval.rescore(run, local=True).run
        assert "${HOOK}, which is not set" in ray_eval.export(rescored)[0].error
        monkeypatch.setenv("HOOK", url)
        assert ray_eval.export(rescored)[0].outcome == "posted"
    assert [it["run"] for it in posts] == [run, rescored]
    assert url.rpartition("/")[2].encode() not in all_stored(tmp_path / "store")


@pytest.mark.parametrize(
    ("keys", "cause", "has_run"),
    [
        ({"samplng": {}}, "unknown key 'samplng'", False),
        ({"export": [{"mlflow": "${UNSET_SERVER}"}]}, "which is not set", False),
        ({"models": ["./step-*"]}, "matches no folder", False),
        (
            {"models": [simulated(args={"start_seconds": 9})], "timeouts": {"start": 0.1}},
            "model sim: ",
            True,
        ),
    ],
)
def test_a_webhook_hears_of_a_run_that_fails(keys, cause, has_run, tmp_path):
    with servers.webhook() as (url, posts):
        spec = job(**keys | {"export": [*keys.get("export", ()), {"webhook": url}]})
        with pytest.raises(ray_eval.RayEvalError, match=cause):
            ray_eval.run(spec, store=tmp_path, local=True)
    [post] = posts
    assert (post["verdict"], bool(post["run"])) == ("failed", has_run)
    assert cause in post["text"]


def test_failed_exports_change_no_verdict_and_leak_nothing(tmp_path):
    down = f"127.0.0.1:{servers.free_port()}"
    with servers.webhook(302) as (moved, _), servers.webhook() as (url, posts):
        entries = [{"webhook": moved}, {"mlflow": f"http://me:hunter2222@{down}"}, {"webhook": url}]
        (tmp_path / "job.yaml").write_text(json.dumps(job(export=[*entries, "mlflow"])))
        done = command("run", "job.yaml", "--local", cwd=tmp_path)
    assert done.returncode == 0
    assert done.stdout.endswith("complete (exit 0)\n")
    assert "the export to mlflow will fail: it has no server" in done.stderr
    assert "the export to webhook failed: it answered 302" in done.stderr
    assert posts[0]["text"].count("the export to mlflow failed") == 2
    seen = (done.stdout + done.stderr + json.dumps(posts)).encode() + all_stored(
        tmp_path / "results"
    )
    assert not any(it.encode() in seen for it in ("hunter2222", moved[-32:], url[-32:]))


def test_a_post_that_may_have_been_taken_is_not_repeated(tmp_path):
    keys = {"gate": {"baseline": "base", "missing_rows": 1}}
    run, posts = play(tmp_path, "r", {"base": {}, "m": {"error": [1]}}, rows=50, keys=keys), []

    def hang_up(request):
        posts.append(json.loads(request.body))
        request.connection.shutdown(socket.SHUT_RDWR)
        return 200, b""

    with servers.http_server(hang_up) as url:
        assert "could not be reached" in ray_eval.export(f"{run}@m", [{"webhook": url}])[0].error
    [post] = posts
    assert (post["verdict"], post["complete"]) == ("pass", False)
    assert post["text"].startswith("run: pass, and incomplete. ")


def test_a_service_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr("ray_eval.exports._SECONDS", 0.5)
    run, over = play(tmp_path, "r", {"m": {}}, rows=5), threading.Event()
    with servers.http_server(lambda _: (over.wait(60) and 500, b"")) as url:
        [outcome] = ray_eval.export(run, [{"mlflow": url}])
        over.set()
    assert outcome.error == "no answer within 0.5 s."


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"slack": "x"}, "unknown key 'slack'"),
        ({"mlflow": {"experment": "x"}}, "Did you mean 'experiment'"),
        ({"wandb": "p", "mlflow": "http://x"}, "an entry of its own"),
        ({"webhook": "hooks.example/T0/secret"}, "write it as https"),
        ({"webhook": {"url": "https://hooks.example/T0/secret"}}, "with no key.$"),
    ],
)
def test_a_bad_entry_is_refused_before_the_run(entry, message, tmp_path):
    with pytest.raises(ray_eval.InputError, match=message):
        ray_eval.run(job(export=[entry]), store=tmp_path, local=True)
