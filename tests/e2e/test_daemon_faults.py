"""parityd with an OpenCL driver that fails at run time."""

import os
import re

import pytest

from api_client import Api, make_code, make_shards
from conftest import TIMEOUT_SECONDS, wait_until

pytest_plugins = ["api_fixtures"]

CODE = make_code("leopard16", 10, 4)
DATA = make_shards(10, 32768)  # Too large to run inline on the CPU.


class AnyDeviceApi(Api):
    def check_device(self, reply):
        assert reply.device in [device.name for device in self.ListDevices().devices]


@pytest.fixture
def start_on_devices(start_daemon, driver, kernel_cache):
    return lambda devices: start_daemon(
        f"--devices={devices}", "--memory=512MiB", "--device-memory=128MiB",
        f"--kernel-cache={kernel_cache}", env=driver.env)


def test_auto_fails_over_to_cpu_and_recovers_gpu(api, start_on_devices, driver):
    daemon = start_on_devices("auto")
    with AnyDeviceApi(daemon.address) as client:
        assert client.GetHealth().on_gpu
        driver.set_faults("error")
        wait_until(lambda: client.GetHealth().degraded)  # Detected by the idle probe.
        health = client.GetHealth()
        assert health.serving and not health.on_gpu and "CL_OUT_OF_RESOURCES" in health.summary
        assert client.encode(CODE, DATA) == api.encode(CODE, DATA)
        wait_until(lambda: "failed to reopen" in daemon.read_log())

        driver.set_faults("")
        wait_until(lambda: client.GetHealth().on_gpu)
        assert client.encode(CODE, DATA) == api.encode(CODE, DATA)
        assert [device.tiles for device in client.GetStats().devices] == [1, 1]

        small = make_shards(10, 4096)
        assert client.encode(CODE, small) == api.encode(CODE, small)
        assert [device.tiles for device in client.GetStats().devices] == [1, 2]
    assert daemon.stop() == 0, daemon.read_log()


@pytest.mark.parametrize("fault", ["error", "hang"])
def test_gpu_finishes_jobs_and_exits_after_losing_last_gpu(api, start_on_devices, driver, fault):
    daemon = start_on_devices("gpu")
    with AnyDeviceApi(daemon.address) as client:
        driver.set_faults(fault)
        assert client.encode(CODE, DATA) == api.encode(CODE, DATA)
        assert not client.GetHealth().serving
    assert daemon.process.wait(TIMEOUT_SECONDS) == 1, daemon.read_log()
    assert "opencl:0 is out of service" in daemon.read_log()


@pytest.mark.skipif(os.environ.get("PARITYD_TEST_DEVICES") != "gpu", reason="needs a GPU")
def test_real_gpu_fault_fails_no_call(api, start_on_devices, driver):
    daemon = start_on_devices("auto")
    with AnyDeviceApi(daemon.address) as client:
        driver.set_faults("crash")
        assert client.encode(CODE, DATA) == api.encode(CODE, DATA)
        driver.set_faults("")
        wait_until(lambda: re.search("back in service|failed to reopen", daemon.read_log()))
        assert client.encode(CODE, DATA) == api.encode(CODE, DATA)
    print(daemon.read_log())


def test_nine_platforms_are_listed_and_one_device_is_used(api, start_on_devices, driver):
    driver.set_faults("nine")
    with Api(start_on_devices("opencl:0").address) as client:
        assert len(client.ListDevices().platforms) == 9
        assert client.encode(CODE, DATA) == api.encode(CODE, DATA)
