"""The script that confines its own process, and then runs a model's program in it.

It needs no privilege and no namespace, so it works in a container. Landlock bounds the files,
seccomp the system calls, and rlimits the rest. It imports nothing but the standard library.
"""

import ctypes
import errno
import marshal
import os
import random
import resource
import signal
import struct
import sys
from types import ModuleType

# The first line of a report, which is written before any of the program has run.
CONFINED = b"confined\n"

_LIBC = ctypes.CDLL(None, use_errno=True)

# From linux/landlock.h. These three calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1 << 1, 1 << 2, 1 << 3, 1 << 14
_REMOVE, _MAKE_DIR, _MAKE_FILE, _MOVE = 0b11 << 4, 1 << 7, 1 << 8, 1 << 13
# How many rights over files each version of Landlock has. Later versions add none that matter.
_RIGHTS = {1: 13, 2: 14, 3: 15}

# From seccomp.h and linux/sched.h.
_ALLOW, _FAIL_WITH, _MASKED_EQUALS, _CLONE_THREAD = 0x7FFF0000, 0x50000, 7, 0x10000
# Every other call fails. So a program has no network, starts and signals no process, and cannot
# change a file's mode, owner or times, which Landlock does not cover.
_SYSTEM_CALLS = """
    access alarm brk chdir clock_getres clock_gettime clock_nanosleep close dup dup2 dup3
    epoll_create1 epoll_ctl epoll_pwait epoll_wait exit exit_group faccessat faccessat2 fdatasync
    fstat fsync ftruncate futex getcwd getdents64 getegid geteuid getgid getitimer getpid getppid
    getrandom getrlimit getrusage getsockname gettid gettimeofday getuid lseek lstat madvise mkdir
    mkdirat mmap mprotect mremap munmap nanosleep newfstatat pipe pipe2 poll ppoll pread64
    pselect6 pwrite64 read readlink readlinkat readv recvfrom rename renameat renameat2
    restart_syscall rmdir rseq rt_sigaction rt_sigprocmask rt_sigreturn sched_getaffinity
    sched_yield select sendto set_robust_list setitimer sigaltstack stat statx sysinfo time times
    uname unlink unlinkat write writev
"""
# These duplicate a descriptor, read or set its flags, and lock a file. Others can send a signal.
_FCNTLS = (0, 1030, 1, 2, 3, 5, 6)
# TCGETS, FIONBIO, FIONCLEX and FIOCLEX.
_IOCTLS = (0x5401, 0x5421, 0x5450, 0x5451)
_ALL_BITS = 2**64 - 1
_SOCK_STREAM = 1
_OPEN_FILES = 64


def landlock_version() -> int:
    try:
        return _call(_CREATE_RULESET, 0, 0, 1)
    except OSError as error:
        raise OSError(f"Landlock is not available ({error.strerror})") from None


def _call(number: int, *arguments: int | bytes) -> int:
    wide = (ctypes.c_long(it) if isinstance(it, int) else it for it in (number, *arguments))
    return _checked(_LIBC.syscall(*wide))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _limit_resources(seconds: int, memory: int, output: int) -> None:
    for kind, most in (
        (resource.RLIMIT_CPU, seconds),
        (resource.RLIMIT_AS, memory),
        (resource.RLIMIT_FSIZE, output),
        (resource.RLIMIT_NOFILE, _OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(kind, (most, most))
    # Python ignores this signal, and a program could then go on writing in vain.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)


def _drop_privileges() -> None:
    # PR_SET_PDEATHSIG, so that it cannot outlive its scorer; and PR_SET_NO_NEW_PRIVS.
    for option, value in ((1, signal.SIGKILL), (38, 1)):
        _checked(_LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))
    # Version 3 of the capabilities' header, and empty sets.
    _checked(_LIBC.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)))


