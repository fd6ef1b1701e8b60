"""decode, verify and repair on sets with missing, corrupt, stale and unreadable shards."""

import os
import random
import shutil
import struct

import google_crc32c
import pytest

from cli_shard_set import BLOCK_BYTES, ShardSet, make_strace_prefix, select_findings

pytest_plugins = ["cli_fixtures"]


@pytest.mark.parametrize("code, k, m, size", [
    ("leopard16", 10, 4, 0),
    ("leopard16", 1, 1, 1),
    ("leopard16", 1, 5, 3_000_001),
    ("LEOPARD16", 1000, 100, 40_000_000),
    ("rs-simd16", 3, 7, 3 * BLOCK_BYTES + 5),
    ("par2", 7, 3, 999_999),
    ("jerasure-rs-van16", 6, 3, 500_001),
    ("isal-cauchy8", 3, 2, 7_000_003),
    ("Backblaze8", 17, 3, 100),
    ("liberasurecode-rs-vand16", 10, 4, 100_001),
    ("isal-vandermonde8", 21, 4, 100_001),
    ("polkadot16", 4, 6, 300_001),
])
def test_survives_losing_m_shards(make_set, code, k, m, size):
    shards = make_set(code=code, k=k, m=m, size=size)
    lost = sorted(random.Random(size).sample(range(k + m if code != "par2" else k), m))
    shards.delete_shards(*lost)
    assert select_findings(shards.assert_recovers(), "missing") == lost


def test_works_without_shared_memory(start_daemon, tmp_path):
    shards = ShardSet(start_daemon(tcp=True).ctl, tmp_path, size=9_000_000)
    shards.delete_shards(1)
    shards.flip_bit(2, 2_000_000)
    assert select_findings(shards.assert_recovers(), "damaged") == [2]


@pytest.mark.parametrize("offset", [0, 250_047, 250_048, -129, -128, -36, -16, -12, -1])
@pytest.mark.parametrize("index", [1, 5])
def test_damage_at_any_offset_is_reported(make_set, index, offset):
    shards = make_set()
    shards.flip_bit(index, offset)
    assert select_findings(shards.assert_decodes(), "damaged", "file") == [shards[index].name]
    assert select_findings(shards.assert_recovers(), "damaged", "file") == [shards[index].name]


def test_truncated_empty_and_lengthened_shards(make_set):
    shards = make_set(m=4)
    os.truncate(shards[0], 1000)
    os.truncate(shards[1], 0)
    shards[2].write_bytes(shards[2].read_bytes() + b"\n")
    shards[3].write_bytes(b"\n" + shards[3].read_bytes())
    damaged = select_findings(shards.assert_recovers(), "damaged", "file")
    assert sorted(damaged) == [shards[index].name for index in range(4)]


