"""Seeded rounds that kill an engine, a generate actor, a scorer, a node, S3 and the driver.

One is played, or with `--all` as many as RAY_EVAL_TEST_ROUNDS says.
With `-s`, each prints its figures, and the last their sum.
"""

import io
import json
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress

import pandas as pd
import psutil
import pytest

import ray_eval
from ray_eval.store import open_store
from tests.support.jobs import ROOT, job, simulated, stored_json, stored_samples, sums
from tests.support.journal import call_name, read_journal
from tests.support.servers import BUCKET, free_port, ray_cluster, s3_server, spawn

pytestmark = pytest.mark.heavy

ROUNDS = int(os.environ.get("RAY_EVAL_TEST_ROUNDS", "3"))
ROWS = 120
SAMPLES = ROWS * 2 * 2
TARGETS = ("engine", "generator", "scorer", "node", "store", "driver")
# A finished reply is in flight until it is stored, which must take no longer than this.
STORED_WITHIN = 10
# After it starts, SeaweedFS takes up to this long to accept writes.
WARM_UP = 30


def spec(seconds_per_token):
    args = {"max_num_seqs": 4, "median_tokens": 30, "seconds_per_token": seconds_per_token}
    models = [simulated(name, args=args, replicas=2) for name in "ab"]
    sampling = {"max_tokens": 60, "temperature": 0.7}
    return job(*models, benchmarks=["gsm8k"], methods=["direct", "cot"], sampling=sampling)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH: moto forgets all when it is killed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        patch.setenv("PYTHONPATH", str(ROOT))
        with s3_server(tmp_path_factory.mktemp("s3")) as server:
            yield server


@pytest.fixture(scope="module")
def cluster(server):
    with ray_cluster(workers=[2, 2]) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sums(tmp_path_factory.mktemp("data") / "sums.jsonl", ROWS)


@pytest.fixture(scope="module")
def undisturbed(server, data):
    store = f"s3://{BUCKET}/undisturbed"
    return ray_eval.run(spec(0), store=store, data=data, local=True, quiet=True)


@pytest.fixture(scope="module")
def totals():
    yield (totals := Counter())
    print(f"\nall rounds: {dict(totals)}")


class Round:
    """Runs one command again and again, as a scheduler would, while things die around it."""

    def __init__(self, seed, cluster, server, command, folder):
        self._chance = chance = random.Random(seed)
        self._cluster, self._server, self._command = cluster, server, command
        self.journal, self.log = folder / "journal", folder / "log"
        # Each falls due once that many replies have been generated.
        self._due = {target: chance.uniform(0, 0.8) * SAMPLES for target in TARGETS}
        # In a third of the rounds, the driver also dies as it writes the results.
        self._at_the_end = chance.uniform(0, 0.6) if seed % 3 == 0 else None
        self._outage = 60 if seed % 25 == 24 else chance.uniform(0, 5)
        self._store_back_at = None
        self.kills, self.exits = [], []

    def play(self):
        self._start_driver()
        try:
            while (code := self._driver.poll()) != 0:
                if code is not None:
                    self.exits.append(code)
                    assert len(self.exits) < 30, self.log.read_text()
                    self._start_driver()
                self._strike()
                time.sleep(0.05)
        finally:
            with suppress(psutil.NoSuchProcess):
                self._driver.kill()
            if self._store_back_at:
                self._server.start()

    def writer_died(self, start, end):
        """Whether a generate actor died, as it does a moment after its driver or with its node."""
        deaths = (at for target, at in self.kills if target not in ("engine", "scorer", "store"))
        return any(start - 2 < at < end for at in deaths)

    def was_in_flight(self, finished):
        """Whether a reply that finished then may have been lost."""
        away = dict(self.kills)["store"] - STORED_WITHIN
        back = away + STORED_WITHIN + self._outage + WARM_UP
        return (
            self.writer_died(finished, finished + STORED_WITHIN)
            or (away < finished and self.writer_died(finished, back))
            or any(abs(at - finished) < 2 for it, at in self.kills if it == "engine")
        )

    def _start_driver(self):
        self._logged = len(self.log.read_text()) if self.log.exists() else 0
        program = [sys.executable, "-m", "tests.support.journal", self.journal]
        self._driver = spawn([*program, *self._command], self.log)

    def _strike(self):
        generated = len(read_journal(self.journal))
        for target in [target for target, due in self._due.items() if generated >= due]:
            with suppress(psutil.NoSuchProcess):
                if getattr(self, f"_kill_{target}")():
                    self.kills.append((target, time.time()))
                    del self._due[target]
        if self._store_back_at and time.time() > self._store_back_at:
            self._server.start()
            self._store_back_at = None
        if self._at_the_end and self.log.read_text()[self._logged :].count(", done") == 2:
            with suppress(psutil.TimeoutExpired):
                self._driver.wait(self._at_the_end)
            if self._driver.poll() is None and self._kill_driver():
                self.kills.append(("driver at the end", time.time()))
            self._at_the_end = None

    def _kill_engine(self):
        # Of those that have answered lately.
        pids = {entry["pid"] for entry in read_journal(self.journal)[-20:]}
        return self._kill_one([it for it in self._cluster.processes("Journaled") if it.pid in pids])

    def _kill_scorer(self):
        # Ray's worker in mid-task, or the process in which it grades.
        workers = [it for it in self._cluster.processes("ray_eval_task") if it.children()]
        return self._kill_one([*workers, *(child for it in workers for child in it.children())])

    def _kill_generator(self):
        return self._kill_one(self._cluster.processes("MapBatches(NeverMerging)"))

    def _kill_node(self):
        self._cluster.kill_node(self._chance.choice(self._cluster.nodes[1:]))
        self._cluster.add_node(2, wait=False)
        return True

    def _kill_store(self):
        self._server.kill()
        self._store_back_at = time.time() + self._outage
        return True

    def _kill_driver(self):
        return self._kill_one([self._driver])

    def _kill_one(self, processes):
        if processes:
            self._chance.choice(processes).kill()
        return bool(processes)


