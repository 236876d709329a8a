"""`list`: what a job can name."""

from dataclasses import dataclass
from typing import Literal

from ray_eval.benchmarks import BENCHMARKS, SUITES
from ray_eval.methods import METHODS

_ENGINES = {
    "vllm": "vLLM inside Ray actors; the default where there is a GPU",
    "transformers": "A model in the worker's own process; the default without a GPU",
    "openai": "Any endpoint that speaks OpenAI's chat completions",
    "simulated": "No model: made-up replies, for tests and measurements",
}


@dataclass(frozen=True)
class CatalogEntry:
    kind: Literal["benchmark", "suite", "method", "engine"]
    name: str
    summary: str
    metrics: tuple[str, ...] = ()


def catalog() -> list[CatalogEntry]:
    """The benchmarks, suites, methods and engines of this release."""
    return [
        *(
            CatalogEntry("benchmark", name, it.summary, tuple(metric.name for metric in it.metrics))
            for name, it in BENCHMARKS.items()
        ),
        *(CatalogEntry("suite", name, ", ".join(members)) for name, members in SUITES.items()),
        *(CatalogEntry("method", name, method.summary) for name, method in METHODS.items()),
        *(CatalogEntry("engine", name, summary) for name, summary in _ENGINES.items()),
    ]
