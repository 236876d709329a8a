"""When an engine may go on to another model, with a stand-in whose swaps can be made to fail."""

import asyncio
import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from ray_eval import InfrastructureError, InputError
from ray_eval.config.job import ModelSpec
from ray_eval.config.reading import read_job
from ray_eval.engines import checkpoints
from ray_eval.engines.base import EngineConfig
from ray_eval.engines.inspection import signature_of
from ray_eval.engines.swapping import EngineManager, Probe
from ray_eval.engines.vllm_start import aliased
from ray_eval.plan.models import Capacity, place_model, resolve_model
from ray_eval.store import open_store
from ray_eval.store.swaps import SwapResult, add_swap_result, read_swap_results
from tests.support.jobs import job


@pytest.fixture
def model(tmp_path):
    def model(body, head=0, *, config=None, args=None, layers=2):
        folder = tmp_path / f"model-{len(list(tmp_path.glob('model-*')))}"
        folder.mkdir()
        tensors = {f"layers.{n}.weight": np.full(3, body) for n in range(layers)}
        save_file(tensors | {"head.weight": np.full(3, head)}, folder / "model.safetensors")
        (folder / "config.json").write_text(
            json.dumps({"_name_or_path": folder.name, **(config or {})})
        )
        return EngineConfig("vllm", folder.name, args or {}, weights=checkpoints.find(str(folder)))

    return model


def values(config):
    tensors = load_file(Path(config.weights.address) / "model.safetensors")
    return {name: int(tensor[0]) for name, tensor in tensors.items()}


@pytest.fixture
def starts(tmp_path):
    """How each model after the first begins. Whichever it is, the weights must be that model's."""
    store = open_store(str(tmp_path / "store"))

    def starts(first, *rest, misses=(), device="one", raises=False, is_deaf=False, rounding=0):
        engines = itertools.count()

        class Engine:
            def __init__(self, config):
                self.values, self.about = values(config), {"device": device}
                self.rounding = rounding * next(engines)

            def signature(self, config):
                return signature_of(Path(config.weights.address))

            async def swap(self, config):
                self.values |= {
                    name: it for name, it in values(config).items() if name not in misses
                }
                if raises:
                    raise MemoryError("no room")

            async def probe(self):
                seen = [0] if is_deaf else list(self.values.values())
                return Probe([value + self.rounding for value in seen], None)

            async def close(self):
                self.values = None

        async def start(config):
            return Engine(config)

        async def play():
            succession, found = EngineManager(start), []
            await succession.begin(first)
            for config in rest:
                await succession.prepare(config)
                switch = await succession.switch(config, read_swap_results(store))
                if switch.result:
                    add_swap_result(store, switch.result)
                assert succession.engine.values == values(config)
                found.append(switch.start)
            return found

        return asyncio.run(play())

    return starts


def test_one_trial_serves_later_nights_on_the_same_device(starts, model):
    a, b, c = (model(n, n) for n in range(3))
    assert starts(a, b, c, c) == ["trial", "swap", "shared"]
    assert starts(c, a) == ["swap"]
    assert starts(c, a, device="another") == ["trial"]


def test_a_trial_says_nothing_of_tensors_that_it_did_not_change(starts, model):
    frozen_head = [model(body) for body in range(3)]
    found = starts(*frozen_head, model(3, head=1), model(4), misses=["head.weight"])
    assert found == ["trial", "swap", "trial", "fresh"]


def test_a_trial_that_could_not_have_failed_shows_nothing(starts, model):
    models = [model(n) for n in range(3)]
    assert starts(*models, misses=["layers.0.weight"], is_deaf=True) == ["trial", "trial"]


def test_a_trial_that_differs_only_by_rounding_settles_nothing(starts, model):
    models = [model(n) for n in range(3)]
    assert starts(*models, rounding=0.01) == ["trial", "trial"]
    assert starts(*models) == ["trial", "swap"]


def test_a_swap_that_raises_is_followed_by_a_fresh_engine(starts, model):
    assert starts(model(0), model(1)) == ["trial"]
    assert starts(model(0), model(1), raises=True) == ["fresh"]


