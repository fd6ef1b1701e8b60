"""CodeStrided, compared with single-stripe calls on seeded random batches."""

import random
from dataclasses import dataclass

import google_crc32c
import pytest

from api_client import (CODES, MIB, Region, Status, choose_shape, flip_bits, make_code,
                        make_matrix_code, make_request, make_shards, multiply_matrix,
                        raises_invalid, raises_status, unpack_shards)

pytest_plugins = ["api_fixtures"]

ENCODE, RECONSTRUCT, VERIFY, UPDATE = OPERATIONS = range(1, 5)
OPERATION_NAMES = ["encode", "reconstruct", "verify", "update"]
REGION_BYTES = 2 * MIB


@dataclass
class Batch:
    """A request without its shard bytes, each stripe's inputs, and the expected results."""

    fields: dict
    inputs: list
    outputs: list
    inconsistent_stripes: list


def pack_stripes(stripes):
    return b"".join(shard for stripe in stripes for shard in stripe)


def make_batch(api, rng, operation, name):
    k, m = choose_shape(name, rng.choice([1, 2, 5, 13, 40]), rng.choice([1, 2, 3, 9, 20]))
    size = CODES[name] * rng.choice([1, 1, 2, 3, 6, 33] if CODES[name] < 64 else [1, 2, 5])
    code, count = make_code(name, k, m), rng.choice([1, 2, 7, 33])
    stripes = [api.make_stripe(code, size, rng.random()) for _ in range(count)]
    fields = {"code": code, "operation": operation, "stripe_count": count, "shard_bytes": size}
    given, wanted, corrupt = rng.sample(range(k), k), list(range(k, k + m)), []
    if operation == RECONSTRUCT:
        # par2 is not MDS, but recovers any one shard.
        lost = rng.sample(range(k + m), 1 if name == "par2" else rng.randint(1, m))
        given = rng.sample([i for i in range(k + m) if i not in lost], k + m - len(lost))
        wanted = fields["wanted"] = lost + given[:rng.randint(0, 1)]
    elif operation == VERIFY:
        given, wanted = rng.sample(range(k + m), k + m), []
        corrupt = sorted(rng.sample(range(count), rng.choice([0, 1, count // 2, count])))
        for s in corrupt:
            stripes[s] = flip_bits(stripes[s], {rng.choice(given): rng.randrange(size)})
    elif operation == UPDATE:
        old_and_new = fields["old_and_new"] = rng.random() < 0.5
        given = given[:rng.randint(1, k)] * (1 + old_and_new)
        rng.shuffle(given)
        inputs = [[rng.randbytes(size) for _ in given] for _ in stripes]
        replies = [api.Update(make_request(code, zip(given, shards), old_and_new=old_and_new))
                   for shards in inputs]
        outputs = [list(unpack_shards(reply).values()) for reply in replies]
        return Batch(fields | {"given": given}, inputs, outputs, [])
    return Batch(fields | {"given": given}, [[stripe[i] for i in given] for stripe in stripes],
                 [[stripe[i] for i in wanted] for stripe in stripes], corrupt)


def make_batches(api, operation):
    rng = random.Random(operation)
    for name in list(CODES) * 2:
        yield rng, make_batch(api, rng, operation, name)


def make_layout(rng, region, base, batch, shard_count):
    """Returns a stripe-major or shard-major layout with random gaps and shard order."""
    size, count = batch.fields["shard_bytes"], batch.fields["stripe_count"]
    slot_count = shard_count + rng.choice([0, 0, 2])
    inner_stride, outer_gap = size + rng.choice([0, 0, 1, 64]), rng.choice([0, 0, 3, 200])
    if rng.random() < 0.5:
        strides = inner_stride, slot_count * inner_stride + outer_gap
    else:
        strides = count * inner_stride + outer_gap, inner_stride
    return {"region": region.token, "base": base + rng.choice([0, 1, 64]),
            "shard_stride": strides[0], "stripe_stride": strides[1],
            "positions": rng.choice([[], rng.sample(range(slot_count), shard_count)])}


def write_stripes(memory, layout, stripes):
    for s, stripe in enumerate(stripes):
        for position, shard in zip(layout.get("positions") or range(len(stripe)), stripe):
            offset = (layout["base"] + position * layout["shard_stride"]
                      + s * layout["stripe_stride"])
            memory[offset:offset + len(shard)] = shard


@pytest.fixture
def region(api):
    with Region(api, REGION_BYTES) as region:
        yield region


@pytest.mark.parametrize("operation", OPERATIONS, ids=OPERATION_NAMES)
def test_packed_batches_match_single_calls(api_on_each_device, operation):
    api = api_on_each_device
    for rng, batch in make_batches(api, operation):
        packed = {"data": pack_stripes(batch.inputs)}
        has_crc = rng.random() < 0.5
        if has_crc:
            packed["crc32c"] = google_crc32c.value(packed["data"])
        reply = api.CodeStrided(batch.fields | {"packed": packed})
        assert reply.packed.data == pack_stripes(batch.outputs), batch.fields
        assert reply.inconsistent_stripes == batch.inconsistent_stripes, batch.fields
        if operation != VERIFY:
            assert reply.packed.HasField("crc32c") == has_crc
            assert not has_crc or reply.packed.crc32c == google_crc32c.value(reply.packed.data)


@pytest.mark.parametrize("operation", OPERATIONS, ids=OPERATION_NAMES)
def test_shared_batches_write_their_outputs_and_nothing_else(api_on_each_device, operation):
    api = api_on_each_device
    with Region(api, REGION_BYTES) as region:
        for rng, batch in make_batches(api, operation):
            expected = bytearray(rng.randbytes(REGION_BYTES))
            layouts = {"inputs": make_layout(rng, region, 0, batch, len(batch.inputs[0]))}
            write_stripes(expected, layouts["inputs"], batch.inputs)
            region.write(0, expected)
            if operation != VERIFY:
                layouts["outputs"] = make_layout(rng, region, REGION_BYTES * 3 // 4, batch,
                                                 len(batch.outputs[0]))
                write_stripes(expected, layouts["outputs"], batch.outputs)
            reply = api.CodeStrided(batch.fields | layouts)
            is_equal = region.memory[:] == expected  # Too large for pytest's diff.
            assert is_equal, (batch.fields, layouts)
            assert reply.inconsistent_stripes == batch.inconsistent_stripes, batch.fields
            assert not reply.packed.data
    assert not any(device.failed_checks for device in api.GetStats().devices)


@pytest.mark.parametrize("size, count", [(2, 1000), (12, 3001), (1206, 300), (65538, 9)])
def test_in_place_encode_and_reconstruct_match_the_matrix(api_on_each_device, size, count):
    api, rng = api_on_each_device, random.Random(size)
    rows = [[rng.randrange(1, 65536) for _ in range(4)] for _ in range(2)]
    # Columns are independent, so stripe s is a range of columns of one long stripe.
    data = make_shards(4, size * count)
    shards = (data | multiply_matrix(16, rows, data)).values()
    stripes = [[shard[s * size:(s + 1) * size] for shard in shards] for s in range(count)]
    fields = {"code": make_matrix_code("matrix16", rows), "stripe_count": count,
              "shard_bytes": size}
    with Region(api, 6 * size * count) as region:
        layout = {"region": region.token, "base": 0, "shard_stride": size,
                  "stripe_stride": 6 * size}
        write_stripes(region.memory, layout, [stripe[:4] for stripe in stripes])
        api.CodeStrided(fields | {"operation": ENCODE, "inputs": layout,
                                  "outputs": layout | {"positions": [4, 5]}})
        assert region.memory[:] == pack_stripes(stripes)

        given, lost = [5, 0, 4, 2], [3, 1]
        write_stripes(region.memory, layout | {"positions": lost}, [[bytes(size)] * 2] * count)
        api.CodeStrided(fields | {"operation": RECONSTRUCT, "given": given, "wanted": lost,
                                  "inputs": layout | {"positions": given},
                                  "outputs": layout | {"positions": lost}})
        assert region.memory[:] == pack_stripes(stripes)


# 5 stripes of 3+2 x 10 bytes.
FIELDS = {"code": make_code("rs-simd16", 3, 2), "operation": ENCODE, "stripe_count": 5,
          "shard_bytes": 10}
PACKED = {"data": random.Random(1).randbytes(150)}
INPUTS = {"base": 0, "shard_stride": 10, "stripe_stride": 30}
OUTPUTS = {"base": 1000, "shard_stride": 10, "stripe_stride": 20}


def make_shm_request(region, inputs, outputs):
    return FIELDS | {"inputs": {"region": region.token} | INPUTS | inputs,
                     "outputs": {"region": region.token} | OUTPUTS | outputs}


BAD_RANGES = [
    {"base": REGION_BYTES - 99}, {"base": 2**32}, {"base": 2**64 - 1},
    {"shard_stride": REGION_BYTES}, {"shard_stride": 2**63}, {"shard_stride": 2**64 - 10},
    {"stripe_stride": REGION_BYTES // 4}, {"stripe_stride": 2**32 + 30},
    {"stripe_stride": 2**62}, {"stripe_stride": 2**62 + 30}, {"stripe_stride": 2**64 - 30},
    {"positions": [0]}, {"positions": [0, 1, 2, 3]},
]


@pytest.mark.parametrize("inputs, outputs", [
    *((change, {}) for change in BAD_RANGES),
    *(({}, change) for change in BAD_RANGES),
    ({"positions": [0, 1, 2**63]}, {}),
    ({}, {"positions": [0, 2**63 + 1]}),
    # Outputs that overlap each other.
    ({}, {"shard_stride": 0}),
    ({}, {"shard_stride": 9}),
    ({}, {"stripe_stride": 0}),
    ({}, {"stripe_stride": 19}),
    ({}, {"positions": [1, 1]}),
    ({}, {"shard_stride": 49, "stripe_stride": 10}),
    ({}, {"shard_stride": 80}),
    # Outputs that overlap inputs.
    ({}, {"base": 0}),
    ({}, {"base": 149}),
    ({"base": 1099}, {}),
    ({"stripe_stride": 50}, {"base": 30, "stripe_stride": 51}),
], ids=str)
def test_bad_layout_is_rejected_and_nothing_is_written(api, region, inputs, outputs):
    before = random.Random(2).randbytes(REGION_BYTES)
    region.write(0, before)
    with raises_invalid():
        api.CodeStrided(make_shm_request(region, inputs, outputs))
    is_unchanged = region.memory[:] == before
    assert is_unchanged


def test_inputs_may_overlap_and_outputs_may_end_the_region(api, region):
    region.write(0, PACKED["data"])
    api.CodeStrided(make_shm_request(region, {"shard_stride": 0, "stripe_stride": 0},
                                     {"base": REGION_BYTES - 100}))
    parity = api.encode(FIELDS["code"], dict.fromkeys(range(3), PACKED["data"][:10]))
    assert region.read(REGION_BYTES - 100, 100) == b"".join(parity.values()) * 5


def test_outputs_may_be_in_another_region(api, region):
    region.write(0, PACKED["data"])
    with Region(api, 100) as second:
        request = make_shm_request(region, {}, {"region": second.token, "base": 0})
        api.CodeStrided(request)
        assert second.memory[:] == api.CodeStrided(FIELDS | {"packed": PACKED}).packed.data
    with raises_status(Status.NOT_FOUND):
        api.CodeStrided(make_shm_request(region, {}, {"region": bytes(len(region.token))}))


def test_packed_and_shared_memory_do_not_mix(api, region):
    request = make_shm_request(region, {}, {})
    for change in ({"packed": PACKED}, {"outputs": None}, {"inputs": None},
                   {"inputs": None, "packed": PACKED}):
        with raises_invalid():
            api.CodeStrided(request | change)


@pytest.mark.parametrize("change", [
    {"operation": 0}, {"operation": 9}, {"code": {}}, {"stripe_count": 0}, {"stripe_count": 4},
    {"stripe_count": 6}, {"shard_bytes": 0}, {"shard_bytes": 2**63 + 10},
    {"shard_bytes": 5, "stripe_count": 10}, {"packed": None}, {"given": [0, 1, 1]},
    {"given": [0, 1, 3]}, {"operation": RECONSTRUCT, "given": [0, 1, 3]},
    {"operation": RECONSTRUCT, "given": [0, 1, 3], "wanted": [5]},
    {"operation": UPDATE, "given": [0, 0, 1], "old_and_new": True},
], ids=str)
def test_bad_fields_are_rejected(api, change):
    with raises_invalid():
        api.CodeStrided(FIELDS | {"packed": PACKED} | change)


def test_packed_crc_mismatch_fails_the_batch(api):
    packed = PACKED | {"crc32c": google_crc32c.value(PACKED["data"]) ^ 1}
    with raises_status(Status.DATA_LOSS, "CRC"):
        api.CodeStrided(FIELDS | {"packed": packed})


def test_inconsistent_spare_shard_fails_a_reconstruct_batch(api_on_each_device):
    api = api_on_each_device
    stripes = [api.make_stripe(FIELDS["code"], 10, seed) for seed in range(5)]
    stripes[3] = flip_bits(stripes[3], {2: 9})
    packed = {"data": pack_stripes([stripe[i] for i in (1, 2, 3, 4)] for stripe in stripes)}
    with raises_status(Status.DATA_LOSS):
        api.CodeStrided(FIELDS | {"operation": RECONSTRUCT, "given": [1, 2, 3, 4], "wanted": [0],
                                  "packed": packed})


def test_packed_reply_over_the_message_limit_is_rejected(api):
    with raises_status(Status.RESOURCE_EXHAUSTED):
        api.CodeStrided({"code": make_code("backblaze8", 1, 255), "operation": ENCODE,
                         "stripe_count": 1024, "shard_bytes": 1024, "packed": {"data": bytes(MIB)}})
