"""parityctl doctor and parityd --check, with PoCL and with no OpenCL driver."""

import json
import re
import subprocess

import pytest

from api_client import Status
from conftest import ROOT
from ops_support import MIN_MEMORY, run_parityd

pytest_plugins = ["api_fixtures", "cli_fixtures"]


@pytest.fixture
def without_opencl(tmp_path):
    return {"OCL_ICD_VENDORS": f"{tmp_path}/", "OCL_ICD_FILENAMES": ""}


def get_findings(report, subject):
    [found] = [entry for entry in report["subjects"] if entry["id"] == subject]
    return {finding["probe"]: finding for finding in found["findings"]}


def run_check(*flags, env):
    return run_parityd("--check", "--listen=127.0.0.1:0", *flags, env=env)


def test_every_probe_passes_for_two_callers_on_a_daemon_under_load(start_daemon, kernel_cache):
    ctl = start_daemon("--devices=opencl:0", f"--kernel-cache={kernel_cache}", MIN_MEMORY).ctl
    load = ctl.command("bench", "--seconds=3600", "--shard-size=4KiB", "--depth=1")
    with subprocess.Popen(load) as bench:
        try:
            with subprocess.Popen(ctl.command("doctor", "--json"), stdout=subprocess.PIPE) as other:
                reports = [ctl.json("doctor"), json.load(other.stdout)]
            assert bench.poll() is None
        finally:
            bench.kill()
    for report in reports:
        device = get_findings(report, "opencl:0")
        assert device.keys() >= {"round trip", "vector add", "transfers", "odd-even sort",
                                 "portable kernel", "fft kernel"}
        figures = {name: value for finding in device.values()
                   for name, value in finding["figures"].items()}
        assert figures.keys() == {"latency_us", "device_gb_per_s", "host_gb_per_s",
                                  "upload_gb_per_s", "download_gb_per_s", "launches_per_s",
                                  "source_gb_per_s"}
        assert min(figures.values()) > 0 and report["verdict"] != "VERDICT_FAILED"
    assert ctl.json("stats")["jobs_failed"] == "0"


def test_cpu_fallback_has_the_same_remedy_in_both_programs(start_daemon, without_opencl):
    ctl = start_daemon("--devices=auto", env=without_opencl).ctl
    gpu = get_findings(ctl.json("doctor"), "host")["GPU"]
    assert gpu["verdict"] == "VERDICT_WARNING" and "running on the CPU" in gpu["detail"]
    assert "nvidia.icd" in gpu["remedy"]
    checked = run_check(env=without_opencl)
    assert checked.returncode == 0 and checked.stdout.endswith("\nverdict: warning\n")
    check_lines, doctor_lines = (re.sub(r"[\d.]+ GB/s", "", text).splitlines()
                                 for text in (checked.stdout, ctl("doctor").stdout))
    shared_count = check_lines.index("settings")
    assert check_lines[:shared_count] == doctor_lines[:shared_count]


@pytest.mark.parametrize("devices", ["gpu", "opencl:0"])
def test_check_fails_without_a_required_device(without_opencl, devices):
    checked = run_check(f"--devices={devices}", env=without_opencl)
    assert checked.returncode == 1 and re.search(r"failed +GPU +--devices", checked.stdout)


def test_excluded_device_is_not_probed(ctl):
    report = ctl.json("doctor")
    assert report["verdict"] == "VERDICT_OK"
    [finding] = get_findings(report, "opencl:0").values()
    assert "not examined" in finding["detail"]
    assert get_findings(report, "cpu")["multiply kernel"]["figures"]["source_gb_per_s"] > 0


@pytest.mark.parametrize("health, verdict, exit_code", [
    ({"serving": True, "degraded": True}, "warning", 0), ({"serving": False}, "failed", 1)])
def test_verdict_includes_daemon_health(proxy, health, verdict, exit_code):
    proxy.answers["GetHealth"] = lambda _: health
    proxy.answers["ListDevices"] = lambda _: {"devices": [{"id": "opencl:0", "last_fault": "hung"}]}
    text = proxy.ctl("doctor", exit_code=exit_code).stdout
    assert "last fault: hung" in text and text.endswith(f"verdict: {verdict}\n")


def test_rpc_error_is_one_line(proxy):
    proxy.answers["Examine"] = lambda _: Status.UNIMPLEMENTED
    [line] = proxy.ctl("doctor", exit_code=3).stderr.splitlines()
    assert "UNIMPLEMENTED" in line


def test_gpu_found_after_startup_suggests_a_restart(proxy):
    found = subprocess.check_output(
        ["protoc", "--encode=parityd.v1.ExamineResponse", "parityd/v1/doctor.proto"],
        input=b'subjects {id: "host" findings {probe: "GPU" verdict: VERDICT_OK}}',
        cwd=ROOT / "proto")
    proxy.answers["Examine"] = lambda _: found
    health = get_findings(proxy.ctl.json("doctor"), "daemon")["health"]
    assert health["verdict"] == "VERDICT_WARNING" and "restart" in health["remedy"]
