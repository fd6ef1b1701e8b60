"""Shared regions: the handshake, and calls that carry offsets."""

import fcntl
import os

import pytest

from api_client import (MIB, Api, Region, Status, drop_shards, flip_bits, get_status, make_code,
                        make_request, raises_invalid, raises_status, select_shards, xor_bytes)
from conftest import find_free_tcp_address, wait_until

pytest_plugins = ["api_fixtures"]

CODE = make_code("rs-simd16", 3, 3)
SIZE = 1030
F_ADD_SEALS, F_SEAL_WRITE = 1033, 8  # Some builds of Python lack these.


@pytest.fixture
def region(api):
    with Region(api, 16 * SIZE) as region:
        assert region.status == Status.OK
        yield region


def make_shm_request(region, indexes, offsets, size=SIZE, code=CODE, **fields):
    return make_request(code, [(index, b"") for index in indexes], **fields, shared_memory={
        "regions": [region.token], "shard_bytes": size, "offsets": offsets})


def write_request(region, shards, outputs=0, **fields):
    """Writes the shards contiguously, and returns a request whose outputs follow them."""
    region.write(0, b"".join(shards.values()))
    return make_shm_request(region, shards, [SIZE * i for i in range(len(shards) + outputs)],
                            **fields)


def test_region_is_zeroed_and_sealed(region):
    assert region.memory[:] == bytes(16 * SIZE)
    for size in (0, 1 << 30):
        with pytest.raises(PermissionError):
            os.ftruncate(region.files[0], size)
    with pytest.raises(PermissionError):
        fcntl.fcntl(region.files[0], F_ADD_SEALS, F_SEAL_WRITE)


@pytest.mark.parametrize("slots, gap", [(range(6), 0), ([4, 0, 5, 3, 1, 2], 0), (range(6), 7)],
                         ids=["adjacent", "shuffled", "unaligned"])
def test_encode_writes_its_outputs_and_nothing_else(api_on_each_device, slots, gap):
    api = api_on_each_device
    stripe, offsets = api.make_stripe(CODE, SIZE), [gap + slot * (SIZE + gap) for slot in slots]
    expected = bytearray(b"\xa5" * 8 * SIZE)
    with Region(api, len(expected)) as region:
        region.write(0, expected)
        for index, offset in zip([2, 0, 1, 3, 4, 5], offsets):
            expected[offset:offset + SIZE] = stripe[index]
            if index < 3:
                region.write(offset, stripe[index])
        assert api.get_shards(api.Encode(make_shm_request(region, [2, 0, 1], offsets))) == {}
        assert region.memory[:] == expected


def test_every_operation_takes_offsets(api, region):
    stripe = api.make_stripe(CODE, SIZE)
    api.Reconstruct(write_request(region, drop_shards(stripe, [0, 4]), 3, wanted=[4, 1, 0]))
    assert region.read(4 * SIZE, 3 * SIZE) == stripe[4] + stripe[1] + stripe[0]

    assert api.Verify(write_request(region, stripe)).consistent
    corrupt = write_request(region, flip_bits(stripe, {2: 1029}))
    assert not api.Verify(corrupt).consistent
    assert api.get_shards(api.Locate(corrupt)) == select_shards(stripe, [2])

    api.Update(write_request(region, select_shards(stripe, [1]), 3))
    parity = api.encode(CODE, select_shards(stripe, [0, 2]) | {1: bytes(SIZE)})
    assert region.read(SIZE, 3 * SIZE) == b"".join(xor_bytes(stripe[i], parity[i]) for i in parity)

    tile = write_request(region, select_shards(stripe, range(3)), 3)
    assert len(list(api.EncodeStream([{"tile": tile, "shard_bytes": SIZE}]))) == 1
    assert region.read(0, 6 * SIZE) == b"".join(stripe.values())


def test_batch_mixes_shared_and_inline_shards(api, region):
    stripe = api.make_stripe(CODE, SIZE)
    data = select_shards(stripe, range(3))
    with Region(api, 3 * SIZE) as second:
        split = write_request(region, data)
        split["shared_memory"] |= {"regions": [second.token, region.token],
                                   "offsets": [0, SIZE, 2 * SIZE] * 2,
                                   "region_numbers": [1, 1, 1, 0, 0, 0]}
        stripes = [split, write_request(region, data), make_request(CODE, data)]
        reply = api.EncodeBatch({"stripes": stripes})
        assert [get_status(status.code) for status in reply.statuses] == [
            Status.OK, Status.INVALID_ARGUMENT, Status.OK]
        assert second.memory[:] == stripe[3] + stripe[4] + stripe[5]
        assert api.get_shards(reply.stripes[2]) == drop_shards(stripe, data)


OFFSETS = [SIZE * i for i in range(6)]


