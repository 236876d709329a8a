"""S3 as other services, narrow rights and bad moments make it, and a node's copies of weights."""

import hashlib
import os
import pickle
import re
import shutil
import threading
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError
from ray_eval.engines import checkpoints
from ray_eval.store import fetch_file, open_store
from ray_eval.store.s3 import S3
from tests.support.jobs import sums
from tests.support.servers import http_server

MIB = 2**20


def refusal(status, code):
    return status, f"<Error><Code>{code}</Code></Error>".encode()


def serving(objects):
    """Listing, HEAD and ranged GET of one bucket's objects."""

    def respond(request):
        address = urlsplit(request.path)
        if "list-type" in address.query:
            [prefix] = parse_qs(address.query, keep_blank_values=True)["prefix"]
            rows = (
                f"<Contents><Key>{it}</Key></Contents>" for it in objects if it.startswith(prefix)
            )
            return 200, f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode()
        if (data := objects.get(address.path.split("/", 2)[2])) is None:
            return refusal(404, "NoSuchKey")
        tag = {"ETag": f'"{hashlib.md5(data).hexdigest()}"'}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
            start, end = int(span[1]), min(int(span[2] or len(data)) + 1, len(data))
            tag["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
            return 206, data[start:end], tag
        return 200, data, tag

    return respond


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_EVAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_one_503_repeats_one_range_of_a_download(monkeypatch):
    data, ranges = os.urandom(33 * MIB), []
    serve = serving({"weights": data})

    def respond(request):
        if request.command == "GET":
            ranges.append(request.headers["Range"])
            if len(ranges) == 5:
                return refusal(503, "SlowDown")
        return serve(request)

    with http_server(respond) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert open_store("s3://bucket").local_path("weights").read_bytes() == data
    assert (len(set(ranges)), len(ranges)) == (5, 6)


def test_patience_counts_from_the_first_failure(monkeypatch):
    passed = []
    clock = SimpleNamespace(sleep=passed.append, monotonic=lambda: sum(passed))
    monkeypatch.setattr("ray_eval.store.s3.time", clock)

    def slow_then_failing(_):
        passed.append(1000)
        return (500, b"") if len(passed) == 1 else (200, b"whole")

    with http_server(slow_then_failing) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert open_store("s3://bucket").get("key") == b"whole"


def test_a_process_fetches_credentials_once_and_waits_for_them(monkeypatch):
    fetches, away = [], 4
    role = {"AccessKeyId": "a", "SecretAccessKey": "b", "Token": "c"}

    def hand_out(request):
        fetches.append(request)
        found = 200, role | {"Expiration": "2999-01-01T00:00:00Z"}
        return (500, {}) if len(fetches) <= away else found

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    with http_server(hand_out) as credentials, http_server(serving({"key": b"data"})) as url:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", credentials)
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        # As each scoring task gets it.
        sent = pickle.dumps(open_store("s3://bucket"))
        assert [pickle.loads(sent).get("key") for _ in range(10)] == [b"data"] * 10
    assert len(fetches) == away + 1


def test_deleting_a_missing_key_is_no_error_where_the_service_answers_404(monkeypatch):
    with http_server(lambda _: refusal(404, "NoSuchKey")) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert open_store("s3://bucket").delete("runs/r/gate.json") is None
    with http_server(lambda _: refusal(404, "NoSuchBucket")) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with pytest.raises(InputError, match="does not exist"):
            open_store("s3://bucket").delete("runs/r/gate.json")


def test_rights_below_a_prefix_are_enough(monkeypatch, tmp_path):
    rows = sums(tmp_path / "sums.jsonl", 3).read_bytes()
    serve = serving({"data/gsm8k/test.jsonl": rows, "data/locked": b""})

    def respond(request):
        is_inside = re.search(r"^/evals/data/|prefix=data(?:/|%2F)", request.path)
        response = serve(request)
        # AWS hides even that a key is missing.
        is_hidden = response[0] == 404 or request.path == "/evals/data/locked"
        return response if is_inside and not is_hidden else refusal(403, "AccessDenied")

    with http_server(respond) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        [checked] = ray_eval.check_data(["gsm8k"], data="s3://evals/data")
        assert checked.rows == 3
        assert fetch_file("s3://evals/data/gsm8k/test.jsonl").read_bytes() == rows
        assert open_store("s3://evals/data").get("absent") is None
        with pytest.raises(InputError, match="refused the credentials"):
            open_store("s3://evals/data").get("locked")


def test_a_wrong_clock_is_named_and_a_throttled_key_service_is_waited_for(monkeypatch):
    responses = iter(
        [
            refusal(400, "KMS.ThrottlingException"),
            (200, b"data"),
            refusal(403, "RequestTimeTooSkewed"),
        ]
    )
    with http_server(lambda _: next(responses)) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert open_store("s3://bucket").get("key") == b"data"
        with pytest.raises(InfrastructureError, match="Set the clock"):
            open_store("s3://bucket").put("key", b"")


@pytest.fixture
def steps(bucket, cache, monkeypatch):
    """Five checkpoints of 1,000 bytes, and a disk with room to spare for three."""

    def usage(_):
        used = sum(it.stat().st_size for it in cache.glob("models/*/*"))
        return SimpleNamespace(total=4000, free=4000 - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    for step in range(5):
        open_store(bucket).put(f"{step}/config.json", b"{}")
        open_store(bucket).put(f"{step}/model.safetensors", bytes([step]) * 998)
    return [checkpoints.find(f"{bucket}/{step}") for step in range(5)]


def on_disk(cache):
    return sorted(it.read_bytes()[0] for it in cache.glob("models/*/model.safetensors"))


def test_the_least_recently_used_weights_are_evicted_unless_in_use(steps, cache):
    for step in (0, 1, 2, 0):
        checkpoints.fetch(steps[step])
    assert on_disk(cache) == [0, 1, 2]
    checkpoints.fetch(steps[3])
    assert on_disk(cache) == [0, 2, 3]
    with checkpoints.kept(steps[2]):
        checkpoints.fetch(steps[4])
    assert on_disk(cache) == [2, 3, 4]


def test_weights_that_cannot_fit_are_refused(steps, cache):
    with checkpoints.kept(*steps):
        for step in steps[:4]:
            checkpoints.fetch(step)
        with pytest.raises(InfrastructureError, match="Give the node a larger disk"):
            checkpoints.fetch(steps[4])
    assert on_disk(cache) == [0, 1, 2, 3]


def test_a_download_leaves_room_for_one_that_is_under_way(steps, cache, monkeypatch):
    begun, go_on, download = threading.Event(), threading.Event(), S3.download

    def held_up(store, entry, path):
        if store.uri == steps[2].address:
            begun.set()
            go_on.wait(60)
        download(store, entry, path)

    monkeypatch.setattr(S3, "download", held_up)
    for step in steps[:2]:
        checkpoints.fetch(step)
    (slow := threading.Thread(target=checkpoints.fetch, args=[steps[2]])).start()
    assert begun.wait(60)
    checkpoints.fetch(steps[3])
    go_on.set()
    slow.join()
    assert on_disk(cache) == [1, 2, 3]


def test_what_a_killed_download_left_is_removed(steps, cache):
    (folder := cache / "models" / steps[0].fingerprint).mkdir(parents=True)
    (folder / ".0123.tmp.AbCd").write_bytes(b"half")
    checkpoints.fetch(steps[0])
    assert sorted(it.name for it in folder.iterdir()) == ["config.json", "model.safetensors"]


def test_a_file_that_changes_under_a_download_is_not_kept(bucket, tmp_path):
    store = open_store(bucket)
    store.put("weights", b"old")
    [listed] = store.files("")
    store.put("weights", b"new")
    with pytest.raises(InfrastructureError, match="changed while it was read"):
        store.download(listed, tmp_path / "weights")
    assert not (tmp_path / "weights").exists()
