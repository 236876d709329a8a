"""Finds a split's files: where the user says, in a mirror, or at their pinned addresses."""

import re
from collections.abc import Sequence
from pathlib import Path

from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.errors import DownloadError, InputError, MissingDataError
from ray_eval.store import Mirror, fetch_file, file_sha256, in_parallel, local_cache, open_mirror

# Each with its subset.
Files = list[tuple[str, Path]]


def locate(benchmark: Benchmark, split: Split, data: str | None, alone: bool) -> tuple[Files, str]:
    """The files, and where they are from."""
    if data and (path := fetch_file(data)):
        if not alone:
            raise InputError(
                f"{data} is one file, but there are several benchmarks. "
                "Name one benchmark or a mirror, or in a job give each benchmark its own `path`."
            )
        named = (file.subset for file in split.downloads if _name(file.path) == _name(data))
        return [(next(named, ""), path)], data
    if benchmark.is_custom and data:
        raise MissingDataError(f"{benchmark.name}: there is no file {data}. Check its `path`.")
    if isinstance(split.source, Path):
        return [("", split.source)], "bundled" if benchmark.is_built_in else str(split.source)
    if not (data or benchmark.access):
        files = [(file.subset, download(file)) for file in split.source]
        return files, _common([file.url for file in split.source])
    mirror = open_mirror(data or str(downloads_folder()))
    files, places = [], []
    for file in split.source:
        place, paths = _in_mirror(mirror, file, alone and bool(data))
        if not paths:
            raise MissingDataError(_absence(benchmark, mirror, file))
        files += [(file.subset, path) for path in paths]
        places.append(f"{mirror.uri}/{place}")
    return files, _common(places)


def _absence(benchmark: Benchmark, mirror: Mirror, file: Download) -> str:
    if benchmark.access:
        return (
            f"{benchmark.name}: {mirror.uri} has no {file.path}. Check the address, or put your "
            f"copy there, or name it with --data or the benchmark's `path`. {benchmark.access}"
        )
    return (
        f"{mirror.uri} is neither a data file nor a mirror that holds {file.path}. Check the "
        f"address, or fill the mirror with `ray-eval data pull {benchmark.name} --to {mirror.uri}`."
    )


def _in_mirror(mirror: Mirror, file: Download, alone: bool) -> tuple[str, list[Path]]:
    places = [place.split("/") for place in (file.path, *file.other_paths)]
    # The address may be the benchmark's own folder, or one inside it.
    for depth in range(max(map(len, places)) if alone else 1):
        inside = (parts[depth:] for parts in places if "**" not in parts[:depth])
        for place in filter(None, map("/".join, inside)):
            if paths := _matching(mirror, place):
                return place, paths
    return "", []


def _matching(mirror: Mirror, place: str) -> list[Path]:
    keys = [place]
    if "*" in place:
        pattern = re.escape(place).replace(r"\*\*/", "(?:.*/)?").replace(r"\*", "[^/]*")
        # What `**` leads to may be the folder itself.
        own = f"{_name(mirror.uri)}/" if place.startswith("**") else ""
        listed = mirror.files(place.partition("*")[0].rpartition("/")[0])
        keys = [
            entry.key
            for entry in listed
            # Without the files that macOS leaves beside a copy.
            if re.fullmatch(pattern, own + entry.key, re.IGNORECASE) and _name(entry.key)[0] != "."
        ]
    return [path for path in in_parallel(mirror.local_path, keys) if path]


def _name(address: str) -> str:
    return address.rpartition("/")[2].removesuffix(".gz")


def _common(addresses: Sequence[str]) -> str:
    """One file's address, or the folder of several."""
    return addresses[0].rpartition("/")[0] if addresses[1:] else addresses[0]


def downloads_folder() -> Path:
    """Return the local cache of data, which is laid out as a mirror."""
    return local_cache() / "data"


def cached(file: Download) -> Path | None:
    path = downloads_folder() / file.path
    return path if path.is_file() and file_sha256(path) == file.sha256 else None


def download(file: Download) -> Path:
    if path := cached(file):
        return path
    import pooch

    files = pooch.create(
        downloads_folder(),
        "",
        registry={file.path: file.sha256},
        urls={file.path: file.url},
        retry_if_failed=2,
    )
    otherwise = f"or put a copy at <mirror>/{file.path} and pass --data <mirror>"
    try:
        return Path(files.fetch(file.path))
    except OSError as error:
        raise DownloadError(
            f"cannot download {file.url}: {error}. Check the network, {otherwise}."
        ) from error
    except ValueError as error:
        raise DownloadError(
            f"{file.url} does not have the pinned SHA-256 {file.sha256}. "
            f"Check for a proxy that changes downloads, {otherwise}."
        ) from error
