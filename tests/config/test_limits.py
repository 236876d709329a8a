"""Inputs far beyond real use end in a message."""

import asyncio

import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError
from ray_eval.config.reading import read_job
from ray_eval.core import limits
from ray_eval.core.generation import Message, Sampling
from ray_eval.engines import start_engine
from ray_eval.engines.base import EngineConfig, answer
from tests.support.jobs import job, simulated, write_json_lines

LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(9)
)
MANY = list(range(1, 401))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "with its aliases spelled out, the job has over 100,000 values"),
        ("models: &self [*self]", "an alias that holds itself"),
        ("models: " + "[" * 5000, "32 levels"),
        ("a: &a " + "[" * 20 + "]" * 20 + "\nb: " + "[" * 20 + "*a" + "]" * 20, "32 levels"),
        (
            f"a: &a {'x' * 9000}\nb: [{'*a, ' * 900}]",
            "spelled out, the job has over 1,000,000 char",
        ),
        ("# comment\n" * 200_000, "over 1,000,000 characters"),
    ],
    ids=["aliases", "cycle", "depth", "aliased depth", "aliased text", "size"],
)
def test_a_job_file(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_job(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"contexts": {"k": MANY, "seed": MANY}}, "over 100,000 contexts"),
        ({"shots": {"count": MANY, "seed": MANY}}, "160,000 cells"),
    ],
)
def test_the_matrix(keys, message):
    with pytest.raises(InputError, match=message):
        read_job({"models": ["m"], "tasks": [{"benchmarks": ["nq"], **keys}]})


def test_the_number_of_samples(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "SAMPLES", 11)
    with pytest.raises(InputError, match="the job has 12 samples, and the limit is 11"):
        ray_eval.run(job(simulated("a"), simulated("b")), store=tmp_path)


def test_a_row(tmp_path):
    rows = [{"output": "1"}, {"output": "1" * limits.ROW_CHARACTERS, "id": "more"}]
    with pytest.raises(InputError, match="line 2: the row has 20,000,004 characters"):
        ray_eval.score("demo", write_json_lines(tmp_path / "outputs.jsonl", rows))


def test_a_row_that_is_nested_without_end(tmp_path):
    (tmp_path / "outputs.jsonl").write_text('{"output": ' + "[" * 100_000)
    with pytest.raises(InputError, match="nested too deeply"):
        ray_eval.score("demo", tmp_path / "outputs.jsonl")


def test_a_reply():
    config = EngineConfig("simulated", "m", {"reply": "1" * (limits.REPLY_CHARACTERS + 1)})
    with pytest.raises(InfrastructureError, match="the reply has 10,000,001 characters"):
        asyncio.run(answer(start_engine(config), (Message("user", "Hi"),), Sampling(5)))
