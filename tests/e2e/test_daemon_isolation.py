"""One client's expensive or idle calls must not block other clients or exceed the memory budget.

The assertions compare completion order, CPU time and memory, which do not depend on the load.
"""

import random
import resource
import time
from contextlib import ExitStack, contextmanager

import grpc
import pytest

from api_client import (MIB, Api, Region, Status, encode_field, flip_bits, join_pieces, make_code,
                        make_request, make_shards, open_stream, select_shards, serialize_message,
                        unpack_shards)
from conftest import TIMEOUT_SECONDS, measures_memory, wait_until

BACKGROUND_CLIENT = (("parityd-client", "bulk"), ("parityd-priority", "background"))
OVERLOAD_STATUSES = {Status.OK, Status.UNAVAILABLE, Status.DEADLINE_EXCEEDED, Status.CANCELLED}


@contextmanager
def start_calls(method, requests, timeout=TIMEOUT_SECONDS):
    """Yields the futures of concurrent background calls, which are cancelled on exit."""
    calls = [method.stub.future(request, timeout=timeout, metadata=BACKGROUND_CLIENT)
             for request in requests]
    try:
        yield calls
    finally:
        for call in calls:
            call.cancel()


def wait_for_cpu_time(api, seconds):
    """Returns the daemon's CPU time once it has grown by `seconds`."""
    target = api.GetStats().cpu_seconds + seconds
    wait_until(lambda: api.GetStats().cpu_seconds >= target)
    return api.GetStats().cpu_seconds


def make_par2_reconstruct(exponents):
    """Returns a request for data shard 0 of a stripe of zeros that has lost all its data shards."""
    k = len(exponents)
    shards = {k + exponent: bytes(4) for exponent in exponents}
    return serialize_message("ReconstructRequest",
                             make_request(make_code("par2", k, 65535), shards, wanted=[0]))


def test_slow_planning_does_not_block_other_clients(start_daemon):
    address = start_daemon("--memory=4GiB").address
    # Scattered exponents need an elimination with about 7,000 unknowns.
    requests = [make_par2_reconstruct(random.Random(seed).sample(range(65535), 8192))
                for seed in range(16)]
    code, data = make_code("leopard16", 101, 20), make_shards(101, 4096)
    with Api(address) as bulk, Api(address) as api:
        with start_calls(bulk.Reconstruct, requests) as calls:
            wait_for_cpu_time(api, 0.3)
            parity = api.encode(code, data)
            located = api.Locate(make_request(code, flip_bits(data | parity, {7: 0})))
            assert unpack_shards(located) == select_shards(data, [7])
            replies = api.EncodeProgressive([make_request(code, data, shard_bytes=4096)])
            assert join_pieces(replies) == parity
            # In arrival order, most of the slow calls would have finished first.
            assert sum(call.done() for call in calls) < len(calls) // 2


def test_calls_that_wait_for_plans_leave_message_memory_for_other_clients(start_daemon):
    address = start_daemon("--memory=256MiB").address
    # Each is counted as 4 MiB once parsed, so 16 exceed the message memory.
    request = make_par2_reconstruct(random.Random(0).sample(range(32140), 30000))
    with Api(address) as bulk, ExitStack() as stack:
        calls = [call for _ in range(16)
                 for call in stack.enter_context(start_calls(bulk.Reconstruct, [request]))]
        wait_until(lambda: sum(call.done() for call in calls) >= 10)
        assert {call.code() for call in calls if call.done()} == {Status.UNAVAILABLE}
        assert_encodes_without_retry(address)


def test_cancelled_encodes_stop_using_the_cpu(start_daemon):
    def get_child_cpu_seconds():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    daemon = start_daemon("--cpu-threads=2", "--memory=2GiB")
    # One tile of over 10 CPU-seconds.
    request = make_request(make_code("par2", 8192, 16384), make_shards(8192, 4032))
    with Api(daemon.address) as api, start_calls(api.Encode, [request] * 2):
        wait_until(lambda: api.GetStats().queued_bytes)
        cpu_seconds_at_cancel = wait_for_cpu_time(api, 0.5)
    before_exit = get_child_cpu_seconds()
    assert daemon.stop() == 0
    assert get_child_cpu_seconds() - before_exit - cpu_seconds_at_cancel < 3


def test_queued_bytes_are_the_shard_bytes_of_unfinished_jobs(start_daemon):
    k, m, size = 32768, 64, 128 * 1024
    with Api(start_daemon("--cpu-threads=1").address) as api, Region(api, 16 * MIB) as region:
        # All inputs share one offset, so a small region holds a job of 4 GiB.
        layout = {"regions": [region.token], "shard_bytes": size,
                  "offsets": [0] * k + [size * (1 + i) for i in range(m)]}
        request = make_request(make_code("par2", k, m), dict.fromkeys(range(k), b""),
                               shared_memory=layout)
        with start_calls(api.Encode, [request]):
            assert wait_until(lambda: api.GetStats().queued_bytes) == (k + m) * size
        wait_until(lambda: api.GetStats().queued_bytes == 0)


