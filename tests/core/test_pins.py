"""Keys as release 0.1.0 computed them. A change to one empties every user's cache."""

import asyncio
from dataclasses import fields, replace

import pytest

from ray_eval.benchmarks import BENCHMARKS
from ray_eval.contexts.highlight import Surprisal
from ray_eval.core.cell import CellName
from ray_eval.core.generation import Message, Reply, Sampling
from ray_eval.core.keys import cell_key, digest
from ray_eval.core.sample import Example, Passage, Problem, Sample
from ray_eval.data.load import load
from ray_eval.methods import METHODS
from ray_eval.methods.running import run_method
from ray_eval.plan.tasks import request_keys
from ray_eval.scorers.judge import Judge
from tests.support import vlue

EXAMPLE = Example("1 + 1?", "Add them.", "(B) 2", ("1", "2"), ("One.",), ("Sums.",))
PROBLEM = Problem(
    *("2 + 2?", "Solve it.", "a letter", (EXAMPLE,), ("3", "4"), "de", ("Four.",), ("More sums.",)),
    *(("Evidence.",), True, "vi", "Sum", True, False, ("a", "b")),
)
SAMPLE = Sample("7", PROBLEM, ["4"], "s", "c", (0.5,), True, (Passage("Two.", True),), "Add.")
SAMPLING = Sampling(9, 0.5, 0.9, ("END",), 3)
RECORDS = [Message("user", "Hi"), EXAMPLE, PROBLEM, SAMPLE, SAMPLING, CellName(*"mbdc")]
PROBLEMS = [
    Problem("2 + 2?", "Solve it.", "a number", (EXAMPLE,), ("3", "4"), documents=("Sums.",)),
    PROBLEM,
]
SCRIPT = "1. Is it four?\n2. Is it even?\n3. Is it prime?\n4. Is it odd?\nFinal Answer: 4"

ALL_METHODS = {**METHODS, "judge": Judge, "surprisal": Surprisal}
OPTIONS = {
    "comat": {"steps": (2, 4)},
    "cove": {"questions": 2},
    "loglikelihood": {"letters": True, "per_character": True},
    "self_consistency": {"method": METHODS["cove"](), "samples": 2, "pass_at": (2,)},
}
# By name, a hash of the method's keys and a hash of every call that it makes.
METHOD_PINS = {
    "direct": ("f3016664141e", "c49f27898b92"),
    "cot": ("2af227fb5ec7", "08a209b214c3"),
    "comat": ("7929d2134b8f", "b1526d5c24c7"),
    "faithful_cot": ("7325acf36a12", "35b135361d21"),
    "ralm": ("0adf3fdc0dac", "4f4492dfa206"),
    "cove": ("7624adbbec65", "929461352936"),
    "chain_of_note": ("cf421b5c2f98", "314b2ac562c6"),
    "self_consistency": ("b4fa4782fdcd", "81837c1771ab"),
    "loglikelihood": ("513a7a1b4f10", "56e7c22500d4"),
    "verbatim": ("c143364861a1", "898538327f39"),
    "judge": ("0c55ffe472d3", "38958905682e"),
    "surprisal": ("0bb0b2b72187", "69058578b0c2"),
}
# By benchmark and split, the start of the data's fingerprint and a hash of the requests' keys.
DATA_PINS = {
    ("aqua", "test"): ("891b638a79da", "b293e4163e3e"),
    ("aqua", "dev"): ("8ffb2c8f3534", "e53112c76d6d"),
    ("multiarith", "test"): ("992e08ddfdc8", "a1a357cd10c8"),
    ("gsm8k", "test"): ("65ab6a0d5cb4", "f198adea2361"),
    ("gsm8k", "train"): ("909c183a486b", "d012cd6c7d6a"),
    ("mmlu_redux", "test"): ("b23598f29539", "e15d234e80db"),
    ("gaokao", "test"): ("ed4faf4b8e45", "b07975516ce0"),
    ("olympiadbench_en", "test"): ("4b90fa9e2a33", "2757341108e4"),
    ("mgsm", "test"): ("92141ac45f95", "209dfbd5cc02"),
    ("felm", "test"): ("874a6beac8d7", "fbbc30941be8"),
    ("race_high", "test"): ("dbbe8225ea95", "81d12d53b959"),
    ("race_middle", "test"): ("ac16e354640e", "72b59d0a65bc"),
    ("nq", "test"): ("4da49dbe615d", "83debee858e5"),
    ("nq", "personarag"): ("65c3cddc34b3", "1ab15fa55a27"),
    ("nq", "activerag"): ("c7d746911b7a", "03a6fe31333e"),
    ("nq", "oracle"): ("25c22b592b03", "5a8ce4717bfb"),
    ("triviaqa", "test"): ("738dbcc3251b", "53724eac33b4"),
    ("triviaqa", "personarag"): ("97a465cdc8f6", "caa50b0bb992"),
    ("triviaqa", "activerag"): ("217083d7ecb3", "a7c998cf8015"),
    ("webq", "test"): ("c36a3d227be7", "4eada1874510"),
    ("webq", "personarag"): ("ed0b02ff2466", "ff21b399dbd6"),
    ("vihos", "test"): ("360a0ddc9911", "f8ae8c2f6c9b"),
    ("vihos", "dev"): ("a88d2aa737dc", "93e2fbeed46b"),
    ("vihos", "train"): ("bcc9dd6e17f3", "d59c29be41ef"),
    ("xquad_vi", "test"): ("6b2e7bc0694a", "35405f5c053e"),
    ("ud_vtb_pos", "test"): ("70749918c245", "3d422157d440"),
    ("ud_vtb_pos", "train"): ("25401abd9e55", "688e5fda2be9"),
    ("demo", "test"): ("683b3706d8bd", "8c7f44e47f15"),
    ("math500", "test"): ("75a18b09eef6", "81b28af98c72"),
    ("aime24", "test"): ("8e5052a2be58", "d8b7bbd4941b"),
    ("aime25", "test"): ("1b6541031660", "b939757eda8a"),
    ("mmlu_pro", "test"): ("8ff3d1c02228", "be360fc1691a"),
    ("humaneval", "test"): ("4b51fa364165", "1438f7db381a"),
    ("mbpp", "test"): ("1f91a9798d13", "63a7e5b25610"),
    ("viquad", "dev"): ("950f8ad3f3e9", "4ba52c48b09a"),
    ("vinli", "test"): ("959f17ba3ec4", "6e5f7d87890a"),
    ("vsmec", "test"): ("9a8817a54439", "092ea08e5e06"),
    ("niivtb_pos", "test"): ("f1826271a121", "a2293edaca63"),
}


