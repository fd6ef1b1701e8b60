"""parityctl health and top, the display of device faults, and TLS options."""

import json
import math
import os
import pty
import re
import subprocess
from contextlib import suppress

import grpc
import pytest

from api_client import Status
from conftest import TIMEOUT_SECONDS, Parityctl

pytest_plugins = ["cli_fixtures"]

FAST_TOP = ["top", "--interval=10ms"]


def run_on_terminal(command, **environment):
    """Returns the output of `command` on a pseudo-terminal."""
    master, slave = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    with subprocess.Popen(command, stdout=slave, env=environment) as process:
        os.close(slave)
        output = b""
        with open(master, "rb", buffering=0) as terminal, suppress(OSError):  # EIO ends it.
            while chunk := terminal.read(4096):
                output += chunk
        assert process.wait(TIMEOUT_SECONDS) == 0, output
    return output.decode()


def make_sequence(*answers):
    return lambda _, rest=iter(answers): next(rest)


def make_stats(step, uptime=100):
    """Returns the counters after `step` identical two-second intervals."""
    buckets = {0.001: 60, 0.01: 90, 0.1: 98, math.inf: 100}
    return {
        "uptime_seconds": uptime + 2 * step, "cpu_seconds": 3 * step, "jobs_succeeded": 100 * step,
        "jobs_refused": 4 * step, "queued_bytes": 65536,
        "call_latencies": [{"at_most_seconds": bound, "calls": calls * step}
                           for bound, calls in buckets.items()],
        "devices": [
            {"id": "opencl:0", "name": "Écran\x1b[2J", "state": "out of service", "errors": 2,
             "failed_checks": 1, "hangs": 4, "fallback_tiles": 5, "disputed_tiles": 6,
             "recoveries": 7, "last_fault": "it\nhung\x9b"},
            {"id": "cpu", "name": "CPU", "state": "standby", "batches": 10 * step,
             "tiles": 25 * step, "input_bytes": step * 20 << 20, "output_bytes": step * 8 << 20,
             "busy_seconds": step / 2}]}


def test_health_of_several_daemons_returns_highest_exit_code(ctl, proxy, tmp_path):
    unreachable = f"unix:{tmp_path}/none"
    proxy.answers["GetHealth"] = lambda _: {"serving": True, "degraded": True, "summary": "slow"}
    assert proxy.ctl("health").stdout.startswith("serving, degraded: slow")
    ctl("health", ctl.address, proxy.address)
    proxy.answers["GetHealth"] = lambda _: {"serving": False}
    ctl("health", ctl.address, proxy.address, exit_code=1)
    addresses = [ctl.address, unreachable, proxy.address]
    rows = ctl("health", *addresses, exit_code=3).stdout.splitlines()[1:]
    assert [re.split("  +", row)[:2] for row in rows] == [
        [ctl.address, "serving"], [unreachable, "unreachable"], [proxy.address, "not serving"]]
    daemons = ctl.json("health", *addresses, exit_code=3)["daemons"]
    assert daemons[0] == {"address": ctl.address, **ctl.json("health")}
    assert [(d["serving"], "error" in d) for d in daemons[1:]] == [(False, True), (False, False)]


def test_only_health_accepts_an_address_list(proxy):
    both = Parityctl(f"{proxy.address}, {proxy.address}")
    assert [d["address"] for d in both.json("health")["daemons"]] == [proxy.address] * 2
    for command in ("stats", "devices", "top", "doctor"):
        assert "one address" in both(command, exit_code=64).stderr


@pytest.mark.parametrize("wait", [["--wait"], ["--wait=2M"], ["--wait", "120"]])
def test_health_waits_until_serving(ctl, proxy, wait):
    proxy.answers["GetHealth"] = make_sequence({}, {}, {"serving": True})
    assert ctl("health", *wait, proxy.address).stdout.startswith("serving")


def test_health_waits_for_startup_until_timeout(start_daemon, tmp_path_factory):
    late = Parityctl(f"unix:{tmp_path_factory.mktemp('s')}/s")
    assert len(late("health", "--wait=200ms", exit_code=3).stderr.splitlines()) == 1
    with subprocess.Popen(late.command("health", f"--wait={TIMEOUT_SECONDS}")) as waiting:
        start_daemon(f"--listen={late.address}")
    assert waiting.returncode == 0


