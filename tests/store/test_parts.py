"""Merging the cache's parts, also while others read them."""

import asyncio
import os
import random
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

import ray_eval
from perf.stores import scripted_run
from ray_eval import InfrastructureError
from ray_eval.core.errors import DamagedError
from ray_eval.core.generation import Call, Generation, Reply, Runtime
from ray_eval.executor import writer
from ray_eval.store import FileInfo, Folder, cache, open_store
from ray_eval.store.runs import Run
from tests.support.jobs import backlog_of, job, simulated, stored_samples, sums


class Replies:
    def __init__(self, store, folder):
        backlog = backlog_of(job(benchmarks=["gsm8k"]), store.uri, sums(folder / "sums.jsonl", 40))
        self.store, self.items, [self.cell] = store, backlog.to_generate, backlog.cells.values()

    def generation(self, at, text):
        calls = (Call((), Reply(text, "stop")),)
        return Generation(self.items[at].key, calls, (0,), 1.0, "", datetime.now(UTC))

    def write(self, run, *numbers):
        for at in numbers:
            cache.write_part(self.store, run, self.cell, [self.generation(at, f"{run}{at}")])

    def places(self):
        index = cache.index(self.store, "reader", self.cell, other_runs=True).parts
        return [(item, index[item.key]) for item in self.items if item.key in index]

    def texts(self, places=None):
        attempts = cache.attempts(self.store, places or self.places())
        return [it.generation.final_replies[0].text for it in attempts]

    def compact(self, run):
        cache.compact(self.store, run, self.cell)
        return len(self.store.files("cache"))


@pytest.fixture
def replies(tmp_path):
    return Replies(open_store(str(tmp_path / "store")), tmp_path)


def test_a_reader_finds_what_has_been_merged_since_it_looked(bucket, tmp_path):
    replies = Replies(open_store(bucket), tmp_path)
    replies.write("a", *range(5))
    before = replies.places()
    assert replies.compact("a") == 1
    assert replies.texts(before) == replies.texts() == [f"a{at}" for at in range(5)]


def test_merging_never_changes_which_reply_is_served(replies):
    replies.write("a", 0, 1)
    replies.write("b", 2)
    replies.write("a", 2, 3)
    replies.write("b", 3, 0)
    assert (replies.compact("a"), replies.compact("b")) == (5, 4)
    assert replies.texts() == ["a0", "a1", "b2", "a3"]


def test_merged_parts_have_a_bound(replies, monkeypatch):
    monkeypatch.setattr(cache, "_MERGED_ROWS", 4)
    replies.write("a", *range(10))
    assert replies.compact("a") == 3
    files = replies.store.files("cache")
    assert (replies.compact("a"), replies.store.files("cache")) == (3, files)


def test_a_merge_that_is_cut_off_loses_nothing(replies, monkeypatch):
    replies.write("a", *range(5))
    doomed, delete = replies.places()[2][1], Folder.delete

    def failing(store, key):
        if key == doomed:
            raise InfrastructureError("the store is away")
        delete(store, key)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", failing)
        assert len(cache.compact(replies.store, "a", replies.cell)) == 5
    assert replies.texts() == [f"a{at}" for at in range(5)]


def test_a_merge_in_the_middle_of_a_listing_hides_nothing(replies, monkeypatch):
    def walk(*arguments, **options):
        monkeypatch.undo()
        names = list(os.walk(*arguments, **options))
        assert replies.compact("a") == 1
        return names

    replies.write("a", *range(3))
    monkeypatch.setattr(os, "walk", walk)
    assert len(replies.places()) == 3


def test_parts_that_others_never_stop_merging_do_not_hide_the_rest(replies, monkeypatch):
    replies.write("dead", 0, 1)
    files, read, get = Folder.files, [], Folder.get

    def with_one_that_is_gone(store, folder):
        return [*files(store, folder), FileInfo(f"{folder}/9-gone-1.busy.parquet", "")]

    monkeypatch.setattr(Folder, "files", with_one_that_is_gone)
    monkeypatch.setattr(Folder, "get", lambda *it: read.append(it[1]) or get(*it))
    assert [item for item, _ in replies.places()] == replies.items[:2]
    assert len([part for part in read if "dead" in part]) == 2


def test_a_part_that_is_really_gone_is_named(replies):
    replies.write("a", 0, 1)
    before = replies.places()
    replies.write("b", 0)
    replies.store.delete(before[0][1])
    with pytest.raises(DamagedError, match="has been deleted"):
        replies.texts(before)


