"""verify and repair with --raw, where only spare shards can confirm a result."""

import os
import shutil

import pytest

from api_client import CODES, supports_shape
from cli_shard_set import BLOCK_BYTES, select_findings

pytest_plugins = ["cli_fixtures"]


def assert_rejected(shards):
    before = shards.read_files()
    message = shards.verify(3)["error"]
    assert shards.repair(exit_code=3) == shards.repair("--force", exit_code=3) == {"error": message}
    assert shards.read_files() == before
    return message


def assert_repair_writes_nothing(shards, code, m, *flags):
    """Returns the report of a repair that states `code` and `m`."""
    before = shards.read_files()
    report = shards.ctl.json("repair", shards.directory, "--raw", f"--code={code}",
                             f"--data={shards.k}", f"--parity={m}", *flags, exit_code=1)
    assert shards.read_files() == before and report["confirmed"] is False
    return report


def list_candidates(report):
    return [(candidate["code"], candidate["parity_shards"]) for candidate in report["candidates"]]


def identify_code(shards, exit_code, m=None):
    return shards.ctl.json("verify", shards.directory, "--raw", f"--data={shards.k}",
                           f"--parity={m or shards.m}", exit_code=exit_code)


def test_repair_without_a_spare_requires_force(make_set):
    shards = make_set(raw=True, code="isal-cauchy8")
    shards.verify(0)
    shards.delete_shards(0)
    os.truncate(shards[4], 10)
    backup = {"00004.shard.bak": shards[4].read_bytes()}
    assert shards.verify(1)["confirmed"] is False
    assert_repair_writes_nothing(shards, "isal-cauchy8", 2)
    assert "isal-cauchy8 4+2" in shards.repair("--force")["summary"]
    assert shards.read_files() == shards.original | backup


@pytest.mark.parametrize("code, missing", [
    ("isal-cauchy8", [0, 8]), ("backblaze8", [7]), ("leopard16", [0, 1]), ("rs-simd16", [2]),
    ("par2", [0, 8]), ("jerasure-rs-van16", [0, 6]), ("isal-vandermonde8", [0, 8])])
def test_confirmed_repair_does_not_require_force(make_set, code, missing):
    shards = make_set(raw=True, code=code, k=6, m=3, size=6 * 2 * BLOCK_BYTES)
    shards.delete_shards(*missing)
    assert shards.repair()["confirmed"] is True
    assert shards.read_files() == shards.original


def test_wrong_code_without_a_spare_overwrites_nothing(make_set):
    shards = make_set(raw=True, code="isal-cauchy8", k=6, m=3)
    shards.delete_shards(0, 1)
    shards.edit_shard(2, lambda data: data[:-1])
    report = assert_repair_writes_nothing(shards, "backblaze8", 3)
    assert ("isal-cauchy8", 3) in list_candidates(report)


@pytest.mark.parametrize("k, m, code, stated_m", [
    (6, 3, "par2", 3), (6, 3, "jerasure-rs-van16", 2), (4, 2, "par2", 2)])
def test_xor_parity_does_not_confirm_a_code(ctl, make_set, k, m, code, stated_m):
    shards = make_set(raw=True, code="jerasure-rs-van16", k=k, m=m)
    shards.delete_shards(*range(k + 1, k + m))
    report = assert_repair_writes_nothing(shards, code, stated_m)
    assert ("jerasure-rs-van16", m) in list_candidates(report)
    assert "also match" in ctl("repair", shards.directory, *shards.raw_flags, exit_code=1).stderr
    shards.repair("--force")
    assert shards.read_files() == shards.original


def test_zeros_do_not_hide_another_code(ctl, make_set):
    shards = make_set(raw=True, code="jerasure-rs-van16", k=2, m=2, size=1000)
    shards.file.write_bytes(bytes(5_000_000) + b"end of the file.")
    ctl("encode", shards.file, shards.directory, *shards.raw_flags, "--force")
    shards.delete_shards(3)
    assert ("jerasure-rs-van16",
            2) in list_candidates(assert_repair_writes_nothing(shards, "par2", 2))


