"""--devices, with no OpenCL driver and with PoCL alone, and the kernel cache."""

import os
import shutil
from pathlib import Path

import pytest

from api_client import (MIB, Api, Region, drop_shards, make_code, make_request, make_shards,
                        select_shards)
from conftest import TIMEOUT_SECONDS, Daemon
from ops_support import wait_for_log

pytest_plugins = ["api_fixtures"]

SMALL_MEMORY = ("--memory=512MiB", "--device-memory=256MiB")
CODE = make_code("leopard16", 10, 4)
DATA = make_shards(10, 4096)


def make_icd_environment(directory):
    """An environment in which the OpenCL loader finds only the drivers in `directory`."""
    others = {"OCL_ICD_FILENAMES": ""} if "OCL_ICD_FILENAMES" in os.environ else {}
    return {"OCL_ICD_VENDORS": f"{directory}/", **others}


@pytest.fixture
def no_drivers(tmp_path_factory):
    return make_icd_environment(tmp_path_factory.mktemp("vendors"))


@pytest.fixture
def pocl(tmp_path_factory):
    driver = Path("/etc/OpenCL/vendors/pocl.icd")
    directory = tmp_path_factory.mktemp("vendors")
    if not driver.exists() and os.environ.get("PARITYD_TEST_DEVICES"):
        pytest.skip("PoCL is not installed")
    shutil.copy(driver, directory)
    return make_icd_environment(directory)


@pytest.fixture(params=[("no_drivers", "no OpenCL driver found"), ("pocl", "none listed by")],
                ids=["no drivers", "PoCL"])
def no_gpu(request):
    """An environment without a GPU, and the cause that the daemon must report."""
    return request.getfixturevalue(request.param[0]), request.param[1]


def get_startup_failure_log(*flags, env=None):
    with Daemon(*flags, env=env) as daemon:
        assert daemon.process.wait(TIMEOUT_SECONDS) == 1, daemon.read_log()
        return daemon.read_log()


@pytest.mark.parametrize("devices", ["gpu", "gpu,cpu"])
def test_gpu_fails_to_start_without_gpu(no_gpu, devices):
    env, cause = no_gpu
    log = get_startup_failure_log(f"--devices={devices}", env=env)
    assert "no usable GPU" in log and cause in log and "nvidia.icd" in log


@pytest.mark.parametrize("devices", ["auto", "auto,cpu"])
def test_auto_falls_back_to_cpu_and_reports_cause(api, start_daemon, no_gpu, devices):
    env, cause = no_gpu
    daemon = start_daemon(f"--devices={devices}", *SMALL_MEMORY, env=env)
    with Api(daemon.address) as client:
        health, listed = client.GetHealth(), client.ListDevices()
        assert client.encode(CODE, DATA) == api.encode(CODE, DATA)
    assert health.serving and not health.on_gpu
    assert "no GPU" in health.summary and cause in health.summary
    assert health.summary in daemon.read_log() and "nvidia.icd" in daemon.read_log()
    assert [(device.id, device.in_use, device.skip_reason) for device in listed.devices] == [
        ("cpu", True, ""), *[("opencl:0", False, "not a GPU")] * len(listed.platforms)]


@pytest.mark.parametrize("devices, unknown_name", [
    ("opencl:0", "opencl:0"), ("tpu", "tpu"), ("gpu,auto", "auto"), ("cpu,", ""),
])
def test_error_names_unknown_device(no_drivers, devices, unknown_name):
    log = get_startup_failure_log(f"--devices={devices}", env=no_drivers)
    assert f'"{unknown_name}"' in log and "ids: cpu" in log


def test_error_lists_valid_device_ids(pocl):
    assert "ids: cpu, opencl:0" in get_startup_failure_log("--devices=opencl:1", env=pocl)


def test_memory_below_minimum_is_rejected():
    assert "256 MiB" in get_startup_failure_log("--memory=255MiB")
    assert "--device-memory is 8 bytes" in get_startup_failure_log("--device-memory=8")


def test_two_devices_share_one_large_job(api, start_daemon, pocl, kernel_cache):
    daemon = start_daemon("--devices=opencl:0,opencl:1", f"--kernel-cache={kernel_cache}",
                          "--memory=2GiB", "--device-memory=128MiB",
                          env=pocl | {"POCL_DEVICES": "pthread pthread"})
    # The shards repeat with a period that divides no tile, so a misplaced tile is detected.
    code, period, repeats = make_code("isal-cauchy8", 2, 2), 100_003, 1300
    stripe, size = api.make_stripe(code, period), period * repeats
    with Api(daemon.address) as client, Region(client, 4 * size) as region:
        for index in (0, 1):
            region.write(index * size, stripe[index] * repeats)
        reply = client.Encode(make_request(code, {0: b"", 1: b""}, shared_memory={
            "regions": [region.token], "shard_bytes": size, "offsets": range(0, 4 * size, size)}))
        assert all(region.read(i * size, size) == stripe[i] * repeats for i in (2, 3))
        assert reply.device == ", ".join(device.name for device in client.devices[:2])
        input_bytes = {device.id: device.input_bytes for device in client.GetStats().devices}
    assert list(input_bytes) == ["opencl:0", "opencl:1", "cpu"] and input_bytes.pop("cpu") == 0
    assert min(input_bytes.values()) > MIB and sum(input_bytes.values()) == 2 * size


def test_cpu_beside_opencl_device_gives_same_shards(api, start_daemon, pocl, kernel_cache):
    daemon = start_daemon("--devices=opencl:0,cpu", f"--kernel-cache={kernel_cache}",
                          *SMALL_MEMORY, env=pocl)
    code = make_code("leopard16", 200, 56)
    stripe, lost = api.make_stripe(code, 16384), range(0, 200, 4)
    with Api(daemon.address) as client:
        for _ in range(4):  # Placement changes as throughput is measured.
            client.check_reconstruct(code, stripe, stripe.keys() - set(lost), lost)
        devices = client.GetStats().devices
    assert [(device.state, device.failed_checks) for device in devices] == [("in service", 0)] * 2
    assert sum(device.output_bytes for device in devices) == 4 * len(lost) * 16384


def test_kernel_cache_reuses_entries_and_rebuilds_corrupt_ones(api, start_daemon, pocl, tmp_path):
    stripe = DATA | api.encode(CODE, DATA)

    def run_daemon():
        """Starts a daemon, checks it, and returns the inode and mtime of each cache file."""
        daemon = start_daemon("--devices=opencl:0", f"--kernel-cache={tmp_path}", *SMALL_MEMORY,
                              env=pocl)
        with Api(daemon.address) as client:
            assert client.devices[0].kernels
            assert client.reconstruct(CODE, drop_shards(stripe, [0, 11]), [0, 11]) == select_shards(
                stripe, [0, 11])
        assert daemon.stop() == 0, daemon.read_log()
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in tmp_path.iterdir()}

    built = run_daemon()
    assert built and run_daemon() == built
    corrupted = {}
    for path in built:
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
        corrupted[path] = content
    assert run_daemon().keys() == built.keys()
    assert all(path.read_bytes() != content for path, content in corrupted.items())


def test_stop_does_not_wait_for_kernel_build(pocl):
    with Daemon("--devices=opencl:0", "--kernel-cache=none", "--metrics-listen=127.0.0.1:0",
                *SMALL_MEMORY, env=pocl | {"POCL_KERNEL_CACHE": "0"}) as daemon:
        wait_for_log(daemon, "metrics at")
        assert daemon.stop() == 0
        assert "stopped while opening the devices" in daemon.read_log()
