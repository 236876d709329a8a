"""Indexes save requests, and change no answer."""

import json
from datetime import UTC, datetime

import pytest

import ray_eval
from perf.store_age import add_past, requests_of, requests_with
from ray_eval.core.errors import DamagedError
from ray_eval.core.generation import Call, Generation, Reply
from ray_eval.store import Folder, cache, open_store
from ray_eval.store.run_index import newest_first
from tests.support.jobs import backlog_of, job, simulated, sums

INDEX = "index/runs.json"


def night(store, run_id, **options):
    return ray_eval.run(job(simulated()), store=store, run_id=run_id, local=True, **options)


def test_a_gate_asks_as_little_of_an_old_store_as_of_a_new_one(bucket):
    (_, new), (_, old) = (requests_with(runs, f"{bucket}/{runs}") for runs in (4, 40))
    assert new == old < 20


@pytest.mark.parametrize(
    "content", [None, b"{", b'{"format": 1, "runs": {"a": 1}}', b'{"format": 9}']
)
def test_an_index_that_is_missing_or_damaged_is_rebuilt_by_the_next_job(bucket, content):
    store = open_store(bucket)
    night(bucket, "a")
    add_past(store, "a", 5)
    store.put(INDEX, content) if content else store.delete(INDEX)
    assert ray_eval.show(f"{bucket}/latest").run.endswith("/a")
    assert store.get(INDEX) == content
    night(bucket, "b")
    assert requests_of(lambda: newest_first(store)) == 2
    assert [it.run.id for it in newest_first(store)] == [
        "b",
        "a",
        *(f"past-{n}" for n in range(1, 6)),
    ]


def test_runs_that_come_and_go_behind_the_indexs_back_are_seen(bucket):
    def delete(run_id):
        for file in store.files(f"runs/{run_id}"):
            store.delete(file.key)

    def latest():
        return ray_eval.show(f"{bucket}/latest").run.rpartition("/")[2]

    store = open_store(bucket)
    night(bucket, "a")
    before = store.get(INDEX)
    night(bucket, "b")
    after = store.get(INDEX)
    # As if another job had written the index last.
    store.put(INDEX, before)
    assert latest() == "b"
    store.put(INDEX, after)
    delete("a")
    night(bucket, "a")
    assert latest() == "a"
    delete("a")
    assert latest() == "b"

    manifest = json.loads(store.get("runs/b/run.json")) | {
        "started_at": "2001-01-01T00:00:00+00:00"
    }
    store.put("runs/b/run.json", json.dumps(manifest).encode())
    with pytest.raises(DamagedError, match=f"replaced by another run. Delete {bucket}/{INDEX}"):
        latest()


def test_of_a_cache_that_grows_every_night_only_the_parts_that_matter_are_read(
    tmp_path, monkeypatch
):
    store, spec = Folder(tmp_path / "store"), job(benchmarks=["gsm8k"])
    backlog = backlog_of(spec, store.uri, sums(tmp_path / "sums.jsonl", 3))
    items, [cell] = backlog.to_generate, backlog.cells.values()

    def write(run_id, key):
        made = Generation(key, (Call((), Reply("1", "stop")),), (0,), 1.0, "", datetime.now(UTC))
        return cache.write_part(store, run_id, cell, [made])

    indexed = [write(f"night-{n}", items[0].key if n == 7 else str(n)) for n in range(40)]
    cache.finish(store, "night-39", cell)
    later = write("killed", items[1].key)
    read, get = [], Folder.get
    monkeypatch.setattr(Folder, "get", lambda self, key: read.append(key) or get(self, key))
    left = backlog_of(spec, store.uri, tmp_path / "sums.jsonl")
    assert left.to_score == {indexed[7]: [items[0]], later: [items[1]]}
    assert {key for key in read if key.startswith("cache/")} == {indexed[7], later}

    # An endpoint's replies are all read, since together they show which are cut-off thoughts.
    whole = cache.index(store, "r", cell, other_runs=True, unseen_template=True, wanted=["0"])
    assert set(whole.parts.values()) == {*indexed, later}

    [index] = store.files("index")
    store.put(index.key, b"damaged")
    assert backlog_of(spec, store.uri, tmp_path / "sums.jsonl").to_score == left.to_score
