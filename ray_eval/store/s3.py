"""A store under a prefix of any S3-compatible service, set up by the usual AWS settings."""

import base64
import hashlib
import io
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import boto3
from boto3.exceptions import RetriesExceededError
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config

from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError
from ray_eval.core.keys import digest
from ray_eval.core.secrets import redact
from ray_eval.store import THREADS, FileInfo, local_cache, published

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

_RANGES_AT_ONCE = 8
# Neighbouring small columns then come in one request.
_READ_AHEAD = 256 * 2**10
_LARGEST_PUT = 64 * 2**20
_COMMON = Config(
    # Many S3-compatible services reject the checksum trailers that boto3 otherwise sends.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    max_pool_connections=_RANGES_AT_ONCE * THREADS,
)
_PATIENT = Config(retries={"mode": "standard", "total_max_attempts": 1}, connect_timeout=10)
_IMPATIENT = Config(
    retries={"mode": "standard", "total_max_attempts": 2}, connect_timeout=4, read_timeout=15
)
# Each range of a transfer is retried by itself, for about four minutes. The standard mode would
# give up at once in an outage, since all threads draw on one quota of retries.
_TRANSFERRING = Config(retries={"mode": "legacy", "total_max_attempts": 10}, connect_timeout=10)
# How long a request waits for a service that is away, from its first failure.
PATIENCE_SECONDS = 300
_LONGEST_PAUSE = 3.0

