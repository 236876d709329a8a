"""What keeps GPUs at work, by the order of events and never by the clock."""

import asyncio
import json
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

import ray_eval
from ray_eval.executor import pool
from ray_eval.executor.replica import Replica
from ray_eval.runner import preflight
from tests.support.jobs import command, job, simulated, stored_samples, write_json_lines
from tests.support.pages import chromium, opened
from tests.support.servers import wait_until
from tests.support.shared_cluster import FOUR_GPUS, ONE_GPU, on_both_executors


def starts(results):
    return {it.model: [one.start for one in it.replicas] for it in results.timings[-1].models}


@FOUR_GPUS
def test_a_dry_replica_goes_on_while_its_fellow_still_works(tmp_path, replica):
    @replica
    class Lingering(Replica):
        """One sample of `a` ends only once `b` has been answered, which needs the other node."""

        async def prepare(self, config):
            (tmp_path / f"{config.model} fetched").touch()
            await super().prepare(config)

        async def generate(self, prompt, sampling):
            model = self._engines.current.model
            awaited = "b answered" if "is 0 plus" in prompt[-1].content else "b fetched"
            while model == "a" and not (tmp_path / awaited).exists():
                await asyncio.sleep(0.05)
            (tmp_path / f"{model} answered").touch()
            return await super().generate(prompt, sampling)

    wide = {"tensor_parallel_size": 2}
    # That sample is asked twice, and its twin waits with no replica.
    rows = [{"question": f"What is {n % 40} plus 1?", "answer": "#### 1"} for n in range(41)]
    spec = job(
        simulated("a", args=wide, replicas=2), simulated("b", args=wide), benchmarks=["gsm8k"]
    )
    data = write_json_lines(tmp_path / "data.jsonl", rows)
    results = ray_eval.run(spec, store=tmp_path / "store", data=data)
    assert (results.complete, starts(results)) == (True, {"a": ["fresh"] * 2, "b": ["trial"]})


@on_both_executors
def test_history_and_swaps_change_no_key_and_no_result(run, tmp_path, replica, monkeypatch):
    class Noting(Replica):
        async def generate(self, prompt, sampling):
            with (tmp_path / self._engines.current.model).open("a") as file:
                print(json.dumps(prompt[-1].content.removeprefix("Question: ")), file=file)
            return await super().generate(prompt, sampling)

    args = {"median_tokens": 100, "max_num_seqs": 4}
    models = [simulated(name, args=args) for name in "abc"]
    sampling = {"temperature": 1, "max_tokens": 999}
    first = run(*models, rows=40, sampling=sampling)
    assert sorted(it for own in starts(first).values() for it in own) == ["fresh", "swap", "trial"]
    before = stored_samples(first.run)

    replica(Noting)
    monkeypatch.setattr("ray_eval.plan.order._SOURCES", 1)
    # In one block, whose order no other can disturb.
    monkeypatch.setattr("ray_eval.executor.blocks._BLOCK_ROWS", (40, 40))
    second = run(*models[::-1], rows=40, sampling=sampling, cache=False)
    assert sorted(it for own in starts(second).values() for it in own) == ["fresh", "swap", "swap"]
    columns = ["model", "id", "key", "reply", "score_key"]
    assert stored_samples(second.run)[columns].equals(before[columns])
    for name, own in before.groupby("model"):
        asked = map(json.loads, (tmp_path / name).read_text().splitlines())
        lengths = list(own.set_index("question").completion_tokens[asked])
        assert lengths == sorted(own.completion_tokens, reverse=True) != list(own.completion_tokens)
    assert len(list(tmp_path.glob("store/cache/*/*/*"))) == 6


