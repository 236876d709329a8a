import json

import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError
from ray_eval.store import open_store
from ray_eval.store.base import in_parallel
from tests.support.servers import free_port, http_server


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    return open_store(
        str(tmp_path) if request.param == "folder" else request.getfixturevalue("bucket")
    )


def test_both_kinds_behave_alike(store):
    store.check()
    assert (store.get("a/x"), store.files("a"), store.folders("a")) == (None, [], [])
    for key in ("a/x", "a/b/ü ?.txt", "ab/y"):
        store.put(key, key.encode())
    assert [entry.key for entry in store.files("a")] == ["a/b/ü ?.txt", "a/x"]
    assert (store.folders(""), store.folders("a")) == (["a", "ab"], ["b"])
    assert store.local_path("a/x").read_bytes() == store.get("a/x") == b"a/x"
    store.put("a/x", b"new")
    assert store.local_path("a/x").read_bytes() == b"new"
    store.delete("a/x")
    assert store.get("a/x") is store.local_path("a/x") is store.local_path("a") is None


def test_listing_goes_past_a_thousand_keys(bucket):
    store = open_store(bucket)
    keys = [f"many/{number:04}/file" for number in range(1010)]
    in_parallel(lambda key: store.put(key, b""), keys)
    assert [entry.key for entry in store.files("many")] == keys
    assert len(store.folders("many")) == 1010


def test_a_put_is_plain_path_style_and_retried(monkeypatch):
    requests = []

    def respond(request):
        requests.append(request)
        return 503 if len(requests) == 1 else 200, b""

    with http_server(respond) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url.replace("127.0.0.1", "localhost"))
        open_store("s3://bucket/prefix").put("key", b"data")
    assert [(request.path, request.body) for request in requests] == [
        ("/bucket/prefix/key", b"data")
    ] * 2
    assert not [name for name in requests[1].headers if "checksum" in name.lower()]


def test_an_endpoint_that_is_down(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(InfrastructureError, match="Check AWS_ENDPOINT_URL"):
        open_store("s3://bucket").check()


def test_a_newer_format_is_refused(store):
    store.put("runs/next/run.json", json.dumps({"format": 2}).encode())
    with pytest.raises(InputError, match="Upgrade ray-eval"):
        ray_eval.show(f"{store.uri}/runs/next")


@pytest.mark.parametrize(
    ("address", "message"),
    [("", "is not a run"), ("/latest", "no complete run"), ("/runs/x", "unknown run 'x'")],
)
def test_a_wrong_address(tmp_path, address, message):
    with pytest.raises(InputError, match=message):
        ray_eval.show(f"{tmp_path}{address}")
