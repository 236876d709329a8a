"""The entries of a job's `export`: where its results are sent."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from ray_eval.config.sections import Section, Text, short_for
from ray_eval.core.secrets import MASK, declare, redact_settings, variable_of

Service = Literal["mlflow", "wandb", "webhook"]


class MlflowSpec(Section):
    tracking_uri: Text | None = None
    experiment: Text | None = None


class WandbSpec(Section):
    project: Text | None = None
    entity: Text | None = None
    mode: Literal["online", "offline"] | None = None
    dir: Text | None = None


def _webhook(url: Any) -> str:
    """No message may quote it, since it is a secret."""
    if not (isinstance(url, str) and url.startswith(("http://", "https://"))):
        raise ValueError("write it as https://host/path or as ${VARIABLE}, with no key.")
    declare([url])
    return url


class ExportSpec(Section):
    mlflow: Annotated[MlflowSpec | None, short_for("tracking_uri")] = None
    wandb: Annotated[WandbSpec | None, short_for("project")] = None
    webhook: Annotated[str | None, BeforeValidator(_webhook)] = None

    @model_validator(mode="before")
    @classmethod
    def _spelled_out(cls, given: Any) -> Any:
        """A service's name alone stands for the service with its defaults."""
        keys = {given: None} if given in ("mlflow", "wandb") else given
        if not isinstance(keys, Mapping):
            return keys
        return {name: {} if it is None and name != "webhook" else it for name, it in keys.items()}

    @model_validator(mode="after")
    def _is_one_service(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give each of mlflow, wandb and webhook an entry of its own.")
        return self

    @property
    def service(self) -> Service:
        return "mlflow" if self.mlflow else "wandb" if self.wandb else "webhook"

    def to_stored(self) -> dict[str, Any]:
        """Mask its secrets. An address that came from a variable is stored as that variable."""
        stored: dict[str, Any] = redact_settings(self.model_dump(exclude_unset=True))
        if self.webhook:
            stored["webhook"] = variable_of(self.webhook) or MASK
        if self.mlflow and (variable := variable_of(self.mlflow.tracking_uri or "")):
            stored["mlflow"]["tracking_uri"] = variable
        return stored
