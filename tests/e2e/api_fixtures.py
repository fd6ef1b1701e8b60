"""Daemons with a stock client each. $PARITYD_TEST_DEVICES overrides their --devices."""

import os
from contextlib import ExitStack

import pytest

from api_client import MIN_MEMORY_FLAGS, Api
from conftest import BIN, Daemon

TEST_DEVICES = os.environ.get("PARITYD_TEST_DEVICES")


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(scope="session")
def api_on(kernel_cache):
    """api_on(devices, *flags) returns the client of a session-scoped daemon."""
    started = {}
    with ExitStack() as stack:
        def connect(devices, *flags):
            key = (devices, *flags)
            if key not in started:
                daemon = stack.enter_context(
                    Daemon(f"--devices={devices}", f"--kernel-cache={kernel_cache}",
                           "--watchdog=2m", *flags))  # PoCL on a busy machine is slow.
                daemon.wait_until_serving()
                started[key] = daemon, stack.enter_context(Api(daemon.address))
                used = started[key][1].devices
                assert devices == "auto" or all(
                    {device.id, device.type} & set(devices.split(",")) for device in used)
            return started[key][1]

        yield connect
        for daemon, client in started.values():
            client.channel.close()
            assert daemon.stop() == 0, daemon.read_log()


@pytest.fixture
def api(api_on):
    return api_on(TEST_DEVICES or "cpu")


@pytest.fixture
def small_api(api_on):
    return api_on(TEST_DEVICES or "cpu", *MIN_MEMORY_FLAGS)


@pytest.fixture(params=[TEST_DEVICES] if TEST_DEVICES else ["cpu", "opencl:0"])
def api_on_each_device(api_on, request):
    return api_on(request.param)


class FaultyDriver:
    """Controls tests/faults/faulty_opencl.h."""

    def __init__(self, path):
        self._path = path
        self.env = {"LD_PRELOAD": str(BIN / "libfaulty_opencl.so"), "PARITYD_FAULTS": str(path),
                    "ASAN_OPTIONS": os.getenv("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}
        self.set_faults("")

    def set_faults(self, faults):
        temporary = self._path.with_suffix(".new")
        temporary.write_text(f"gpu {faults}")
        temporary.replace(self._path)


@pytest.fixture
def driver(tmp_path):
    return FaultyDriver(tmp_path / "faults")
