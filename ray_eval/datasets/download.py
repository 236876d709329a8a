"""Pinned files, fetched once into the local cache and checked against their hashes."""

import http.client
import time
import urllib.error
import urllib.request
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

from ray_eval.core.benchmark import Download
from ray_eval.core.errors import DownloadError
from ray_eval.store.base import file_sha256, local_cache, published

_PAUSES = (0.0, 0.5, 2.0)
_TIMEOUT = 30


def github(repository: str, commit: str, path: str) -> str:
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{path}"


def downloads_folder() -> Path:
    """It is laid out as a mirror."""
    return local_cache() / "data"


def cached(file: Download) -> Path | None:
    path = _place(file)
    return path if path.is_file() and file_sha256(path) == file.sha256 else None


def download(file: Download) -> Path:
    if path := cached(file):
        return path
    otherwise = f"or put a copy at <mirror>/{file.path} and pass --data <mirror>"
    with published(_place(file)) as draft:
        try:
            _fetch_with_retries(file, draft)
        except (OSError, http.client.HTTPException) as error:
            raise DownloadError(
                f"cannot download {file.url}: {error}. Check the network, {otherwise}."
            ) from error
        if (found := file_sha256(draft)) != file.sha256:
            raise DownloadError(
                f"{file.url} has the SHA-256 {found}, not the pinned {file.sha256}. "
                f"Check for a proxy that changes downloads, {otherwise}."
            )
    return _place(file)


def _fetch_with_retries(file: Download, target: Path) -> None:
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            return _fetch(file, target)
        except (OSError, http.client.HTTPException) as error:
            final = isinstance(error, urllib.error.HTTPError) and error.code in (401, 403, 404)
            if final or pause == _PAUSES[-1]:
                raise
    return None


def _fetch(file: Download, target: Path) -> None:
    console = Console(stderr=True)
    columns = (TextColumn(file.path), BarColumn(), DownloadColumn(), TransferSpeedColumn())
    with (
        urllib.request.urlopen(file.url, timeout=_TIMEOUT) as response,
        target.open("wb") as out,
        Progress(*columns, console=console, disable=not console.is_terminal) as bar,
    ):
        task = bar.add_task("", total=response.length)
        while chunk := response.read(1 << 16):
            bar.advance(task, out.write(chunk))
        # `length` counts down, and a read in chunks does not notice a dropped connection.
        if response.length:
            raise ConnectionError(f"the connection closed {response.length} bytes early")


def _place(file: Download) -> Path:
    return downloads_folder() / file.path
