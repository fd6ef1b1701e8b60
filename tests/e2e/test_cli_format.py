"""Compares the output of encode with an independent implementation of docs/shard-format.md."""

import random

import pytest

from cli_shard_set import make_trailer


@pytest.mark.parametrize("code, k, m, file_bytes, shard_bytes", [
    ("leopard16", 3, 2, 0, 64),
    ("leopard16", 3, 2, 192, 64),
    ("leopard16", 3, 2, 193, 128),
    ("leopard16", 600, 1, 600 * 40000 - 70, 40000),
    ("rs-simd16", 2, 1, 131075, 65538),
    ("par2", 5, 2, 21, 8),
    ("jerasure-rs-van16", 2, 2, 31, 16),
    ("leopard8", 3, 2, 193, 128),
    ("jam16", 3, 3, 7, 4),
    ("isal-cauchy8", 2, 1, 2500001, 1250001),
    ("backblaze8", 4, 2, 3, 1),
])
def test_shard_files_are_as_documented(ctl, tmp_path, code, k, m, file_bytes, shard_bytes):
    content = random.Random(file_bytes).randbytes(file_bytes)
    (tmp_path / "file").write_bytes(content)
    flags = [f"--code={code}", f"--data={k}", f"--parity={m}"]
    ctl("encode", tmp_path / "file", tmp_path / "shards", *flags)
    ctl("encode", tmp_path / "file", tmp_path / "raw", *flags, "--raw")

    names = [f"{index:05}.shard" for index in range(k + m)]
    assert sorted(path.name for path in (tmp_path / "shards").iterdir()) == names
    shards = [(tmp_path / "raw" / name).read_bytes() for name in names]
    assert {len(shard) for shard in shards} == {shard_bytes}
    assert b"".join(shards[:k]) == content.ljust(k * shard_bytes, b"\0")
    for index in {0, k - 1, k, k + m - 1}:
        trailer = make_trailer(shards[index], index, code, shards[:k], m, file_bytes)
        assert (tmp_path / "shards" / names[index]).read_bytes() == shards[index] + trailer


@pytest.mark.parametrize("flags, shard_bytes", [([], 104_864), (["--raw"], 104_858)])
def test_only_jerasure_shard_files_are_padded_to_8_bytes(ctl, tmp_path, flags, shard_bytes):
    (tmp_path / "file").write_bytes(bytes(1 << 20))
    report = ctl.json("encode", tmp_path / "file", tmp_path / "shards", "--code=jerasure-rs-van16",
                      "--data=10", "--parity=4", *flags)
    assert report["set"]["shard_bytes"] == shard_bytes