def test_faults_are_shown_as_text(proxy):
    proxy.answers["GetStats"] = lambda _: make_stats(1)
    proxy.answers["ListDevices"] = lambda _: {"devices": [{
        "id": "opencl:0", "in_use": True, "state": "out of service", "last_fault": "it\nhung\x9b"}]}
    for command in ("devices", "stats"):
        text = proxy.ctl(command).stdout
        assert "out of service" in text and "Last fault of opencl:0: it\\u000ahung\\u009b\n" in text
    assert re.search(r"opencl:0 +out of service +1 +2 +4 +5 +6 +7\n", text)
    heading, *rows = text.split("\n\n")[1].splitlines()
    assert "Écran\\u001b[2J" in rows[0]
    assert [row[heading.index("BATCHES"):].split(" ")[0] for row in rows] == ["0", "10"]


def test_top_shows_rates(proxy):
    proxy.answers["GetStats"] = make_sequence(*map(make_stats, [1, 2, 1, 2]))
    frame = proxy.ctl.json(*FAST_TOP, "--count=1")
    assert frame.items() >= {
        "seconds": 2, "input_bytes_per_s": 10 << 20, "output_bytes_per_s": 4 << 20,
        "jobs_succeeded_per_s": 50, "jobs_refused_per_s": 2, "queued_bytes": 65536,
        "cpu_cores": 1.5, "latency_p50_s": 0.001, "latency_p90_s": 0.01,
        "latency_p99_s": None}.items()
    assert [(d["faults"], d["busy_share"], d["tiles_per_batch"]) for d in frame["devices"]] == [
        (7, 0, None), (0, 0.25, 2.5)]
    text = proxy.ctl(*FAST_TOP, "--count=1").stdout
    for part in ("10 MiB/s in", "p50 <= 1 ms", "p99 above the last", "64 KiB", "2.5 tiles, 2 MiB"):
        assert part in text
    assert "\x1b" not in text


def test_top_continues_through_outage_and_restart(proxy):
    proxy.answers["GetStats"] = make_sequence(
        make_stats(5), Status.INTERNAL, make_stats(1, uptime=0), make_stats(2, uptime=0))
    lines = proxy.ctl(*FAST_TOP, "--count=3", "--json").stdout.splitlines()
    outage, restart, frame = map(json.loads, lines)
    assert "INTERNAL" in outage["error"] and "restarted" in restart["error"]
    assert frame["jobs_succeeded_per_s"] == 50


def test_top_redraws_on_a_terminal_and_exits_on_closed_pipe(ctl):
    assert run_on_terminal(ctl.command(*FAST_TOP, "--count=2")).count("\x1b[H") == 2
    with subprocess.Popen(ctl.command(*FAST_TOP), stdout=subprocess.PIPE) as top:
        assert ctl.address.encode() in top.stdout.readline()
        top.stdout.close()
        assert top.wait(TIMEOUT_SECONDS) != 0


def test_color_requires_a_terminal_and_honors_no_color(ctl):
    assert run_on_terminal(ctl.command("health")).startswith("\x1b[32mserving\x1b[0m: ")
    for environment in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        assert run_on_terminal(ctl.command("health"), **environment).startswith("serving: ")


def test_tls_comes_from_flags_or_from_the_environment(start_proxy, tmp_path):
    cert, key = tmp_path / "certificat é.pem", tmp_path / "clé.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=coder", "-addext",
                    "subjectAltName=DNS:coder", "-out", cert, "-keyout", key], check=True)
    proxy = start_proxy(tls=grpc.ssl_server_credentials(
        [(key.read_bytes(), cert.read_bytes())], cert.read_bytes(), require_client_auth=True))
    proxy.answers["Examine"] = lambda _: b""
    ctl = proxy.ctl
    settings = {"ca": cert, "cert": cert, "key": key, "server-name": "coder"}
    flags = [f"--tls-{name}={value}" for name, value in settings.items()]
    ctl("doctor", *flags)
    ctl("health", env={**os.environ, **{
        f"PARITYCTL_TLS_{name.upper().replace('-', '_')}": f"{value}\r"
        for name, value in settings.items()}})
    for incomplete in ([], flags[:3], [flags[0], flags[3]], [*flags[1:], "--tls-ca=absent"]):
        [line] = ctl("health", *incomplete, exit_code=3).stderr.splitlines()
        assert "TLS" in line or "absent" in line
