"""The file commands when the connection to the daemon fails or corrupts data."""

import grpc
import pytest

from api_client import get_message_class
from cli_shard_set import ShardSet, pause_at_first_write, read_directory
from conftest import Parityctl

pytest_plugins = ["cli_fixtures"]


@pytest.mark.parametrize("command, flags, header", [
    ("verify", [], None), ("verify", ["--priority=Background"], "background"),
    ("decode", ["--priority=background"], "background"),
    ("repair", [], "background"), ("repair", ["--priority=foreground"], None)])
def test_priority_reaches_the_daemon(ctl, proxy, tmp_path, command, flags, header):
    shards = ShardSet(ctl, tmp_path, size=1000)
    shards.delete_shards(0)
    output = [shards.output] if command == "decode" else []
    proxy.ctl(command, shards.directory, *output, *flags, exit_code=int(command == "verify"))
    assert proxy.priorities == {header}


@pytest.mark.parametrize("code", ["leopard16", "par2"])
@pytest.mark.parametrize("status", ["DATA_LOSS", "FAILED_PRECONDITION", "ABORTED"])
def test_transport_error_is_not_a_loss(make_set, proxy, code, status):
    shards = make_set(size=1000, code=code)
    shards.delete_shards(0)
    proxy.answers["Reconstruct"] = lambda _: grpc.StatusCode[status]
    assert all(status in error for error in shards.assert_all_commands_fail(proxy.ctl))


@pytest.mark.parametrize("raw", [False, True])
def test_crc_error_during_locate_is_not_shard_corruption(make_set, proxy, raw):
    def corrupt_crc(fetch):
        reply = get_message_class("LocateResponse").FromString(fetch())
        reply.shards[0].crc32c ^= 1
        return reply.SerializeToString()

    shards = make_set(size=1000, raw=raw)
    (shards.flip_bit if raw else shards.make_stale)(1, 0)
    before = shards.read_files()
    proxy.answers["Locate"] = corrupt_crc
    for command in ("verify", "repair"):
        assert "CRC" in proxy.ctl(command, shards.directory, *shards.raw_flags, exit_code=3).stderr
    assert shards.read_files() == before


def test_shared_memory_is_checked_in_full(ctl, start_proxy, tmp_path_factory):
    root = tmp_path_factory.mktemp("s")
    suffix = ctl.json("codes")["limits"]["shared_memory_socket"]
    (root / f"s{suffix}").symlink_to(ctl.address.removeprefix("unix:") + suffix)
    proxy = start_proxy(address=f"unix:{root}/s")

    def corrupt_crc(fetch):
        reply = get_message_class("EncodeResponse").FromString(fetch())
        if reply.shared_crc32c:
            reply.shared_crc32c[-1] ^= 1
        return reply.SerializeToString()

    proxy.answers["Encode"] = corrupt_crc
    shards = ShardSet(ctl, root, size=1000)
    result = proxy.ctl("encode", shards.file, root / "again", *shards.code_flags)
    [note] = result.stderr.splitlines()
    assert "shard 5" in note and "without shared memory" in note
    assert read_directory(root / "again") == shards.original


@pytest.mark.parametrize("command, restarted", [
    ("encode", True), ("decode", True), ("repair", True), ("encode", False)])
def test_daemon_exit_invalidates_shared_memory(start_daemon, tmp_path, command, restarted):
    first = start_daemon()
    ctl = Parityctl(first.address)
    shards = ShardSet(ctl, tmp_path, k=1, m=1, size=20_000_000)
    shards.delete_shards(0)
    args = {"encode": [shards.file, shards.directory, *shards.code_flags, "--force"],
            "decode": [shards.directory, shards.output], "repair": [shards.directory]}[command]
    before = shards.read_files()
    with pause_at_first_write(ctl, command, *args) as paused:
        first.process.kill()
        first.process.wait()
        if restarted:
            start_daemon(f"--listen={first.address}")
    notes = paused.error_output
    assert "restarting without shared memory" in notes
    if not restarted:
        assert paused.returncode == 3 and "cannot reach the daemon" in notes.splitlines()[-1]
        assert shards.read_files() == before
    elif command == "decode":
        assert paused.returncode == 0 and shards.output.read_bytes() == shards.content
    else:
        assert paused.returncode == 0 and shards.read_files() == shards.original
