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
            rows=6,
            fingerprint="683b3706d8bd82a7eac00515695d93ea",
        )
    },
    max_tokens=64,
    marks=("demo",),
)
