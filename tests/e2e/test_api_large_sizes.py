"""Sizes and offsets that do not fit in 32 bits, and a device that allows only small buffers.

Tests that need gigabytes run only if $PARITYD_TEST_LARGE is set.
"""

import os
from pathlib import Path

import pytest

from api_client import MIB, Api, Region, Status, make_code, make_request
from conftest import TIMEOUT_SECONDS

pytest_plugins = ["api_fixtures"]

TEST_DEVICES = os.environ.get("PARITYD_TEST_DEVICES")
GIB = 1 << 30
# The shards repeat with a period that divides no tile and no power of two, so that a misplaced
# tile or a wrapped offset changes the output.
PERIOD = 1_000_003
CODE = make_code("isal-cauchy8", 2, 1)
LONG_TIMEOUT_SECONDS = 5 * TIMEOUT_SECONDS


def require_memory(gibibytes):
    fields = Path("/proc/meminfo").read_text().split()
    free = int(fields[fields.index("MemAvailable:") + 1]) << 10
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        free = min(free, int(limit.read_text()))
    enabled = os.environ.get("PARITYD_TEST_LARGE")
    return pytest.mark.skipif(not enabled or free < gibibytes * GIB,
                              reason=f"needs $PARITYD_TEST_LARGE and {gibibytes} GiB")


def encode_repeating(api, client, periods, stripes):
    """Encodes, as one batch, stripes whose two inputs overlap in one repeating run of bytes."""
    block = api.make_stripe(make_code("isal-cauchy8", 1, 1), PERIOD)[0]
    parity = api.encode(CODE, {0: block, 1: block[1:] + block[:1]})[2]
    size = periods * PERIOD
    first_output = size + PERIOD
    end = first_output + stripes * size
    with Region(client, end) as region:
        assert region.status == Status.OK, region.message
        for offset in range(0, first_output, PERIOD):
            region.write(offset, block)
        reply = client.EncodeBatch({"stripes": [
            make_request(CODE, {0: b"", 1: b""}, shared_memory={
                "regions": [region.token], "shard_bytes": size, "offsets": [0, 1, output]})
            for output in range(first_output, end, size)]}, timeout=LONG_TIMEOUT_SECONDS)
        assert [status.code for status in reply.statuses] == [0] * stripes, reply.statuses
        assert [offset for offset in range(first_output, end, PERIOD)
                if region.read(offset, PERIOD) != parity] == []
    # A retry would correct a wrong tile, which only these counters reveal.
    for device in client.GetStats().devices:
        assert device.fallback_tiles == device.disputed_tiles == 0, device


@require_memory(11)
@pytest.mark.parametrize("periods, stripes", [(4300, 1), (250, 9)],
                         ids=["shards past 2^32", "a batch past 2^31"])
def test_offsets_do_not_wrap(api, start_daemon, periods, stripes):
    daemon = start_daemon(f"--devices={TEST_DEVICES or 'cpu'}", "--memory=12GiB")
    with Api(daemon.address) as client:
        encode_repeating(api, client, periods, stripes)


@require_memory(6)
def test_client_library_sends_a_3_gib_stripe_over_grpc(start_daemon):
    daemon = start_daemon(f"--devices={TEST_DEVICES or 'cpu'}", "--memory=512MiB")
    daemon.ctl("bench", "--data=12", "--parity=1", "--shard-size=256MiB", "--depth=1",
               "--seconds=0.01", timeout=LONG_TIMEOUT_SECONDS)


def test_no_buffer_exceeds_the_device_allocation_limit(api, start_daemon, driver, kernel_cache):
    driver.set_faults("small discrete")
    # A third of the device memory would otherwise be one buffer. The region is too large to pin.
    daemon = start_daemon("--devices=opencl:0", "--memory=512MiB", "--device-memory=800MiB",
                          "--watchdog=100s", f"--kernel-cache={kernel_cache}", env=driver.env)
    with Api(daemon.address) as client:
        assert client.devices[0].max_allocation_bytes == 128 * MIB
        encode_repeating(api, client, periods=70, stripes=1)