@pytest.mark.parametrize(
    "other", [{"config": {"rope_theta": 1}}, {"args": {"max_num_seqs": 1}}, {"layers": 1}]
)
def test_only_the_weights_values_may_differ(starts, model, other):
    assert starts(model(0), model(1), model(2, **other)) == ["trial", "fresh"]


@pytest.mark.parametrize("name", ["generation_config.json", "chat_template.jinja", "vocab.json"])
def test_end_tokens_and_the_tokenizer_are_part_of_the_frame(model, name):
    folder = Path(model(0).weights.address)
    before = signature_of(folder)
    (folder / "trainer_state.json").write_text("{}")
    assert signature_of(folder) == before
    (folder / name).write_text("{}")
    assert signature_of(folder).structure_hash != before.structure_hash


def test_a_disagreement_stays_and_a_damaged_verdict_allows_nothing(tmp_path):
    store, verdict = open_store(str(tmp_path)), SwapResult("key", {}, False, ("a",))
    add_swap_result(store, verdict)
    add_swap_result(store, replace(verdict, agrees=True, tensors=("b",)))
    assert read_swap_results(store) == {"key": replace(verdict, tensors=("a", "b"))}
    for damage in (b"", b"[]", b'{"format": 1, "key": "key", "agrees": true}'):
        store.put("swaps/key.json", damage)
        assert read_swap_results(store) == {}


def test_a_replica_keeps_to_its_alias_and_shares_it_with_none_that_is_starting(model):
    a, b = (Path(model(n).weights.address) for n in range(2))
    with aliased(a) as first, aliased(b) as second:
        assert (first.resolve(), second.resolve()) == (a, b)
    with aliased(b) as third:
        assert (third, third.resolve()) == (second, b)
    with aliased(Path(model(0, config={"rope_theta": 1}).weights.address)) as other:
        assert other not in (first, second)

    def meddled_with():
        with aliased(a) as link:
            link.unlink()
            link.symlink_to(b)

    with pytest.raises(InfrastructureError, match="another machine changed"):
        meddled_with()


@pytest.fixture
def adapted(model, tmp_path):
    base = model(0).weights.address

    def adapted(**settings):
        (folder := tmp_path / "tuned").mkdir(exist_ok=True)
        (folder / "adapter_config.json").write_text(json.dumps({"r": 12} | settings))
        (folder / "adapter_model.safetensors").write_text("weights")
        return ModelSpec(model=base, adapter=str(folder))

    return adapted


def test_an_adapter_names_its_model_and_is_in_its_key(adapted):
    def placed(spec):
        return place_model(resolve_model(spec), Capacity((1,)), None)

    tuned = placed(adapted())
    assert (tuned.name, tuned.config.lora_rank) == ("tuned", 16)
    others = [adapted(lora_alpha=1), ModelSpec(model=tuned.spec.model)]
    assert len({tuned.key, *(placed(spec).key for spec in others)}) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank_pattern": {"q_proj": 4}}, "sets rank_pattern, .* Merge it"),
        ({"modules_to_save": ["lm_head"]}, "sets modules_to_save"),
        ({"init_lora_weights": "pissa_niter_4"}, "sets init_lora_weights"),
        ({"bias": "all"}, "sets bias"),
        ({"peft_type": "IA3"}, "is no LoRA"),
        ({"r": "many"}, "is damaged"),
    ],
)
def test_an_adapter_that_vllm_would_misapply_is_refused(adapted, settings, message):
    with pytest.raises(InputError, match=message):
        resolve_model(adapted(**settings))


def test_an_adapter_in_the_wrong_place_is_named(adapted):
    spec = adapted()
    with pytest.raises(InputError, match="It is an adapter: name it in `adapter`"):
        resolve_model(ModelSpec(model=spec.adapter))
    with pytest.raises(InputError, match="`adapter` needs vLLM"):
        place_model(resolve_model(spec), Capacity(()), None)
    with pytest.raises(InputError, match="`adapter` is for `engine: vllm`"):
        read_job(job({"model": "m", "adapter": "a", "engine": "transformers"}))
    Path(spec.adapter, "adapter_model.safetensors").unlink()
    with pytest.raises(InputError, match="has no adapter_model"):
        resolve_model(spec)
