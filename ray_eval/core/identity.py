"""Every key and fingerprint.

A key hashes all that can change a reply and nothing else. Fields at their default are left out,
so that a release can add one without emptying every cache.
"""

import ast
import hashlib
import inspect
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ray_eval.core.benchmark import Benchmark
from ray_eval.core.generation import Prompt, Sampling
from ray_eval.core.method import AT_SCORING, Method
from ray_eval.core.sample import Problem, Sample

# Of how engines turn a prompt into tokens and tokens into a reply.
RENDERING_VERSION = 1
_SCORING_LIBRARIES = ("latex2sympy2-extended", "regex", "sympy")
_SCORING_SOURCES = (
    *(f"{package}/**/*" for package in ("benchmarks", "methods", "scoring")),
    *("core/benchmark", "core/child", "core/generation", "core/method"),
    *("core/reasoning", "core/sample"),
)


def digest(*values: object) -> str:
    """128 bits of SHA-256 over JSON values and dataclasses."""
    return hashlib.sha256(_ENCODER.encode(values).encode()).hexdigest()[:32]


def model_key(engine: str, weights: object, settings: Mapping[str, object]) -> str:
    """`weights` identifies the checkpoint's content, tokenizer and chat template included."""
    return digest(RENDERING_VERSION, engine, weights, settings)


def cell_key(benchmark: Benchmark, method: Method, sampling: Sampling) -> str:
    return digest(benchmark.name, *_method_identity(method), sampling.in_effect)


def method_key(method: Method) -> str:
    return digest(*_method_identity(method))


def request_key(problem: Problem, first_prompt: Prompt) -> str:
    return digest(problem, first_prompt)


def generation_key(model: str, cell: str, request: str) -> str:
    return digest(model, cell, request)


def score_key(generation: str, benchmark: Benchmark, sample: Sample) -> str:
    place = (sample.id, sample.gold, sample.subset, sample.cluster)
    return digest(generation, benchmark.version, *place, *sample.tolerance)


def judged_score_key(score: str, verdict: str) -> str:
    """`verdict` is the generation key of the judge's call."""
    return digest(score, verdict)


def data_fingerprint(samples: Iterable[Sample]) -> str:
    """Of the data alone: rewording a benchmark's instruction leaves it as it is."""
    bare: dict[str, Any] = {"instruction": "", "answer_format": "", "examples": ()}
    bare |= {"asked_in": "", "heading": ""}

    def data(sample: Sample) -> object:
        sample = replace(sample, problem=replace(sample.problem, **bare), solution="")
        # Passages are many, and are not all spelled out at once.
        return digest(sample) if sample.retrieved else sample

    return digest([*map(data, samples)])


@cache
def code_key() -> str:
    """A hash of the source and libraries that score a reply. It needs no version to be raised."""
    sources = [file.read_text(encoding="utf-8") for file in scoring_sources()]
    return digest(sources, [*map(version, _SCORING_LIBRARIES)])


def scoring_sources() -> list[Path]:
    package = Path(__file__).parents[1]
    return sorted(file for pattern in _SCORING_SOURCES for file in package.glob(f"{pattern}.py"))


def call_seed(seed: int, prompt: Prompt, repeat: int) -> int:
    """A seed of the call's own, so that no reply depends on batching or order."""
    return int(digest(seed, prompt, repeat), 16) % 2**31


def _set_fields(record: Any) -> dict[str, object]:
    defaults = _defaults(record.__class__)
    return {name: value for name, usual in defaults if (value := getattr(record, name)) != usual}


@cache
def _defaults(kind: Any) -> list[tuple[str, object]]:
    return [(field.name, field.default) for field in fields(kind)]


_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_set_fields)


def _method_identity(method: Method) -> list[object]:
    inert = {name for name, it in type(method).model_fields.items() if AT_SCORING in it.metadata}
    options = method.model_dump(mode="json", exclude_defaults=True, exclude=inert)
    options |= {name: _method_identity(inner) for name, inner in method.inner.items()}
    return [method.name, method.version, options, method.source_key or _wording(method)]


def _wording(method: Method) -> list[str]:
    """The strings in a method's module, less its docstrings and summary.

    The first prompt does not show the templates of later calls, and a version bump can be
    forgotten.
    """
    tree = ast.parse(inspect.getsource(sys.modules[type(method).__module__]))
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    return [
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and node not in docstrings
        and node.value != method.summary
    ]
