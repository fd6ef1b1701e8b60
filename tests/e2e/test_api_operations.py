"""Verify, Locate, Update and ChooseShards."""

import random

import pytest

from api_client import (CODES, LOCATE_CODES, MIB, Status, choose_shape, drop_shards, flip_bits,
                        make_code, make_matrix_code, make_request, make_shards, raises_invalid,
                        raises_status, select_shards, supports_shape, xor_bytes)

pytest_plugins = ["api_fixtures"]

# Shards 6 and 7 are the parity of the local groups 0-2 and 3-5. Shards 8 and 9 cover all the data.
LRC = make_matrix_code("matrix8", [[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1],
                                   [1, 2, 3, 16, 32, 48], [1, 4, 5, 29, 116, 105]])
TEN_SHARD_CODES = [make_code(name, *((6, 4) if supports_shape(name, 6, 4) else (4, 6)))
                   for name in CODES] + [LRC]
EVERY_CODE = pytest.mark.parametrize("code", TEN_SHARD_CODES, ids=lambda code: code["name"])


def verify(api, code, shards):
    reply = api.Verify(make_request(code, shards))
    api.check_device(reply)
    return reply.consistent


def locate(api, code, shards, **options):
    reply = api.Locate(make_request(code, shards, **options))
    corrected = api.get_shards(reply)
    assert list(corrected) == sorted(corrected)
    assert reply.spare_shards == len(shards) - code["data_shards"]
    assert reply.certain_up_to == reply.spare_shards - len(corrected)
    return corrected


def choose_shards(api, code, available, wanted):
    return list(api.ChooseShards({"code": code, "available": available, "wanted": wanted}).read)


@EVERY_CODE
def test_verify_detects_a_flipped_bit_in_any_shard(api, code):
    stripe = api.make_stripe(code, 4160)
    assert verify(api, code, stripe)
    assert verify(api, code, drop_shards(stripe, [1, 7]))
    for index in stripe:
        for column in (0, 2077, 4159):
            assert not verify(api, code, flip_bits(stripe, {index: column}))
    with raises_status(Status.FAILED_PRECONDITION, "spare"):
        verify(api, code, select_shards(stripe, range(code["data_shards"])))


@pytest.mark.parametrize("name, size", [("rs-simd16", 2), ("rs-simd16", 66), ("backblaze8", 65),
                                        ("isal-cauchy8", 3 * MIB + 1)])
def test_verify_covers_the_last_byte(api, name, size):
    code = make_code(name, 3, 2)
    stripe = api.make_stripe(code, size)
    assert verify(api, code, stripe)
    assert not verify(api, code, flip_bits(stripe, {4: size - 1}))


def test_verify_checks_a_local_group_alone(api):
    group = select_shards(api.make_stripe(LRC, 100), [3, 4, 5, 7])
    assert verify(api, LRC, group)
    assert not verify(api, LRC, flip_bits(group, {4: 9}))


@pytest.mark.parametrize("name", LOCATE_CODES)
@pytest.mark.parametrize("use_every_spare", [False, True])
def test_locate_succeeds_up_to_its_error_limit(api, name, use_every_spare):
    k, m = choose_shape(name, 10, 7)
    code, rng = make_code(name, k, m), random.Random(1)
    stripe = api.make_stripe(code, 1024)
    for spares in range(1, 8):
        max_count = (spares if use_every_spare else spares - 1) // 2
        for count in range(max_count + 2):
            given = select_shards(stripe, rng.sample(range(k + m), k + spares))
            corrupt = rng.sample(list(given), count)
            given |= {index: rng.randbytes(1024) for index in corrupt}
            if count <= max_count:
                assert locate(api, code, given, use_every_spare=use_every_spare) == select_shards(
                    stripe, corrupt)
            else:
                with raises_status(Status.DATA_LOSS, f"exceeds {max_count},"):
                    locate(api, code, given, use_every_spare=use_every_spare)


@pytest.mark.parametrize("name", LOCATE_CODES)
@pytest.mark.parametrize("columns", [{0: 7, 2: 7, 10: 7}, {0: 0, 7: 65599, 10: 30000}],
                         ids=["one column", "different columns"])
def test_locate_finds_single_bits(api, name, columns):
    code = make_code(name, 4, 7)
    stripe = api.make_stripe(code, 65600)
    assert locate(api, code, flip_bits(stripe, columns)) == select_shards(stripe, columns)
    with raises_status(Status.DATA_LOSS):
        locate(api, code, flip_bits(stripe, columns | {3: 100}))


