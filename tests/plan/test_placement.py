import math
import os
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from ray_eval import InputError, engines
from ray_eval.config.job import ModelSpec
from ray_eval.engines import start_engine
from ray_eval.engines.base import EngineConfig, Software
from ray_eval.engines.inspection import ChatFormat
from ray_eval.executor.lane import Lane
from ray_eval.executor.ledger import Tally
from ray_eval.plan.models import Capacity, place_model, resolve_model, worthwhile_replicas
from ray_eval.plan.order import Order

CUDA = Software({}, vllm_runs_on_cpus=False)
LAPTOP, UNKNOWN = Capacity(()), Capacity((), open_ended=True)


def found(spec):
    """Resolves the model as if its checkpoint were there."""
    weights = SimpleNamespace(fingerprint="weights")
    with (
        patch("ray_eval.engines.checkpoints.find", return_value=weights),
        patch("ray_eval.plan.models.find_chat_format", return_value=ChatFormat()),
        patch.object(ChatFormat, "check_variables"),
    ):
        return resolve_model(spec)


def placed(capacity, software=CUDA, size=None, **keys):
    args = {"tensor_parallel_size": size} if size else {}
    config = place_model(
        found(ModelSpec(model="m", engine_args=args, **keys)), capacity, software
    ).config
    return config.engine, config.gpus


def test_defaults_follow_the_cluster():
    assert placed(LAPTOP) == ("transformers", 0)
    assert placed(Capacity((1,))) == ("vllm", 1)
    assert placed(UNKNOWN, None, size=8) == ("vllm", 8)
    assert placed(Capacity((1,)), gpus=0.1, replicas=10) == ("vllm", 0.1)
    assert placed(LAPTOP, Software({}, vllm_runs_on_cpus=True), engine="vllm") == ("vllm", 0)


@pytest.mark.parametrize(
    ("nodes", "keys", "message"),
    [
        ((), {"engine": "vllm"}, "the cluster has none and cannot add any"),
        ((1, 1), {"size": 2}, "needs 2 GPUs on one node, and the cluster's largest has 1"),
        ((3, 3), {"size": 2, "replicas": 3}, "at most 6 GPUs, which hold 2"),
        ((2,), {"gpus": 0.6, "replicas": 3}, "which hold 2"),
        ((4,), {"gpus": 2}, "set engine_args.tensor_parallel_size"),
        ((4,), {"gpus": 1.5, "size": 2}, "a replica spans 2"),
    ],
)
def test_what_cannot_fit_is_refused(nodes, keys, message):
    with pytest.raises(InputError, match=f"model m: .*{message}"):
        placed(Capacity(nodes), **keys)


def test_another_replica_must_outweigh_its_start_and_have_a_batch():
    assert worthwhile_replicas(starts=0.1, samples=5000, slots=256) == 1
    assert worthwhile_replicas(starts=4.5, samples=5000, slots=256) == 4
    assert worthwhile_replicas(starts=40, samples=600, slots=64) == 9
    assert worthwhile_replicas(starts=40, samples=1319, slots=1024) == 10


def test_a_replica_leaves_work_for_others_until_they_are_known_not_to_be_worth_it():
    def share(nodes, generated=0, seconds=0, models=1):
        model = place_model(found(ModelSpec(model="m")), Capacity(nodes), None)
        order = Order([None] * 1319, [], np.arange(1.0, 1320))
        pool = SimpleNamespace(slots=1024, placed=1, start_seconds=100, members=lambda _: [1])
        ledger = SimpleNamespace(backlog=SimpleNamespace(model=model), order=order, stored=list)
        ledger.due, pool.failure = lambda: range(generated, 1319), None
        lane = Lane(None, ledger, pool, None)
        other = SimpleNamespace(model=model, needs_replicas=True)
        lane.tally = Tally(generated)
        lane.advance(seconds)
        return lane.share(Capacity(nodes), [lane, *[other] * (models - 1)])

    assert [share((1,)), share((4,)), share((8, 8))] == [math.inf, 330, 132]
    assert share((4,), generated=128, seconds=3) == math.inf
    assert share((4,), generated=128, seconds=300) == 330
    assert [share((4,), models=count) for count in (3, 4, 9)] == [660, math.inf, math.inf]


def test_switches_that_change_replies_change_the_key():
    def placed(gpus=(1,), **keys):
        spec = ModelSpec(model="m", **keys)
        return place_model(found(spec), Capacity(gpus), None)

    thinking = [placed(chat_template_kwargs={"enable_thinking": it}) for it in (True, False)]
    plain, invariant = placed(batch_invariant=False), placed(batch_invariant=True)
    assert len({model.key for model in (plain, invariant, *thinking)}) == 4
    assert plain.key == placed().key
    with pytest.raises(InputError, match="needs vLLM on a GPU"):
        placed((), batch_invariant=True)


@pytest.mark.parametrize("first", [True, False])
def test_batch_invariance_is_set_before_vllm_loads_and_cannot_change(monkeypatch, first):
    def load(_):
        monkeypatch.setitem(sys.modules, "vllm", None)
        return SimpleNamespace(start=lambda _: os.environ["VLLM_BATCH_INVARIANT"])

    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "0")
    monkeypatch.delitem(sys.modules, "vllm", raising=False)
    monkeypatch.setattr(engines, "_is_batch_invariant", False)
    monkeypatch.setattr(engines, "missing_extra", lambda _: "")
    monkeypatch.setattr(engines, "import_module", load)
    config = EngineConfig("vllm", "m", batch_invariant=first)
    assert start_engine(config) == start_engine(config) == ("1" if first else "0")
    with pytest.raises(InputError, match="loaded vLLM with another `batch_invariant`"):
        start_engine(replace(config, batch_invariant=not first))
