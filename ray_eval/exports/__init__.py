"""Sends a run's results where a team looks: MLflow, Weights & Biases and webhooks.

The store has everything by then, so an export that fails loses nothing, and can be made again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from ray_eval.config.exports import ExportSpec
from ray_eval.core.errors import InputError, explain
from ray_eval.core.processes import in_background
from ray_eval.core.results import Export
from ray_eval.exports import mlflow, wandb, webhook
from ray_eval.exports.records import records_of, report_file
from ray_eval.store.finished import open_finished

# A service's client may wait for ever, and the run's exit code must not wait with it.
_SECONDS = 600


def export_run(address: str, specs: Sequence[ExportSpec]) -> list[Export]:
    """This raises nothing. Webhooks come last, so that they can tell of an export that failed."""
    done: list[Export] = []
    for spec in sorted(specs, key=lambda it: it.service == "webhook"):
        done.append(_attempt(spec.service, partial(_send, address, spec, [*done])))
    return done


@contextmanager
def announcing_failure(
    name: str, urls: Sequence[str], say: Callable[[str], None]
) -> Iterator[None]:
    """Tell the job's webhooks if the block raises, or is interrupted."""
    try:
        yield
    except BaseException as error:
        for url in urls:
            say(str(_attempt("webhook", partial(webhook.send_failure, url, name, error))))
        raise


def export_warnings(specs: Sequence[ExportSpec]) -> Iterator[str]:
    """Say before a run what would keep its exports from being made."""
    for spec in specs:
        if lack := _lack(spec):
            yield f"the export to {spec.service} will fail: {lack}"


def _lack(spec: ExportSpec) -> str:
    if spec.service != "webhook" and find_spec(spec.service) is None:
        return (
            f"it needs ray-eval's {spec.service!r} extra on the driver's node: "
            f"pip install '.[{spec.service}]' in a checkout, or 'WHEEL[{spec.service}]'."
        )
    if spec.mlflow and not mlflow.tracking_uri(spec.mlflow):
        return "it has no server. Set its `tracking_uri`, or MLFLOW_TRACKING_URI."
    return ""


def _attempt(service: str, send: Callable[[], str]) -> Export:
    sending = in_background(send)
    try:
        return Export(service=service, outcome=sending.result(_SECONDS))
    except Exception as error:
        why = explain(error) if sending.done() else f"no answer within {_SECONDS} s."
        return Export(service=service, error=why)


def _send(address: str, spec: ExportSpec, earlier: Sequence[Export]) -> str:
    if lack := _lack(spec):
        raise InputError(lack)
    run = open_finished(address)
    if spec.webhook:
        # A verdict is on the whole run, whichever model the address picks.
        whole = replace(run, models=list(run.manifest.models))
        return webhook.send(spec.webhook, whole, [str(it) for it in earlier if it.error])
    records, left_out = records_of(run)
    with report_file(run) as report:
        if spec.mlflow:
            sent = mlflow.send(spec.mlflow, run, records, report)
        else:
            assert spec.wandb
            sent = wandb.send(spec.wandb, run, records, report)
    outcome = f"{sent:,} of {len(records):,} model(s) had new results"
    return outcome + f"; {left_out:,} with unscored samples left out" * bool(left_out)
