"""Arguments and options that several commands take."""

from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Write only JSON to standard output.")]
RunAddress = Annotated[
    str, Argument(help="<store>/runs/<run-id> or <store>/latest, and perhaps @model.")
]
StoreAddress = Annotated[str, Argument(help="A folder or s3://bucket/prefix.")]


def names_in(*lists: str) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]
