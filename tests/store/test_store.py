import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError
from ray_eval.store import in_parallel, open_store
from ray_eval.store.tables import get_table
from tests.support.jobs import ROOT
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


def test_writers_whose_folder_goes_with_its_last_file_do_not_fail(tmp_path):
    store = open_store(str(tmp_path))

    def write_and_delete(number):
        store.put(key := f"a/b/c/{number}", b"x")
        found = store.get(key)
        store.delete(key)
        return found

    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(write_and_delete, range(1000))) == {b"x"}


def test_a_file_in_the_way_of_a_folder_is_reported(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(InfrastructureError, match="File exists"):
        open_store(str(tmp_path)).put("a/b", b"x")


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


@pytest.mark.parametrize(("away", "waited_for"), [(60, True), (400, False)])
def test_a_store_that_is_away_is_waited_for_but_not_for_ever(monkeypatch, away, waited_for):
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr("ray_eval.store.s3.time", clock)
    with http_server(lambda _: (503, b"") if sum(slept) < away else (200, b"back")) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with nullcontext() if waited_for else pytest.raises(InfrastructureError, match="503"):
            assert open_store("s3://bucket").get("key") == b"back"
    assert sum(slept) == pytest.approx(min(away, 300), abs=3)


def test_a_part_of_a_newer_format_is_refused(tmp_path):
    pq.write_table(pa.table({"key": ["k"]}, metadata={"ray_eval.format": "2"}), tmp_path / "part")
    with pytest.raises(InputError, match=r"has format 2.*Upgrade ray-eval"):
        get_table(open_store(str(tmp_path)), "part")


def test_a_pickled_column_is_never_read(tmp_path):
    from ray.data.extensions import ArrowPythonObjectArray

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    pq.write_table(
        pa.table({"key": ArrowPythonObjectArray.from_objects([Trap()])}), tmp_path / "x.parquet"
    )
    with pytest.raises(InputError, match="holds pickled objects"):
        get_table(open_store(str(tmp_path)), "x.parquet")
    with pytest.raises(InputError, match="holds pickled objects"):
        ray_eval.score("demo", tmp_path / "x.parquet")
    assert not (tmp_path / "unpickled").exists()


def test_a_newer_format_is_refused(store):
    store.put("runs/next/run.json", json.dumps({"format": 2}).encode())
    with pytest.raises(InputError, match="Upgrade ray-eval"):
        ray_eval.show(f"{store.uri}/runs/next")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("", "is not a run"),
        ("/latest", "no complete run"),
        ("/runs/x", "unknown run 'x'"),
        ("/runs/..", "cannot be a run id"),
    ],
)
def test_a_wrong_address(tmp_path, address, message):
    with pytest.raises(InputError, match=message):
        ray_eval.show(f"{tmp_path}{address}")


def test_a_field_that_a_later_release_adds_is_passed_over(tmp_path):
    store = shutil.copytree(ROOT / "tests/stores/release-0.1.0-demo", tmp_path / "store")
    before, file = ray_eval.show(store / "latest"), store / "runs/complete/metrics.json"
    stored = json.loads(file.read_text())
    stored["results"][0]["novel"] = 1
    file.write_text(json.dumps(stored))
    assert ray_eval.show(store / "latest") == before
