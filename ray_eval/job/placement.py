"""How many GPUs a replica takes, whether they exist, and how many replicas are worth starting."""

import math
from dataclasses import dataclass

from ray_eval.core.errors import InputError
from ray_eval.engines.arguments import parallel_size
from ray_eval.engines.requirements import Software
from ray_eval.job.schema import ModelSpec

# On a GPU, starting vLLM takes about as long as generating this many tokens.
_TOKENS_PER_START = 1_000_000
# A guess at a reply's length, until the model's own pace has been measured.
TYPICAL_REPLY = 400
# Long replies fill a GPU's memory at about this many, however many slots it has.
_LEAST_BATCH = 128


@dataclass(frozen=True)
class Capacity:
    """The cluster at its largest."""

    # GPUs on each node that has any, be it up or one that the autoscaler may add.
    nodes: tuple[float, ...]
    # An autoscaler is at work whose limits cannot be read.
    open_ended: bool = False
    # The job runs in one process, where a model has one replica whatever it asks for.
    local: bool = False

    @property
    def gpus(self) -> float:
        return math.inf if self.open_ended else sum(self.nodes)

    def replicas(self, gpus: float) -> float:
        """How many replicas of that size fit. A fraction of a GPU cannot span two."""
        if self.open_ended:
            return math.inf
        if gpus < 1:
            return sum(self.nodes) * math.floor(round(1 / gpus, 6))
        return sum(node // gpus for node in self.nodes)


def choose_engine(model: ModelSpec, capacity: Capacity) -> str:
    if model.engine != "auto":
        return model.engine
    return "vllm" if capacity.gpus and model.gpus != 0 else "transformers"


def choose_gpus(
    model: ModelSpec, engine: str, capacity: Capacity, software: Software | None
) -> float:
    """For each replica. Refuses what would otherwise wait for ever."""
    gpus = (model.gpus or 0) if model.plugin else model.gpus
    size = math.ceil(gpus or 0) if model.plugin else parallel_size(model.engine_args)
    if gpus is None:
        cpus_will_do = engine != "vllm" or bool(software and software.vllm_runs_on_cpus)
        on_cpus = engine == "openai" or (cpus_will_do and size == 1 and not capacity.gpus)
        gpus = 0 if on_cpus else size
    if (gpus and math.ceil(gpus) != size) or (gpus > 1 and gpus != size):
        raise InputError(
            f"`gpus` is {gpus:g}, but a replica spans {size}. Remove `gpus` and set "
            "engine_args.tensor_parallel_size; below 1, `gpus` shares one GPU."
        )
    if gpus:
        _check_fit(gpus, 1 if capacity.local else model.replicas or 1, capacity)
    return gpus


def starts_in(tokens: float) -> float:
    """That much generation, as a multiple of one engine start."""
    return tokens / _TOKENS_PER_START


def least_batch(slots: int) -> int:
    """The fewest samples that are worth a replica of their own."""
    return min(slots, _LEAST_BATCH)


def worthwhile_replicas(starts: float, samples: int, slots: int) -> int:
    """As many as can each have a batch, and generate for as long as they took to start.

    `starts` is the remaining work on one replica, as a multiple of one start.
    """
    return max(1, min(math.floor(starts), samples // least_batch(slots)))


def _check_fit(gpus: float, replicas: int, capacity: Capacity) -> None:
    fit = capacity.replicas(gpus)
    if capacity.local and not fit:
        raise InputError(
            f"a replica needs {gpus:g} GPU(s), and this machine has {capacity.gpus:g}. Drop "
            "--local and submit the job to a cluster, or use a model or an engine that fits here."
        )
    if not capacity.gpus:
        raise InputError(
            f"a replica needs {gpus:g} GPU(s), and the cluster has none and cannot add any. "
            "Submit the job to a cluster with GPUs, or use `engine: transformers`."
        )
    if not fit:
        raise InputError(
            f"a replica needs {gpus:g} GPUs on one node, and the cluster's largest has "
            f"{max(capacity.nodes):g}. Lower tensor_parallel_size, or use larger nodes."
        )
    if fit < replicas:
        raise InputError(
            f"{replicas} replicas of {gpus:g} GPU(s) each do not fit: the cluster has at most "
            f"{capacity.gpus:g} GPUs, which hold {fit:g}. Lower `replicas`, or add GPUs."
        )