def test_locate_in_a_stripe_with_many_shards(api):
    code = make_code("rs-simd16", 334, 666)
    stripe = api.make_stripe(code, 70)
    corrupt = {index: index % 70 for index in random.Random(2).sample(range(1000), 332)}
    assert locate(api, code, flip_bits(stripe, corrupt)) == select_shards(stripe, corrupt)


def test_locate_needs_a_spare_and_an_mds_code(api):
    with raises_status(Status.FAILED_PRECONDITION, "spare"):
        locate(api, make_code("leopard16", 4, 4), make_shards(4, 64))
    for code in (make_code("par2", 6, 4), make_code("isal-vandermonde8", 6, 5), LRC):
        with raises_invalid(code["name"], "not MDS"):
            locate(api, code, api.make_stripe(code, 64))


@pytest.mark.parametrize(
    "code", [*TEN_SHARD_CODES, make_code("rs-simd16", 300, 700)],
    ids="{0[name]}-{0[data_shards]}".format)
def test_update_returns_the_parity_delta(api, code):
    k, rng = code["data_shards"], random.Random(3)
    size = 320 + CODES.get(code["name"], 1)
    old = api.make_stripe(code, size)
    for count in (1, k // 2, k):
        new = {index: rng.randbytes(size) for index in rng.sample(range(k), count)}
        parity = api.encode(code, select_shards(old, range(k)) | new)
        delta = {index: xor_bytes(old[index], parity[index]) for index in parity}
        differences = {index: xor_bytes(old[index], new[index]) for index in new}
        assert api.get_shards(api.Update(make_request(code, differences))) == delta
        both = [*new.items(), *select_shards(old, new).items()]
        rng.shuffle(both)
        assert api.get_shards(api.Update(make_request(code, both, old_and_new=True))) == delta


@pytest.mark.parametrize("indexes, old_and_new, substrings", [
    ([], False, ["no shards"]),
    ([1, 1], False, ["1", "repeated"]),
    ([4], False, ["4", "out of range"]),
    ([2], True, ["2", "twice"]),
    ([0, 0, 1, 2], True, ["1", "twice"]),
    ([3, 3, 3], True, ["3", "twice"]),
    ([3, 3, 3, 3], True, ["3", "repeated"]),
])
def test_update_rejects_bad_indexes(api, indexes, old_and_new, substrings):
    shards = [(index, bytes(64)) for index in indexes]
    with raises_invalid(*substrings):
        api.Update(make_request(make_code("leopard16", 4, 2), shards, old_and_new=old_and_new))


@pytest.mark.parametrize("name", CODES)
def test_choose_shards_selects_the_k_cheapest(api, name):
    code = make_code(name, 4, 4)
    stripe = api.make_stripe(code, 64)
    read = choose_shards(api, code, [6, 3, 5, 0, 7, 2], [1])
    assert read == [0, 3, 5, 6]
    api.check_reconstruct(code, stripe, read, [1])
    assert choose_shards(api, code, [6, 3, 5, 0, 7, 2], [1, 2]) == [2, 3, 5, 6]
    with raises_status(Status.FAILED_PRECONDITION, "expected at least"):
        choose_shards(api, code, [0, 2, 7], [1])


@EVERY_CODE
def test_choose_shards_reads_available_outputs_directly(api, code):
    stripe = api.make_stripe(code, 64)
    read = choose_shards(api, code, range(10), [8, 1])
    assert read == [1, 8]
    api.check_reconstruct(code, stripe, read, [8, 1])


@pytest.mark.parametrize("lost, wanted, expected", [
    ([1], [1], [0, 2, 6]),
    ([7], [7], [3, 4, 5]),
    ([0, 1, 4], [4], [3, 5, 7]),
    ([0, 4], [0, 4], [1, 2, 3, 5, 6, 7]),
    ([0, 1], [0], [2, 3, 4, 5, 6, 8]),
])
def test_choose_shards_prefers_a_local_group(api, lost, wanted, expected):
    stripe = api.make_stripe(LRC, 77)
    assert choose_shards(api, LRC, list(drop_shards(stripe, lost)), wanted) == expected
    api.check_reconstruct(LRC, stripe, expected, wanted)


def test_choose_shards_validates_its_request(api):
    code = make_code("leopard16", 4, 2)
    assert choose_shards(api, code, [], []) == []
    with raises_invalid("65533+3"):
        choose_shards(api, make_code("leopard16", 65533, 3), [], [])
    with raises_invalid("available", "6", "out of range"):
        choose_shards(api, code, [0, 6], [1])
    with raises_invalid("wanted", "1", "repeated"):
        choose_shards(api, code, [0, 2, 3, 4], [1, 1])
    with raises_status(Status.FAILED_PRECONDITION, "shard 0"):
        choose_shards(api, LRC, [3, 4, 5, 7, 8, 9], [0])
