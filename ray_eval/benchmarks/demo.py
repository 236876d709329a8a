"""A few easy problems that need no download. They are model-written, and measure nothing."""

from dataclasses import replace
from pathlib import Path

from ray_eval.benchmarks.comat.gsm8k import GSM8K
from ray_eval.core.benchmark import Split

DEMO = replace(
    GSM8K,
    name="demo",
    summary="Bundled demo data for trying an install; not a benchmark",
    splits={
        "test": Split(
            Path(__file__).with_name("demo.jsonl"),
            rows=8,
            fingerprint="da9d537fc99ca1719af9686d3bc01fd6",
        )
    },
    max_tokens=96,
    marks=("demo",),
)
