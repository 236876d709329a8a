"""Fetches pinned files into the local cache, and checks them."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.errors import DownloadError, InputError, MissingDataError
from ray_eval.store import fetch_file, file_sha256, local_cache


def downloads_folder() -> Path:
    """Return the local cache of data, which is laid out as a mirror."""
    return local_cache() / "data"


def cached(file: Download) -> Path | None:
    if not (path := downloads_folder() / file.path).is_file():
        return None
    return path if not file.sha256 or file_sha256(path) == file.sha256 else None


def downloaded(benchmark: Benchmark, split: Split) -> list[tuple[Download, Path]]:
    """Fetch the split's files. New ones that have no known hash must have its number of rows."""
    unchecked = [file for file in split.downloads if not (file.sha256 or cached(file))]
    try:
        files = [(file, download(file)) for file in split.downloads]
    except InputError as error:
        raise MissingDataError(f"{benchmark.name}: {error} {benchmark.access}".strip()) from error
    if unchecked and (fault := _fault(benchmark, split, files)):
        for file in unchecked:
            (downloads_folder() / file.path).unlink()
        raise DownloadError(
            f"{unchecked[0].url} is not the expected file: {fault} Name a copy in `path`."
        )
    return files


def _fault(benchmark: Benchmark, split: Split, files: Sequence[tuple[Download, Path]]) -> str:
    try:
        rows = sum(1 for file, path in files for _ in benchmark.load(path, file.subset))
    except InputError as error:
        return str(error)
    return "" if rows == split.rows else f"it has {rows:,} rows, and not {split.rows:,}."


def download(file: Download) -> Path:
    if path := cached(file):
        return path
    import pooch

    files = pooch.create(
        downloads_folder(),
        "",
        registry={file.path: file.sha256 or None},
        urls={file.path: file.url},
        retry_if_failed=2,
    )
    otherwise = f"or put a copy at <mirror>/{file.path} and pass --data <mirror>"
    # A gated file needs the hub's own client, which sends the user's token.
    downloader = _from_hub if file.url.startswith("hf://") else None
    try:
        return Path(files.fetch(file.path, downloader=downloader))
    except OSError as error:
        raise DownloadError(
            f"cannot download {file.url}: {error}. Check the network, {otherwise}."
        ) from error
    except ValueError as error:
        raise DownloadError(
            f"{file.url} is not the pinned file: {str(error).partition('. ')[0]}. "
            f"Check for a proxy that changes downloads, {otherwise}."
        ) from error


def _from_hub(url: str, target: str, _: object) -> None:
    if not (path := fetch_file(url)):
        raise FileNotFoundError("the hub has no such file")
    shutil.copyfile(path, target)
