"""Output bytes of Encode and Reconstruct, in single calls and in batches."""

import csv
import hashlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy
import pytest

from api_client import (CODES, LOCATE_CODES, MIB, MIN_MEMORY_FLAGS, Status, choose_shape,
                        drop_shards, flip_bits, get_status, list_codes, make_code, make_matrix_code,
                        make_request, make_shards, multiply_matrix, raises_status, select_shards,
                        supports_shape, unpack_shards)
from conftest import ROOT, wait_until

pytest_plugins = ["api_fixtures"]

with open(ROOT / "tests/data/vectors.tsv") as table:
    VECTORS = list(csv.DictReader(table, delimiter="\t"))


def make_vector_data(k, size, seed):
    """Shard i is SplitMix64 from the state seed * 65536 + i."""
    word = numpy.uint64
    steps = numpy.arange(1, (size + 7) // 8 + 1, dtype=word) * word(0x9E3779B97F4A7C15)
    z = (numpy.arange(k, dtype=word) + word(seed * 65536))[:, None] + steps
    z = (z ^ (z >> word(30))) * word(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> word(27))) * word(0x94D049BB133111EB)
    z = (z ^ (z >> word(31))).astype("<u8")
    return {index: z[index].tobytes()[:size] for index in range(k)}


@pytest.mark.parametrize("row", VECTORS, ids="{0[code]}-{0[k]}+{0[m]}".format)
def test_vector(api_on_each_device, row):
    api = api_on_each_device
    k, m, size, seed = (int(row[column]) for column in ("k", "m", "shard_bytes", "seed"))
    code = make_code(row["code"], k, m)
    data = make_vector_data(k, size, seed)
    parity = api.encode(code, data)
    assert parity[k][:8].hex() == row["parity0_head"]
    assert hashlib.sha256(b"".join(parity.values())).hexdigest() == row["parity_sha256"]

    stripe, rng = data | parity, random.Random(seed)
    if row["code"] in ("par2", "isal-vandermonde8"):  # Consecutive rows guarantee recovery.
        count = min(k, m)
        lost = rng.sample(range(k), count) + list(range(k + count, k + m))
    else:
        lost = rng.sample(range(k + m), m)
    assert api.reconstruct(code, drop_shards(stripe, lost), lost) == select_shards(stripe, lost)


@pytest.mark.parametrize("name", CODES)
def test_every_erasure_pattern_of_small_shapes(api, name):
    for k, m in ((k, m) for k in range(1, 11) for m in range(1, 12 - k)):
        if not supports_shape(name, k, m):
            continue
        code = make_code(name, k, m)
        stripe = api.make_stripe(code, CODES[name], seed=k * 12 + m)
        losses = list(itertools.combinations(stripe, m))
        batch = [make_request(code, drop_shards(stripe, lost), wanted=lost) for lost in losses]
        reply = api.ReconstructBatch({"stripes": batch})
        assert list(map(unpack_shards, reply.stripes)) == [
            select_shards(stripe, lost) for lost in losses]


@pytest.mark.parametrize("name", CODES)
def test_every_output_set_with_every_input_set(api, name):
    code = make_code(name, 2, 2)
    stripe = api.make_stripe(code, 128)
    subsets = [set(s) for count in range(5) for s in itertools.combinations(range(4), count)]
    for given, wanted in itertools.product(subsets, subsets[1:]):
        if len(given) >= 2:
            api.check_reconstruct(code, stripe, given, list(wanted))


@pytest.mark.parametrize("name", list_codes(6, 3))
def test_order_of_indexes_does_not_matter(api, name):
    code = make_code(name, 6, 3)
    stripe = api.make_stripe(code, 192)
    shuffled = select_shards(stripe, [4, 0, 5, 2, 1, 3])
    assert api.encode(code, shuffled) == select_shards(stripe, [6, 7, 8])
    for wanted in ([7, 1], [1, 7], [7, 0, 1, 8]):
        given = select_shards(stripe, [8, 3, 0, 6, 5, 2])
        assert api.reconstruct(code, given, wanted) == select_shards(stripe, wanted)


def test_passthrough_uses_no_device(api):
    code = make_code("leopard16", 3, 2)
    stripe = api.make_stripe(code, 64)
    reply = api.Reconstruct(make_request(code, select_shards(stripe, range(3)), wanted=[2, 0]))
    assert (unpack_shards(reply), reply.device) == (select_shards(stripe, [2, 0]), "none")


@pytest.mark.parametrize("name", list_codes(6, 4))
def test_one_spare_detects_corruption_and_two_locate_it(api, name):
    code = make_code(name, 6, 4)
    stripe = api.make_stripe(code, 4096)
    for bad in range(1, 8):
        given = flip_bits(drop_shards(stripe, [0, 9]), {bad: 511 * bad})
        with raises_status(Status.DATA_LOSS):
            api.reconstruct(code, drop_shards(given, [8]), [0])
        with raises_status(Status.DATA_LOSS):
            api.reconstruct(code, given, [bad])
        with raises_status(Status.DATA_LOSS) as caught:
            api.reconstruct(code, given, [0])
        assert caught.value.details().endswith(f"shard {bad}") == (name in LOCATE_CODES)
    assert api.reconstruct(code, drop_shards(stripe, [0]), [0]) == select_shards(stripe, [0])


