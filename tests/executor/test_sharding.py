"""How samples are cut into blocks, reach a generate actor, and are accounted for."""

import random
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from ray_eval.core.cell import CellName
from ray_eval.core.items import WorkItem
from ray_eval.core.sample import CHOICE_EXAMPLE, Problem, Sample
from ray_eval.executor.blocks import Problems, cut, rows_of
from ray_eval.executor.ledger import Ledger
from ray_eval.executor.rosters import Demand, servers_for
from ray_eval.executor.router import Server
from ray_eval.executor.scheduler import having_their_turn
from ray_eval.executor.writer import Receipt
from ray_eval.plan.backlog import Backlog
from ray_eval.plan.order import Order

CELLS = [CellName("m", "b", method) for method in "xy"]


def ordered(items, tokens=None, families=None):
    return Order(items, families or [0] * len(items), np.cumsum(tokens or [1.0] * len(items)))


@pytest.mark.parametrize("seed", range(10))
def test_blocks_keep_the_order_and_the_families_and_long_samples_make_small_ones(seed):
    chance = random.Random(seed)
    families = [
        it for n in range(1, 3000) for it in [n * chance.randint(0, 1)] * chance.randint(1, 9)
    ]
    tokens = sorted((chance.lognormvariate(5, 1) for _ in families), reverse=True)
    places = np.array([at for at in range(len(families)) if chance.random() < 0.9])
    blocks = list(cut(ordered([None] * len(tokens), tokens, families), places, nodes=8))
    assert list(np.concatenate(blocks)) == list(places)
    assert not any(0 < families[one[-1]] == families[two[0]] for one, two in pairwise(blocks))
    assert len(blocks[0]) < 50 < 500 < max(map(len, blocks)) < 512 + 9


def test_a_block_reads_back_as_its_problems_and_holds_no_gold():
    shots = (CHOICE_EXAMPLE,) * 200
    problems = [Problem(f"q{n}", "Say.", "x", shots, (f"{n}", "Ω"), plain=n > 4) for n in range(50)]
    items = [
        WorkItem(cell, Sample("id", problem, "the gold", repeat=n % 3), f"{cell}{n}", 1)
        for cell in CELLS
        for n, problem in enumerate(problems)
    ]
    order, shared, places = ordered(items, families=[*range(100)]), Problems(items), [99, 3, 53]
    table, block = shared.to_table(), shared.block(7, order, places, CELLS)
    assert (len(table), len(table["examples"].chunk(0).dictionary)) == (50, 1)
    assert "the gold" not in str((table.to_pylist(), block.to_pylist()))
    for row, place in zip(rows_of(block, table, CELLS), places, strict=True):
        asked, read = items[place], row.item
        assert (row.place, row.family, read.cell, read.key) == (place, place, asked.cell, asked.key)
        assert (read.sample.problem, read.sample.repeat) == (
            asked.sample.problem,
            asked.sample.repeat,
        )


def test_twins_share_a_receipt_and_a_second_receipt_changes_nothing():
    items = [WorkItem(CELLS[0], Sample(str(n), None, ""), key, 1) for n, key in enumerate("abacbd")]
    ledger = Ledger(Backlog(None, {}, 6, items, {}), ordered(items))
    assert list(ledger.due()) == [0, 1, 3, 5]
    answered, failed = ledger.receive([Receipt(0, "p"), Receipt(1, error="e"), Receipt(0, "q")])
    assert answered.answered == [(items[0], "p"), (items[2], "p")]
    assert [(it.item, it.error) for it in failed.failed] == [(items[1], "e"), (items[4], "e")]
    assert ledger.receive([Receipt(1, "p")]) == []
    assert (list(ledger.due()), list(ledger.due([0, 5]))) == ([3, 5], [5])
    assert (ledger.generated, ledger.failed, ledger.first_error) == (2, 2, "e")


def rosters(actors, has_more_blocks, **nodes):
    ready = {node: [Server(it, None, "", 4) for it in names] for node, names in nodes.items()}
    found = servers_for([Demand(*it) for it in actors], ready, has_more_blocks=has_more_blocks)
    return [{server.name: server.reserved for server in own} for own in found]


def test_an_actor_feeds_its_own_node_and_shares_a_replica_only_if_that_is_gone():
    actors = [("x", 9, {"a": 5}), ("loading", 9, {}), ("gone", 9, {})]
    assert rosters(actors, True, x="ab", loading="") == [{"a": 0, "b": 0}, {}, {"a": 0}]
    assert rosters(actors, True, x="ab", loading="", new="c")[2] == {"c": 0}
    assert rosters(actors, True, loading="") == [{}, {}, {}]


def test_at_the_end_spare_replicas_go_to_the_actors_that_are_behind():
    actors = [("x", 0, {"a": 3}), ("slow", 2, {"d": 5, "b": 1}), ("loading", 9, {})]
    assert rosters(actors, False, x="abc", slow="d", loading="") == [
        {"a": 0, "b": 0, "c": 0},
        {"d": 0, "b": 0},
        {"a": 3, "c": 0},
    ]


def test_forty_endpoints_take_turns_and_those_that_have_begun_keep_theirs():
    class Pool(list):
        __eq__, model = object.__eq__, None

    pools = [Pool([1] * (number == 39)) for number in range(42)]
    for number, pool in enumerate(pools):
        config = SimpleNamespace(endpoint=number < 40, runs_on_cpus=False)
        pool.model = SimpleNamespace(config=config, number=number)
    assert [it.model.number for it in having_their_turn(pools)] == [*range(7), 39, 40, 41]
