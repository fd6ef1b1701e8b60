"""TLS, socket permissions, and confidentiality of shard bytes."""

import base64
import os
import shutil
import socket
import stat
import subprocess
from pathlib import Path

import grpc
import pytest

from api_client import (Api, Status, drop_shards, flip_bits, make_code, make_request, make_shards,
                        raises_status)
from conftest import TIMEOUT_SECONDS, Daemon, Parityctl, wait_until
from ops_support import MIN_MEMORY, run_parityd


class Identity:
    """A key and a certificate for 127.0.0.1, signed by `issuer` or self-signed."""

    def __init__(self, directory, name, issuer=None):
        self.cert, self.key = directory / f"{name}.crt", directory / f"{name}.key"
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
             "-nodes", "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1",
             "-out", self.cert, "-keyout", self.key,
             *(["-CA", issuer.cert, "-CAkey", issuer.key] if issuer else [])],
            check=True, capture_output=True)

    def get_flags(self):
        return f"--tls-cert={self.cert}", f"--tls-key={self.key}"


def can_call(address, trusted=None, identity=None):
    """Whether a call succeeds on a new connection."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if trusted:
        key_pair = [identity.key.read_bytes(), identity.cert.read_bytes()] if identity else []
        credentials = grpc.ssl_channel_credentials(trusted.cert.read_bytes(), *key_pair)
        channel = grpc.secure_channel(address, credentials, options)
    else:
        channel = grpc.insecure_channel(address, options)
    with channel:
        call = channel.unary_unary("/parityd.v1.InfoService/ListCodes")
        return call.future(b"", timeout=TIMEOUT_SECONDS).code() == Status.OK


@pytest.fixture
def authority(tmp_path):
    return Identity(tmp_path, "authority")


@pytest.fixture
def server(tmp_path, authority):
    return Identity(tmp_path, "server", authority)


def start_tcp_daemon(*flags):
    daemon = Daemon(MIN_MEMORY, *flags, tcp=True)
    wait_until(lambda: "listening on" in daemon.read_log() or daemon.process.poll() is not None)
    return daemon


def test_tls_serves_only_tls(tmp_path, authority, server):
    with start_tcp_daemon(*server.get_flags()) as daemon:
        assert can_call(daemon.address, authority)
        assert not can_call(daemon.address)
        assert not can_call(daemon.address, Identity(tmp_path, "other"))


@pytest.mark.parametrize("flags", [[], ["--memory=1GiB"], ["--max-connections=1"]])
def test_mutual_tls_applies_to_every_connection_class(tmp_path, authority, server, flags):
    with Daemon(*(flags or [MIN_MEMORY]), *server.get_flags(), f"--tls-client-ca={authority.cert}",
                tcp=True) as daemon:
        wait_until(lambda: "listening on" in daemon.read_log())
        with socket.create_connection(daemon.address.split(":")):
            assert can_call(daemon.address, authority, Identity(tmp_path, "node", authority))
            assert not can_call(daemon.address, authority, Identity(tmp_path, "untrusted"))
            assert not can_call(daemon.address, authority)
            assert not can_call(daemon.address)


def test_unix_socket_does_not_use_tls(start_daemon, server):
    assert can_call(start_daemon(MIN_MEMORY, *server.get_flags(), "--listen=127.0.0.1:0").address)


def test_renewal_loads_only_complete_matching_files(tmp_path, authority, server):
    second = Identity(tmp_path, "second")
    renewed, node = Identity(tmp_path, "renewed", second), Identity(tmp_path, "node", authority)
    clients = Path(shutil.copy(authority.cert, tmp_path / "clients.crt"))
    with start_tcp_daemon(*server.get_flags(), f"--tls-client-ca={clients}") as daemon:
        def assert_still_serving(message):
            wait_until(lambda: message in daemon.read_log())
            assert can_call(daemon.address, authority, node)

        server.cert.write_bytes(renewed.cert.read_bytes()[:300])
        assert_still_serving("does not contain complete PEM certificates")
        shutil.copy(renewed.cert, server.cert)
        assert_still_serving("is not the key of")
        server.key.unlink()
        assert_still_serving("cannot read")
        shutil.copy(renewed.key, server.key)
        wait_until(lambda: can_call(daemon.address, second, node))

        shutil.copy(second.cert, clients)
        wait_until(lambda: can_call(daemon.address, second, renewed))
        assert not can_call(daemon.address, second, node)
        assert daemon.stop() == 0


def get_startup_error(*flags):
    result = run_parityd(MIN_MEMORY, *flags)
    assert result.returncode == 1, result
    return result.stderr


@pytest.mark.parametrize("cert, key, clients, expected", [
    ("absent", "server.key", "authority.crt", "absent: No such file"),
    ("server.key", "server.key", "authority.crt", "server.key does not contain complete PEM"),
    ("server.crt", "server.crt", "authority.crt", "server.crt does not contain a complete"),
    ("server.crt", "authority.key", "authority.crt", "authority.key is not the key of"),
    ("server.crt", "server.key", "empty", "empty does not contain complete PEM"),
])
def test_invalid_tls_file_is_named(tmp_path, server, cert, key, clients, expected):
    (tmp_path / "empty").touch()
    assert expected in get_startup_error(
        "--devices=cpu", "--listen=127.0.0.1:0", f"--tls-cert={tmp_path / cert}",
        f"--tls-key={tmp_path / key}", f"--tls-client-ca={tmp_path / clients}")


def test_one_crlf_file_may_contain_key_and_chain(tmp_path, authority, server):
    both = tmp_path / "both.pem"
    pem = b"".join(file.read_bytes() for file in (server.key, server.cert, authority.cert))
    both.write_bytes(pem.replace(b"\n", b"\r\n"))
    with start_tcp_daemon(f"--tls-cert={both}", f"--tls-key={both}") as daemon:
        assert can_call(daemon.address, authority)


def test_non_loopback_address_requires_client_authentication(authority, server):
    # Devices are checked after addresses and before listening, so neither of these ever listens.
    flags = ["--devices=none", "--listen=0.0.0.0:0", *server.get_flags()]
    assert "--tls-client-ca" in get_startup_error(*flags)
    assert "--devices" in get_startup_error(*flags, f"--tls-client-ca={authority.cert}")


def test_sockets_are_private_under_any_umask(start_daemon):
    before = os.umask(0)
    try:
        path = start_daemon(MIN_MEMORY).address.removeprefix("unix:")
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(os.stat(path + suffix).st_mode) for suffix in ("", ".shm", ".lock")]
    assert modes == [0o600] * 3


def test_logs_and_errors_contain_no_shard_bytes(start_daemon):
    daemon, secret = start_daemon(MIN_MEMORY, "--log-level=debug"), b"SECRETSHARD!"
    code = make_code("backblaze8", 3, 2)
    data = {index: secret * 24 + tail for index, tail in make_shards(3, 12).items()}
    messages = []
    with Api(daemon.address) as api:
        stripe = data | api.encode(code, data)
        for status, method, message in [
            (Status.DATA_LOSS, api.Reconstruct,
             make_request(code, drop_shards(flip_bits(stripe, {1: 299}), [0]), wanted=[0])),
            (Status.INVALID_ARGUMENT, api.Encode, make_request(code, data | {2: secret})),
            (Status.INVALID_ARGUMENT, api.Encode, b"\x0a\xff" + data[0]),
            (Status.DATA_LOSS, api.Encode, {"code": code, "shards": [
                {"index": index, "data": shard, "crc32c": 1} for index, shard in data.items()]}),
        ]:
            with raises_status(status) as caught:
                method(message)
            messages.append(caught.value.details())
    messages.append(Parityctl(daemon.address)("stats").stdout)
    assert daemon.stop() == 0
    text = "".join([daemon.read_log(), *messages])
    assert "listening on" in text
    forms = [secret.decode(), secret.hex(), secret.hex(" "), base64.b64encode(secret).decode()]
    assert not [form for form in forms if form.lower() in text.lower()]
