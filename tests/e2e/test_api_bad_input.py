"""Requests that are invalid or exceed a limit."""

import random

import grpc
import pytest

from api_client import (CODES, MIB, Api, Status, drop_shards, encode_field, get_message_class,
                        get_status, make_code, make_request, make_shards, raises_invalid,
                        raises_status, select_shards, serialize_message, unpack_shards)
from conftest import SANITIZED

pytest_plugins = ["api_fixtures"]

CODE = make_code("leopard16", 4, 2)
DATA = make_shards(4, 128)
UNARY_METHODS = ["Encode", "Reconstruct", "Verify", "Locate", "Update"]
STREAM_METHODS = ["EncodeStream", "ReconstructStream", "EncodeProgressive"]


def call_method(api, method, code, shards):
    fields = {"wanted": [4]} if method == "Reconstruct" else {}
    return getattr(api, method)(make_request(code, shards, **fields))


@pytest.mark.parametrize("code, substrings", [
    ({}, ["unknown code", "leopard16"]),
    (make_code("", 4, 2), ["unknown code"]),
    (make_code("raid6", 4, 2), ["raid6", *CODES]),
    (make_code("\xe9\n" * 50000, 4, 2), ["unknown code"]),
    (make_code("leopard16", 0, 2), ["0+2", "at least 1"]),
    (make_code("leopard16", 4, 0), ["4+0", "at least 1"]),
    (make_code("isal-cauchy8", 250, 125), ["250+125", "256"]),
    (make_code("backblaze8", 255, 2), ["255+2", "256"]),
    (make_code("leopard16", 65533, 3), ["65533+3", "65536"]),
    (make_code("leopard16", 3, 32769), ["3+32769", "65536"]),
    (make_code("rs-simd16", 32769, 16385), ["32769+16385", "65536"]),
    (make_code("jerasure-rs-van16", 65535, 2), ["65535+2", "65536"]),
    (make_code("leopard8", 200, 56), ["200+56", "256"]),
    (make_code("polkadot16", 6, 3), ["6+3", "power of two"]),
    (make_code("jam16", 4, 2), ["4+2", "K <= M"]),
    (make_code("par2", 32769, 1), ["32769+1", "32768"]),
    (make_code("par2", 1, 65536), ["1+65536", "65535"]),
    *((make_code(name, k, m), [f"{k}+{m}"]) for name in [*CODES, "matrix8", "matrix16"]
      for k, m in [(2**32 - 1, 2), (2, 2**32 - 1), (2**31, 2**31)]),
    (make_code("par2", 4, 2, exponents=[1]), ["1 exponents", "2"]),
    (make_code("par2", 4, 2, exponents=[7, 7]), ["7", "twice"]),
    (make_code("par2", 4, 2, exponents=[0, 65535]), ["65535", "out of range"]),
    (make_code("leopard16", 4, 2, exponents=[0, 1]), ["no exponents"]),
    (make_code("leopard16", 4, 2, matrix=[1] * 8), ["no matrix"]),
    (make_code("matrix8", 4, 2), ["0 entries"]),
    (make_code("matrix8", 4, 2, matrix=[1] * 7 + [256]), ["256", "255"]),
    (make_code("matrix16", 4, 2, matrix=[1] * 7 + [65536]), ["65536", "65535"]),
])
def test_bad_codes(api, code, substrings):
    for method in UNARY_METHODS:
        with raises_invalid(*substrings):
            call_method(api, method, code, DATA)


