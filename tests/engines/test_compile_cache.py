"""What vLLM compiles goes to the store, and from there to a node that has none of it."""

import io
import shutil
import tarfile

import pytest

from ray_eval.engines.compile_cache import kept_in
from ray_eval.store import Folder

KERNEL = "torch_compile_cache/hash/rank_0_0/kernel.py"


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store/runs").mkdir(parents=True)
    return Folder(tmp_path / "store")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "node/compiled/key-0"


def start(store, folder, kernel=KERNEL, *, new_node=False):
    """Returns whether the start was warm."""
    if new_node:
        shutil.rmtree(folder.parent)
    with kept_in(store, folder):
        if not (is_warm := (folder / kernel).exists()):
            (folder / kernel).parent.mkdir(parents=True)
            (folder / kernel).write_text("code" * 999)
            (folder / "gpu_p2p_access_cache_for_0,1.json").touch()
    return is_warm


def test_a_new_node_starts_warm_and_stores_only_what_is_new(store, folder):
    assert not start(store, folder)
    stored = store.files("compiled")
    assert start(store, folder, new_node=True)
    assert [it.name for it in folder.iterdir()] == ["torch_compile_cache"]
    assert (start(store, folder), store.files("compiled")) == (True, stored)

    other = KERNEL.replace("hash", "other")
    assert not start(store, folder, other)
    assert start(store, folder, other, new_node=True)


def test_a_warm_node_fills_another_store_but_no_folder_that_it_cannot_see(store, folder, tmp_path):
    assert not start(Folder(tmp_path / "on the head"), folder)
    assert not (tmp_path / "on the head").exists()
    assert (start(store, folder), len(store.files("compiled"))) == (True, 1)


def escaping(_):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../escaped"))
    return buffer.getvalue()


@pytest.mark.parametrize("damage", [lambda it: it[:-9], lambda it: it[:-5] + b"12345", escaping])
def test_a_damaged_archive_costs_a_cold_start_and_is_replaced(store, folder, damage):
    start(store, folder)
    [archive] = store.files("compiled")
    store.put(archive.key, damage(store.get(archive.key)))
    assert not start(store, folder, new_node=True)
    assert not (folder.parent / "escaped").exists()
    assert start(store, folder, new_node=True)


def test_what_a_failed_start_had_is_not_used_again(store, folder):
    start(store, folder)
    # The first had only the node's own copy, and the second the store's.
    for archives in (1, 0):
        with pytest.raises(RuntimeError), kept_in(store, folder):
            raise RuntimeError
        assert (len(store.files("compiled")), folder.exists()) == (archives, False)
    assert not start(store, folder)
    shutil.rmtree(store.root / "compiled")
    assert (start(store, folder), len(store.files("compiled"))) == (True, 1)
