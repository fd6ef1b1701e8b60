"""Streams of tiles, and progressive encode."""

import queue
import random

import pytest

from api_client import (CODES, MIB, Api, Status, choose_shape, drop_shards, flip_bits, join_pieces,
                        make_code, make_request, make_shards, make_tiles, open_stream, pack_shards,
                        raises_invalid, raises_status, select_shards)
from conftest import wait_until

pytest_plugins = ["api_fixtures"]

CODE = make_code("leopard16", 3, 2)
DATA = make_shards(3, 256)


def join_tiles(api, replies):
    replies, offset = list(replies), 0
    for reply in replies:
        assert reply.offset == offset
        offset += len(next(iter(api.get_shards(reply.tile).values())))
    return join_pieces(reply.tile for reply in replies)


def make_progressive(code, size, *messages):
    return [{"code": code, "shard_bytes": size}, *({"shards": pack_shards(m)} for m in messages)]


@pytest.mark.parametrize("name, size", [("rs-simd16", size) for size in (2, 62, 66, 65534)]
                         + [(name, 4096 + multiple) for name, multiple in CODES.items()])
def test_tiling_does_not_change_the_bytes(api, name, size):
    code, lost = make_code(name, 4, 3), [6, 0, 3]
    stripe = api.make_stripe(code, size)
    for width in (64 if size < 5000 else 1984, 4096):
        encoded = api.EncodeStream(make_tiles(code, select_shards(stripe, range(4)), width))
        assert join_tiles(api, encoded) == select_shards(stripe, [4, 5, 6])
        reconstructed = api.ReconstructStream(
            make_tiles(code, drop_shards(stripe, lost), width, wanted=lost))
        assert join_tiles(api, reconstructed) == select_shards(stripe, lost)


def test_each_tile_is_answered_before_the_next_is_sent(api):
    requests, parity = queue.Queue(), api.encode(CODE, DATA)
    replies = api.EncodeStream(iter(requests.get, None))
    for number, message in enumerate(make_tiles(CODE, DATA, 64)):
        requests.put(message)
        assert api.get_shards(next(replies).tile) == {
            index: shard[64 * number:][:64] for index, shard in parity.items()}
    requests.put(None)
    assert list(replies) == []


