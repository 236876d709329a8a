"""A store under a prefix of any S3-compatible service, set up by the usual AWS settings."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boto3
from botocore import exceptions
from botocore.config import Config

from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError
from ray_eval.core.identity import digest
from ray_eval.store.base import THREADS, Entry, local_cache, published

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_COMMON = Config(
    # Many S3-compatible services reject the checksum trailers that boto3 otherwise sends.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    max_pool_connections=2 * THREADS,
)
# Ten attempts outlast a restart of the server.
_PATIENT = Config(retries={"mode": "standard", "total_max_attempts": 10}, connect_timeout=10)
_IMPATIENT = Config(
    retries={"mode": "standard", "total_max_attempts": 2}, connect_timeout=4, read_timeout=15
)

_MISSING = {"NoSuchKey", "404"}
_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile or role"


@dataclass(frozen=True)
class S3:
    bucket: str
    prefix: str

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def check(self) -> None:
        # A listing, unlike HEAD, says why it was refused; unlike a put, it creates no bucket.
        with self._explained():
            _connect(_IMPATIENT).list_objects_v2(
                Bucket=self.bucket, Prefix=self._folder(""), MaxKeys=1
            )

    def get(self, key: str) -> bytes | None:
        with self._explained():
            try:
                return self._client.get_object(**self._object(key))["Body"].read()
            except exceptions.ClientError as error:
                if _code(error) in _MISSING:
                    return None
                raise

    def put(self, key: str, data: bytes) -> None:
        # MD5 is the one checksum that every service verifies.
        md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        with self._explained():
            self._client.put_object(**self._object(key), Body=data, ContentMD5=md5)

    def delete(self, key: str) -> None:
        with self._explained():
            self._client.delete_object(**self._object(key))

    def files(self, prefix: str) -> list[Entry]:
        entries = (
            Entry(found["Key"].removeprefix(self._folder("")), _stamp(found["Size"], found["ETag"]))
            for found in self._list(prefix, "Contents")
            if not found["Key"].endswith("/")
        )
        return sorted(entries, key=lambda entry: entry.key)

    def folders(self, prefix: str) -> list[str]:
        found = self._list(prefix, "CommonPrefixes", Delimiter="/")
        return sorted(folder["Prefix"].split("/")[-2] for folder in found)

    def local_path(self, key: str) -> Path | None:
        with self._explained():
            try:
                head = self._client.head_object(**self._object(key))
            except exceptions.ClientError as error:
                if _code(error) in _MISSING:
                    return None
                raise
            version = digest(self.uri, key, _stamp(head["ContentLength"], head["ETag"]))
            path = local_cache() / "s3" / version / Path(key).name
            if not path.exists():
                with published(path) as draft:
                    self._client.download_file(**self._object(key), Filename=str(draft))
            return path

    def __reduce__(self) -> tuple[type["S3"], tuple[str, str]]:
        """Without the client: each process makes its own, from its own node's credentials."""
        return S3, (self.bucket, self.prefix)

    @cached_property
    def _client(self) -> "S3Client":
        return _connect(_PATIENT)

    def _folder(self, prefix: str) -> str:
        return "".join(f"{part}/" for part in (self.prefix, prefix) if part)

    def _object(self, key: str) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self._folder("") + key}

    def _list(self, prefix: str, field: str, **options: Any) -> list[Any]:
        with self._explained():
            paginator = self._client.get_paginator("list_objects_v2")
            pages: Any = paginator.paginate(
                Bucket=self.bucket, Prefix=self._folder(prefix), **options
            )
            return [found for page in pages for found in page.get(field, [])]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise self._translate(error) from error

    def _translate(self, error: Exception) -> RayEvalError:
        match error:
            case exceptions.ClientError() if _code(error) == "NoSuchBucket":
                return InputError(
                    f"the bucket {self.bucket!r} does not exist. "
                    "Create it, or check its name and AWS_ENDPOINT_URL."
                )
            case exceptions.ClientError() if _is_refusal(error):
                return InputError(
                    f"{self.uri} refused the credentials ({_code(error)}). "
                    f"{_CREDENTIALS}, and that they may list, read, write and delete there."
                )
            case (
                exceptions.NoCredentialsError()
                | exceptions.PartialCredentialsError()
                | exceptions.ProfileNotFound()
            ):
                return InputError(f"no credentials for {self.uri}: {error}. {_CREDENTIALS}.")
            case exceptions.ParamValidationError():
                return InputError(f"{self.uri} is not an S3 address. Write s3://bucket/prefix.")
        return InfrastructureError(
            f"{self.uri} failed: {error}. Check AWS_ENDPOINT_URL and that the service is up."
        )


def _connect(config: Config) -> "S3Client":
    try:
        # A session of its own: the default one is not safe to set up from several threads.
        return boto3.Session().client("s3", config=_COMMON.merge(config))
    except ValueError as error:
        raise InputError(f"{error}. AWS_ENDPOINT_URL must look like http://host:port.") from error


def _code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _is_refusal(error: exceptions.ClientError) -> bool:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status in (401, 403) or _code(error) in ("ExpiredToken", "InvalidToken")


def _stamp(size: int, etag: str) -> str:
    return f"{size}-{etag}"
