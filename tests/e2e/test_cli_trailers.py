"""Shards whose payloads are intact and whose trailers are damaged."""

import pytest

from cli_shard_set import BLOCK_BYTES, flip_bit, select_findings

pytest_plugins = ["cli_fixtures"]

# At 10+4 and 1,000,000 bytes, a trailer is 2 block checksums and the 128-byte footer.
DAMAGE_WITH_RECOVERABLE_FOOTER = {
    "cut 1 byte": lambda data: data[:-1],
    "cut the magic": lambda data: data[:-8],
    "flip a bit in the magic": lambda data: flip_bit(data, -3),
    "flip a bit in the index": lambda data: flip_bit(data, -36),
    "flip a bit in the content hash": lambda data: flip_bit(data, -128),
    "flip a bit in a block checksum": lambda data: flip_bit(data, -129),
    "append a newline": lambda data: data + b"\n",
    "append text": lambda data: data + b"text" * 1000,
    "pad to 512 bytes": lambda data: data + bytes(-len(data) % 512),
    "prepend a header": lambda data: b"header" + data,
}
DAMAGE_WITHOUT_FOOTER = {
    "cut half of the footer": lambda data: data[:-64],
    "cut the trailer": lambda data: data[:-136],
    "zero the trailer": lambda data: data[:-136] + bytes(136),
}
DAMAGE = DAMAGE_WITH_RECOVERABLE_FOOTER | DAMAGE_WITHOUT_FOOTER


@pytest.fixture
def shards(make_set):
    return make_set(k=10, m=4)


@pytest.mark.parametrize("damage", DAMAGE)
def test_more_than_m_damaged_trailers(shards, damage):
    indexes = [0, 3, 4, 9, 12]
    for index in indexes:
        shards.edit_shard(index, DAMAGE[damage])
    assert select_findings(shards.assert_recovers(), "damaged") == indexes


@pytest.mark.parametrize("damage", DAMAGE)
def test_every_trailer_is_damaged(shards, damage):
    indexes = range(1 if damage in DAMAGE_WITHOUT_FOOTER else 0, 14)
    for index in indexes:
        shards.edit_shard(index, DAMAGE[damage])
    assert select_findings(shards.assert_recovers(), "damaged") == list(indexes)


@pytest.mark.parametrize("missing", [[], [5, 6, 7, 8]])
@pytest.mark.parametrize("naming", ["arbitrary", "rotated"])
def test_index_is_found_without_a_footer_or_a_correct_name(shards, naming, missing):
    indexes = [0, 3, 4, 9, 12][:2 if missing else 5]
    shards.delete_shards(*indexes, *missing)
    for index, other in zip(indexes, indexes[1:] + indexes[:1]):
        name = shards[other].name if naming == "rotated" else f"disk{other}"
        (shards.directory / name).write_bytes(shards.original[shards[index].name][:-64])
    shards.assert_decodes()
    shards.repair()
    assert set(shards.original.values()) <= set(shards.read_files().values())
    shards.verify(0)


def test_one_renamed_shard_among_many_without_footers(shards):
    shards.delete_shards(1, 2, 3, 4)
    for index in range(5, 14):
        shards.edit_shard(index, DAMAGE["cut the trailer"])
    shards[9].rename(shards.directory / "renamed")
    shards.assert_decodes()


def test_corrupt_payload_without_checksums_is_detected(make_set):
    shards = make_set()
    for index in range(3):
        shards.edit_shard(index, lambda data: data[:shards.metadata["shard_bytes"]])
    shards.delete_shards(4)
    shards.flip_bit(2, BLOCK_BYTES)
    shards.assert_decodes()
    shards.delete_shards(5)
    shards.output.unlink()
    assert "needs 3 more shards" in shards.assert_lost()


def test_repair_preserves_a_file_that_contains_a_shard(shards):
    archive = shards.directory / "archive"
    content = shards[0].read_bytes() + shards[1].read_bytes()
    archive.write_bytes(content)
    shards.delete_shards(0, 1)
    shards.repair()
    assert shards.read_files() == {**shards.original, "archive": content}


def test_footer_inside_a_payload_is_not_used(ctl, make_set, tmp_path):
    inner, outer = make_set(k=1, m=1, size=1000), tmp_path / "outer"
    ctl("encode", inner[0], outer, "--data=1", "--parity=1")
    for path in outer.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    ctl("decode", outer, inner.output)
    assert inner.output.read_bytes() == inner[0].read_bytes()
