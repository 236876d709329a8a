"""Harmless programs that try what the sandbox forbids, on this test's own files and sockets."""

import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from ray_eval.scorers import sandbox
from ray_eval.scorers.sandbox import Limits, Outcome, SandboxError, confine
from tests.support.servers import wait_until

QUICK = Limits(seconds=0.5, memory_mib=256, output_mib=1)


def run(source, limits=None):
    return sandbox.run([source], limits or Limits())


def is_refused(source):
    return run(source).failure.startswith("PermissionError")


def test_an_ordinary_program_has_all_that_it_needs():
    source = """
import asyncio, dataclasses, os, pathlib, pickle, shutil, sqlite3, tempfile, threading, numpy, sympy
sqlite3.connect("db").execute("create table t (a)").connection.commit()
shutil.copy("db", "copy")
asyncio.run(asyncio.to_thread(print))
@dataclasses.dataclass
class Point: x: int
assert pickle.loads(pickle.dumps(Point(1))) == Point(1)
os.mkdir("inner")
with open("inner/notes", "w") as file: file.write("é")
os.rename("inner/notes", "inner/kept")
shutil.copytree("inner", "twin")
pathlib.Path("twin/kept").touch()
pathlib.Path("twin/new").touch()
assert (open("twin/kept").read(), open("twin/new").read()) == ("é", "")
with tempfile.TemporaryDirectory(): print(numpy.eye(2) @ [1, 2], sympy.isprime(7))
thread = threading.Thread(target=print)
thread.start()
thread.join()
"""
    assert run(source) == Outcome()


@pytest.mark.parametrize(
    ("family", "kind"),
    [("AF_INET", "SOCK_STREAM"), ("AF_INET", "SOCK_DGRAM"), ("AF_UNIX", "SOCK_STREAM")],
)
def test_it_reaches_no_listener(family, kind):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as listener:
        listener.bind(str(Path.home() / "listener") if family == "AF_UNIX" else ("127.0.0.1", 0))
        listener.setblocking(False)
        if kind == "SOCK_STREAM":
            listener.listen()
        heard = listener.accept if kind == "SOCK_STREAM" else lambda: listener.recv(9)
        source = (
            f"import socket\nwith socket.socket(socket.{family}, socket.{kind}) as it:\n"
            f"    it.connect({listener.getsockname()!r})\n    it.send(b'hello')"
        )
        assert is_refused(source)
        with pytest.raises(BlockingIOError):
            heard()
        # The same program does get through with no sandbox.
        exec(source)
        assert heard()


def test_it_reads_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED_TOKEN", "planted")
    for file in (tmp_path / "store.json", Path.home() / "planted"):
        file.write_text("planted")
        assert is_refused(f"open({str(file)!r})")
        assert is_refused(f"import os; os.listdir({str(file.parent)!r})")
    for file in (f"/proc/{os.getpid()}/environ", __file__):
        assert is_refused(f"open({file!r})")
    assert (
        run("import os; assert not {'planted', 'test-key'} & {*os.environ.values()}") == Outcome()
    )


@pytest.mark.parametrize(
    "attempt",
    [
        "open(path, 'a')",
        "open(path + '.new', 'w')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(path, 0)",
        "os.remove(path)",
        "os.rename(path, 'mine')",
        "os.link(path, 'mine')",
        "os.symlink(path, 'mine')",
        "import posix; posix.chmod(path, 0o777)",
        "import posix; posix.utime(path, (0, 0))",
        "os.chown(path, os.getuid(), os.getgid())",
        "os.mkdir(path + '.new')",
    ],
)
def test_it_changes_nothing_outside_its_folder(tmp_path, attempt):
    (file := tmp_path / "kept").write_text("kept")
    before = file.stat()
    assert is_refused(f"import os; path = {str(file)!r}; {attempt}")
    assert (file.stat(), list(tmp_path.iterdir())) == (before, [file])


def test_it_changes_no_mode_and_no_time(tmp_path):
    (file := tmp_path / "kept").touch()
    before = file.stat()
    source = f"import os; path = {str(file)!r}; os.chmod(path, 0o777); os.utime(path, (0, 0))"
    assert (run(source), file.stat()) == (Outcome(), before)
    exec(source)
    assert (file.stat().st_mode & 0o777, file.stat().st_mtime) == (0o777, 0)


