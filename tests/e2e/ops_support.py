"""Helpers for the settings, monitoring and deployment tests."""

import http.client
import os
import re
import subprocess
from contextlib import contextmanager

from conftest import BIN, TIMEOUT_SECONDS, wait_until

MIN_MEMORY = "--memory=256MiB"


def http_get(address, path, method="GET"):
    """Returns the status and the body; the status is None if nothing listens."""
    connection = http.client.HTTPConnection(address, timeout=TIMEOUT_SECONDS)
    try:
        connection.request(method, path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    except ConnectionError:
        return None, ""
    finally:
        connection.close()


def wait_for_log(daemon, pattern):
    """Waits for the daemon to log `pattern`, and returns the match."""
    wait_until(lambda: re.search(pattern, daemon.read_log()) or daemon.process.poll() is not None)
    match = re.search(pattern, daemon.read_log())
    assert match, daemon.read_log()
    return match


def run_parityd(*flags, env=None, **options):
    """Runs a parityd that is expected to exit."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([BIN / "parityd", *flags], env={**os.environ, **(env or {})},
                          encoding="utf-8", timeout=TIMEOUT_SECONDS, **options)


@contextmanager
def run_in_background(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def run_openssl(*args):
    subprocess.run(["openssl", *args], check=True, capture_output=True)


def make_tls_secret(directory):
    """Writes a self-signed tls.crt for 127.0.0.1, its tls.key, and a ca.crt that trusts it."""
    run_openssl("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                "-subj", "/CN=parityd", "-addext", "subjectAltName=IP:127.0.0.1",
                "-keyout", directory / "tls.key", "-out", directory / "tls.crt")
    (directory / "ca.crt").write_bytes((directory / "tls.crt").read_bytes())
