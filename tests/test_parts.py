"""Merging the cache's parts, also while others read them."""

import asyncio
import os
from datetime import UTC, datetime

import pytest

from ray_eval import InfrastructureError
from ray_eval.core.errors import DamagedError
from ray_eval.core.generation import Call, Generation, Reply
from ray_eval.pipeline import writer
from ray_eval.store import cache, open_store
from ray_eval.store.folder import Folder
from ray_eval.store.runs import Run
from tests.support.jobs import backlog_of, job, sums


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
        assert not cache.compact(replies.store, "a", replies.cell)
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


def test_a_part_that_is_really_gone_is_named(replies):
    replies.write("a", 0, 1)
    before = replies.places()
    replies.write("b", 0)
    replies.store.delete(before[0][1])
    with pytest.raises(DamagedError, match="has been deleted"):
        replies.texts(before)


def test_a_long_run_merges_as_it_goes(replies, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0)
    cell = replies.cell

    async def generate():
        stage = writer.ReplyWriter(Run(replies.store, "a"), {cell.name: cell})
        for at in range(40):
            await stage.store(cell.name, replies.generation(at, str(at)))

    asyncio.run(generate())
    assert len(replies.store.files("cache")) == 1 + 8
    assert replies.texts() == [*map(str, range(40))]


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
