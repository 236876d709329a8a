"""A gate's policy, as a file of its own or under a job's `gate` key."""

import os
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from ray_eval.benchmarks import BENCHMARKS, SUITES, without_suites
from ray_eval.core.comparison import OVERALL, Correction, Policy
from ray_eval.core.errors import InputError, unknown
from ray_eval.job.document import expand, read_document
from ray_eval.job.section import OneOrMore, Section, Text, among, checked, listed, refuse_unknown
from ray_eval.store import fetch_file

_DEFAULT = "default"


def _names(info: ValidationInfo) -> list[str]:
    """The context has those of the job or the runs at hand, which may be a user's own."""
    return [*BENCHMARKS, *(info.context or ())]


def _benchmark(name: str, info: ValidationInfo) -> str:
    refuse_unknown({name: None}, dict.fromkeys(_names(info)), "benchmark")
    return name


def _tolerances(given: Any, info: ValidationInfo) -> dict[str, Any]:
    """A benchmark's own beats its suite's, whichever comes first."""
    if not isinstance(given, dict):
        return {_DEFAULT: given}
    refuse_unknown(given, dict.fromkeys([_DEFAULT, OVERALL, *_names(info), *SUITES]), "benchmark")
    of_suites = {name: given[suite] for suite in SUITES if suite in given for name in SUITES[suite]}
    return of_suites | {name: points for name, points in given.items() if name not in SUITES}


class PolicySpec(Section):
    level: Annotated[float, Field(gt=0, le=0.5)] = Policy.level
    correction: Annotated[Correction, among("correction", ("holm", "bh"))] = Policy.correction
    tolerance: Annotated[
        dict[str, Annotated[float, Field(ge=0, le=100)]], BeforeValidator(_tolerances)
    ] = Field(default_factory=dict)
    required: Annotated[
        tuple[Annotated[str, AfterValidator(_benchmark)], ...] | None,
        BeforeValidator(lambda value: without_suites(listed(value))),
    ] = None
    missing_rows: Annotated[int, Field(ge=0)] = Policy.missing_rows
    metrics: OneOrMore[Text] = ()

    @property
    def policy(self) -> Policy:
        return Policy(**{name: getattr(self, name) for name in PolicySpec.model_fields})


class GateSpec(PolicySpec):
    # A model of the job, or a run's address.
    baseline: Text


def check_metrics(policy: Policy, measured: Collection[str]) -> None:
    """A misspelt metric would otherwise gate nothing."""
    if strange := [name for name in policy.metrics if name not in measured]:
        raise InputError(f"the policy's `metrics`: {unknown('metric', strange[0], measured)}")


def read_policy(
    source: str | os.PathLike[str] | Mapping[str, Any] | None, benchmarks: Collection[str] = ()
) -> Policy:
    if source is None or isinstance(source, Mapping):
        return checked(PolicySpec, expand(source or {}), "the policy", benchmarks).policy
    if not (path := fetch_file(address := os.fspath(source))):
        raise InputError(f"there is no file {address}. Check the policy's path.")
    document = read_document(path, "a policy. It needs keys such as `tolerance`")
    return checked(PolicySpec, expand(document), address, benchmarks).policy
