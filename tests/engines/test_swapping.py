"""Real vLLM, with one model after another. transformers says what is right."""

import json
import multiprocessing
from pathlib import Path

import psutil
import pytest

from perf.checkpoints import random_checkpoint
from ray_eval.executor.replica import Replica
from tests.support.checkpoints import lora
from tests.support.jobs import stored_json, stored_samples

TOKENS = 6

pytestmark = pytest.mark.heavy


@pytest.fixture
def checkpoint(tmp_path, hub_model):
    def checkpoint(step, *, tied=False):
        options = {"tie_word_embeddings": tied, "initializer_range": 0.3}
        return random_checkpoint(tmp_path / f"step-{step}", hub_model, "tiny", step, **options)

    return checkpoint


@pytest.fixture
def evaluate(run, tmp_path, replica, vllm_args):
    """Gives each model's replies, and how its engine began."""

    @replica
    class Alone(Replica):
        """Fails as a GPU would, if a process of the engine before is still there."""

        async def start(self, config):
            if left := [it for it in tmp_path.glob("*.pid") if psutil.pid_exists(int(it.stem))]:
                raise MemoryError(left)
            engine = await super().start(config)
            # Not by its title: whether vLLM can set one depends on the order of the environment,
            # which Ray shuffles for each worker.
            [core] = [it for it in multiprocessing.active_children() if it.name == "EngineCore"]
            # What vLLM files its compiled code under.
            (tmp_path / f"{core.pid}.pid").write_text(engine._llm.vllm_config.compute_hash())
            return engine

    def evaluate(*models, failing=0):
        common = {"engine": "vllm", "engine_args": vllm_args | {"max_model_len": 512}}
        results = run(*(it | common for it in models), rows=3, sampling={"max_tokens": TOKENS})
        assert len(results.failures) == failing, results.failures
        starts = [it.start for model in results.timings[0].models for it in model.replicas]
        return results, starts

    return evaluate


def assert_replies_are_those_of(results, folders):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    samples = stored_samples(results.run)
    assert samples.reply.nunique() > len(folders)
    for name, folder in folders.items():
        model = AutoModelForCausalLM.from_pretrained(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        own = samples.calls[samples.model == name]
        assert len(own) == 3
        for [call] in own:
            chat = {"add_generation_prompt": True, "return_tensors": "pt"}
            inputs = tokenizer.apply_chat_template(list(call["prompt"]), **chat)
            ids = model.generate(**inputs, do_sample=False, max_new_tokens=TOKENS)
            expected = tokenizer.decode(ids[0, -TOKENS:], skip_special_tokens=True)
            assert call["reply"]["text"] == expected, name


def verdicts(results):
    return [json.loads(it.read_text()) for it in Path(results.run).parents[1].glob("swaps/*")]


def test_a_swap_that_has_agreed_with_a_fresh_engine_is_used(evaluate, checkpoint, tmp_path):
    folders = [checkpoint(step) for step in range(4)]
    results, starts = evaluate(*({"model": str(it)} for it in folders))
    assert sorted(starts) == ["fresh", "swap", "swap", "trial"]
    assert_replies_are_those_of(results, {it.name: it for it in folders})
    [verdict] = verdicts(results)
    assert (verdict["agrees"], verdict["about"]["architecture"]) == (True, "LlamaForCausalLM")
    assert "lm_head.weight" in verdict["tensors"]
    first, second = (it.read_text() for it in tmp_path.glob("*.pid"))
    assert first == second


def test_a_swap_that_is_silently_wrong_is_caught_and_not_tried_again(evaluate, checkpoint):
    """On the CPU, vLLM goes on with the old output layer if that is tied to the embeddings."""
    folders = [checkpoint(step, tied=True) for step in range(3)]
    results, starts = evaluate(*({"model": str(it)} for it in folders))
    assert sorted(starts) == ["fresh", "fresh", "trial"]
    assert_replies_are_those_of(results, {it.name: it for it in folders})
    assert [verdict["agrees"] for verdict in verdicts(results)] == [False]


def test_adapters_of_one_base_share_an_engine(evaluate, checkpoint, tmp_path):
    base = checkpoint(0)
    adapters = [lora(tmp_path / f"tuned-{seed}", base, seed=seed) for seed in (1, 2, 3)]
    misnamed = lora(tmp_path / "misnamed", base, seed=4, prefix="base_model.model.wrapper")
    entries = ({"model": str(base), "adapter": str(it)} for it in (*adapters, misnamed))
    results, starts = evaluate(*entries, failing=1)
    assert sorted(starts) == ["fresh", "shared", "shared", "unfinished"]
    assert "misnamed changes nothing in its base" in results.failures[0]
    assert_replies_are_those_of(results, {it.name: f"{it}-merged" for it in adapters})
    models = stored_json(results.run, "run.json")["models"].values()
    assert len({it["key"] for it in models}) == len({it["adapter"] for it in models}) == 4
