"""The built-in benchmarks and suites, by name."""

from collections.abc import Iterable
from typing import TypeVar

from ray_eval.benchmarks.coft.felm import FELM
from ray_eval.benchmarks.coft.open_domain import NQ, TRIVIAQA, WEBQ
from ray_eval.benchmarks.coft.race import RACE_HIGH, RACE_MIDDLE
from ray_eval.benchmarks.comat.aqua import AQUA
from ray_eval.benchmarks.comat.gaokao import GAOKAO
from ray_eval.benchmarks.comat.gsm8k import GSM8K
from ray_eval.benchmarks.comat.mgsm import MGSM
from ray_eval.benchmarks.comat.mmlu_redux import MMLU_REDUX
from ray_eval.benchmarks.comat.multiarith import MULTIARITH
from ray_eval.benchmarks.comat.olympiadbench import OLYMPIADBENCH_EN, OLYMPIADBENCH_ZH
from ray_eval.benchmarks.demo import DEMO
from ray_eval.benchmarks.vlue.niivtb import NIIVTB_POS
from ray_eval.benchmarks.vlue.reading import VIQUAD, XQUAD_VI
from ray_eval.benchmarks.vlue.ud_vtb import UD_VTB_POS
from ray_eval.benchmarks.vlue.vihos import VIHOS
from ray_eval.benchmarks.vlue.vinli import VINLI
from ray_eval.benchmarks.vlue.vsmec import VSMEC
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.errors import InputError, unknown

T = TypeVar("T")

_COMAT = (AQUA, MULTIARITH, GSM8K, MMLU_REDUX, GAOKAO, OLYMPIADBENCH_EN, OLYMPIADBENCH_ZH)
_COFT = (FELM, RACE_HIGH, RACE_MIDDLE, NQ, TRIVIAQA, WEBQ)
_VLUE = (VIQUAD, VINLI, VSMEC, VIHOS, NIIVTB_POS)

SUITES = {
    "comat": tuple(benchmark.name for benchmark in _COMAT),
    "coft": tuple(benchmark.name for benchmark in _COFT),
    "vlue": tuple(benchmark.name for benchmark in _VLUE),
}
BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (*_COMAT, MGSM, *_COFT, *_VLUE, XQUAD_VI, UD_VTB_POS, DEMO)
}


def get_benchmark(name: str) -> Benchmark:
    if name in SUITES:
        raise InputError(f"{name} is a suite. Name one of {', '.join(SUITES[name])}.")
    if name not in BENCHMARKS:
        raise InputError(unknown("benchmark", name, BENCHMARKS))
    return BENCHMARKS[name]


def without_suites(entries: Iterable[T]) -> list[T | str]:
    """With each suite's name replaced by the names of its benchmarks."""
    return [
        member
        for entry in entries
        for member in (SUITES[entry] if isinstance(entry, str) and entry in SUITES else [entry])
    ]
