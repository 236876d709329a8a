"""Large tables are sorted, stored and read a row group at a time."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ray_eval
from ray_eval import InfrastructureError
from ray_eval.core.errors import DamagedError
from ray_eval.store import open_store, s3, sorting
from ray_eval.store.tables import get_row_groups, get_table, put_row_groups
from tests.support.jobs import job, simulated, stored_samples, sums


@pytest.mark.parametrize("seed", range(10))
def test_rows_come_in_order_however_few_fit_in_memory(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(sorting, "ROW_GROUP_BYTES", most := chance.choice([1, 500, 2000, 10**6]))
    numbers = np.array(chance.sample(range(300), 300))
    cuts = np.split(numbers, sorted(chance.choices(range(301), k=20)))
    pieces = (
        (pa.table({"text": pa.array([f"{n:06}" for n in it], pa.string())}), it) for it in cuts
    )
    groups = list(sorting.in_order(pieces))
    assert pa.concat_tables(groups)["text"].to_pylist() == [f"{n:06}" for n in range(300)]
    assert max(map(len, groups)) == pytest.approx(min(most // 10, 300), abs=5)


@pytest.fixture
def large(bucket, monkeypatch):
    """A table of 8 MB on S3, and the number of bytes that each request has brought since."""
    monkeypatch.setattr(s3, "_LARGEST_PUT", 0)
    store, noise = open_store(bucket), random.Random(0).randbytes
    groups = [
        pa.table({"id": range(at, at + 4), "reply": [noise(2**19) for _ in range(4)]})
        for at in range(0, 16, 4)
    ]
    put_row_groups(store, "samples/t.parquet", groups[0].schema, groups)
    fetched, read = [], s3._RangedFile.readinto
    monkeypatch.setattr(
        s3._RangedFile, "readinto", lambda *it: fetched.append(read(*it)) or fetched[-1]
    )
    return store, pa.concat_tables(groups), fetched


def test_s3_gives_only_the_columns_and_row_groups_that_are_asked_for(large):
    store, table, fetched = large
    assert get_table(store, "samples/t.parquet", ["id"]).equals(table.select(["id"]))
    assert sum(fetched) < 1.5 * 2**20
    fetched.clear()
    [group] = get_row_groups(store, "samples/t.parquet", ["id", "reply"], np.array([5, 7]))
    assert group.equals(table.take([5, 7]))
    assert 2 * 2**20 < sum(fetched) < 3 * 2**20


def test_a_file_on_s3_that_is_replaced_emptied_or_missing_is_named(large):
    store, _, _ = large
    groups = get_row_groups(store, "samples/t.parquet", ["reply"])
    next(groups)
    store.put("samples/t.parquet", bytes(9 * 2**20))
    with pytest.raises(InfrastructureError, match=r"t\.parquet changed while it was read"):
        next(groups)
    store.put("samples/t.parquet", b"")
    for key, message in (("t", "is damaged"), ("u", "has been deleted")):
        with pytest.raises(DamagedError, match=message):
            get_table(store, f"samples/{key}.parquet", ["id"])


def test_a_run_reads_alike_in_many_row_groups(tmp_path, monkeypatch):
    spec = job(simulated("a"), simulated("b"), benchmarks=["gsm8k"], sampling={"max_tokens": 14})
    data = sums(tmp_path / "sums.jsonl", 300)

    def read(store):
        for _ in ("generated", "with the scores taken over"):
            run = ray_eval.run(spec, store=store, data=data, local=True).run
        rescored = ray_eval.rescore(run, data=data, local=True)
        filters = ({}, {"status": "truncated"}, {"ids": ["299", "7"]}, {"against": f"{run}@a"})
        shown = ("id", "reply", "scores", "cached", "flip", "base_reply")
        rows = [
            [[*map(it.get, shown)] for it in ray_eval.samples(f"{run}@b", **by)] for by in filters
        ]
        assert all(rows)
        assert list(stored_samples(run).id) == [*map(str, range(300))] * 2
        groups = [pq.ParquetFile(it).num_row_groups for it in store.glob("runs/*/samples/*")]
        return (rows, rescored.results), groups

    whole, groups = read(tmp_path / "whole")
    assert set(groups) == {1}
    monkeypatch.setattr(sorting, "ROW_GROUP_BYTES", 40_000)
    in_groups, groups = read(tmp_path / "in groups")
    assert (in_groups, min(groups) > 5) == (whole, True)
