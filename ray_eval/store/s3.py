"""A store under a prefix of any S3-compatible service, set up by the usual AWS settings."""

import base64
import hashlib
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from boto3.exceptions import RetriesExceededError
from botocore import exceptions
from botocore.config import Config

from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError
from ray_eval.core.identity import digest
from ray_eval.core.secrets import redact
from ray_eval.store.base import THREADS, Entry, local_cache, published

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

_COMMON = Config(
    # Many S3-compatible services reject the checksum trailers that boto3 otherwise sends.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    max_pool_connections=2 * THREADS,
)
_PATIENT = Config(retries={"mode": "standard", "total_max_attempts": 1}, connect_timeout=10)
_IMPATIENT = Config(
    retries={"mode": "standard", "total_max_attempts": 2}, connect_timeout=4, read_timeout=15
)
# How long a request waits for a service that is away.
PATIENCE_SECONDS = 300
_LONGEST_PAUSE = 3.0

_FAILURES = (exceptions.BotoCoreError, exceptions.ClientError, RetriesExceededError)
_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    RetriesExceededError,
)
_PASSING_CODES = {"RequestTimeout", "SlowDown", "Throttling", "BadDigest", "OperationAborted"}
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
        def read() -> bytes:
            return self._client.get_object(**self._object(key))["Body"].read()

        return self._patiently(lambda: _unless_missing(read))

    def put(self, key: str, data: bytes) -> None:
        # MD5 is the one checksum that every service verifies.
        md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        self._patiently(
            lambda: self._client.put_object(**self._object(key), Body=data, ContentMD5=md5)
        )

    def delete(self, key: str) -> None:
        self._patiently(lambda: self._client.delete_object(**self._object(key)))

    def files(self, prefix: str) -> list[Entry]:
        entries = (
            Entry(
                found["Key"].removeprefix(self._folder("")),
                _stamp(found["Size"], found["ETag"]),
                found["Size"],
                found["LastModified"].timestamp(),
            )
            for found in self._list(prefix, "Contents")
            if not found["Key"].endswith("/")
        )
        return sorted(entries, key=lambda entry: entry.key)

    def folders(self, prefix: str) -> list[str]:
        found = self._list(prefix, "CommonPrefixes", Delimiter="/")
        return sorted(folder["Prefix"].split("/")[-2] for folder in found)

    def local_path(self, key: str) -> Path | None:
        def download() -> Path:
            head = self._client.head_object(**self._object(key))
            version = digest(self.uri, key, _stamp(head["ContentLength"], head["ETag"]))
            path = local_cache() / "s3" / version / Path(key).name
            if not path.exists():
                with published(path) as draft:
                    self._client.download_file(**self._object(key), Filename=str(draft))
            return path

        return self._patiently(lambda: _unless_missing(download))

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
        def read() -> list[Any]:
            paginator = self._client.get_paginator("list_objects_v2")
            pages: Any = paginator.paginate(
                Bucket=self.bucket, Prefix=self._folder(prefix), **options
            )
            return [found for page in pages for found in page.get(field, [])]

        return self._patiently(read)

    def _patiently(self, request: Callable[[], T]) -> T:
        """boto3's own retries count attempts and not time, and leave out a body that is cut off."""
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.1
        with self._explained():
            while True:
                try:
                    return request()
                except _FAILURES as error:
                    if not _may_pass(error) or time.monotonic() > deadline:
                        raise
                pause = min(2 * pause, _LONGEST_PAUSE)
                time.sleep(random.uniform(pause / 2, pause))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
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
            f"{self.uri} failed: {redact(str(error))}. "
            "Check AWS_ENDPOINT_URL and that the service is up."
        )


def _connect(config: Config) -> "S3Client":
    try:
        # A session of its own: the default one is not safe to set up from several threads.
        return boto3.Session().client("s3", config=_COMMON.merge(config))
    except ValueError as error:
        raise InputError(
            f"{redact(str(error))}. AWS_ENDPOINT_URL must look like http://host:port."
        ) from error


def _code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def _status(error: exceptions.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _is_refusal(error: exceptions.ClientError) -> bool:
    return _status(error) in (401, 403) or _code(error) in ("ExpiredToken", "InvalidToken")


def _may_pass(error: Exception) -> bool:
    if not isinstance(error, exceptions.ClientError):
        return isinstance(error, _PASSING)
    return _status(error) in (408, 429, 500, 502, 503, 504) or _code(error) in _PASSING_CODES


def _unless_missing(request: Callable[[], T]) -> T | None:
    try:
        return request()
    except exceptions.ClientError as error:
        if _code(error) in _MISSING:
            return None
        raise


def _stamp(size: int, etag: str) -> str:
    return f"{size}-{etag}"
