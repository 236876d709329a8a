"""`python -m tests.support.journal FILE ...` is `ray-eval ...`, with each call to an engine noted.

The store shows what was kept. Only the engines can tell what was generated.
"""

import json
import math
import os
import sys
import time
from pathlib import Path

from ray_eval.core.keys import digest
from ray_eval.executor import pool, stream, writer
from ray_eval.executor.actors import ReplicaActor
from ray_eval.store import cache


def call_name(model, messages):
    return f"{model}/{digest(messages)}"


def read_journal(path):
    # The last line may be half written.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def _journaled(path):
    class Journaled(ReplicaActor):
        async def generate(self, prompt, sampling):
            reply = await super().generate(prompt, sampling)
            call = call_name(self._engines.current.model, [it.content for it in prompt])
            with path.open("a") as file:
                file.write(json.dumps({"call": call, "at": time.time(), "pid": os.getpid()}) + "\n")
            return reply

    return Journaled


def _never_merging():
    class NeverMerging(stream.GenerateActor):
        def __init__(self, *arguments):
            writer._PARTS_TO_MERGE = math.inf
            super().__init__(*arguments)

    return NeverMerging


if __name__ == "__main__":
    from ray_eval.cli import main

    pool.ReplicaActor = _journaled(Path(sys.argv.pop(1)))
    # Merging would hide when each reply landed. It has tests of its own.
    stream.GenerateActor = _never_merging()
    cache.finish = lambda *_: None
    main()
