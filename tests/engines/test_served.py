"""The endpoint engine against a real `vllm serve`."""

import asyncio
import json
import sys
from contextlib import suppress
from dataclasses import replace
from urllib.request import urlopen

import pytest

from ray_eval import InputError
from ray_eval.core.generation import SCORE_WHOLE, Message, Sampling
from ray_eval.engines import start_engine
from ray_eval.engines.base import Endpoint, EngineConfig
from ray_eval.engines.openai import check
from tests.support.servers import free_port, process, wait_until

pytestmark = pytest.mark.heavy

WINDOW = 96
COUNT = "Count from 1 to 50, with commas."


@pytest.fixture(scope="module")
def config(vllm_args, hub_model, tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("served") / "log"
    # The command asks for the version of a package named vllm, and the CPU build has another name.
    (log.parent / "vllm-0.dist-info").mkdir()
    (log.parent / "vllm-0.dist-info/METADATA").write_text("Name: vllm\nVersion: 0+cpu\n")
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", hub_model]
    command += ["--host=127.0.0.1", f"--port={port}", f"--max-model-len={WINDOW}"]
    command += ["--dtype=float32", "--enforce-eager", "--max-num-seqs=8", "--api-key=a-test-key"]

    def is_up():
        assert server.poll() is None, log.read_text()
        with suppress(OSError):
            return urlopen(f"http://127.0.0.1:{port}/health")

    with process(command, log, PYTHONPATH=str(log.parent)) as server:
        wait_until(is_up, "vllm serve", 400)
        endpoint = Endpoint(f"http://127.0.0.1:{port}/v1", "a-test-key", 8)
        yield EngineConfig("openai", hub_model, {"max_retries": 0}, endpoint=endpoint)


@pytest.fixture
def ask(config):
    async def together(requests):
        engine = start_engine(config)
        replies = (engine.generate((Message("user", text),), how) for text, how in requests)
        try:
            return await asyncio.gather(*replies), engine.progress
        finally:
            await engine.close()

    return lambda *requests: asyncio.run(together(requests))


def test_the_preflight(config):
    card = Sampling(16_000, 0.6, 0.95, top_k=20, min_p=0.01, presence_penalty=1.5)
    check(config, [card, SCORE_WHOLE])
    with pytest.raises(InputError, match="Set another `temperature`"):
        check(config, [Sampling(8, temperature=5)])
    with pytest.raises(InputError, match="does not serve 'other'"):
        check(replace(config, model="other"), [card])


def test_replies_are_streamed_counted_and_sampled_as_asked(ask):
    hot = Sampling(6, temperature=2, seed=1)
    samplings = Sampling(6), replace(hot, top_k=1), hot
    (greedy, narrowed, free), progress = ask(*((COUNT, it) for it in samplings))
    assert greedy.text == narrowed.text != free.text
    assert (greedy.finish, greedy.completion_tokens) == ("length", 6)
    assert progress > 3


def test_a_limit_beyond_the_window_gets_what_is_left(ask):
    [probe], _ = ask((f"word {COUNT}", Sampling(1)))
    filling = WINDOW + 1 - probe.prompt_tokens
    prompts = ("word " * (filling + extra) + COUNT for extra in (-2, 0, 50))
    (tight, full, over), _ = ask(*((prompt, Sampling(4000)) for prompt in prompts))
    assert (tight.prompt_tokens, tight.completion_tokens) == (WINDOW - 2, 2)
    assert (tight.finish, full.finish, over.finish) == ("length", "too_long", "too_long")


def test_a_schema_is_enforced(ask):
    [reply], _ = ask((COUNT, Sampling(30, json_schema=json.dumps({"enum": [{"city": "Oslo"}]}))))
    assert json.loads(reply.text) == {"city": "Oslo"}
