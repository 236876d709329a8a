"""A checkpoint's step and training run, from the names that trainers give their folders."""

import pytest

from ray_eval.core.steps import checkpoint_of


@pytest.mark.parametrize(
    ("address", "step", "source"),
    [
        ("s3://c/run7/step-4000", 4000, "s3://c/run7/step-*"),
        ("/out/checkpoint-500/", 500, "/out/checkpoint-*/"),
        ("/verl/global_step_120/actor/hf", 120, "/verl/global_step_*/actor/hf"),
        ("/megatron/iter_0001000", 1000, "/megatron/iter_*"),
        ("/pl/epoch=3-step=500", 500, "/pl/epoch=*-step=*"),
        ("/pl/step=500-epoch=3", 500, "/pl/step=*-epoch=*"),
        ("/tune/epoch_2", 2, "/tune/epoch_*"),
        ("/c/llama3-8b-step-2.5k", 2500, "/c/llama3-8b-step-*"),
        ("/c/step-100-ema", 100, "/c/step-*-ema"),
        ("/c/step-500-lr1e-5_seed2", 500, "/c/step-*-lr1e-5_seed2"),
        ("/c/step-10_000", 10_000, "/c/step-*"),
        ("/c/sft-3epoch-7b", None, "/c/sft-3epoch-7b"),
        ("/mnt/checkpoints2/llama", None, "/mnt/checkpoints2/llama"),
        ("s3://ckpt-123456789012/llama", None, "s3://ckpt-123456789012/llama"),
        ("Qwen/Qwen2.5-7B-Instruct", None, "Qwen/Qwen2.5-7B-Instruct"),
        ("stepfun-ai/Step-3.5-Flash", None, "stepfun-ai/Step-3.5-Flash"),
        ("org/jupiter-7b", None, "org/jupiter-7b"),
    ],
)
def test_an_address_tells_its_step(address, step, source):
    found = checkpoint_of("m", {"model": address}, is_of_pattern=False)
    assert (found.step, found.source) == (step, source)


@pytest.mark.parametrize(
    ("name", "entry", "is_of_pattern", "expected"),
    [
        ("sft-0900", {"model": "/c/0900"}, True, ("sft-*", 900)),
        ("2026-01-05", {"model": "/c/2026-01-05"}, True, ("*", None)),
        ("qwen-14b", {"model": "/c/qwen-14b"}, True, ("qwen-14b", None)),
        ("7b-final", {"model": "/c/final"}, True, ("7b-final", None)),
        ("olmo", {"model": "a/b", "revision": "stage1-step90-tokens1B"}, False, ("olmo", 90)),
        ("lora-20", {"model": "/c/step-9", "adapter": "/l/ckpt-20"}, False, ("lora-*", 20)),
        ("live@70", {"model": "/tmp/x1y", "step": 70}, False, ("live@*", 70)),
        ("m", {"model": "/c/step-1", "step": 0}, False, ("m", 0)),
    ],
)
def test_patterns_revisions_adapters_and_a_given_step(name, entry, is_of_pattern, expected):
    found = checkpoint_of(name, entry, is_of_pattern=is_of_pattern)
    assert (found.training_run, found.step) == expected
