"""From a job file or a mapping, with its overrides, to a checked `Job`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_eval.config.document import expand, found_beside, override, read_document
from ray_eval.config.exports import ExportSpec
from ray_eval.config.job import Job
from ray_eval.config.registry import registry_of
from ray_eval.config.sections import checked, listed
from ray_eval.core.errors import InputError
from ray_eval.store import Address


@dataclass(frozen=True)
class WrittenJob:
    """A job with its overrides, before its variables are replaced and its keys are checked."""

    document: Mapping[str, Any]
    # What to call it in a message, and the folder in which its files may lie.
    where: str
    folder: Path

    @property
    def name(self) -> str:
        return str(self.document.get("name") or Job.model_fields["name"].default)

    def webhooks(self) -> list[str]:
        """Return those that can be read, however wrong the rest of the job is."""
        urls = []
        for entry in listed(self.document.get("export") or []):
            with suppress(InputError):
                urls.append(checked(ExportSpec, expand(entry), self.where).webhook)
        return [*filter(None, urls)]

    def checked(self) -> Job:
        document = expand(self.document)
        plugins = listed(document.get("plugins") or [])
        if files := [found_beside(str(it), self.folder) for it in plugins]:
            document["plugins"] = files
        return checked(Job, document, self.where, registry_of(files, self.folder))


def read_job(
    source: Address | Mapping[str, Any], overrides: Sequence[str] = (), store: Address | None = None
) -> Job:
    return written_job(source, overrides, store).checked()


def written_job(
    source: Address | Mapping[str, Any], overrides: Sequence[str] = (), store: Address | None = None
) -> WrittenJob:
    if isinstance(source, Mapping):
        document, where, folder = dict(source), "the job", Path()
    else:
        folder = Path(source).parent
        document, where = {"name": Path(source).stem, **read_document(Path(source))}, str(source)
    for assignment in overrides:
        document = override(document, assignment)
    return WrittenJob(document | ({"store": store} if store else {}), where, folder)
