"""A data set on the Hugging Face hub, read as a mirror is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from huggingface_hub import dataset_info, errors, hf_hub_download

from ray_eval.core.errors import InfrastructureError, InputError, explain
from ray_eval.store import FileInfo

_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@([\w.-]+))?(?:/(.*))?")


class Hub:
    def __init__(self, uri: str) -> None:
        self.uri = uri.rstrip("/")
        if not (address := _ADDRESS.fullmatch(self.uri)):
            raise InputError(f"cannot open {uri}. Write it as hf://datasets/owner/name@revision.")
        self._repository, self._revision, self._below = address.groups("")

    def files(self, prefix: str) -> list[FileInfo]:
        commit, names = self._listing
        root, folder = self._name(""), self._name(prefix and f"{prefix}/")
        return [FileInfo(it.removeprefix(root), commit) for it in names if it.startswith(folder)]

    def local_path(self, key: str) -> Path | None:
        """Fetch a file. An empty key stands for the file that the address itself names."""
        commit, names = self._listing
        if (name := self._name(key).rstrip("/")) not in names:
            return None
        with self._explained():
            path = hf_hub_download(self._repository, name, repo_type="dataset", revision=commit)
        return Path(path)

    def _name(self, key: str) -> str:
        return f"{self._below}/{key}".lstrip("/")

    @cached_property
    def _listing(self) -> tuple[str, list[str]]:
        with self._explained():
            found = dataset_info(self._repository, revision=self._revision or None)
        return found.sha or "", sorted(file.rfilename for file in found.siblings or ())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            refused = isinstance(error, errors.HfHubHTTPError) and error.response.status_code
            if refused in (401, 403, 404) or isinstance(error, errors.HFValidationError):
                raise InputError(
                    f"{self.uri} is no data set that the hub lets you read. Check its name and "
                    "revision; a gated or private one needs HF_TOKEN."
                ) from None
            raise InfrastructureError(
                f"cannot fetch {self.uri} ({explain(error)}). Check the network and "
                "HF_HUB_OFFLINE, or download it and name its folder."
            ) from error