def test_par2_exponents_select_recovery_slices(api):
    stripe = api.make_stripe(make_code("par2", 5, 65535), 8)
    exponents = [65534, 3, 0, 1000]
    code = make_code("par2", 5, 4, exponents=exponents)
    parity = api.encode(code, select_shards(stripe, range(5)))
    assert list(parity.values()) == [stripe[5 + exponent] for exponent in exponents]
    api.check_reconstruct(code, stripe | parity, [2, *parity], [0, 1, 3, 4])


def test_par2_singular_losses(api):
    code, lost = make_code("par2", 7, 12), [1, 2, 3, 4, 6]
    stripe = api.make_stripe(code, 100)
    singular = [0, 5] + [7 + exponent for exponent in (0, 4, 5, 8, 10)]
    with raises_status(Status.FAILED_PRECONDITION, "unrecoverable"):
        api.reconstruct(make_code("par2", 7, 11), select_shards(stripe, singular), lost)
    with raises_status(Status.FAILED_PRECONDITION, "unrecoverable"):
        api.ChooseShards({"code": code, "available": singular, "wanted": lost})
    sufficient = singular + [7 + 11]
    api.check_reconstruct(code, stripe, sufficient, lost)
    read = api.ChooseShards({"code": code, "available": sufficient, "wanted": lost}).read
    assert len(read) == 7
    api.check_reconstruct(code, stripe, read, lost)


@pytest.mark.parametrize("k, m, lost, rows", [(6, 6, [0, 3, 5], [0, 1, 4]),
                                              (22, 4, [0, 10, 21], [0, 1, 3])])
def test_isal_vandermonde_singular_losses(api, k, m, lost, rows):
    code = make_code("isal-vandermonde8", k, m)
    stripe = api.make_stripe(code, 100)
    singular = [index for index in range(k) if index not in lost] + [k + row for row in rows]
    with raises_status(Status.FAILED_PRECONDITION, "unrecoverable"):
        api.reconstruct(code, select_shards(stripe, singular), lost)
    api.check_reconstruct(code, stripe, singular + [k + 2], lost)