@ONE_GPU
def test_an_engine_starts_while_slow_data_loads(run, tmp_path, replica, monkeypatch):
    @replica
    class Announcing(Replica):
        async def start(self, config):
            (tmp_path / "started").touch()
            return await super().start(config)

    def load_tasks(*arguments):
        assert threading.current_thread() is not threading.main_thread()
        wait_until((tmp_path / "started").exists, "an engine")
        return load(*arguments)

    load = preflight.load_tasks
    monkeypatch.setattr(preflight, "load_tasks", load_tasks)
    monkeypatch.setattr(preflight, "_PATIENCE_SECONDS", 0)
    assert starts(run()) == {"sim": ["fresh"]}


@on_both_executors
def test_a_run_says_where_its_time_went(run):
    args = {"reply": "It is 1", "start_seconds": 1, "seconds_per_token": 0.1, "max_num_seqs": 4}
    run(simulated("<b>", args=args | {"fail_on": "is 7 plus"}, replicas=1))
    results = run(simulated("<b>", args=args, replicas=1))
    (first,), (second,) = (it.models for it in results.timings)
    assert [(it.samples, it.cached) for it in (first, second)] == [(20, 0), (20, 19)]
    [many], [one] = first.replicas, second.replicas
    assert (many.completion_tokens, one.completion_tokens) == (19 * 3, 3)
    # Lower bounds, which a slow machine cannot break.
    assert (many.start_seconds >= 1, many.generating_seconds >= 5 * 0.3) == (True, True)
    assert (many.slots_busy > 0.25, one.slots_busy) == (True, 0.25)
    assert many.tokens_per_second == pytest.approx(57 / many.generating_seconds, abs=0.1)
    assert results.timings[0].seconds > many.start_seconds + many.generating_seconds

    assert ray_eval.show(results.run) == results
    shown = command("show", results.run, "--all").stdout.partition("Attempt 2")[2].splitlines()
    assert shown[3].split()[:4] == ["<b>", "19/20", "replica-0", "fresh"]
    with chromium() as browser, opened(browser, f"{results.run}/report.html") as page:
        expect(page.locator("#time svg rect")).to_have_count(6)
        page.get_by_text("Replicas and cache hits").click()
        expect(page.get_by_role("region", name="Cache hits")).to_contain_text("attempt 2<b>2019")


def test_scores_are_taken_over_only_from_the_same_code_and_replies(run, tmp_path, monkeypatch):
    def night(name, **options):
        results = run(simulated() | {"name": name}, **options)
        samples = stored_samples(results.run)
        assert set(samples.model) == {name}
        return results, samples, samples.scored_at.isin(first.scored_at).sum()

    first = stored_samples((source := run(limit=10)).run)
    results, samples, taken = night("renamed")
    assert (taken, samples.cached.sum()) == (10, 10)
    assert {tuple(it) for it in samples.marks} == {("simulated", "custom_data")}
    assert night("sim", limit=10)[0].results == source.results

    # The newest run now has other replies than those that the cache serves.
    night("sim", cache=False)
    again, samples, taken = night("renamed")
    assert (again.results, taken) == (results.results, 0)
    assert samples.generated_at.isin(first.generated_at).sum() == 10

    first = samples
    again, _, taken = night("sim")
    assert taken == 20
    [file] = Path(again.run).glob("samples/*")
    table = pq.read_table(file)
    scores = [[("exact_match", 0), ("undecided", 1)], *table["scores"].to_pylist()[1:]]
    at, field = table.column_names.index("scores"), table.field("scores")
    pq.write_table(table.set_column(at, field, pa.array(scores, field.type)), file)
    assert night("sim")[2] == 19
    monkeypatch.setattr("ray_eval.plan.backlog.code_key", lambda: "edited")
    assert night("sim")[2] == 0


def test_a_pool_that_is_empty_and_may_not_grow_gives_up(monkeypatch):
    """Its samples would otherwise wait for ever."""
    monkeypatch.setattr(pool.Pool, "may_grow", lambda _: False)
    empty = pool.Pool(model=None, timeouts=None)
    empty.resize(0)
    assert empty.failure is None
    empty.resize(1)
    assert isinstance(empty.failure, ray_eval.InfrastructureError)
