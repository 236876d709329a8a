"""`cache ls` and `cache prune`, on a copy of a stored fixture."""

import json
import os
import shutil

import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError
from ray_eval.runner.manifest import now
from ray_eval.store import open_store
from tests.support.jobs import ROOT, command, stored_samples

LONG_AGO = "2020-01-01T00:00:00+00:00"


def date_runs(store, when):
    for file in store.glob("runs/*/run.json"):
        dates = {"started_at": when, "finished_at": None}
        file.write_text(json.dumps(json.loads(file.read_text()) | dates))


@pytest.fixture
def store(tmp_path):
    """The model `done` has a complete run, and `sim` an unfinished one. All is years old."""
    store = shutil.copytree(ROOT / "tests/stores/release-0.1.0-demo", tmp_path / "store")
    date_runs(store, LONG_AGO)
    for part in store.glob("cache/*/*/*"):
        os.utime(part, (0, 0))
    return store


def names(entries):
    return sorted(name for entry in entries for name in entry.names)


def test_pruning_spares_unfinished_runs_results_and_other_files(store):
    (store / "cache/notes.parquet").write_text("not ours")
    before = (
        ray_eval.show(store / "latest"),
        stored_samples(str(store / "runs/complete")).to_json(date_format="iso"),
    )
    listed = command("cache", "ls", store).stdout
    assert ("unfinished" in listed, "2020-01-01" in listed) == (True, True)

    assert "Would be deleted" in command("cache", "prune", store, "--dry-run").stdout
    assert names(ray_eval.list_cache(store)) == ["done", "sim"]
    [pruned] = json.loads(command("cache", "prune", store, "--json").stdout)
    assert (pruned["names"], names(ray_eval.list_cache(store))) == (["done"], ["sim"])
    assert (store / "cache/notes.parquet").exists()
    after = (
        ray_eval.show(store / "latest"),
        stored_samples(str(store / "runs/complete")).to_json(date_format="iso"),
    )
    assert after == before


def test_old_replies_that_a_recent_run_used_stay(store):
    date_runs(store, now())
    assert ray_eval.prune_cache(store) == []
    assert ray_eval.prune_cache(store, older_than_days=0, models=["sim"]) == []
    assert names(ray_eval.prune_cache(store, older_than_days=0, models=["done"])) == ["done"]


@pytest.mark.parametrize("fault", ["damaged", "missing"])
def test_nothing_is_pruned_while_a_run_cannot_be_read(store, fault):
    parts, record = sorted(store.glob("cache/*/*/*")), store / "runs/unfinished/run.json"
    open_store(str(store)).put("runs/unfinished/parts/cell/scored.parquet", b"")
    record.write_text("{")
    if fault == "missing":
        record.unlink()
    with pytest.raises(InfrastructureError, match=f"unfinished/run.json is {fault}"):
        ray_eval.prune_cache(store)
    assert sorted(store.glob("cache/*/*/*")) == parts


def test_a_run_that_has_no_record_yet_is_no_fault(store):
    open_store(str(store)).put("runs/starting/drivers/1-0a.json", b"{}")
    assert names(ray_eval.list_cache(store)) == ["done", "sim"]


def test_on_s3_the_age_is_that_of_the_parts_too(store, bucket):
    for entry in open_store(str(store)).files(""):
        open_store(bucket).put(entry.key, (store / entry.key).read_bytes())
    sizes = [sorted(it.bytes for it in ray_eval.list_cache(each)) for each in (store, bucket)]
    assert (sizes[0], ray_eval.prune_cache(bucket)) == (sizes[1], [])
    assert names(ray_eval.prune_cache(bucket, older_than_days=0)) == ["done"]


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("", {"models": ["don"]}, "Did you mean 'done'"),
        ("", {"older_than_days": -1}, "Give 0 or more"),
        ("runs", {}, "is not a store"),
    ],
)
def test_a_mistake_is_named(store, folder, options, message):
    with pytest.raises(InputError, match=message):
        ray_eval.prune_cache(store / folder, **options)