def test_stream_may_exceed_the_memory_budget(small_api):
    code, data, count = make_code("isal-cauchy8", 1, 15), make_shards(1, MIB // 4), 80
    parity = small_api.encode(code, data)
    message = {"tile": make_request(code, data), "shard_bytes": count * MIB // 4}
    matches = [small_api.get_shards(reply.tile) == parity
               for reply in small_api.EncodeStream([message] * count)]
    assert matches == [True] * count


FIRST, SECOND = make_tiles(CODE, DATA, 128)
UNALIGNED_CODE = make_code("backblaze8", 3, 2)


@pytest.mark.parametrize("messages, substrings", [
    ([], ["closed early"]),
    ([FIRST], ["closed early", "128 of 256"]),
    ([FIRST, SECOND, SECOND], ["runs past", "256"]),
    ([FIRST | {"shard_bytes": 64}], ["runs past", "64"]),
    ([SECOND], ["shard_bytes"]),
    ([FIRST, {}], ["one tile"]),
    ([FIRST, SECOND | {"shard_bytes": 512}], ["changes"]),
    ([FIRST, make_tiles(UNALIGNED_CODE, DATA, 128)[1]], ["changes"]),
    ([FIRST, make_tiles(CODE, drop_shards(DATA, [1]), 128)[1]], ["shard 1 is missing"]),
    (make_tiles(UNALIGNED_CODE, DATA, 100), ["100 bytes", "multiple of 64"]),
])
def test_invalid_stream_is_rejected(api, messages, substrings):
    with raises_invalid(*substrings):
        list(api.EncodeStream(messages))


def test_reconstruct_stream_fails_on_an_error_in_its_last_tile(api):
    given = drop_shards(api.make_stripe(CODE, 1024), [0])
    with raises_status(Status.DATA_LOSS):
        list(api.ReconstructStream(make_tiles(CODE, flip_bits(given, {1: 1023}), 64, wanted=[0])))
    with raises_invalid("closed early", "960 of 1024"):
        list(api.ReconstructStream(make_tiles(CODE, given, 64, wanted=[0])[:-1]))


@pytest.mark.parametrize("name, k, m, size", [
    *((name, *choose_shape(name, 9, 4), 128 + multiple) for name, multiple in CODES.items()),
    ("leopard16", 1, 1, 64),
    # These are accumulated in several groups.
    ("leopard16", 700, 130, 16384),
    ("rs-simd16", 11, 3, MIB + 2),
    ("par2", 5, 2, 2 * MIB + 4),
])
def test_progressive_encode_accepts_any_order(api, name, k, m, size):
    code, data = make_code(name, k, m), make_shards(k, size)
    order = random.Random(1).sample(range(k), k)
    with Api(api.address, stock_limits=True) as stock:
        replies = list(stock.EncodeProgressive(
            make_progressive(code, size, *(select_shards(data, [index]) for index in order))))
    assert join_pieces(replies) == api.encode(code, data)
    api.check_device(replies[-1])


def test_progressive_encode_accepts_unaligned_pieces(api):
    pieces = [(index, DATA[index][offset:offset + 37]) for index in (2, 0, 1)
              for offset in range(0, 256, 37)]
    first, *rest = make_progressive(CODE, 256, pieces[1:10], [], pieces[10:])
    replies = api.EncodeProgressive([first | {"shards": pack_shards(pieces[:1])}, *rest])
    assert join_pieces(replies) == api.encode(CODE, DATA)


@pytest.mark.parametrize("messages, substrings", [
    ([], ["no message"]),
    (make_progressive(CODE, 256), ["shard 0 is missing"]),
    (make_progressive(CODE, 256, drop_shards(DATA, [1])), ["shard 1 is missing"]),
    (make_progressive(CODE, 256, select_shards(DATA, [2]), DATA), ["2", "repeated"]),
    (make_progressive(CODE, 256, DATA, select_shards(DATA, [2])), ["2", "repeated"]),
    (make_progressive(CODE, 256, DATA | {2: bytes(254)}), ["shard 2", "254"]),
    (make_progressive(CODE, 256, DATA | {1: b""}), ["shard 1", "0 bytes"]),
    (make_progressive(CODE, 256, DATA | {0: bytes(257)}), ["shard 0", "more than"]),
    (make_progressive(CODE, 256, {3: bytes(256)}), ["3", "out of range"]),
    (make_progressive(CODE, 256, {None: bytes(256)}), ["no index"]),
    (make_progressive(CODE, 0), ["0 bytes"]),
    (make_progressive(CODE, 100), ["100", "64"]),
    (make_progressive({}, 256), ["unknown code"]),
])
def test_invalid_progressive_encode_returns_no_parity(api, messages, substrings):
    with raises_invalid(*substrings):
        next(api.EncodeProgressive(messages))


@pytest.mark.parametrize("size", [64 * MIB, 1 << 63, (1 << 64) - 64])
def test_progressive_encode_over_the_budget_is_rejected(small_api, size):
    with raises_status(Status.RESOURCE_EXHAUSTED, "--memory"):
        next(small_api.EncodeProgressive(make_progressive(CODE, size)))


def test_progressive_encode_holds_its_memory_until_cancelled(small_api):
    def get_reserved_bytes():
        return small_api.GetStats().memory_reserved_bytes

    (first,), idle = make_progressive(CODE, 8 * MIB), get_reserved_bytes()
    with open_stream(small_api.EncodeProgressive, [first]):
        wait_until(lambda: get_reserved_bytes() >= idle + 48 * MIB)
        with raises_status(Status.UNAVAILABLE, "--memory") as caught:
            next(small_api.EncodeProgressive([first]))
        assert int(dict(caught.value.trailing_metadata())["grpc-retry-pushback-ms"]) > 0
    wait_until(lambda: get_reserved_bytes() <= idle)
