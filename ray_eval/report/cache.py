"""Entries of the cache, for a terminal or a log."""

from collections.abc import Sequence

from rich.filesize import decimal

from ray_eval.report.tables import print_table
from ray_eval.store.cache import CacheEntry


def print_cache(entries: Sequence[CacheEntry], fate: str, hint: str) -> None:
    rows = [
        {
            "names": ", ".join(entry.names),
            "key": entry.key,
            "files": f"{entry.parts:,}",
            "size": decimal(entry.bytes),
            "last used": entry.last_used[:16].replace("T", " "),
            "needed by": ", ".join(entry.needed_by),
        }
        for entry in entries
    ]
    if rows:
        print_table(rows, right=("files", "size"))
    parts, size = sum(it.parts for it in entries), sum(it.bytes for it in entries)
    print(f"{fate}: {decimal(size)} in {parts:,} file(s). {hint}".rstrip())
