"""No output is more accessible than its source. test_cli_crashes.py covers staged files."""

import os
import stat
import struct

import pytest

from cli_shard_set import make_strace_prefix

pytest_plugins = ["cli_fixtures"]

ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="changes the owner of files")


@pytest.fixture(autouse=True)
def set_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def get_modes(*paths):
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


def make_acl(group_bits):
    """user::rwx, user:4242:r, group::GROUP_BITS, mask::r, other::---, as the kernel stores it."""
    entries = [(0x01, 7, -1), (0x02, 4, 4242), (0x04, group_bits, -1), (0x10, 4, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("mode, shard_mode, directory_mode", [
    (0o600, 0o600, 0o700), (0o400, 0o400, 0o700), (0o640, 0o640, 0o750), (0o4777, 0o644, 0o755)])
def test_outputs_have_the_mode_of_the_source(make_set, raw, mode, shard_mode, directory_mode):
    shards = make_set(raw=raw, mode=mode, m=3, size=1000)
    assert get_modes(shards.directory) == {directory_mode}
    assert get_modes(*shards.directory.iterdir()) == {shard_mode}
    shards.delete_shards(0)
    shards.repair()
    assert get_modes(*shards.directory.iterdir()) == {shard_mode}
    if not raw:
        shards.assert_decodes()
        assert get_modes(shards.output) == {shard_mode}


@pytest.mark.parametrize("source_mode, replaced_mode", [(0o600, 0o644), (0o644, 0o600)])
def test_replacing_takes_the_stricter_mode(ctl, make_set, source_mode, replaced_mode):
    shards = make_set(mode=source_mode, size=1000)
    shards.output.write_text("old")
    shards.output.chmod(replaced_mode)
    shards.assert_decodes()
    shards.flip_bit(1, 0)
    shards[1].chmod(replaced_mode)
    shards.repair()
    assert get_modes(shards.output, shards[1]) == {0o600}
    for path in shards.directory.iterdir():
        path.chmod(replaced_mode)
    ctl("encode", shards.file, shards.directory, "--data=6", "--parity=2", "--force")
    assert get_modes(*shards.directory.iterdir()) == {0o600}


@requires_root
def test_group_and_owner_are_preserved(ctl, make_set):
    shards = make_set(mode=0o640, size=1000)
    os.chown(shards.file, 4242, 4343)
    ctl("encode", shards.file, shards.root / "new", *shards.code_flags)
    assert {path.stat().st_gid for path in (shards.root / "new").iterdir()} == {4343}
    shards.delete_shards(0)
    for path in shards.directory.iterdir():
        os.chown(path, 4242, 4343)
    shards.repair()
    assert get_modes(shards[0]) == {0o640}
    assert (shards[0].stat().st_uid, shards[0].stat().st_gid) == (4242, 4343)
    # Without membership in the group, its access is dropped.
    shards.assert_decodes(prefix=make_strace_prefix("-e", "inject=fchown:error=EPERM"))
    assert get_modes(shards.output) == {0o600}


def test_acls_grant_no_additional_access(ctl, make_set):
    shards = make_set(mode=0o640, size=1000)
    try:
        os.setxattr(shards.root, DEFAULT_ACL, make_acl(group_bits=4))
    except OSError:
        pytest.skip("the file system has no ACLs")
    shards.assert_decodes()
    assert get_modes(shards.output) == {0o640} and ACCESS_ACL not in os.listxattr(shards.output)

    # The mode's group bits now show the mask, although the group has no access.
    os.setxattr(shards.file, ACCESS_ACL, make_acl(group_bits=0))
    ctl("encode", shards.file, shards.root / "new", *shards.code_flags)
    acl = os.getxattr(shards.root / "new" / "00000.shard", ACCESS_ACL)
    assert acl[12:] == make_acl(group_bits=0)[12:]  # All but the owner's entry.
