"""What vLLM is started with on GPUs that are only named, and with too little memory."""

import asyncio
import shutil
import threading
from dataclasses import replace
from importlib.resources import files
from types import SimpleNamespace

import pytest

from perf.checkpoints import random_checkpoint
from ray_eval import InfrastructureError
from ray_eval.config.job import ModelSpec
from ray_eval.config.reading import read_job
from ray_eval.core.generation import SCORE_WHOLE, Message, Sampling
from ray_eval.engines import start_engine
from ray_eval.engines.base import answer
from ray_eval.plan.models import Capacity, place_model, resolve_model
from ray_eval.runner.preflight import preflight
from tests.support.checkpoints import bare_checkpoint
from tests.support.jobs import job

GPUS = {"H100": ("NVIDIA H100 80GB HBM3", 80), "L40S": ("NVIDIA L40S", 45)}


def config_of(folder, gpus=1, **args):
    spec = ModelSpec(model=str(folder), engine="vllm", engine_args=args, gpus=gpus)
    return place_model(resolve_model(spec), Capacity((1,)), None).config


@pytest.fixture
def planned(vllm_args, tmp_path, monkeypatch):
    """vLLM's configuration, as the engine would get it on that GPU."""
    from vllm.engine import arg_utils
    from vllm.v1.engine.async_llm import AsyncLLM

    from ray_eval.engines.vllm_start import Log, launch

    class Unstarted(AsyncLLM):
        def __new__(cls, vllm_config, **_):
            return vllm_config

    folder = bare_checkpoint(tmp_path / "model", max_position_embeddings=131_072)
    real = arg_utils.current_platform

    def planned(gpu, scores_prompts=False, **args):
        class Platform:
            def is_cpu(self):
                return False

            def get_device_name(self):
                return GPUS[gpu][0]

            def get_device_total_memory(self):
                return GPUS[gpu][1] * 2**30

            def __getattr__(self, name):
                return getattr(real, name)

        monkeypatch.setattr(arg_utils, "current_platform", Platform())
        monkeypatch.setattr("ray_eval.engines.vllm_start.AsyncLLM", Unstarted)
        config = replace(config_of(folder, **args), scores_prompts=scores_prompts)
        return launch(config, str(folder), Log())

    return planned


@pytest.mark.parametrize(("gpu", "sequences", "tokens"), [("H100", 512, 8192), ("L40S", 256, 8192)])
def test_batches_are_sized_for_the_gpu(planned, gpu, sequences, tokens):
    limits = planned(gpu).scheduler_config
    assert limits.max_num_seqs >= sequences
    assert limits.max_num_batched_tokens >= tokens
    assert planned(gpu, max_num_seqs=7).scheduler_config.max_num_seqs == 7


@pytest.mark.parametrize(("newer_runner", "tokens"), [(False, 2048), (True, 16_384)])
def test_a_step_of_scoring_stays_small_where_its_logits_are_made_at_once(
    planned, monkeypatch, newer_runner, tokens
):
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", str(int(newer_runner)))
    monkeypatch.setattr("vllm.config.vllm.HAS_TRITON", True)
    limits = planned("H100", scores_prompts=True).scheduler_config
    assert (limits.max_num_seqs, limits.max_num_batched_tokens) == (1024, tokens)


def test_scoring_starts_on_a_vllm_that_has_only_the_newer_runner(planned, monkeypatch):
    steps = SimpleNamespace(scheduler_config=SimpleNamespace(enable_chunked_prefill=True))
    monkeypatch.setattr("vllm.AsyncEngineArgs.create_engine_config", lambda *_: steps)
    monkeypatch.setattr("vllm.v1.executor.Executor.get_class", lambda _: None)
    assert planned("H100", scores_prompts=True) is steps