@pytest.mark.parametrize("change, substrings", [
    ({"offsets": OFFSETS[:5]}, ["5 offsets", "expected 6"]),
    ({"offsets": OFFSETS + [7 * SIZE]}, ["7 offsets", "expected 6"]),
    ({"offsets": OFFSETS[:5] + [15 * SIZE + 1]}, [str(15 * SIZE + 1), "do not fit"]),
    ({"offsets": [15 * SIZE + 1] + OFFSETS[1:]}, ["do not fit"]),
    ({"offsets": OFFSETS[:5] + [2**64 - 2]}, ["do not fit"]),
    ({"offsets": OFFSETS[:5] + [2**32 + 5 * SIZE]}, ["do not fit"]),
    ({"shard_bytes": 2**64 - 2}, ["do not fit"]),
    ({"shard_bytes": 0}, ["0 bytes"]),
    ({"offsets": OFFSETS[:5] + [5 * SIZE - 1]}, ["overlaps"]),
    ({"offsets": OFFSETS[:5] + [0]}, ["overlaps"]),
    ({"offsets": [6 * SIZE - 1] + OFFSETS[1:]}, ["overlaps"]),
    ({"regions": []}, ["region number 0"]),
    ({"region_numbers": [0] * 5}, ["5 region numbers"]),
    ({"region_numbers": [0] * 5 + [1]}, ["region number 1"]),
])
def test_bad_offsets_are_rejected_and_nothing_is_written(api, region, change, substrings):
    message = write_request(region, select_shards(api.make_stripe(CODE, SIZE), range(3)), 3)
    message["shared_memory"] |= change
    before = region.memory[:]
    with raises_invalid(*substrings):
        api.Encode(message)
    assert region.memory[:] == before


def test_inputs_may_overlap_and_an_output_may_end_the_region(api, region):
    data = api.make_stripe(CODE, SIZE)[0]
    region.write(0, data)
    api.Encode(make_shm_request(region, range(3), [0, 0, 0, 13 * SIZE, 14 * SIZE, 15 * SIZE]))
    parity = api.encode(CODE, dict.fromkeys(range(3), data))
    assert region.read(13 * SIZE, 3 * SIZE) == b"".join(parity.values())


def test_overlap_is_detected_in_a_region_listed_twice(api, region):
    message = make_shm_request(region, range(3), OFFSETS[:3] * 2)
    message["shared_memory"] |= {"regions": [region.token] * 2,
                                 "region_numbers": [0, 0, 0, 1, 1, 1]}
    with raises_invalid("overlaps"):
        api.Encode(message)


def test_inline_data_with_offsets_is_rejected(api, region):
    message = make_shm_request(region, range(3), OFFSETS)
    message["shards"][1]["data"] = bytes(SIZE)
    with raises_invalid("no shard bytes"):
        api.Encode(message)


def test_region_counts_against_the_budget_until_it_is_closed(small_api):
    api = small_api
    idle = api.GetStats().memory_reserved_bytes
    with Region(api, 48 * MIB) as first:
        stats = api.GetStats()
        assert (stats.shared_regions, stats.memory_reserved_bytes) == (1, idle + 48 * MIB)
        with Region(api, 48 * MIB) as second:
            assert (second.status, second.files) == (Status.UNAVAILABLE, [])
    wait_until(lambda: api.GetStats().memory_reserved_bytes == idle)
    assert api.GetStats().shared_regions == 0
    with raises_status(Status.NOT_FOUND):
        api.Encode(make_shm_request(first, range(3), OFFSETS))


def test_region_may_be_closed_while_its_jobs_run(small_api):
    api, code = small_api, make_code("leopard16", 16, 16)
    idle = api.GetStats()
    with Region(api, 32 * MIB) as region:
        message = make_shm_request(region, range(16), [MIB * i for i in range(32)], MIB, code)
        calls = [api.Encode.stub.future(message) for _ in range(16)]
        wait_until(lambda: api.GetStats().jobs_succeeded > idle.jobs_succeeded)
    assert {call.code() for call in calls} - {Status.NOT_FOUND} == {Status.OK}
    wait_until(lambda: api.GetStats().memory_reserved_bytes == idle.memory_reserved_bytes)


@pytest.mark.parametrize("size, status", [(0, Status.INVALID_ARGUMENT),
                                          (256 * MIB, Status.RESOURCE_EXHAUSTED),
                                          (2**64 - 1, Status.RESOURCE_EXHAUSTED)])
def test_invalid_region_sizes(small_api, size, status):
    with Region(small_api, size) as region:
        assert (region.status, region.files) == (status, [])
        assert "region" in region.message


@pytest.mark.parametrize("packet", [b"\x01", b"\x01" + bytes(8)])
def test_malformed_handshake_closes_the_connection(api, packet):
    with api.connect_region_socket() as connection:
        connection.send(packet)
        assert connection.recv(1024) == b""


def test_regions_are_rejected_over_tcp(start_daemon):
    address = find_free_tcp_address()
    daemon = start_daemon(f"--listen={address}", "--memory=256MiB")
    with Api(daemon.address) as local, Api(address) as remote, Region(local, 6 * SIZE) as region:
        message = make_shm_request(region, range(3), OFFSETS)
        assert local.get_shards(local.Encode(message)) == {}
        with raises_invalid("Unix socket"):
            remote.Encode(message)