def stored_replies(store, run):
    """When each cached reply was finished and when it landed, by its name in the journal."""
    models = {model["key"]: name for name, model in stored_json(run, "run.json")["models"].items()}
    found = defaultdict(list)
    for entry in store.files("cache"):
        for row in pd.read_parquet(io.BytesIO(store.get(entry.key))).itertuples():
            messages = [message["content"] for message in row.calls[0]["prompt"]]
            call = call_name(models[entry.key.split("/")[1]], messages)
            found[call].append((row.generated_at.timestamp(), entry.modified))
    return found


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(it, marks=pytest.mark.long) for it in range(1, ROUNDS))]
)
def test_whatever_dies_the_same_command_finishes_the_job(
    seed, cluster, server, data, undisturbed, totals, tmp_path
):
    store, start = f"s3://{BUCKET}/round-{seed}", time.monotonic()
    (tmp_path / "job.yaml").write_text(json.dumps(spec(0.012)))
    command = ["run", tmp_path / "job.yaml", "--store", store, "--data", data]
    command += [] if seed % 2 else ["--run-id", "r"]
    round_ = Round(seed, cluster, server, command, tmp_path)
    round_.play()
    assert {target for target, _ in round_.kills} >= set(TARGETS)
    # Only its own death ends a driver that has begun. One that finds no store does not begin.
    own_exits = [code for code in round_.exits if code != -signal.SIGKILL]
    assert own_exits == [4] * round_.log.read_text().count("run not started (exit 4)")

    results = ray_eval.show(f"{store}/latest")
    assert (results.complete, results.results) == (True, undisturbed.results)
    columns = ["model", "method", "id", "reply", "status"]
    samples, expected = (stored_samples(it.run)[columns] for it in (results, undisturbed))
    assert len(samples.drop_duplicates(columns[:3])) == len(samples) == SAMPLES
    assert sorted(samples.itertuples(index=False)) == sorted(expected.itertuples(index=False))

    generated = defaultdict(list)
    for entry in read_journal(round_.journal):
        generated[entry["call"]].append(entry["at"])
    stored = stored_replies(open_store(store), results.run)
    assert stored.keys() == generated.keys()
    # A reply is generated again only if it was not in the store when its generate actor died.
    for call, copies in stored.items():
        for finished, landed in copies:
            again = min((at for at in generated[call] if at > finished), default=None)
            assert not again or round_.writer_died(finished, min(again, landed + 1)), call
    lost = [at for times in generated.values() for at in sorted(times)[:-1]]
    assert [at for at in lost if not round_.was_in_flight(at)] == []

    figures = Counter(target for target, _ in round_.kills)
    figures |= {"samples": SAMPLES, "generated twice": len(lost), "reruns": len(round_.exits)}
    figures |= {f"exit {code}": times for code, times in Counter(round_.exits).items()}
    totals.update(figures | Counter(seconds=round(time.monotonic() - start)))
    print(f"\nround {seed}: {dict(figures)}")