def _limit_files(readable: list[str]) -> None:
    known = (1 << _RIGHTS[min(landlock_version(), 3)]) - 1
    ruleset = _call(_CREATE_RULESET, struct.pack("Q", known), 8, 0)
    writing = _READ_FILE | _WRITE_FILE | _TRUNCATE
    rules = {
        **{path: _READ_FILE | _READ_DIR * os.path.isdir(path) for path in readable},
        os.devnull: writing,
        ".": writing | _READ_DIR | _REMOVE | _MAKE_DIR | _MAKE_FILE | _MOVE,
    }
    for path, rights in rules.items():
        place = os.open(path, os.O_PATH)
        _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights & known, place), 0)
        os.close(place)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _limit_calls(seccomp: ctypes.CDLL) -> None:
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_FAIL_WITH | errno.EPERM))

    def succeed(result: int) -> None:
        if result:
            raise OSError(f"seccomp is not available ({os.strerror(-result)})")

    def add(name: str, *tests: tuple[int, int, int], action: int = _ALLOW) -> None:
        """Each test is an argument's place, a mask, and what the masked argument must be."""
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        packed = b"".join(struct.pack("IIQQ", at, _MASKED_EQUALS, *rest) for at, *rest in tests)
        # A call that this architecture lacks has a negative number.
        if number >= 0:
            succeed(seccomp.seccomp_rule_add_array(rules, action, number, len(tests), packed))

    for name in _SYSTEM_CALLS.split():
        add(name)
    for name, commands in (("fcntl", _FCNTLS), ("ioctl", _IOCTLS)):
        for command in commands:
            add(name, (1, _ALL_BITS, command))
    # Before its third version, Landlock lets a file be emptied by opening it to read.
    for name, flags in (("open", 1), ("openat", 2)):
        add(name, (flags, os.O_TRUNC, 0))
        for mode in (os.O_WRONLY, os.O_RDWR):
            add(name, (flags, os.O_ACCMODE, mode))
    # asyncio needs a pair of stream sockets, which can reach nothing but each other.
    add("socketpair", (1, 0xF, _SOCK_STREAM))
    add("tgkill", (0, _ALL_BITS, os.getpid()))
    add("prlimit64", (0, _ALL_BITS, 0), (2, _ALL_BITS, 0))
    # The flags of clone3 cannot be checked, and the C library falls back on clone without it.
    add("clone", (0, _CLONE_THREAD, _CLONE_THREAD))
    add("clone3", action=_FAIL_WITH | errno.ENOSYS)
    succeed(seccomp.seccomp_load(rules))


def _ignore_metadata() -> None:
    """`shutil.copy` and its like set a file's mode and times, and would fail on the refusal."""

    def ignore(path: str, *_: object, dir_fd: int | None = None, **__: object) -> list[str]:
        # `Path.touch` makes a file only if setting its times has failed.
        os.stat(path, dir_fd=dir_fd)
        return []

    for name in ("chmod", "fchmod", "utime", "listxattr"):
        setattr(os, name, ignore)


def _run(sources: list[str]) -> bytes:
    """Run the sources in one module, and return what they raised, if anything."""
    # It is not `__main__`, so a demonstration at the end of a program is passed over.
    module = sys.modules["solution"] = ModuleType("solution")
    random.seed(0)
    try:
        for source in sources:
            exec(compile(source, "solution", "exec"), vars(module))
    except BaseException as error:
        return f"{type(error).__name__}: {error}"[:300].encode(errors="replace")
    return b""


def main() -> None:
    request = marshal.load(sys.stdin.buffer)
    # The program can end the process, but only this script ends it after the token.
    report, token, write, leave = request["report"], request.pop("token"), os.write, os._exit
    try:
        seccomp = ctypes.CDLL("libseccomp.so.2")
        _limit_resources(*request["limits"])
        _drop_privileges()
        _limit_files(request["readable"])
        _limit_calls(seccomp)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    sys.path += request["packages"]
    _ignore_metadata()
    write(report, CONFINED)
    write(report, _run(request["sources"]) or token)
    leave(0)


if __name__ == "__main__":
    main()
