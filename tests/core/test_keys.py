import asyncio
import importlib
import shutil
from pathlib import Path

import pytest

from ray_eval import InfrastructureError, InputError
from ray_eval.benchmarks.gsm8k import DEMO
from ray_eval.config.reading import read_job
from ray_eval.core.generation import Message, Reply, Sampling
from ray_eval.core.keys import cell_key, digest, generation_key, model_key, request_key
from ray_eval.core.sample import Problem
from ray_eval.engines import checkpoints
from ray_eval.methods import single_call
from ray_eval.methods.running import first_prompts, run_method
from ray_eval.plan.models import Capacity, place_model, resolve_model
from ray_eval.plan.tasks import load_tasks, plan_model
from ray_eval.store import open_store
from tests.support.jobs import job

TWO_STEPS = """
__all__ = ["{unrelated}"]
import asyncio
from ray_eval.core.generation import Message
from ray_eval.core.method import Method

class TwoSteps(Method):
    name, version, summary = "two_steps", 1, "Drafts twice, then checks"
    templates = ("{wording}",)

    async def __call__(self, problem, model):
        ask = (Message("user", problem.question),)
        drafts = await asyncio.gather(model(ask), model(ask, repeat=1))
        return [await model((Message("user", f"{wording} {{drafts[0].text}}"),))]
"""


@pytest.fixture
def weights(tmp_path):
    folder = tmp_path / "step-1"
    folder.mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json", "chat_template.jinja"):
        (folder / name).write_text(name)
    return folder


@pytest.fixture
def two_steps(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def build(wording="Check:", unrelated=""):
        name = f"method_{digest(str(tmp_path), wording, unrelated)}"
        (tmp_path / f"{name}.py").write_text(TWO_STEPS.format(wording=wording, unrelated=unrelated))
        importlib.invalidate_caches()
        return importlib.import_module(name).TwoSteps()

    return build


def keys(weights, *overrides, limit=None):
    spec = read_job(job({"model": str(weights), "engine": "vllm"}, methods=["direct"]), overrides)
    model = place_model(resolve_model(spec.models[0]), Capacity((8,)), None)
    [(_, items)] = plan_model(spec, model, load_tasks(spec, None, limit)).cells
    return {item.key for item in items}


@pytest.mark.parametrize(
    "change",
    [
        "sampling.temperature=0.7",
        "sampling.max_tokens=9",
        "sampling.stop=END",
        "models.0.sampling.max_tokens=9",
        "models.0.engine=transformers",
        "models.0.engine_args.dtype=float16",
        "models.0.engine_args.tensor_parallel_size=2",
        "models.0.chat_template=false",
        "tasks.0.methods=cot",
        "tasks.0.shots=0",
    ],
)
def test_what_can_change_a_reply_changes_every_key(weights, change):
    assert not keys(weights) & keys(weights, change)


@pytest.mark.parametrize(
    "change",
    [
        "name=other",
        "models.0.name=other",
        "models.0.replicas=3",
        "models.0.gpus=0.5",
        "models.0.engine_args.gpu_memory_utilization=0.5",
        "sampling.seed=5",
    ],
)
def test_nothing_else_changes_a_key(weights, change):
    assert keys(weights) == keys(weights, change)


def test_the_seed_counts_once_sampling_is_random(weights):
    warm = "sampling.temperature=1"
    assert not keys(weights, warm) & keys(weights, warm, "sampling.seed=5")


def test_a_limit_changes_no_key(weights):
    assert keys(weights, limit=2) < keys(weights)


def test_rewording_a_prompt_changes_every_key(weights, monkeypatch):
    before = keys(weights)
    monkeypatch.setattr(single_call, "DIRECT", "Just say")
    assert not before & keys(weights)


def test_rewording_a_later_step_changes_the_key_and_other_text_in_its_file_does_not(two_steps):
    def key(**source):
        return cell_key(DEMO, two_steps(**source), Sampling(9))

    assert key() == key(unrelated="TwoSteps") != key(wording="Verify:")


def test_stored_keys_keep_their_meaning():
    """If this fails, every user's cache has been emptied."""
    cell = cell_key(DEMO, single_call.Direct(), Sampling(64))
    request = request_key(Problem("q", "i", "f"), (Message("user", "q"),))
    model = model_key("vllm", ["commit"], {"dtype": "float32"})
    assert generation_key(model, cell, request) == "0f112bb4d3059de81772a4b010975802"


def test_a_method_of_several_calls(two_steps):
    async def generate(prompt, sampling):
        return Reply(f"seed {sampling.seed}", "stop")

    problem = Problem("Why?", "", "")
    calls, finals = asyncio.run(run_method(two_steps(), problem, Sampling(9, 1.0), generate))
    assert (len(calls), finals) == (3, (2,))
    assert calls[0].reply != calls[1].reply
    assert calls[2].prompt[0].content == f"Check: {calls[0].reply.text}"
    assert first_prompts(two_steps(), [problem]) == [calls[0].prompt]


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json", "chat_template.jinja"])
def test_an_overwritten_checkpoint_is_another_model(weights, file):
    before, found = keys(weights), checkpoints.find(str(weights))
    (weights / file).write_text(file.upper())
    assert not before & keys(weights)
    with pytest.raises(InfrastructureError, match="has changed since the run began"):
        checkpoints.fetch(found)


def test_weights_in_torchs_own_format_count_too(weights):
    before = keys(weights)
    (weights / "model.pt").write_text("weights")
    assert not before & keys(weights)


def test_two_servers_that_use_one_name_never_share_replies():
    def model_keys(url="http://localhost/{}", **keys):
        served = {"model": "m", "engine": "openai", **keys}
        models = [{**served, "name": at, "base_url": url.format(at)} for at in "ab"]
        return {
            place_model(resolve_model(model), Capacity(()), None).key
            for model in read_job(job(*models)).models
        }

    assert len(model_keys()) == len(model_keys("http://localhost?deployment={}")) == 2
    with pytest.raises(InputError, match="differ only in their secrets"):
        model_keys("http://{}@localhost")
    with pytest.raises(InputError, match="Give each its own `revision`"):
        model_keys(revision="v1")


def test_a_moved_checkpoint_is_the_same_model(weights, tmp_path):
    copy = shutil.copytree(weights, tmp_path / "copy")
    (copy / "trainer_state.json").write_text("{}")
    assert keys(weights) == keys(copy)


def test_a_checkpoint_on_s3(weights, bucket):
    with pytest.raises(InputError, match=r"has no config\.json"):
        checkpoints.find(bucket)
    for path in weights.iterdir():
        open_store(bucket).put(path.name, path.read_bytes())
    before = checkpoints.find(bucket)
    open_store(bucket).put("model.safetensors", b"trained further")
    after = checkpoints.find(bucket)
    assert before.fingerprint != after.fingerprint
    assert Path(checkpoints.fetch(after), "model.safetensors").read_text() == "trained further"