@pytest.mark.parametrize(
    "attempt",
    [
        "os.fork()",
        "os.execv(sys.executable, ['python', '-c', ''])",
        "subprocess.run([sys.executable, '-c', ''])",
        # Signal 0 only asks whether one could be sent.
        "os.kill(os.getppid(), 0)",
    ],
)
def test_it_starts_and_signals_no_process(attempt):
    assert is_refused(f"import os, subprocess, sys; {attempt}")


def test_it_cannot_lift_a_limit():
    source = "from resource import *; setrlimit(RLIMIT_AS, (RLIM_INFINITY, RLIM_INFINITY))"
    assert "not allowed" in run(source).failure


@pytest.mark.parametrize(
    ("source", "failure"),
    [
        ("while True: pass", "it took over 0.5 s"),
        ("import time; time.sleep(600)", "it took over 0.5 s"),
        ("import signal; signal.signal(signal.SIGXCPU, signal.SIG_IGN); 9**9**9", "took over"),
        ("bytearray(2**29)", "it needed over 256 MiB"),
        ("while True: print('spam' * 1000)", "it wrote over 1 MiB"),
        ("open('big', 'w').write('x' * 2**21)", "it wrote over 1 MiB"),
        ("import time\nfor n in 'abc': open(n, 'w').write('x' * 2**19)\ntime.sleep(9)", "wrote"),
        (
            "import threading, time\nthreading.stack_size(2**16)\n"
            "for _ in range(20): threading.Thread(target=time.sleep, args=[9]).start()\n"
            "time.sleep(9)",
            "it had over 16 threads",
        ),
    ],
)
def test_it_is_stopped_at_a_limit_and_leaves_nothing(source, failure, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    # Each of its threads would else reserve an arena of memory.
    limits = Limits(seconds=5) if "thread" in source else QUICK
    outcome = run(source, limits)
    assert (outcome.is_over_limit, failure in outcome.failure) == (True, True), outcome
    assert (programs(psutil.Process()), list(tmp_path.iterdir())) == ([], [])


def programs(parent):
    found = []
    for child in parent.children():
        try:
            found += [child] * (confine.__file__ in child.cmdline())
        except psutil.Error:
            continue
    return found


@pytest.mark.parametrize("source", ["import sys; sys.exit(0)", "import os; os._exit(0)"])
def test_leaving_early_is_no_pass(source):
    assert sandbox.run([source, "assert False"], Limits()).failure


def test_a_program_does_the_same_every_time():
    source = "import random; raise ValueError(list({*'abcdefgh'}), random.random())"
    assert run(source) == run(source)


def test_it_does_not_outlive_its_scorer(tmp_path):
    code = "from ray_eval.scorers.sandbox import *\n"
    code += 'run([\'import time; open("up", "w"); time.sleep(600)\'], Limits(seconds=600))'
    with subprocess.Popen([sys.executable, "-c", code], env={"TMPDIR": tmp_path}) as scorer:
        wait_until(lambda: list(tmp_path.glob("*/up")), "the program", 60)
        [program] = programs(psutil.Process(scorer.pid))
        scorer.kill()

    def has_ended():
        try:
            return program.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended, "its end", 10)


def test_a_kill_from_outside_is_the_sandboxs_failure(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def kill():
        wait_until(lambda: list(tmp_path.glob("*/up")), "the program", 60)
        programs(psutil.Process())[0].send_signal(signal.SIGKILL)

    threading.Thread(target=kill).start()
    with pytest.raises(SandboxError, match="something else ended the sandbox"):
        run("import time; open('up', 'w'); time.sleep(600)")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        # No kernel has this system call, just as an old one lacks Landlock's.
        ("= 444,", "= 4440,", "Landlock is not available"),
        ("libseccomp.so.2", "libseccomp.so.absent", "libseccomp.so.absent"),
        ('        _limit_files(request["readable"])\n', "", "its trial failed"),
        ("        _limit_calls(seccomp)\n", "", "its trial failed"),
    ],
)
def test_the_probe_refuses_a_sandbox_that_lacks_a_part(old, new, message, tmp_path, monkeypatch):
    (script := tmp_path / "confine.py").write_text(
        Path(confine.__file__).read_text().replace(old, new)
    )
    monkeypatch.setattr(confine, "__file__", str(script))
    with pytest.raises(SandboxError, match=f"no sandbox on .*{message}.* needs Linux 5.13"):
        sandbox.probe.__wrapped__(Limits())