def test_scattered_damage_in_every_shard(make_set):
    shards = make_set()
    for index in range(6):
        shards.flip_bit(index, index // 2 * BLOCK_BYTES + 7)
    assert select_findings(shards.assert_recovers(), "damaged") == list(range(6))


def test_loss_reports_the_number_of_shards_needed(make_set):
    shards = make_set()
    shards.delete_shards(0, 5)
    shards.flip_bit(1, BLOCK_BYTES)
    shards.flip_bit(2, BLOCK_BYTES)
    shards.flip_bit(3, 0)
    assert "needs 2 more shards" in shards.assert_lost()
    shards.delete_shards(1, 2, 3, 4)
    assert "no usable shards" in shards.assert_lost()


def test_two_damaged_copies_are_combined(make_set):
    shards = make_set()
    shards.delete_shards(4, 5)
    shutil.copy(shards[0], shards.directory / "copy")
    shards.flip_bit(0, 0)
    shards[0].rename(shards.directory / "other copy")
    (shards.directory / "copy").rename(shards[0])
    shards.flip_bit(0, BLOCK_BYTES)
    assert select_findings(shards.assert_decodes(), "duplicate", "file") == ["other copy"]


def test_file_names_and_unrelated_files_are_ignored(make_set):
    shards = make_set()
    unusual_name = os.fsdecode(b"\xff\n\x1b[1m \xc3\xa9t\xc3\xa9")
    shards.flip_bit(0, 0)
    shards[0].rename(shards.directory / unusual_name)
    shards[1].rename(shards[0])
    (shards.directory / "notes.txt").write_text("other" * 100)
    (shards.directory / "subdirectory").mkdir()
    os.mkfifo(shards.directory / "pipe")
    assert select_findings(shards.assert_decodes(), "damaged", "file") == ["\ufffd\n\x1b[1m été"]
    text = shards.ctl("verify", shards.directory, exit_code=1).stdout
    assert '"\ufffd\\n\\u001b[1m été"' in text
    shards.repair()
    assert (shards.directory / unusual_name).read_bytes() == shards.original["00000.shard"]
    assert shards.verify(0)["findings"] == []


def test_repair_never_overwrites_a_valid_shard(make_set):
    shards, other = make_set(), make_set("other", seed=1)
    shutil.copy(other[0], shards[0])
    shards[2].rename(shards[1])
    before = shards.read_files()
    assert select_findings(shards.assert_decodes(), "foreign", "file") == ["00000.shard"]
    assert [w["file"] for w in shards.repair()["written"]] == ["00000.1.shard", "00001.1.shard"]
    assert before.items() <= shards.read_files().items()
    shards.verify(0)


def test_two_decodable_sets_are_rejected(ctl, make_set):
    shards, other = make_set(), make_set("other", seed=1)
    for index in range(4):
        other[index].rename(shards.directory / f"other{index}")
    for command in (["decode", shards.directory, shards.output], ["repair", shards.directory]):
        message = ctl(*command, exit_code=3).stderr
        assert shards.metadata["id"] in message and other.metadata["id"] in message
    assert not shards.output.exists()


@pytest.mark.parametrize("code, m, index", [
    ("leopard16", 2, 1), ("leopard16", 2, 5), ("leopard16", 1, 4), ("par2", 2, 4)])
def test_stale_shard_is_located(make_set, code, m, index):
    shards = make_set(code=code, m=m)
    shards.make_stale(index, BLOCK_BYTES + 3)
    assert select_findings(shards.assert_recovers(), "damaged") == [index]


@pytest.mark.parametrize("code, stale, missing", [
    ("par2", [3], []), ("par2", [3, 7], []), ("par2", [10], [0]), ("leopard16", [3], [0, 11, 13]),
    ("leopard16", [12], [0, 1, 2]), ("leopard16", [3, 10], [0, 13])])
def test_stale_shards_are_found_by_the_content_hash(make_set, code, stale, missing):
    shards, other_version = (make_set(name, code=code, k=10, m=4, seed=seed)
                             for seed, name in enumerate(["current", "old"]))
    for index in stale:
        shards[index].write_bytes(
            other_version[index].read_bytes()[:-128] + shards[index].read_bytes()[-128:])
    shards.delete_shards(*missing)
    assert select_findings(shards.assert_recovers(), "damaged") == stale


def test_duplicate_replaces_a_stale_shard(make_set):
    shards = make_set()
    shards.delete_shards(4, 5)
    shutil.copy(shards[1], shards.directory / "copy")
    shards.make_stale(1, BLOCK_BYTES)
    assert select_findings(shards.assert_decodes(), "damaged", "file") == [shards[1].name]
    shards.repair()
    assert shards.original.items() <= shards.read_files().items()


@pytest.mark.parametrize("lost", [[4, 5], [0, 4]])
def test_stale_shard_without_a_spare_is_never_output(make_set, lost):
    shards = make_set()
    shards.make_stale(1, 3)
    shards.delete_shards(*lost)
    assert "content hash mismatch" in shards.assert_lost()


def test_par2_is_not_mds(ctl, make_set, tmp_path):
    singular_loss = [1, 2, 3, 4, 6] + [7 + exponent for exponent in (1, 2, 3, 6, 7, 9)]
    shards = make_set(code="par2", k=7, m=11, size=5000)
    result = ctl("encode", shards.file, tmp_path / "again", *shards.code_flags)
    assert "not MDS" in result.stderr
    shards.delete_shards(*singular_loss)
    shards.assert_lost()
    shards = make_set("one more row", code="par2", k=7, m=12, size=5000)
    shards.delete_shards(*singular_loss)
    shards.assert_recovers()


@pytest.mark.parametrize("count", [3, 6])
@pytest.mark.parametrize("cause", ["Permission denied", "format version 2"])
def test_unreadable_shards_are_not_reported_lost(ctl, make_set, cause, count):
    shards = make_set()
    prefix = []
    if cause == "Permission denied":  # Injected, because root ignores modes.
        paths = [f"--trace-path={shards[index]}" for index in range(count)]
        prefix = make_strace_prefix(*paths, "-e", "inject=openat:error=EACCES")
    else:
        for index in range(count):
            data = bytearray(shards[index].read_bytes())
            data[-16:-12] = struct.pack("<I", 2)
            data[-12:-8] = struct.pack("<I", google_crc32c.value(bytes(data[-128:-12])))
            shards[index].write_bytes(data)
    for error in shards.assert_all_commands_fail(prefix=prefix):
        assert cause in error and "00000.shard" in error and f"{count} files" in error


def test_unreadable_shard_is_an_erasure(make_set):
    shards = make_set(m=3)
    shards.delete_shards(0)
    shards[0].symlink_to("unmounted")
    shards.make_stale(1, 3)  # Forces the second pass of decode.
    assert select_findings(shards.assert_decodes(), "unreadable", "file") == ["00000.shard"]
    shards.verify(1)


def test_unreadable_sectors_are_damage(ctl, make_set):
    shards = make_set()
    faults = make_strace_prefix("-P", shards[1], "-e", "inject=pread64:error=EIO:when=2+")
    report = ctl.json("decode", shards.directory, shards.output, prefix=faults)
    assert select_findings(report, "damaged") == [1]
    assert shards.output.read_bytes() == shards.content


def inject_read_errors(shards, indexes, error):
    """Fails every read after the first of each thread, so the footers are usually read."""
    paths = [f"--trace-path={shards[index]}" for index in indexes]
    return make_strace_prefix(*paths, "-e", f"inject=pread64:error={error}:when=2+")


@pytest.mark.parametrize("error", ["ENXIO", "ENODEV", "ENOTCONN", "ESTALE", "ETIMEDOUT", "ENOENT"])
def test_read_error_is_an_erasure(make_set, error):
    shards = make_set()
    prefix = inject_read_errors(shards, [1], error)
    assert select_findings(shards.assert_decodes(prefix=prefix), "unreadable") == [1]
    assert select_findings(shards.verify(1, prefix=prefix), "unreadable") == [1]
    shards.delete_shards(0)
    shards.repair(prefix=prefix)
    assert shards.read_files() == shards.original


def test_too_many_read_errors_are_not_a_loss(make_set):
    shards = make_set()
    for error in shards.assert_all_commands_fail(
            prefix=inject_read_errors(shards, [0, 1, 2], "ESTALE")):
        assert "Stale file handle" in error