@pytest.mark.parametrize("actual, stated, stated_m", [
    ("jerasure-rs-van16", "jerasure-rs-van16", 4), ("jerasure-rs-van16", "par2", 3),
    ("isal-cauchy8", "backblaze8", 3), ("leopard16", "leopard16", 5),
    ("liberasurecode-rs-vand16", "jerasure-rs-van16", 3), ("leopard8", "leopard16", 3),
    ("isal-vandermonde8", "jerasure-rs-van8", 3)])
def test_matching_code_is_named_instead_of_a_suspect(make_set, actual, stated, stated_m):
    shards = make_set(raw=True, code=actual, k=6, m=3)
    report = assert_repair_writes_nothing(shards, stated, stated_m, "--force")
    assert report["state"] == "mismatch" and f"{actual} 6+" in report["summary"]
    assert select_findings(report, "suspect") == []


def test_backups_are_never_overwritten(make_set):
    shards = make_set(raw=True, m=3)
    for size in (10, 20):
        os.truncate(shards[1], size)
        [written] = shards.repair()["written"]
        assert os.path.getsize(written["backup"]) == size
    payload = shards.original["00001.shard"]
    assert shards.read_files() == shards.original | {
        "00001.shard.bak": payload[:10], "00001.shard.1.bak": payload[:20]}


@pytest.mark.parametrize("cut", [[2, 3, 4, 5], [0, 1], [0, 1, 2]])
def test_two_decodable_sizes_are_rejected(make_set, cut):
    shards = make_set(raw=True, k=2, m=4, size=1_536_000)
    for index in cut:
        os.truncate(shards[index], BLOCK_BYTES)
    message = assert_rejected(shards)
    assert f"{len(cut)} files of 65536 bytes" in message
    assert f"{6 - len(cut)} files of 768000 bytes" in message


def test_shards_of_a_smaller_set_are_kept(make_set):
    shards = make_set(raw=True, k=2, m=4)
    smaller = make_set("smaller", raw=True, k=2, m=4, size=1280)
    for index in (0, 1):
        shutil.copy(smaller[index], shards[index])
    assert "2 files of 640 bytes" in assert_rejected(shards)


@pytest.mark.parametrize("size", [BLOCK_BYTES + 1, BLOCK_BYTES + 64, 768_000])
def test_longer_file_is_never_replaced(make_set, size):
    shards = make_set(raw=True, k=2, m=4, size=1_536_000)
    for index in range(6):
        os.truncate(shards[index], size if index == 1 else BLOCK_BYTES)
    message = assert_rejected(shards)
    assert "00001.shard" in message and "move it away" in message
    shards.delete_shards(1)
    shards.repair()


def test_suspects_require_force(make_set):
    shards = make_set(raw=True, m=4)
    shards.delete_shards(7)
    for index in (0, 2):
        shards.flip_bit(index, index * BLOCK_BYTES)
    before = shards.read_files()
    assert select_findings(shards.verify(1), "suspect") == [0, 2]
    shards.repair(exit_code=1)
    assert shards.read_files() == before
    shards.repair("--force")
    assert shards.read_files() == shards.original | {
        f"{name}.bak": before[name] for name in ("00000.shard", "00002.shard")}


@pytest.mark.parametrize("code, m", [("leopard16", 1), ("par2", 4)])
def test_inconsistency_that_cannot_be_located_is_a_loss(make_set, code, m):
    shards = make_set(raw=True, code=code, m=m)
    shards.flip_bit(0, 0)
    before = shards.read_files()
    shards.verify(2)
    shards.repair("--force", exit_code=2)
    assert shards.read_files() == before