@pytest.mark.parametrize("bits", [8, 16])
def test_sparse_matrices_reconstruct_correctly_or_fail(api, bits):
    rng, outcomes = random.Random(bits), set()
    for seed in range(150):
        k, m = rng.randint(1, 6), rng.randint(1, 5)
        rows = [[rng.choice([0, 0, 1, rng.getrandbits(bits)]) for _ in range(k)] for _ in range(m)]
        code = make_matrix_code(f"matrix{bits}", rows)
        stripe = api.make_stripe(code, rng.randint(1, 99) * bits // 8, seed)
        data = select_shards(stripe, range(k))
        assert stripe == data | multiply_matrix(bits, rows, data)
        given = rng.sample(range(k + m), rng.randint(1, k + m))
        wanted = rng.sample(range(k + m), rng.randint(1, 2))
        try:
            api.check_reconstruct(code, stripe, given, wanted)
            outcomes.add(Status.OK)
        except grpc.RpcError as error:
            assert not set(range(k)) <= set(given)
            outcomes.add(error.code())
    assert outcomes == {Status.OK, Status.FAILED_PRECONDITION}


def make_mixed_stripes(api, count, seed):
    """Yields (code, stripe) for many codes, shapes and sizes."""
    rng = random.Random(seed)
    for _ in range(count):
        name = rng.choice(list(CODES))
        k, m = choose_shape(name, rng.choice([1, 2, 5, 10, 70]), rng.choice([1, 3, 4, 40]))
        code = make_code(name, k, m)
        size = CODES[name] * rng.choice([1, 3, 31, 65, 200])
        yield code, api.make_stripe(code, size, rng.random())


def get_data(code, stripe):
    return select_shards(stripe, range(code["data_shards"]))


def test_batch_mixes_codes_sizes_and_erasure_patterns(api):
    cases, rng = list(make_mixed_stripes(api, 120, seed=1)), random.Random(2)
    reply = api.EncodeBatch({"stripes": [make_request(c, get_data(c, s)) for c, s in cases]})
    assert [status.code for status in reply.statuses] == [0] * len(cases)
    assert [api.get_shards(part) for part in reply.stripes] == [
        drop_shards(s, get_data(c, s)) for c, s in cases]

    losses = [rng.sample(list(s), 1 if c["name"] == "par2" else rng.randint(1, c["parity_shards"]))
              for c, s in cases]
    reply = api.ReconstructBatch({"stripes": [
        make_request(c, drop_shards(s, lost), wanted=lost) for (c, s), lost in zip(cases, losses)]})
    assert [status.code for status in reply.statuses] == [0] * len(cases)
    assert [api.get_shards(part) for part in reply.stripes] == [
        select_shards(s, lost) for (_, s), lost in zip(cases, losses)]


def test_invalid_stripe_does_not_fail_its_batch(api):
    code = make_code("leopard16", 4, 2)
    stripe = api.make_stripe(code, 128)
    given = drop_shards(stripe, [1])
    good = make_request(code, given, wanted=[1])
    cases = [
        (good, Status.OK),
        ({}, Status.INVALID_ARGUMENT),
        (make_request(code, given, wanted=[6]), Status.INVALID_ARGUMENT),
        (good, Status.OK),
        (make_request(code, flip_bits(given, {0: 5}), wanted=[1]), Status.DATA_LOSS),
        (make_request(code, select_shards(given, [0, 2]), wanted=[1]), Status.INVALID_ARGUMENT),
        (good, Status.OK)]
    reply = api.ReconstructBatch({"stripes": [part for part, _ in cases]})
    assert [get_status(status.code) for status in reply.statuses] == [s for _, s in cases]
    assert [bool(status.message) for status in reply.statuses] == [s != Status.OK for _, s in cases]
    assert [unpack_shards(part) for part in reply.stripes] == [
        select_shards(stripe, [1]) if status == Status.OK else {} for _, status in cases]


def test_empty_batch_has_an_empty_reply(api):
    assert api.EncodeBatch({}).ByteSize() == api.ReconstructBatch({}).ByteSize() == 0


def test_no_data_leaks_between_jobs(api_on_each_device):
    api = api_on_each_device
    large = make_request(make_code("isal-cauchy8", 4, 4), dict.fromkeys(range(4), b"\xff" * MIB))
    tiny = [make_request(make_code(name, 2, 2), dict.fromkeys(range(2), bytes(size)))
            for name, size in CODES.items()]
    zeros = [dict.fromkeys([2, 3], bytes(size)) for size in CODES.values()]
    api.Encode(large)
    assert [api.get_shards(api.Encode(part)) for part in tiny] == zeros
    reply = api.EncodeBatch({"stripes": [large, *tiny, large]})
    # Behind a long job, a tiny job may run on the standby CPU.
    assert [unpack_shards(part) for part in reply.stripes[1:-1]] == zeros


def test_expired_calls_do_not_affect_concurrent_calls(api):
    cases = [(make_request(c, get_data(c, s)), drop_shards(s, get_data(c, s)))
             for c, s in make_mixed_stripes(api, 30, seed=3)]

    def run_calls(seed, short_deadline):
        rng, timed_out = random.Random(seed), 0
        for _ in range(800 if short_deadline else 300):
            message, parity = rng.choice(cases)
            options = {"timeout": rng.uniform(0, 0.005)} if short_deadline else {}
            try:
                assert api.get_shards(api.Encode(message, **options)) == parity
            except grpc.RpcError as error:
                assert short_deadline and error.code() in (Status.DEADLINE_EXCEEDED,
                                                           Status.CANCELLED)
                timed_out += 1
        return timed_out

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(run_calls, range(6), [True] * 4 + [False] * 2)) > 0
    wait_until(lambda: api.GetStats().queued_bytes == 0)


def test_plan_cache_size_is_bounded(api_on):
    small_api = api_on("cpu", *MIN_MEMORY_FLAGS)
    code, rng = make_code("jerasure-rs-van16", 200, 100), random.Random(4)
    stripe = small_api.make_stripe(code, 8)
    before = small_api.GetStats()
    sizes = [before.plan_cache_bytes]
    while len(sizes) < 3 or sizes[-1] > sizes[-2] + MIB // 8:
        losses = [rng.sample(range(300), 100) for _ in range(500)]
        reply = small_api.ReconstructBatch({"stripes": [
            make_request(code, drop_shards(stripe, lost), wanted=lost) for lost in losses]})
        assert list(map(unpack_shards, reply.stripes)) == [
            select_shards(stripe, lost) for lost in losses]
        sizes.append(small_api.GetStats().plan_cache_bytes)
        assert 0 < sizes[-1] <= before.memory_budget_bytes // 16


def test_statistics_count_jobs_and_bytes(api):
    code, data = make_code("backblaze8", 13, 7), make_shards(13, 1000)
    before = api.GetStats()
    assert api.encode(code, data) == api.encode(code, data)
    after = api.GetStats()
    assert after.jobs_succeeded - before.jobs_succeeded == 2
    assert after.plan_cache_hits > before.plan_cache_hits
    for field, shards in (("input_bytes", 13), ("output_bytes", 7)):
        old, new = (sum(getattr(part, field) for part in stats.devices)
                    for stats in (before, after))
        assert new - old == 2 * shards * 1000