@pytest.mark.parametrize("shards, substrings", [
    ({}, ["no shards"]),
    ([(None, DATA[0]), *drop_shards(DATA, [0]).items()], ["no index"]),
    ([(None, DATA[0]), (None, DATA[1]), *select_shards(DATA, [2, 3]).items()], ["no index"]),
    ([*DATA.items(), (2, DATA[2])], ["2", "repeated"]),
    *((DATA | {index: DATA[0]}, [str(index), "out of range"]) for index in (6, 65536, 2**32 - 1)),
    (DATA | {0: b""}, ["shard 0 has 0 bytes", "128"]),
    (DATA | {3: bytes(126)}, ["shard 3 has 126 bytes", "128"]),
    (dict.fromkeys(DATA, b""), ["0 bytes", "positive"]),
    (dict.fromkeys(DATA, bytes(96)), ["96", "multiple of 64"]),
])
def test_bad_shards(api, shards, substrings):
    for method in UNARY_METHODS:
        with raises_invalid(*substrings):
            call_method(api, method, CODE, shards)


@pytest.mark.parametrize("name", [name for name in CODES if CODES[name] > 1])
def test_shard_size_must_be_a_multiple(api, name):
    size = CODES[name] * 3 // 2
    with raises_invalid(str(size), f"multiple of {CODES[name]}"):
        api.encode(make_code(name, 4, 4), make_shards(4, size))


def test_wrong_shard_counts(api):
    with raises_invalid("got 3", "expected 4", "shard 2 is missing"):
        api.encode(CODE, drop_shards(DATA, [2]))
    with raises_invalid("4", "out of range"):
        api.encode(CODE, drop_shards(DATA, [2]) | {4: DATA[2]})
    for method in ("Reconstruct", "Verify", "Locate"):
        with raises_invalid("got 3", "at least 4"):
            call_method(api, method, CODE, drop_shards(DATA, [2]))


@pytest.mark.parametrize("wanted, substrings", [
    ([], ["wanted"]),
    ([3, 0, 0], ["0", "repeated"]),
    *(([index], [str(index), "out of range"]) for index in (6, 65536, 2**32 - 1)),
])
def test_bad_wanted_indexes(api, wanted, substrings):
    with raises_invalid(*substrings):
        api.reconstruct(CODE, DATA, wanted)


@pytest.mark.parametrize("raw", [
    b"\x00", b"\xff" * 20, b"\x0a", b"\x0a\x05ab", b"\x0a\xff\xff\xff\xff\x0f", b"\x0f",
    b"\x0a\xff\xff\xff\xff\x07", b"\x0a\x02\x12\x7f", b"\x0a\x01\x08", b"\x21abc", b"\x23" * 9999,
], ids=lambda raw: raw[:8].hex())
def test_malformed_messages(api, raw):
    for method in [*UNARY_METHODS, "EncodeBatch", "ReconstructBatch", "ChooseShards"]:
        with raises_invalid():
            getattr(api, method)(raw)
    for method in STREAM_METHODS:
        with raises_invalid():
            list(getattr(api, method)([raw]))