def test_wrong_flags_never_report_whole(ctl, make_set):
    raw, with_trailers = make_set(raw=True), make_set("with trailers")
    verify = ["verify", raw.directory, "--raw", "--data=4"]
    assert "match leopard16 4+2" in ctl(*verify, "--parity=2", "--code=backblaze8",
                                        exit_code=1).stdout
    ctl(*verify, "--parity=1", "--code=leopard16", exit_code=3)
    ctl("verify", raw.directory, exit_code=2)
    ctl("repair", with_trailers.directory, *raw.raw_flags, "--force", exit_code=3)


@pytest.mark.parametrize("code", CODES)
def test_verify_without_code_lists_the_matches(make_set, code):
    shards = make_set(raw=True, code=code, k=4, m=4, size=4 * 192)
    names = ["leopard16", "rs-simd16"] if code in ("leopard16", "rs-simd16") else [code]
    report = identify_code(shards, 0)
    assert list_candidates(report) == [(name, 4) for name in names]
    assert (report["state"], report["confirmed"]) == ("whole", len(names) == 1)
    shards.delete_shards(1)
    report = identify_code(shards, 1)
    assert list_candidates(report) == [(name, 4) for name in names]
    assert (report["state"], select_findings(report, "missing")) == ("repairable", [1])


def test_verify_without_code_reports_insufficient_evidence(ctl, make_set):
    shards = make_set(raw=True, code="jerasure-rs-van16", k=10, m=4, size=1 << 20)
    verify = ["verify", shards.directory, "--raw", "--data=10"]
    assert ctl(*verify, "--parity=4").stdout == (
        "whole: raw shards of 104858 bytes match jerasure-rs-van16 10+4\n")
    ctl(*verify, f"--parity={2**32 - 1}", exit_code=3)
    report = identify_code(shards, 1, m=5)
    assert (report["state"], list_candidates(report)) == ("mismatch", [(shards.code, 4)])
    shards.flip_bit(3, -1)
    report = identify_code(shards, 1)
    assert (report["state"], report["confirmed"]) == ("mismatch", False)
    assert "no code" in report["summary"] and "candidates" not in report
    shards.delete_shards(0, 1, 2, 3)
    assert "no spare shard" in ctl(*verify, "--parity=4", exit_code=1).stdout
    shards.delete_shards(4)
    assert identify_code(shards, 2)["shards_needed"] == 1


@pytest.mark.parametrize("k, m, shard_bytes", [(1, 2, 2), (2, 3, 2)])
def test_coinciding_codes_block_a_repair_only_if_their_bytes_differ(make_set, k, m, shard_bytes):
    sets = {code: make_set(code, raw=True, code=code, k=k, m=m, size=k * shard_bytes)
            for code, multiple in CODES.items()
            if supports_shape(code, k, m) and shard_bytes % multiple == 0}
    missing = [0] if m < 3 else [k + 1, k + 2]
    for shards in sets.values():
        shards.delete_shards(*missing)
        stored = shards.read_files()
        is_ambiguous = any(
            other.original != shards.original and stored.items() <= other.original.items()
            for other in sets.values())
        shards.repair(exit_code=int(is_ambiguous))
        assert shards.read_files() == (stored if is_ambiguous else shards.original)


def test_spare_that_skips_a_shard_does_not_confirm_a_repair(ctl, make_set):
    shards = make_set(raw=True, code="isal-cauchy8", k=6, m=6, size=600)
    shards.raw_flags[2] = "--code=isal-vandermonde8"
    ctl("encode", shards.file, shards.directory, *shards.raw_flags, "--force")
    original = shards.read_files()
    # Parity rows 0, 1 and 4 are dependent for this loss, so nothing checks row 5.
    shards.delete_shards(0, 3, 5, 8, 9)
    assert_repair_writes_nothing(shards, "isal-vandermonde8", 6)
    assert "no spare shard checks 00011.shard" in ctl(
        "verify", shards.directory, *shards.raw_flags, exit_code=1).stdout
    shards.repair("--force")
    assert shards.read_files() == original
