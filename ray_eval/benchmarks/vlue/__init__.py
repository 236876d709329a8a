"""The benchmarks of VLUE (Do et al., arXiv 2403.15882), and two open stand-ins."""

from ray_eval.core.benchmark import Download, Split

# Room for the longest answer, of about 500 tokens, and for reasoning before it.
MAX_TOKENS = 1024
LANGUAGE = "vi"
# The leaderboard's columns. The VLUE score is their mean.
COLUMNS = {
    "viquad": ("official_em", "official_f1"),
    "vinli": ("accuracy", "macro_f1"),
    "vsmec": ("macro_f1",),
    "vihos": ("macro_f1",),
    "niivtb_pos": ("macro_f1",),
}


def own_copy(
    path: str, *stems: str, rows: int, sha256: str = "", fingerprint: str | None = None
) -> Split:
    """A table that users bring: the authors' file, that in another format, or a hub copy's."""
    folder, _, name = path.partition("/")
    others = [
        f"{folder}/{place}"
        for stem in (name.rpartition(".")[0], *stems)
        for place in (
            *(f"{stem}.{kind}" for kind in ("json", "jsonl", "parquet", "xlsx", "csv")),
            f"data/{stem}-*",
            f"{stem}-*.parquet",
            f"default/{stem}/*.parquet",
            # As Google Sheets names an export.
            f"{stem}.xlsx - *.csv",
        )
    ]
    return Split((Download(path, "", sha256, other_paths=tuple(others)),), rows, fingerprint)
