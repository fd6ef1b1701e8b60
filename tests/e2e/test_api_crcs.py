"""CRC32Cs in requests and replies."""

import google_crc32c
import pytest

from api_client import (MIB, Region, Status, flip_bits, join_pieces, make_code, make_request,
                        raises_status, select_shards, unpack_shards, xor_bytes)

pytest_plugins = ["api_fixtures"]

crc = google_crc32c.value
CODE = make_code("rs-simd16", 3, 3)
SIZE = 70002


def make_crc_request(shards, originals=None, **fields):
    """Returns a request with the CRCs of `originals`, by default of `shards`."""
    message = make_request(CODE, shards, **fields)
    for shard in message["shards"]:
        shard["crc32c"] = crc(originals[shard["index"]] if originals else shard["data"])
    return message


def move_to_region(region, message, outputs):
    """Moves a request's shards into the region, and lays out its outputs after them."""
    for position, shard in enumerate(message["shards"]):
        region.write(position * SIZE, shard.pop("data"))
    offsets = [SIZE * i for i in range(len(message["shards"]) + outputs)]
    return message | {
        "shared_memory": {"regions": [region.token], "shard_bytes": SIZE, "offsets": offsets}}


def unpack_verified(reply):
    assert [shard.crc32c for shard in reply.shards] == [crc(shard.data) for shard in reply.shards]
    return unpack_shards(reply)


def raises_crc_mismatch(index):
    return raises_status(Status.DATA_LOSS, f"shard {index} ", "CRC32C")


@pytest.fixture
def api(api_on_each_device):
    return api_on_each_device


@pytest.fixture
def stripe(api):
    return api.make_stripe(CODE, SIZE)


@pytest.fixture
def region(api):
    with Region(api, 9 * SIZE) as region:
        yield region


def test_reply_has_no_crcs_if_the_request_has_none(api, stripe):
    reply = api.Reconstruct(make_request(CODE, select_shards(stripe, [1, 3, 5]), wanted=[0, 1]))
    assert list(reply.shards) == [type(reply.shards[0])(index=i, data=stripe[i]) for i in (0, 1)]


def test_every_reply_has_correct_crcs(api, stripe):
    reply = api.Encode(make_crc_request(select_shards(stripe, [2, 0, 1])))
    assert unpack_verified(reply) == select_shards(stripe, [3, 4, 5])
    for wanted in ([4, 1, 0], [5, 1]):
        reply = api.Reconstruct(make_crc_request(select_shards(stripe, [5, 1, 3]), wanted=wanted))
        assert unpack_verified(reply) == select_shards(stripe, wanted)
    reply = api.Locate(make_crc_request(flip_bits(stripe, {4: 9})))
    assert unpack_verified(reply) == select_shards(stripe, [4])
    changes = unpack_verified(
        api.Update(make_crc_request([(1, stripe[1]), (1, stripe[2])], old_and_new=True)))
    assert changes == unpack_shards(
        api.Update(make_request(CODE, {1: xor_bytes(stripe[1], stripe[2])})))


def test_crc_mismatch_names_the_shard(api, stripe):
    bad = flip_bits(stripe, {1: SIZE - 1})
    for call, indexes, fields in [(api.Encode, [2, 1, 0], {}), (api.Verify, range(6), {}),
                                  (api.Locate, range(6), {}), (api.Update, [1], {}),
                                  (api.Reconstruct, [5, 1, 3], {"wanted": [3]})]:
        with raises_crc_mismatch(1):
            call(make_crc_request(select_shards(bad, indexes), stripe, **fields))
    data = make_crc_request(select_shards(bad, range(3)), stripe)
    with raises_crc_mismatch(1):
        list(api.EncodeStream([{"tile": data, "shard_bytes": SIZE}]))
    with raises_crc_mismatch(1):
        list(api.EncodeProgressive([data | {"shard_bytes": SIZE}]))
    assert not any(device.failed_checks for device in api.GetStats().devices)


def test_crc_mismatch_fails_only_its_stripe_of_a_batch(api, stripe):
    data = select_shards(stripe, range(3))
    good, bad = make_crc_request(data), make_crc_request(flip_bits(data, {0: 0}), stripe)
    reply = api.EncodeBatch({"stripes": [good, bad, good]})
    assert [status.code for status in reply.statuses] == [0, Status.DATA_LOSS.value[0], 0]
    parity = select_shards(stripe, [3, 4, 5])
    assert [unpack_verified(part) for part in reply.stripes] == [parity, {}, parity]


def test_progressive_encode_keeps_no_state_from_the_previous_call(api, stripe):
    for shards in (stripe, dict.fromkeys(range(6), bytes(SIZE))):
        replies = api.EncodeProgressive([
            make_crc_request(select_shards(shards, range(3)), shard_bytes=SIZE)])
        assert join_pieces(replies) == select_shards(shards, [3, 4, 5])


def test_each_piece_of_progressive_parity_has_a_crc(api):
    stripe = api.make_stripe(CODE, MIB + 2)
    pieces = [
        (i, stripe[i][offset:offset + 400000]) for i in (1, 2, 0) for offset in (0, 400000, 800000)]
    replies = list(
        api.EncodeProgressive(make_crc_request([piece], shard_bytes=MIB + 2) for piece in pieces))
    assert len(replies) > 1 and all(unpack_verified(reply) for reply in replies)
    assert join_pieces(replies) == select_shards(stripe, [3, 4, 5])


@pytest.mark.parametrize("wanted", [[4, 0], [4, 1, 0], [3]],
                         ids=["computed", "mixed", "passthrough"])
def test_shared_memory_crcs_are_verified_and_returned(api, stripe, region, wanted):
    given = select_shards(stripe, [5, 1, 3])
    for make in (make_crc_request, lambda shards, **fields: make_request(CODE, shards, **fields)):
        reply = api.Reconstruct(move_to_region(region, make(given, wanted=wanted), len(wanted)))
        assert reply.shared_crc32c == [crc(stripe[index]) for index in [*given, *wanted]]
    for index in given:
        message = make_crc_request(flip_bits(given, {index: 77}), stripe, wanted=wanted)
        with raises_crc_mismatch(index):
            api.Reconstruct(move_to_region(region, message, len(wanted)))


def test_progressive_shared_memory_crcs_are_verified_and_returned(api, stripe, region):
    def encode(data):
        first = move_to_region(region, make_crc_request(data, stripe, shard_bytes=SIZE), 0)
        parity_layout = first["shared_memory"] | {"offsets": [SIZE * i for i in (3, 4, 5)]}
        return [reply.shared_crc32c
                for reply in api.EncodeProgressive([first, {"shared_memory": parity_layout}])]

    data = select_shards(stripe, [2, 0, 1])
    assert encode(data) == [[crc(stripe[i]) for i in group] for group in (data, (3, 4, 5))]
    with raises_crc_mismatch(0):
        encode(flip_bits(data, {0: 5}))
