"""Sets whose shards are symbolic links, one to each disk."""

import os
import resource
import shutil

import pytest

from cli_shard_set import flip_bit, select_findings

pytest_plugins = ["cli_fixtures"]


def link_to_disks(shards):
    """Moves each shard to its own directory, and returns the new paths."""
    targets = [shards.root / f"disk{index}" / "object" for index in range(shards.k + shards.m)]
    for index, target in enumerate(targets):
        target.parent.mkdir()
        shards[index].rename(target)
        shards[index].symlink_to(f"../disk{index}/object")
    return targets


def assert_only_links(shards):
    assert all(path.is_symlink() for path in shards.directory.iterdir())


@pytest.mark.parametrize("raw", [False, True])
def test_repair_writes_to_the_link_targets(make_set, raw):
    shards = make_set(raw=raw, m=5)
    targets = link_to_disks(shards)
    targets[0].unlink()
    os.truncate(targets[1], 0)
    shards.edit_shard(2, lambda data: data[:-64] if raw else flip_bit(data, 5))
    shards.edit_shard(5, lambda data: data[:-64])
    shards.repair()
    assert_only_links(shards)
    assert shards.read_files() == shards.original
    assert sorted(os.listdir(targets[2].parent)) == ["object", "object.bak"][:1 + raw]


@pytest.mark.parametrize("problem", ["no disk", "no link", "unrelated file", "foreign shard"])
def test_repair_names_a_link_that_it_cannot_write_to(make_set, problem):
    shards = make_set()
    targets = link_to_disks(shards)
    targets[0].unlink()
    if problem == "no disk":
        shutil.rmtree(targets[1].parent)
    elif problem == "no link":
        shards.delete_shards(1)
    elif problem == "unrelated file":
        targets[1].write_text("unrelated")
    else:
        shutil.copy(make_set("other", seed=1)[1], targets[1])
    before = shards.read_files()
    assert "00001.shard" in shards.repair(exit_code=3)["error"]
    assert_only_links(shards)
    assert shards.read_files() == before | {"00000.shard": shards.original["00000.shard"]}
    assert select_findings(shards.verify(1), "missing") == [1]


def test_two_links_to_one_file_are_not_both_repaired(make_set):
    shards = make_set()
    targets = link_to_disks(shards)
    targets[0].unlink()
    shards.delete_shards(1)
    shards[1].symlink_to(targets[0])
    assert "same file" in shards.repair(exit_code=3)["error"]
    assert select_findings(shards.verify(1), "missing") == [1]


def test_forced_raw_repair_keeps_an_intact_shard_with_two_links(make_set):
    shards = make_set(raw=True)
    targets = link_to_disks(shards)
    shards.delete_shards(1)
    shards[1].symlink_to(targets[0])
    assert "same file" in shards.repair("--force", exit_code=3)["error"]
    assert targets[0].read_bytes() == shards.original["00000.shard"]


@pytest.mark.parametrize("raw", [False, True])
def test_repair_writes_more_link_targets_than_the_descriptor_limit(make_set, raw):
    shards = make_set(raw=raw, k=200, m=300, size=20_000)
    for target in link_to_disks(shards)[100:370]:
        target.unlink()
    report = shards.repair(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    assert [shard["index"] for shard in report["written"]] == list(range(100, 370))
    assert_only_links(shards)
    assert shards.read_files() == shards.original


def test_encode_does_not_replace_links(ctl, make_set):
    shards = make_set()
    link_to_disks(shards)
    result = ctl("encode", shards.file, shards.directory, "--data=2", "--parity=1", "--force",
                 exit_code=3)
    assert "00000.shard" in result.stderr and "symbolic link" in result.stderr
    assert_only_links(shards)
    assert shards.read_files() == shards.original
