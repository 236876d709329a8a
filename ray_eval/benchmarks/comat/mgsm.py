"""MGSM (Shi et al., arXiv 2210.03057; CC BY 4.0): 250 of GSM8K's problems in eleven languages."""

from collections import Counter
from pathlib import Path

from ray_eval.benchmarks.answers import numbers
from ray_eval.benchmarks.comat import protocol
from ray_eval.benchmarks.fields import sample_id
from ray_eval.core.benchmark import Download, Split
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Sample
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github

_SHA256 = {
    "bn": "6b00bc7cc635547e866989284afa924d789b5affa2eb8de623c385dd943ad977",
    "de": "4dfea30fede44b813e2e496f5f0534049e83c7cc8aed6e00600b30ec62053626",
    "en": "50021d0f28cc957edcb44e7806425b1c7fbd648ddcb9e0a8ec689d10e57d40fa",
    "es": "5bd27ebdf00140cec845c5298dc17715f5cd57d8edda6df1976db40bf3f0750a",
    "fr": "36207c1c03fd7cd3ea491441eb755408199f94e4a647851df531bbaedc99d606",
    "ja": "59a2b50debe77981fd784cb3b2bef1505e3abf2a37116dc9d7a366ab029b4637",
    "ru": "6bd30fd2e80c5bac23f566fb4ae0e6a55a19578401fbf9a01fb21beb3645fef8",
    "sw": "2bac828d77229e65d7c7197b1ad4a2cb5b1fe99b163f2cbdd66501de6a2115c4",
    "te": "dd6b1452c244bb2e4ba254c01ea84137f80c1cefc57d69c23b0ed88b9c0f36b7",
    "th": "f3932dc5ad8e9d0ea82b017adc1e1461dd647af861e7166d6741986602a0cfd6",
    "zh": "b2fa63151022370a0de1f4211c8c284eae74b0f5a3b003b1d5982c0d4a73f661",
}


def load(path: Path, subset: str) -> list[Sample]:
    seen: Counter[str] = Counter()

    def sample(row: Row) -> Sample:
        language = row.filled("language", subset)
        name = sample_id(row, seen[language], language)
        seen[language] += 1
        return Sample(
            name,
            protocol.word_problem(row.filled("question"), language),
            numbers.whole_gold(row, row.column("answer_number", "answer")),
            subset=language,
            # Row i is one problem in every language, so the languages are not independent.
            cluster=name.rpartition("/")[2],
        )

    return map_rows(sample, read_rows(path, ["question"], headless=("question", "answer")))


def _file(language: str, sha256: str) -> Download:
    path = f"mgsm/mgsm_{language}.tsv"
    url = github("google-research/url-nlp", "452a21ad3dae5668c06ceeac21ff073e1e40f9be", path)
    return Download(path, url, sha256, language)


_FILES = tuple(_file(*pair) for pair in _SHA256.items())
MGSM = protocol.word_problems(
    "mgsm",
    "GSM8K problems in eleven languages, by language",
    load,
    {"test": Split(_FILES, rows=2750, fingerprint="92141ac45f95aff492b2486879afb5b7")},
)