@pytest.mark.parametrize(
    ("gpus", "task", "is_split"),
    [
        (0, {}, True),
        (0, {"repeats": 2}, False),
        (0, {"methods": ["self_consistency"]}, False),
        (1, {"repeats": 2}, True),
    ],
)
def test_the_cpu_build_splits_no_prompt_of_a_job_that_samples(
    vllm_args, tmp_path, gpus, task, is_split
):
    from ray_eval.engines.vllm_start import engine_arguments

    folder = str(bare_checkpoint(tmp_path / "model"))
    spec = job({"model": folder, "engine": "vllm", "gpus": gpus, "engine_args": vllm_args})
    spec["tasks"][0] |= task
    [model] = preflight(read_job(spec, (), tmp_path), None, None, None).models
    arguments = engine_arguments(place_model(model, Capacity((1,)), None).config, folder)
    assert (arguments.enable_chunked_prefill is not False) == is_split


@pytest.mark.parametrize(
    ("given", "window"), [(None, -1), ("auto", -1), ("4k", 4000), ("4K", 4096)]
)
def test_the_window_as_people_write_it(planned, given, window):
    assert planned("L40S", max_model_len=given).model_config.original_max_model_len == window


@pytest.mark.heavy
def test_a_long_context_mistral_starts_and_what_does_not_fit_is_an_error(
    vllm_args, hub_model, tmp_path, monkeypatch
):
    """A larger GPU would answer those, so they must not be cached as too long or cut off."""
    shape = {"vocab_size": 131_072, "max_position_embeddings": 4096}
    folder = random_checkpoint(tmp_path / "model", hub_model, "tiny", 0, **shape)
    for file in (*folder.glob("tokenizer*"), *folder.glob("chat_template*")):
        file.unlink()
    shutil.copy(files("mistral_common") / "data/tekken_240718.json", folder / "tekken.json")
    monkeypatch.delenv("VLLM_CPU_KVCACHE_SPACE")
    engine = start_engine(config_of(folder, gpus=0, **vllm_args, kv_cache_memory_bytes=2**20))

    async def play():
        def ask(words, sampling):
            turns = Message("user", "word " * words), Message("assistant", " one")
            return answer(engine, turns[: 1 + sampling.only_scores], sampling)

        cases = [(5, Sampling(8)), (5, SCORE_WHOLE), (5000, Sampling(8))]
        cases += [(5, Sampling(1000)), (1000, Sampling(8)), (1000, SCORE_WHOLE)]
        try:
            return await asyncio.gather(*(ask(*it) for it in cases), return_exceptions=True)
        finally:
            await engine.close()

    short, scored, too_long, *unfit = asyncio.run(play())
    assert (short.prompt_tokens, short.completion_tokens) == (9, 8)
    assert (len(scored.tokens()), too_long.finish) == (1, "too_long")
    for error in unfit:
        assert isinstance(error, InfrastructureError)
        assert "of the model's 4,096, that fit in this GPU" in str(error)


def test_an_engine_on_a_shared_gpu_does_not_close_while_another_starts(vllm_args):
    from ray_eval.engines.vllm_start import _turn_on_gpu, shut_down

    closed = threading.Event()
    closing = threading.Thread(target=shut_down, args=(SimpleNamespace(shutdown=closed.set), 0.5))
    with _turn_on_gpu(0.5):
        closing.start()
        assert not closed.wait(1)
    assert closed.wait(60)


def test_an_earlier_engines_error_is_not_blamed(vllm_args, tmp_path):
    from ray_eval.engines.vllm_start import Log

    with (tmp_path / "log").open("a", buffering=1) as file:
        print("(core) ERROR KeyError: an old swap", file=file)
        log = Log([tmp_path / "log"])
        print("(core) ERROR OutOfMemoryError: no room", file=file)
    assert log.root_cause(RuntimeError("see above")).startswith("OutOfMemoryError: no room")


def test_an_engine_is_not_read_while_it_closes(vllm_args):
    """vLLM would log the end of a run that went well as a crash."""
    from ray_eval.engines.vllm import Vllm

    async def close():
        reading, seen = asyncio.create_task(asyncio.sleep(60)), []
        llm = SimpleNamespace(
            output_handler=reading, shutdown=lambda: seen.append(reading.cancelling())
        )
        await Vllm.close(SimpleNamespace(_llm=llm, _gpus=1))
        return seen

    assert asyncio.run(close()) == [1]