_FAILURES = (exceptions.BotoCoreError, exceptions.ClientError, RetriesExceededError)
# A cloud's metadata service, which hands out a role's credentials, is throttled at times.
_NO_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.MetadataRetrievalError,
)
_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    RetriesExceededError,
    *_NO_CREDENTIALS,
)
_PASSING_CODES = {
    *("RequestTimeout", "SlowDown", "Throttling", "KMS.ThrottlingException"),
    *("BadDigest", "OperationAborted"),
}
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
        self.holds_files()

    def holds_files(self) -> bool:
        """Tell whether anything is below the prefix, or fail within seconds."""
        # A listing, unlike HEAD, says why it was refused; unlike a put, it creates no bucket.
        with self._explained(), _client(_IMPATIENT) as client:
            found = client.list_objects_v2(Bucket=self.bucket, Prefix=self._folder(""), MaxKeys=1)
        return bool(found.get("Contents"))

    def get(self, key: str) -> bytes | None:
        return self._unless_missing(
            key, lambda client: client.get_object(**self._object(key))["Body"].read()
        )

    def open(self, key: str) -> BinaryIO | None:
        def fetch(byte_range: str) -> tuple[bytes, Any] | None:
            def request(client: "S3Client") -> tuple[bytes, Any]:
                found = client.get_object(**self._object(key), Range=f"bytes={byte_range}")
                return found["Body"].read(), found

            return self._unless_missing(key, request)

        def read(start: int, end: int) -> bytes:
            found = fetch(f"{start}-{end - 1}")
            if not found or found[1]["ETag"] != about["ETag"]:
                raise InfrastructureError(f"{self.uri}/{key} changed while it was read. Try again.")
            return found[0]

        # A Parquet file is read from its end, so a small one takes this request alone.
        try:
            if not (first := fetch(f"-{_READ_AHEAD}")):
                return None
        except _EmptyError:
            return io.BytesIO()
        tail, about = first
        size = int(about.get("ContentRange", "").rpartition("/")[2] or len(tail))
        return io.BufferedReader(_RangedFile(read, size, tail), _READ_AHEAD)

    def upload(self, key: str, file: Path) -> None:
        if file.stat().st_size <= _LARGEST_PUT:
            return self.put(key, file.read_bytes())

        def transfer(client: "S3Client") -> None:
            with file.open("rb") as source:
                client.upload_fileobj(source, **self._object(key))

        return self._patiently(transfer, _TRANSFERRING)

    def put(self, key: str, data: bytes) -> None:
        # MD5 is the one checksum that every service verifies.
        md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        self._patiently(
            lambda client: client.put_object(**self._object(key), Body=data, ContentMD5=md5)
        )

    def delete(self, key: str) -> None:
        # Google Cloud Storage answers 404 for a key that is not there, where AWS answers 204.
        self._unless_missing(key, lambda client: client.delete_object(**self._object(key)))

    def files(self, prefix: str) -> list[FileInfo]:
        entries = (
            FileInfo(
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
        if (stamp := self._stamp_of(key)) is None:
            return None
        path = local_cache() / "s3" / digest(self.uri, key, stamp) / Path(key).name
        if not path.exists():
            self.download(FileInfo(key, stamp), path)
        return path

    def download(self, entry: FileInfo, path: Path) -> None:
        def transfer(client: "S3Client") -> None:
            ranges = TransferConfig(max_concurrency=_RANGES_AT_ONCE)
            client.download_file(**self._object(entry.key), Filename=str(draft), Config=ranges)

        with published(path) as draft:
            self._patiently(transfer, _TRANSFERRING)
            if self._stamp_of(entry.key) != entry.stamp:
                raise InfrastructureError(
                    f"{self.uri}/{entry.key} changed while it was read. Run the job again."
                )

    def _stamp_of(self, key: str) -> str | None:
        head = self._unless_missing(key, lambda client: client.head_object(**self._object(key)))
        return _stamp(head["ContentLength"], head["ETag"]) if head else None

    def _folder(self, prefix: str) -> str:
        return "".join(f"{part}/" for part in (self.prefix, prefix) if part)

    def _object(self, key: str) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self._folder("") + key}

    def _list(self, prefix: str, field: str, **options: Any) -> list[Any]:
        def read(client: "S3Client") -> list[Any]:
            pages: Any = client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=self._folder(prefix), **options
            )
            return [found for page in pages for found in page.get(field, [])]

        return self._patiently(read)

    def _unless_missing(self, key: str, request: Callable[["S3Client"], T]) -> T | None:
        def attempt(client: "S3Client") -> T | None:
            try:
                return request(client)
            except exceptions.ClientError as error:
                # To one who may list only a prefix, AWS can answer 403 for a key that is missing.
                if _code(error) in _MISSING or (_status(error) == 403 and not is_listed(client)):
                    return None
                raise

        def is_listed(client: "S3Client") -> bool:
            name = self._object(key)["Key"]
            found = client.list_objects_v2(Bucket=self.bucket, Prefix=name, MaxKeys=1)
            return any(it["Key"] == name for it in found.get("Contents", []))

        return self._patiently(attempt)

    def _patiently(self, request: Callable[["S3Client"], T], config: Config = _PATIENT) -> T:
        """boto3's own retries count attempts and not time, and leave out a body that is cut off."""
        deadline, pause = None, 0.1
        with self._explained():
            while True:
                try:
                    with _client(config) as client:
                        return request(client)
                except _FAILURES as error:
                    deadline = deadline or time.monotonic() + PATIENCE_SECONDS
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
            case exceptions.ClientError() if _status(error) == 416:
                return _EmptyError(f"{self.uri} has a file that ends too soon.")
            case exceptions.ClientError() if _code(error) == "NoSuchBucket":
                return InputError(
                    f"the bucket {self.bucket!r} does not exist. "
                    "Create it, or check its name and AWS_ENDPOINT_URL."
                )
            case exceptions.ClientError() if _code(error) == "RequestTimeTooSkewed":
                return InfrastructureError(
                    f"{self.uri} finds this machine's clock too far from its own. Set the clock."
                )
            case exceptions.ClientError() if _is_refusal(error):
                return InputError(
                    f"{self.uri} refused the credentials ({_code(error)}). "
                    f"{_CREDENTIALS}, and that they may list, read, write and delete there."
                )
            case (
                exceptions.NoCredentialsError()
                | exceptions.CredentialRetrievalError()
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


class _EmptyError(InfrastructureError):
    """A file has no byte in the range that was asked for."""


class _RangedFile(io.RawIOBase):
    """A file whose last bytes are at hand, and whose others `read` fetches."""

    def __init__(self, read: Callable[[int, int], bytes], size: int, tail: bytes) -> None:
        self._read, self._size, self._tail = read, size, tail
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, tail_start = self._position, self._size - len(self._tail)
        if start < tail_start:
            data = self._read(start, min(start + len(buffer), tail_start))
        else:
            data = self._tail[start - tail_start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


_connecting = threading.Lock()


@contextmanager
def _client(config: Config) -> Iterator["S3Client"]:
    """Give the process's one client of that kind. A new one costs 0.3 s and a login."""
    settings = frozenset(it for it in os.environ.items() if it[0].startswith("AWS_"))
    with _connecting:
        client = _connect(config, settings)
    try:
        yield client
    except (*_NO_CREDENTIALS, exceptions.ClientError) as error:
        # A client never looks again for credentials that it did not find, or read from a file.
        if not isinstance(error, exceptions.ClientError) or _code(error) == "ExpiredToken":
            _connect.cache_clear()
        raise


@cache
def _connect(config: Config, settings: object) -> "S3Client":
    """`settings` only tells the cache when the environment has changed."""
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


def _stamp(size: int, etag: str) -> str:
    return f"{size}-{etag}"
