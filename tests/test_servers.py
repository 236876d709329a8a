"""The servers that other tests start cannot lose their ports, and say why they did not start."""

import socket
import subprocess
import sys

import pytest

from tests.support.jobs import ROOT
from tests.support.servers import free_port, s3_server


def test_the_system_hands_out_none_of_the_ports_by_itself():
    def chosen_by_the_system():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    assert max(free_port() for _ in range(20)) < min(chosen_by_the_system() for _ in range(200))


def test_no_port_is_given_twice_in_one_process_or_in_two():
    ours = [free_port() for _ in range(5)]
    program = "from tests.support.servers import free_port; print(free_port())"
    theirs = int(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT))
    assert len({*ours, theirs}) == 6


def test_an_s3_server_that_exits_shows_its_log(tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with socket.socket() as squatter:
        squatter.bind(("127.0.0.1", port))
        with pytest.raises(AssertionError, match="already in use"), s3_server(tmp_path):
            pass
