"""One path for all checkpoints of an architecture.

vLLM files what it compiles under a hash that includes the model's path, and so would compile anew
for every checkpoint. All else that it hashes stays, so it still decides what can be shared.
"""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ray_eval.core.errors import InfrastructureError
from ray_eval.core.identity import digest
from ray_eval.engines.makeup import settings_key
from ray_eval.store.base import local_cache, published

# By name, the number of the link that this process last started an engine through.
_last_link: dict[str, int] = {}


@contextmanager
def aliased(folder: Path) -> Iterator[Path]:
    """A link to the folder, for as long as an engine takes to start."""
    # Libraries remember what they have read by its path, so only the weights' values may differ.
    name = digest(settings_key(folder), sorted(it.name for it in folder.glob("*.safetensors")))
    with ExitStack() as held:
        # Engines that start together take a link each. A replica keeps to its own, so that the
        # fresh engine of a trial has the very code of the engine that it is compared with.
        for number in itertools.chain([_last_link.get(name, 0)], itertools.count()):
            link = local_cache() / "aliases" / f"{name}-{number}"
            with suppress(Timeout):
                held.enter_context(FileLock(link.with_suffix(".lock"), timeout=0))
                break
        _last_link[name] = number
        with published(link) as draft:
            draft.symlink_to(folder)
        yield link
        if link.readlink() != folder:
            raise InfrastructureError(
                f"another machine changed {link} while the engine read it. Set RAY_EVAL_CACHE to "
                "a folder on each node's own disk."
            )
