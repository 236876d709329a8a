"""The order in which samples start."""

import itertools
import shutil
from dataclasses import replace

import pytest

from perf.stores import scripted_run
from ray_eval.core.generation import Reply
from ray_eval.plan.order import known_lengths, order_of
from ray_eval.store import open_store
from tests.support.jobs import backlog_of, job, simulated, sums


@pytest.fixture
def night(tmp_path):
    """Stores a run whose sample i has `length(i)` tokens."""
    numbers = itertools.count()

    def night(length, model="old", limit=None, **keys):
        def answer(_, sample):
            return Reply("1", "stop", completion_tokens=length(int(sample.id)))

        spec = job(simulated(model), benchmarks=["gsm8k"], **keys)
        data = sums(tmp_path / "sums.jsonl", 6)
        return scripted_run(
            spec, answer, tmp_path, f"night-{next(numbers)}", data=data, limit=limit
        )

    return night


@pytest.fixture
def order(tmp_path):
    def order(spec=None, data=None):
        spec = spec or job(benchmarks=["gsm8k"])
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        backlog = backlog_of(spec, tmp_path, data or sums(tmp_path / "sums.jsonl", 6))
        found = order_of(backlog, known_lengths(open_store(str(tmp_path)), [backlog]))
        assert sorted(found.items, key=id) == sorted(backlog.to_generate, key=id)
        return found

    return order


def ids(order):
    return [int(item.sample.id) for item in order.items]


@pytest.fixture(autouse=True)
def _no_family_from_the_example(monkeypatch):
    monkeypatch.setattr("ray_eval.plan.order.LARGEST_FAMILY", 3)


def test_with_no_history_the_deepest_method_is_first(order):
    deep = {"name": "self_consistency", "method": "cove"}
    found = order(job(benchmarks=["gsm8k"], methods=["cot", deep, "direct"]))
    methods = [item.cell.method.partition("(")[0] for item in found.items]
    assert methods == ["self_consistency"] * 6 + ["cot"] * 6 + ["direct"] * 6


def test_the_longest_of_the_last_two_nights_are_first(order, night):
    night(lambda at: 3000 * (at == 0))
    night(lambda at: [5, 10, 200, 11, 40, 12][at])
    night(lambda at: [5, 10, 200, 11, 900, 12][at])
    found = order()
    assert ids(found) == [4, 2, 5, 3, 1, 0]
    assert (found.tokens, found.share_of(1)) == (708 + 6, pytest.approx(471 / 714))


def test_a_model_of_the_same_name_is_heeded_before_a_newer_one(order, night):
    for _ in range(2):
        night(lambda at: 10 * at, model="sim")
    night(lambda at: 3000 - 500 * at)
    assert ids(order()) == [5, 4, 3, 2, 1, 0]


def test_a_sample_that_has_never_run_may_be_the_longest(order, night):
    night(lambda at: 100, limit=5)
    found = order()
    assert found.totals[1] - found.totals[0] == 101 != found.totals[0]


def test_other_sampling_and_damaged_runs_say_nothing(order, night, tmp_path):
    night(lambda at: 10 * at, sampling={"max_tokens": 99})
    night(lambda at: 10 * at)
    for file in tmp_path.glob("runs/night-1/samples/*"):
        file.write_text("damaged")
    assert ids(order()) == [0, 1, 2, 3, 4, 5]


def test_questions_on_one_passage_start_together_at_the_turn_of_the_longest(tmp_path):
    passages = ["a", "b", "c", "a", "b", *"dddd"]
    backlog = backlog_of(job(benchmarks=["gsm8k"]), tmp_path, sums(tmp_path / "sums.jsonl", 9))
    items = [
        replace(
            it, sample=replace(it.sample, problem=replace(it.sample.problem, documents=(text,)))
        )
        for it, text in zip(backlog.to_generate, passages, strict=True)
    ]
    lengths = dict(zip("012345678", [1, 50, 70, 99, 2, 3, 4, 5, 80], strict=True))
    found = order_of(replace(backlog, to_generate=items), {items[0].cell: lengths})
    assert ids(found) == [0, 3, 8, 2, 1, 4, 7, 6, 5]
    a, also_a, d, c, b, also_b, *_ = found.families
    assert (a, b, c, d) == (also_a, also_b, 0, 0)
    assert 0 != a != b != 0