def assert_encodes_without_retry(address):
    with Api(address) as api:
        data = make_shards(1, 5 * MIB // 2)
        # The first call has no recorded request size; the second is known to be large.
        for _ in range(2):
            assert api.encode(make_code("backblaze8", 1, 1), data) == {1: data[0]}


@pytest.mark.parametrize("method", ["EncodeStream", "ReconstructStream", "EncodeProgressive"])
def test_idle_streams_do_not_block_other_clients(start_daemon, method):
    address = start_daemon("--memory=512MiB").address
    with Api(address) as idle, ExitStack() as stack:
        calls = [stack.enter_context(open_stream(getattr(idle, method)))[1] for _ in range(40)]
        idle.GetStats()  # On the same connection, so the streams' headers have arrived.
        assert_encodes_without_retry(address)
        assert not any(call.done() for call in calls)


def test_paused_progressive_streams_release_their_last_message(start_daemon):
    address = start_daemon("--memory=512MiB").address
    code, size = make_code("leopard16", 256, 1), 65536
    data, sent = make_shards(256, size), []
    first = serialize_message("EncodeProgressiveRequest", make_request(
        code, select_shards(data, range(255)), shard_bytes=size))
    last = make_request(code, select_shards(data, [255]))

    def send_first():
        yield first
        sent.append(True)  # gRPC resumes the generator once flow control has passed the message.

    with Api(address) as api, ExitStack() as stack:
        parity, streams = api.encode(code, data), []
        for _ in range(20):  # 320 MiB in all, which is more than the budget allows for requests.
            streams.append(stack.enter_context(open_stream(api.EncodeProgressive, send_first())))
            wait_until(lambda: len(sent) == len(streams))
        assert_encodes_without_retry(address)
        for requests, replies in streams:
            requests.put(last)
            requests.put(None)
            assert join_pieces(replies) == parity


@measures_memory
def test_par2_planning_stays_within_the_budget(start_daemon):
    daemon = start_daemon("--memory=256MiB")
    # Each has 30,000 lost shards and about 2,000 gaps in its best window of exponents.
    requests = [make_par2_reconstruct(random.Random(seed).sample(range(32140), 30000))
                for seed in range(4)]
    idle_bytes = daemon.read_memory_bytes("VmHWM")
    with Api(daemon.address) as api, start_calls(api.Reconstruct, requests) as calls:
        # The calls would take a minute to finish, but concurrent planning shows much sooner.
        wait_until(lambda: api.GetStats().cpu_seconds > 8 or all(call.done() for call in calls))
        assert {call.code() for call in calls if call.done()} <= OVERLOAD_STATUSES
    # One plan takes about 150 MiB, so the budget has no capacity for a second.
    assert daemon.read_memory_bytes("VmHWM") - idle_bytes < 200 * MIB


@measures_memory
def test_choose_shards_on_large_matrices_stays_within_the_budget(start_daemon):
    daemon, k = start_daemon("--memory=256MiB"), 2048
    # Entries below 128 take 1 byte on the wire and 4 once parsed.
    entries = random.Random(1).randbytes(k * k).translate(bytes(range(128)) * 2)

    def make_choose_request(available):
        fields = {"code": make_code("matrix16", k, k), "available": available, "wanted": [0]}
        matrix = encode_field(2, encode_field(5, entries))
        return serialize_message("ChooseShardsRequest", fields) + matrix

    with Api(daemon.address) as api:
        requests = [make_choose_request(range(k, 2 * k))] * 60
        with start_calls(api.ChooseShards, requests, timeout=4) as calls:
            assert {call.code() for call in calls} <= OVERLOAD_STATUSES
        single = make_choose_request(range(k))
        wait_until(lambda: api.ChooseShards.stub.future(single).code() != Status.UNAVAILABLE)
        assert api.ChooseShards(single).read == [0]
    assert daemon.read_memory_bytes("VmHWM") < (256 + 300) * MIB


def test_idle_connection_may_send_keepalive_pings(start_daemon):
    options = [("grpc.keepalive_time_ms", 1000), ("grpc.keepalive_permit_without_calls", 1),
               ("grpc.http2.max_pings_without_data", 0)]
    with Api(start_daemon("--memory=256MiB", tcp=True).address, options=options) as api:
        api.GetStats()
        states = []
        api.channel.subscribe(states.append)
        time.sleep(7)  # A gRPC server sends GOAWAY at the third ping that it does not permit.
        api.channel.unsubscribe(states.append)
        assert states == [grpc.ChannelConnectivity.READY]
