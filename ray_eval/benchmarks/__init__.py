"""The built-in benchmarks, by name."""

from ray_eval.benchmarks.comat.gsm8k import GSM8K
from ray_eval.benchmarks.demo import DEMO
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.errors import InputError, unknown

BENCHMARKS = {benchmark.name: benchmark for benchmark in (GSM8K, DEMO)}


def get_benchmark(name: str) -> Benchmark:
    if name not in BENCHMARKS:
        raise InputError(unknown("benchmark", name, BENCHMARKS))
    return BENCHMARKS[name]
