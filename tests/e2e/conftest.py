"""Fixtures that run the real parityd and parityctl, from the directory $PARITYD_BIN."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("PARITYD_BIN", ROOT / "build/release/bin")).resolve()
TIMEOUT_SECONDS = 120
SANITIZED = b"libasan" in (BIN / "parityctl").read_bytes()  # ASan inflates resident memory.

measures_memory = pytest.mark.skipif(b"libtcmalloc" not in (BIN / "parityd").read_bytes(),
                                     reason="sanitizers inflate resident memory")


def wait_until(condition):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} is still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.01)
    return value


class Parityctl:
    """Runs parityctl against one address. Keyword arguments go to subprocess.run."""

    def __init__(self, address):
        self.address = address

    def command(self, *args):
        return [BIN / "parityctl", f"--server={self.address}", *args]

    def __call__(self, *args, exit_code=0, prefix=(), **options):
        """Asserts the exit code, unless that is None. `prefix` is a wrapper such as strace."""
        options = {"encoding": "utf-8", "timeout": TIMEOUT_SECONDS, **options}
        result = subprocess.run([*prefix, *self.command(*args)], capture_output=True, **options)
        assert exit_code in (None, result.returncode), result
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)


class Daemon:
    """A parityd that serves on `address`; `ctl` runs parityctl against it."""

    def __init__(self, *flags, tcp=False, env=None):
        # Not pytest's tmp_path, which can be too long for a socket path.
        self._directory = tempfile.TemporaryDirectory(prefix="parityd-")
        self._log = Path(self._directory.name, "log")
        self.address = find_free_tcp_address() if tcp else f"unix:{self._directory.name}/socket"
        self.ctl = Parityctl(self.address)
        if not any(flag.startswith("--devices") for flag in flags):
            flags = ("--devices=cpu", *flags)
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [BIN / "parityd", f"--listen={self.address}", *flags],
                stdout=log, stderr=log, env={**os.environ, **(env or {})})

    def wait_until_serving(self):
        def is_serving():
            assert self.process.poll() is None, self.read_log()
            return self.ctl("health", exit_code=None).returncode == 0

        wait_until(is_serving)

    def read_log(self):
        return self._log.read_text(errors="replace")

    def read_memory_bytes(self, field):
        """Returns a field of /proc/PID/status, such as VmHWM."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(field + r":\s*(\d+)", status)[1]) * 1024

    def stop(self):
        """Sends SIGTERM and returns the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(TIMEOUT_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._directory.cleanup()


def find_free_tcp_address():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return "%s:%d" % listener.getsockname()


@pytest.fixture
def start_daemon():
    """start_daemon(*flags, tcp=False, env=None) returns a serving Daemon, killed at teardown."""
    daemons = []

    def start(*flags, **options):
        daemons.append(Daemon(*flags, **options))
        daemons[-1].wait_until_serving()
        return daemons[-1]

    yield start
    for started in daemons:
        started.__exit__()


@pytest.fixture(scope="session")
def daemon():
    """One CPU daemon on a Unix socket, shared by all tests."""
    with Daemon() as shared:
        shared.wait_until_serving()
        yield shared
        assert shared.stop() == 0, shared.read_log()


@pytest.fixture
def ctl(daemon):
    return daemon.ctl
