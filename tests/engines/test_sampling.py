"""Sampling, system prompts and limits, from the job file to the keys and the comparisons."""

import asyncio
import time

import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.benchmarks.gsm8k import GSM8K
from ray_eval.config.reading import read_job
from ray_eval.core.generation import Reply, Sampling
from ray_eval.core.sample import Problem, Sample
from ray_eval.engines.arguments import check_arguments, parallel_size
from ray_eval.executor.base import Deadline
from ray_eval.methods.running import run_method
from ray_eval.runner.preflight import preflight
from ray_eval.scorers.grading import grade
from tests.support.jobs import backlog_of, job, simulated, sums
from tests.support.scripted import play

CARD = {"top_k": 20, "min_p": 0.05, "presence_penalty": 1.5, "frequency_penalty": 0.5}
CARD |= {"repetition_penalty": 1.1, "reasoning_effort": "low"}


@pytest.fixture
def planned(tmp_path):
    def planned(model=(), task=(), **keys):
        spec = job(simulated(**dict(model)), benchmarks=["gsm8k"], **keys)
        spec["tasks"][0] |= task
        return backlog_of(spec, tmp_path / "store", sums(tmp_path / "sums.jsonl", 10))

    return planned


def only_cell(backlog):
    [cell] = backlog.cells.values()
    return cell


def test_every_setting_is_in_the_key_and_older_keys_stand(planned):
    def key(model=(), **sampling):
        return planned(model, sampling={"temperature": 0.6} | sampling).to_generate[0].key

    # As the first release made it.
    assert key() == "636cfd9ec136424cdd31b8d66a760b3e"
    assert key(top_k=-1, min_p=0, repetition_penalty=1, presence_penalty=0) == key()
    models = [{"system": "Think."}, {"reasoning_tags": ["<a>", "</a>"]}]
    keys = [key(), *map(key, models), *(key(**{name: it}) for name, it in CARD.items())]
    assert len(set(keys)) == len(keys)
    assert key(temperature=0, top_k=20, min_p=0.1) == key(temperature=0)
    assert key(temperature=0, presence_penalty=1) != key(temperature=0)


def test_a_task_overrides_the_job_and_a_model_both(planned):
    backlog = planned(
        {"sampling": {"top_k": 3}},
        {"sampling": {"top_k": 2, "temperature": 0.2}},
        sampling={"top_k": 1, "temperature": 0.1, "max_tokens": 10},
    )
    assert only_cell(backlog).sampling == Sampling(10, 0.2, top_k=3)


@pytest.mark.parametrize(
    ("own", "flag", "rows"), [(4, None, 4), (4, 2, 2), (4, 7, 4), (99, None, 10)]
)
def test_the_lower_of_a_tasks_limit_and_the_commands_holds(tmp_path, own, flag, rows):
    spec = job(benchmarks=["gsm8k"])
    spec["tasks"] += [{"benchmarks": ["gsm8k"], "methods": ["direct"], "limit": own}]
    data = sums(tmp_path / "sums.jsonl", 10)
    whole, limited = preflight(read_job(spec, (), tmp_path), data, None, flag).inputs.result().tasks
    assert (len(whole.view.samples), len(limited.view.samples)) == (flag or 10, rows)
    assert ("limited" in limited.view.marks) == (rows < 10)


@pytest.mark.parametrize("other", [{"limit": 2}, {"sampling": {"temperature": 1}}])
def test_one_cell_cannot_have_two_settings(tmp_path, other):
    spec = job()
    spec["tasks"].append(spec["tasks"][0] | other)
    with pytest.raises(InputError, match="demo/cot is in the job twice"):
        backlog_of(spec, tmp_path, None)


def test_top_k_without_a_temperature_draws_a_warning(tmp_path):
    def warnings(**keys):
        spec = job(sampling={"top_k": 20}, **keys)
        return preflight(read_job(spec, (), tmp_path), None, None, None).inputs.result().warnings

    assert "`top_k` and `min_p` do nothing" in warnings()[0]
    assert warnings(methods=["cot", "self_consistency"]) == []


def test_a_system_prompt_opens_every_call_and_is_stored_with_it(planned):
    async def generate(prompt, sampling):
        return Reply("Is it so?", "stop")

    backlog = planned({"system": "Think."}, methods=["cove"])
    cell, problem = only_cell(backlog), backlog.to_generate[0].sample.problem
    calls, _ = asyncio.run(run_method(cell.method, problem, cell.sampling, generate, cell.system))
    bare, _ = asyncio.run(run_method(cell.method, problem, cell.sampling, generate))
    assert len(calls) > 2
    assert {(it.prompt[0].role, it.prompt[0].content[:6]) for it in calls} == {("system", "Think.")}
    assert calls[0].prompt[0].content == f"Think.\n\n{bare[0].prompt[0].content}"


def test_a_comparison_notes_a_setting_that_only_one_side_has(tmp_path):
    base = play(tmp_path, "base", {"m": {}}, rows=5)
    models = [{"name": "m", "model": "m", "engine": "simulated", "system": "Think."}]
    keys = {"sampling": {"presence_penalty": 1}, "models": models}
    notes = str(ray_eval.compare(base, play(tmp_path, "new", {"m": {}}, rows=5, keys=keys)))
    assert "presence_penalty was 0.0 and is 1.0" in notes
    assert "`system` prompts differ" in notes


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply("<seed:think>Final Answer: 12\nWait", "length"), "truncated"),
        (Reply("Final Answer: 12", "filtered"), "unparsed"),
    ],
)
def test_neither_cached_reasoning_nor_a_refusal_is_an_answer(reply, status):
    assert grade(GSM8K, Sample("0", Problem("?", "", ""), "12"), [reply]).status == status


@pytest.mark.parametrize(
    ("args", "remedy"),
    [
        ({"override_generation_config": {"top_k": 20}}, "Put its values in `sampling`"),
        ({"generation_config": "auto"}, "Put its values in `sampling`"),
        ({"top_k": 20}, "Set `sampling.top_k`"),
        ({"seed": 1}, "Set `sampling.seed`"),
        ({"reasoning_parser": "qwen3"}, "`reasoning_tags`"),
        ({"max_model_len": "long"}, "Write 8192, 8K or auto"),
    ],
)
def test_an_argument_that_vllm_would_ignore_or_refuse_late(args, remedy):
    with pytest.raises(InputError, match=remedy):
        check_arguments("vllm", args)


def test_context_parallelism_takes_gpus_too():
    assert parallel_size({"tensor_parallel_size": 2, "prefill_context_parallel_size": 2}) == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sampling": {"reasoning_effort": "low"}}, "is for endpoints, and m would ignore it"),
        ({"models": {"model": "m", "reasoning_tags": "<a>"}}, "an opening and a closing tag"),
        ({"sampling": {"presence_penalty": 3}}, "less than or equal to 2"),
        ({"deadline": "tonight"}, "deadline: 'tonight' is no length of time"),
        ({"timeouts": {"gpu": 0}}, "timeouts.gpu: should be greater than 0"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        read_job(job("m") | keys)


def test_a_deadline_counts_from_the_commands_start():
    seconds = read_job(job(), ["deadline=1h 30m"]).deadline
    passed = [Deadline(time.monotonic() - ago, seconds).has_passed for ago in (5300, 5500)]
    assert passed == [False, True]
