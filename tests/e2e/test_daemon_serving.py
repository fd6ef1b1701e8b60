"""Listening, the standard services, and shutdown."""

import os
import queue
import re
import signal
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2

from api_client import (CODES, MDS_CODES, Api, Region, Status, encode_field, join_pieces,
                        load_descriptors, make_code, make_shards, make_tiles, raises_status)
from conftest import BIN, TIMEOUT_SECONDS, Parityctl, find_free_tcp_address, wait_until

pytest_plugins = ["api_fixtures"]

MIN_MEMORY = "--memory=256MiB"
SERVING, NOT_SERVING = 1, 2


@pytest.fixture
def directory():
    """A temporary directory whose path is short enough for a socket."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def get_startup_error(*flags, devices="cpu"):
    """Returns the stderr of a daemon that must fail to start."""
    result = subprocess.run([BIN / "parityd", f"--devices={devices}", MIN_MEMORY, *flags],
                            capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 1, result
    return result.stderr


def can_encode(address):
    with Api(address) as api:
        return api.encode(make_code("backblaze8", 1, 1), {0: b"copy"}) == {1: b"copy"}


def test_standard_health(api):
    for service in ("", "parityd.v1.CoderService", "parityd.v1.InfoService", "liveness",
                    "readiness"):
        assert api.check_health(service) == SERVING
    with raises_status(Status.NOT_FOUND):
        api.check_health("parityd.v1.Other")
    health = api.GetHealth()
    assert health.serving and health.version and api.devices[0].name in health.summary
    assert health.on_gpu == any(device.type == "gpu" for device in api.devices)


def test_reflection_serves_the_proto_file(api):
    reflect = api.channel.stream_stream(
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
    list_services, file_with_symbol = encode_field(7, b"*"), encode_field(
        4, b"parityd.v1.CoderService")
    services, file = reflect(iter([list_services, file_with_symbol]), timeout=TIMEOUT_SECONDS)
    for name in (b"parityd.v1.CoderService", b"parityd.v1.InfoService", b"grpc.health.v1.Health"):
        assert name in services
    # The descriptor ends the reply, and begins with the file's name.
    served = descriptor_pb2.FileDescriptorProto.FromString(
        file[file.index(encode_field(1, b"parityd/v1/parityd.proto")):])

    def get_outline(proto):
        return ([(m.name, [(f.name, f.number, f.type) for f in m.field])
                 for m in proto.message_type],
                [(s.name, [(m.name, m.input_type) for m in s.method]) for s in proto.service])

    assert get_outline(served) == get_outline(load_descriptors().file[-1])


def test_list_codes(api):
    codes = api.ListCodes().codes
    assert {code.name: code.shard_bytes_multiple for code in codes} == CODES | {
        "matrix8": 1, "matrix16": 2}
    assert {code.name for code in codes if code.mds} == set(MDS_CODES)
    assert all(code.name.endswith("8") == (code.symbol_bits == 8) for code in codes)
    assert all(code.matches and code.limits for code in codes)


def test_listen_may_repeat(start_daemon, directory):
    daemon = start_daemon(MIN_MEMORY, f"--listen=unix:{directory}/second", "--listen=127.0.0.1:0")
    wait_until(lambda: "listening on" in daemon.read_log())
    tcp_address = re.search(r"127\.0\.0\.1:[1-9]\d*", daemon.read_log())[0]
    assert all(map(can_encode, [daemon.address, f"unix:{directory}/second", tcp_address]))


def test_tcp_only_daemon_offers_no_regions(start_daemon):
    with Api(start_daemon(MIN_MEMORY, tcp=True).address) as api:
        assert api.ListCodes().limits.shared_memory_socket == ""


@pytest.mark.parametrize("tcp", [False, True])
def test_address_in_use_is_an_error(start_daemon, tcp):
    daemon = start_daemon(MIN_MEMORY, tcp=tcp)
    assert "already in use" in get_startup_error(f"--listen={daemon.address}")
    assert can_encode(daemon.address)


def test_duplicate_address_is_an_error(directory):
    for address in (f"unix:{directory}/socket", find_free_tcp_address()):
        assert f"cannot listen on {address}" in get_startup_error(*[f"--listen={address}"] * 2)


def test_foreign_socket_or_file_is_not_removed(directory):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(f"{directory}/socket")
        other.listen()
        assert "already in use" in get_startup_error(f"--listen=unix:{directory}/socket")
    assert (directory / "socket").is_socket()
    (directory / "file").write_text("kept")
    assert "not a socket" in get_startup_error(f"--listen=unix:{directory}/file")
    assert (directory / "file").read_text() == "kept"


def test_stale_sockets_are_replaced(start_daemon, directory):
    address = f"unix:{directory}/socket"
    killed = start_daemon(MIN_MEMORY, f"--listen={address}").process
    killed.kill()
    killed.wait()
    assert (directory / "socket").is_socket()
    start_daemon(MIN_MEMORY, f"--listen={address}")
    assert can_encode(address)
    with Api(address) as api, Region(api, 1) as region:
        assert region.status == Status.OK


@pytest.mark.parametrize("name", ["caf\xe9 cr\xe8me", "50% #1?"])
def test_special_characters_in_socket_paths(start_daemon, directory, name):
    start_daemon(MIN_MEMORY, f"--listen=unix:{directory}/{name}")
    assert Parityctl(f"unix:{directory}/{name}")("health").stdout
    (directory / "link").symlink_to(name)
    assert can_encode(f"unix:{directory}/link")


@pytest.mark.parametrize("flags, mode", [([], 0o600), (["--socket-mode=660"], 0o660)])
def test_sockets_have_their_mode_and_are_removed_on_exit(start_daemon, directory, flags, mode):
    daemon = start_daemon(MIN_MEMORY, f"--listen=unix:{directory}/socket", *flags)
    wait_until(lambda: "listening on" in daemon.read_log())
    sockets = [path for path in directory.iterdir() if path.is_socket()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in sockets] == [mode, mode]
    assert daemon.stop() == 0
    assert not any(map(os.path.exists, sockets))


@pytest.mark.parametrize("address, substring", [
    ("7316", "HOST:PORT"), (":0", "HOST:PORT"), ("127.0.0.1:65536", "HOST:PORT"),
    ("unix:", "path is missing"), ("unix:{}/no/directory", "/no/directory"),
    ("unix:{}/" + "x" * 120, "too long"),
], ids=range(6))
def test_bad_addresses(directory, address, substring):
    # Unless the address is in the test's directory, an invalid --devices prevents listening.
    devices = "cpu" if "{}" in address else "none"
    assert substring in get_startup_error(f"--listen={address.format(directory)}", devices=devices)


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_non_loopback_address_requires_insecure(address):
    # Devices are checked after addresses and before listening, so neither of these ever listens.
    assert "--insecure" in get_startup_error(f"--listen={address}", devices="none")
    assert "--devices" in get_startup_error(f"--listen={address}", "--insecure", devices="none")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_finishes_calls_in_flight_and_rejects_new_ones(start_daemon, stop):
    daemon, requests = start_daemon(MIN_MEMORY), queue.Queue()
    code, data = make_code("leopard16", 4, 2), make_shards(4, 128)
    first, second = make_tiles(code, data, 64)
    with Api(daemon.address) as api:
        parity = api.encode(code, data)
        requests.put(first)
        replies = api.EncodeStream(iter(requests.get, None))
        received = [next(replies)]

        def is_rejecting():
            return api.ChooseShards.stub.future({"code": code}).code() == Status.UNAVAILABLE

        daemon.process.send_signal(stop)
        wait_until(is_rejecting)
        assert api.check_health() == NOT_SERVING and not api.GetHealth().serving
        requests.put(second)
        requests.put(None)
        assert join_pieces(reply.tile for reply in [*received, *replies]) == parity
    assert daemon.process.wait(TIMEOUT_SECONDS) == 0, daemon.read_log()


def test_drain_delay_serves_calls_but_reports_not_ready(start_daemon):
    daemon = start_daemon(MIN_MEMORY, "--drain-delay=10m")
    daemon.process.terminate()
    with Api(daemon.address) as api:
        wait_until(lambda: api.check_health("readiness") == NOT_SERVING)
        wait_until(lambda: api.check_health() == NOT_SERVING)
        assert api.check_health("liveness") == SERVING
    assert can_encode(daemon.address)


def test_expired_connection_finishes_its_calls_in_flight(start_daemon):
    daemon, requests = start_daemon(MIN_MEMORY, "--max-connection-age=1s", tcp=True), queue.Queue()
    code, data = make_code("leopard16", 4, 2), make_shards(4, 128)
    first, second = make_tiles(code, data, 64)
    with Api(daemon.address) as api:
        requests.put(first)
        replies = api.EncodeStream(iter(requests.get, None))
        received, states = [next(replies)], []
        api.channel.subscribe(states.append)
        wait_until(lambda: grpc.ChannelConnectivity.IDLE in states)
        api.channel.unsubscribe(states.append)
        requests.put(second)
        requests.put(None)
        assert join_pieces(reply.tile for reply in [*received, *replies]) == api.encode(code, data)