def test_a_run_merges_its_own_parts_before_a_scorer_hears_of_them(replies, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(writer, "_HELD_ROWS", 16)
    cell = replies.cell
    # Another generate actor's, which a scorer may be reading.
    replies.write("a", 32, 33)
    others = replies.places()

    async def generate():
        stage = writer.ReplyWriter(Run(replies.store, "a"), {cell.name: cell}, lambda: None)
        for at in range(32):
            stage.store(cell.name, at, replies.generation(at, str(at)))
            while stage._gathered or stage._writes:
                await asyncio.sleep(0.001)
        await stage.close()
        return stage.take_receipts()

    receipts = asyncio.run(generate())
    stored = {it.key for it in replies.store.files("cache")}
    assert stored == {it.part for it in receipts} | {part for _, part in others}
    assert len(stored) == 2 + 2
    places = [(replies.items[it.place], it.part) for it in receipts]
    assert replies.texts(places) == [*map(str, range(32))]


@pytest.mark.parametrize(("reasoning", "asked_again"), [("Hm.", [2]), ("", [])])
def test_an_endpoints_stored_thought_with_no_tag_is_asked_for_again(
    tmp_path, reasoning, asked_again
):
    model = {"model": "m", "engine": "openai", "base_url": "http://127.0.0.1:1", "revision": "1"}
    spec, data = job(model, benchmarks=["gsm8k"]), sums(tmp_path / "sums.jsonl", 4)
    store = open_store(str(tmp_path / "store"))
    first = backlog_of(spec, store.uri, data)
    items, [cell] = first.to_generate, first.cells.values()

    def write(run, at, reply):
        when, runtime = datetime.now(UTC), first.model.config.endpoint.runtime
        made = Generation(items[at].key, (Call((), reply),), (0,), 1.0, "", when, runtime)
        cache.write_part(store, run, cell, [made])

    def left(run="new"):
        return [items.index(it) for it in backlog_of(spec, store.uri, data, run).to_generate]

    write("old", 0, Reply("1", "stop", reasoning))
    write("old", 1, Reply("2", "stop", reasoning))
    write("old", 2, Reply("Maybe 3. Wait", "length"))
    write("old", 3, Reply("4, as", "length", reasoning))
    assert (left(), left("old")) == (asked_again, [])
    write("later", 2, Reply("", "length", "Maybe 3. Wait"))
    assert left() == []


def test_no_flipped_bit_in_a_part_goes_unseen(replies):
    cache.write_part(
        replies.store, "a", replies.cell, [replies.generation(it, "x") for it in range(40)]
    )
    [entry] = replies.store.files("cache")
    data, file = replies.store.get(entry.key), Path(replies.store.uri, entry.key)
    for bit in random.Random(0).sample(range(8 * len(data)), 300):
        file.write_bytes(
            data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]
        )
        assert cache.index(replies.store, "b", replies.cell, other_runs=True) == ({}, [str(file)])


def test_a_damaged_part_is_named_and_its_replies_are_generated_again(run, tmp_path, capsys):
    first = run(simulated())
    for file in (*tmp_path.glob("store/cache/*/*/*"), *Path(first.run).glob("samples/*")):
        page = pq.read_metadata(file).row_group(0).column(0)
        data = bytearray(file.read_bytes())
        data[page.data_page_offset - 2] ^= 1
        file.write_bytes(data)
    [part] = tmp_path.glob("store/cache/*/*/*")
    again = run(simulated())
    assert (again.results, stored_samples(again.run).cached.sum()) == (first.results, 0)
    assert f"warning: {part} is damaged" in capsys.readouterr().err
    with pytest.raises(DamagedError, match="checksum"):
        list(ray_eval.samples(first.run))


def test_replies_from_two_runtimes_are_not_merged(replies):
    for engine in ("old", "new"):
        made = replace(replies.generation(0, engine), runtime=Runtime(engine))
        cache.write_part(replies.store, "a", replies.cell, [made])
    assert replies.compact("a") == 2


def test_a_cell_of_over_2_gib_is_finalised_and_read(tmp_path):
    reply = Reply("Final Answer: 1", "stop", reasoning="word " * 1_500_000)
    spec, data = job(benchmarks=["gsm8k"]), sums(tmp_path / "sums.jsonl", 300)
    with patch("ray_eval.runner.run.report_run"):
        run = scripted_run(spec, lambda *_: reply, tmp_path / "store", "r", data=data)
    [row] = ray_eval.samples(run, ids=["299"])
    assert 300 * len(row["calls"][0]["reply"]["reasoning"]) > 2**31
    assert ray_eval.show(run).results[0].n == 300
