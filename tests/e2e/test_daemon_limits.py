"""Limits on connections and on memory."""

import os
import resource
import socket
from contextlib import ExitStack

from api_client import (MIB, Api, Region, Status, make_code, make_request, make_shards,
                        raises_status, serialize_message)
from conftest import measures_memory, wait_until

MIN_MEMORY = "--memory=256MiB"
SERVING = 1
COPY = make_code("backblaze8", 1, 1)


def can_encode(api):
    return api.Encode.stub.future(make_request(COPY, {0: b"copy"})).code() == Status.OK


def test_over_the_connection_limit_only_health_is_answered(start_daemon):
    address = start_daemon(MIN_MEMORY, "--max-connections=2", tcp=True).address
    with Api(address) as first, Api(address) as second, Api(address) as third:
        wait_until(lambda: can_encode(first) and can_encode(second))
        with raises_status(Status.UNAVAILABLE, "--max-connections") as caught:
            third.encode(COPY, {0: b"copy"})
        assert "grpc-retry-pushback-ms" in dict(caught.value.trailing_metadata())
        with Api(address) as probe:
            assert probe.check_health() == SERVING
        first.channel.close()
        wait_until(lambda: can_encode(third))


def test_accepts_connections_after_descriptor_exhaustion(start_daemon):
    daemon = start_daemon(MIN_MEMORY, tcp=True)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (64, 64))
    connections = [socket.create_connection(daemon.address.split(":")) for _ in range(100)]
    wait_until(lambda: len(os.listdir(f"/proc/{daemon.process.pid}/fd")) >= 64)
    for connection in connections:
        connection.close()
    with Api(daemon.address) as api:
        assert can_encode(api)


def test_region_counts_against_the_budget_while_it_is_mapped(start_daemon):
    with Api(start_daemon(MIN_MEMORY).address) as api:
        idle = api.GetStats().memory_reserved_bytes
        with Region(api, 48 * MIB) as mapped:
            mapped.write(0, b"still here")
            mapped.socket.close()
            wait_until(lambda: api.GetStats().shared_regions == 0)
            with Region(api, 48 * MIB) as second:
                assert second.status == Status.UNAVAILABLE
            assert mapped.read(0, 10) == b"still here"
        wait_until(lambda: api.GetStats().memory_reserved_bytes == idle)


def test_largest_call_is_served_while_regions_use_the_whole_budget(start_daemon):
    with Api(start_daemon(MIN_MEMORY).address) as api:
        stats, data = api.GetStats(), os.urandom(64 * MIB - 1024)
        with Region(api, stats.memory_budget_bytes - stats.memory_reserved_bytes) as region:
            assert region.status == Status.OK
            assert api.encode(COPY, {0: data}) == {1: data}


@measures_memory
def test_idle_connection_memory_is_bounded(start_daemon):
    daemon, count = start_daemon("--memory=512MiB", tcp=True), 100
    code = make_code("isal-cauchy8", 4, 1)
    large = serialize_message("EncodeRequest", make_request(code, make_shards(4, MIB)))
    with ExitStack() as connections:
        sizes = []
        for _ in range(count + 1):
            connections.enter_context(Api(daemon.address)).Encode(large)
            sizes.append(daemon.read_memory_bytes("RssAnon"))
    assert (sizes[-1] - sizes[0]) / count < 600 * 1024  # Without a limit, over 1 MB each.


@measures_memory
def test_oversized_request_is_not_buffered_in_full(start_daemon):
    daemon = start_daemon(MIN_MEMORY)
    with Api(daemon.address) as api:
        with raises_status(Status.RESOURCE_EXHAUSTED):
            api.Encode(bytes(700 * MIB))
    assert daemon.read_memory_bytes("VmHWM") < (256 + 300) * MIB
    with Api(daemon.address) as api:
        assert can_encode(api)