def test_mutated_requests_parse_as_in_protobuf_or_are_rejected(api):
    code, rng, outcomes = make_code("backblaze8", 3, 2), random.Random(1), set()
    valid = serialize_message("EncodeRequest", make_request(code, make_shards(3, 5)))
    for _ in range(1500):
        raw = bytearray(valid)
        offset = rng.randrange(len(raw))
        raw[offset:offset + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        try:
            reply = api.Encode(bytes(raw))
        except grpc.RpcError as error:
            outcomes.add(error.code())
            continue
        outcomes.add(Status.OK)
        parsed = get_message_class("EncodeRequest").FromString(bytes(raw))
        parsed.DiscardUnknownFields()
        assert unpack_shards(reply) == unpack_shards(api.Encode(parsed.SerializeToString()))
    assert outcomes == {Status.OK, Status.INVALID_ARGUMENT}


def test_field_order_and_unknown_fields_are_ignored(api):
    unknown = b"\x78\x01" + encode_field(14, b"new") + b"\x6d1234" + b"\x6112345678"
    raw = serialize_message("EncodeRequest", {"code": {"name": "leopard16", "data_shards": 9}})
    for index, data in DATA.items():
        shard = encode_field(2, b"replaced") + encode_field(2, data) + unknown + bytes([8, index])
        raw += encode_field(1, shard) + unknown
    raw += serialize_message("EncodeRequest", {"code": {"data_shards": 4, "parity_shards": 2}})
    assert unpack_shards(api.Encode(raw)) == api.encode(CODE, DATA)


def test_unknown_group_fields_are_ignored(api):
    # Group 15 holds a varint, a field 1 that is not a shard, and the nested group 14.
    group = b"\x7b\x08\x01" + encode_field(1, b"\xff") + b"\x73\x74\x7c"
    raw = group + serialize_message("EncodeRequest", {"code": CODE})
    for index, data in DATA.items():
        raw += encode_field(1, bytes([8, index]) + group + encode_field(2, data)) + group
    assert unpack_shards(api.Encode(raw)) == api.encode(CODE, DATA)


def test_repeated_tile_field_is_merged(api):
    halves = [make_request({"name": "leopard16", "data_shards": 4}, select_shards(DATA, [0, 1])),
              make_request({"parity_shards": 2}, select_shards(DATA, [2, 3]))]
    raw = b"".join(serialize_message("EncodeStreamRequest", {"tile": half, "shard_bytes": 128})
                   for half in halves)
    (reply,) = api.EncodeStream([raw])
    assert unpack_shards(reply.tile) == api.encode(CODE, DATA)


def test_large_reply_exceeds_the_default_client_limit(api):
    code, data = make_code("leopard16", 2, 8), make_shards(2, MIB)
    with Api(api.address, stock_limits=True) as stock, raises_status(Status.RESOURCE_EXHAUSTED):
        stock.encode(code, data)
    assert api.reconstruct(code, select_shards(api.encode(code, data), [5, 9]), [0, 1]) == data


def test_message_limits(api):
    limit = api.ListCodes().limits.max_message_bytes
    copies, data = make_code("backblaze8", 1, 64), make_shards(1, limit // 64)
    assert list(api.encode(copies, data).values()) == [data[0]] * 64
    with raises_status(Status.RESOURCE_EXHAUSTED, str(limit), "tiles"):
        api.encode(copies, {0: data[0] + b"x"})
    with raises_status(Status.RESOURCE_EXHAUSTED):
        api.encode(make_code("backblaze8", 1, 1), {0: bytes(limit)})


def test_batch_limits(api):
    limit = api.ListCodes().limits.max_batch_stripes
    stripe = make_request(make_code("backblaze8", 1, 1), {0: b"x"})
    reply = api.EncodeBatch({"stripes": [stripe] * limit})
    assert [unpack_shards(stripe_reply) for stripe_reply in reply.stripes] == [{1: b"x"}] * limit
    with raises_status(Status.RESOURCE_EXHAUSTED, str(limit)):
        api.EncodeBatch({"stripes": [stripe] * (limit + 1)})
    with raises_status(Status.RESOURCE_EXHAUSTED, "shards"):
        api.Encode(encode_field(1, b"") * (2**20 + 1))


@pytest.mark.parametrize("fields", [{}, {"shared_memory": {"shard_bytes": 4}}],
                         ids=["bytes", "shm"])
def test_batch_with_huge_replies_has_bounded_memory(start_daemon, fields):
    daemon = start_daemon("--memory=256MiB")
    oversized = make_request(make_code("par2", 1, 65535), {0: b"" if fields else b"data"}, **fields)
    last = make_request(make_code("backblaze8", 1, 1), {0: b"x"})
    before = daemon.read_memory_bytes("VmHWM")
    with Api(daemon.address) as api:
        reply = api.EncodeBatch({"stripes": [oversized] * 2000 + [last]})
    assert daemon.read_memory_bytes("VmHWM") - before < 400 * MIB or SANITIZED
    assert get_status(reply.statuses[1999].code) == Status.RESOURCE_EXHAUSTED
    assert unpack_shards(reply.stripes[2000]) == {1: b"x"}


@pytest.mark.parametrize("algorithm", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_request_is_rejected(api, algorithm):
    with raises_status(Status.UNIMPLEMENTED, "disabled"):
        api.Encode.stub(make_request(CODE, DATA), compression=algorithm)