def transcript(method, problem):
    asked = []

    async def generate(prompt, sampling):
        asked.append((prompt, sampling))
        # The judge gives its verdict only at the last try.
        return Reply("1" if method.name == "judge" and asked[2:] else SCRIPT, "stop")

    _, finals = asyncio.run(run_method(method, problem, method.sampling(SAMPLING), generate))
    return asked, finals


def method_pin(name):
    methods = [ALL_METHODS[name](), ALL_METHODS[name](**OPTIONS.get(name, {}))]
    keys = [cell_key(BENCHMARKS["demo"], method, SAMPLING) for method in methods]
    # To the judge, labels are the verdicts of a scale, which release 0.1.0 did not have.
    problems = [replace(it, labels=()) for it in PROBLEMS] if name == "judge" else PROBLEMS
    calls = [transcript(method, problem) for method in methods for problem in problems]
    return digest(keys)[:12], digest(calls)[:12]


def data_pin(name, split, mirror):
    dataset = load(BENCHMARKS[name], split, str(mirror), alone=False)
    method = METHODS[dataset.benchmark.scorer.default_method]()
    return dataset.fingerprint[:12], digest(request_keys(method, dataset.samples))[:12]


@pytest.mark.parametrize("name", ALL_METHODS)
def test_a_method_keeps_its_key_for_as_long_as_it_makes_the_same_calls(name):
    assert method_pin(name) == METHOD_PINS[name], (
        "if its calls have changed, raise its `version` and pin both anew"
    )


def test_the_judge_keeps_its_calls_for_a_scale():
    calls = transcript(Judge(), replace(PROBLEM, labels=("1", "2", "3")))
    assert digest(calls)[:12] == "4d7dcf0879cb", "raise its `version`, and pin both anew"


@pytest.mark.parametrize(("name", "split"), DATA_PINS)
def test_a_benchmark_keeps_its_fingerprint_and_its_prompts(name, split, request, tmp_path):
    is_brought = BENCHMARKS[name].access
    mirror = vlue.mirror(tmp_path) if is_brought else request.getfixturevalue("real_data")
    assert data_pin(name, split, mirror) == DATA_PINS[name, split]


def test_records_keep_their_hashes():
    assert (
        digest(RECORDS, Problem("q", "", ""), Sampling(0), CellName("m", "b", ""))
        == "955344f69dcf02c4edc2d881b02af70e"
    )


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: type(record).__name__)
def test_every_field_of_a_record_is_in_its_hash(record):
    others = [replace(record, **{field.name: "other"}) for field in fields(record)]
    assert len({digest(it) for it in (record, *others)}) == len(others) + 1
