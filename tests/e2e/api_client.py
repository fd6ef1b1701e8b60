"""A stock gRPC client generated from parityd.proto alone, and helpers that build test stripes.

Shards are passed as {index: bytes}, or as a list of (index, bytes) where an index may repeat.
"""

import functools
import itertools
import mmap
import os
import queue
import random
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from conftest import ROOT, TIMEOUT_SECONDS

MIB = 1 << 20
Status = grpc.StatusCode

# The daemon's minimum memory settings, which leave 80 MiB for reservations.
MIN_MEMORY_FLAGS = ("--memory=256MiB", "--device-memory=256MiB")

# The shard_bytes_multiple of each named code.
CODES = {"leopard16": 64, "rs-simd16": 2, "par2": 4, "jerasure-rs-van16": 2,
         "isal-cauchy8": 1, "backblaze8": 1, "liberasurecode-rs-vand16": 2, "jerasure-rs-van8": 1,
         "isal-vandermonde8": 1, "leopard8": 64, "polkadot16": 2, "jam16": 2}
MDS_CODES = [name for name in CODES if name not in ("par2", "isal-vandermonde8")]
LOCATE_CODES = [*MDS_CODES, "isal-vandermonde8"]


def supports_shape(name, k, m):
    """For up to 128 shards. Excludes the shapes at which isal-vandermonde8 is not MDS."""
    return {"polkadot16": k.bit_count() == 1,
            "jam16": (k - 1).bit_length() <= (m - 1).bit_length(),
            "isal-vandermonde8": min(k, m) <= 3 or max(k, m) <= (21 if min(k, m) == 4 else 5),
            }.get(name, True)


def list_codes(k, m):
    return [name for name in CODES if supports_shape(name, k, m)]


def choose_shape(name, k, m):
    """Returns (k, m), with a smaller k if the code requires one."""
    return next((count, m) for count in range(k, 0, -1) if supports_shape(name, count, m))


@functools.cache
def load_descriptors():
    """parityd.proto as a FileDescriptorSet, from $PARITYD_DESCRIPTORS or else from protoc."""
    with tempfile.TemporaryDirectory() as directory:
        path = os.environ.get("PARITYD_DESCRIPTORS")
        if not path:
            path = f"{directory}/parityd.pb"
            subprocess.run(["protoc", f"--descriptor_set_out={path}", "parityd/v1/parityd.proto"],
                           cwd=ROOT / "proto", check=True)
        return descriptor_pb2.FileDescriptorSet.FromString(Path(path).read_bytes())


@functools.cache
def _load_pool():
    pool = descriptor_pool.DescriptorPool()
    for file in load_descriptors().file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


@functools.cache
def get_message_class(name):
    descriptor = _load_pool().FindMessageTypeByName(f"parityd.v1.{name}")
    return message_factory.GetMessageClass(descriptor)


def serialize_message(name, fields):
    return get_message_class(name)(**fields).SerializeToString()


class Api:
    """Each method of the .proto is an attribute that takes its requests as dicts, or as bytes."""

    def __init__(self, address, stock_limits=False, options=()):
        options = [("grpc.enable_http_proxy", 0), ("grpc.default_authority", "localhost"),
                   ("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1), *options]
        if not stock_limits:
            options.append(("grpc.max_receive_message_length", -1))
        self.address = address
        self.channel = grpc.insecure_channel(address, options)
        for service in _load_pool().FindFileByName(
                "parityd/v1/parityd.proto").services_by_name.values():
            for method in service.methods:
                setattr(self, method.name, self._bind(service, method))

    def _bind(self, service, method):
        def serialize_request(request):
            is_raw = isinstance(request, bytes)
            return request if is_raw else serialize_message(method.input_type.name, request)

        is_stream = method.name.endswith(("Stream", "Progressive"))
        stub = (self.channel.stream_stream if is_stream else self.channel.unary_unary)(
            f"/{service.full_name}/{method.name}", request_serializer=serialize_request,
            response_deserializer=get_message_class(method.output_type.name).FromString)

        def call(request=b"", timeout=TIMEOUT_SECONDS):
            return stub(iter(request) if is_stream else request, timeout=timeout)

        call.stub = stub
        return call

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    @functools.cached_property
    def devices(self):
        """The devices in use, without those on standby."""
        return [device for device in self.ListDevices().devices
                if device.in_use and device.state != "standby"]

    def check_device(self, reply):
        names = {device.name for device in self.devices}
        assert set(reply.device.split(", ")) <= names, (reply.device, names)

    def get_shards(self, reply):
        """Returns the shards of `reply`, after checking that it names only devices in use."""
        self.check_device(reply)
        return unpack_shards(reply)

    def encode(self, code, data):
        parity = self.get_shards(self.Encode(make_request(code, data)))
        k = code["data_shards"]
        assert list(parity) == list(range(k, k + code["parity_shards"])), list(parity)
        return parity

    def make_stripe(self, code, size, seed=0):
        """Returns seeded random data shards and their parity."""
        data = make_shards(code["data_shards"], size, seed)
        return data | self.encode(code, data)

    def reconstruct(self, code, given, wanted):
        reply = self.Reconstruct(make_request(code, given, wanted=wanted))
        assert [shard.index for shard in reply.shards] == list(wanted), wanted
        return unpack_shards(reply) if set(wanted) <= set(given) else self.get_shards(reply)

    def check_reconstruct(self, code, stripe, given, wanted):
        """Asserts that the shards `given` of `stripe` reconstruct its shards `wanted`."""
        outputs = self.reconstruct(code, select_shards(stripe, given), wanted)
        assert outputs == select_shards(stripe, wanted)

    def check_health(self, service=""):
        """Returns the grpc.health.v1 status: 1 is SERVING and 2 is NOT_SERVING."""
        check = self.channel.unary_unary("/grpc.health.v1.Health/Check")
        return check(encode_field(1, service.encode()), timeout=TIMEOUT_SECONDS)[1]

    def connect_region_socket(self):
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.settimeout(TIMEOUT_SECONDS)
        suffix = self.ListCodes().limits.shared_memory_socket
        connection.connect(self.address.removeprefix("unix:") + suffix)
        return connection


class Region:
    """Requests a shared region. Has `token` and `memory` if `status` is OK, else `message`."""

    def __init__(self, api, size):
        self.socket = api.connect_region_socket()
        self.socket.send(size.to_bytes(8, "little"))
        reply, self.files, _, _ = socket.recv_fds(self.socket, 1024, 1)
        self.status = get_status(reply[0])
        if self.status == Status.OK:
            self.token = reply[1:]
            self.memory = mmap.mmap(self.files[0], size)
        else:
            self.message = reply[1:].decode()

    def write(self, offset, data):
        self.memory[offset:offset + len(data)] = data

    def read(self, offset, size):
        return self.memory[offset:offset + size]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        for file in self.files:
            self.memory.close()
            os.close(file)


def get_status(number):
    return next(status for status in Status if status.value[0] == number)


def encode_field(field, payload):
    """Encodes one length-delimited field in the wire format."""
    head, size = [field << 3 | 2], len(payload)
    while size >= 128:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + payload


def make_code(name, k, m, **fields):
    return {"name": name, "data_shards": k, "parity_shards": m, **fields}


def make_matrix_code(name, rows):
    return make_code(name, len(rows[0]), len(rows), matrix=[entry for row in rows for entry in row])


def pack_shards(shards):
    pairs = shards.items() if isinstance(shards, dict) else shards
    return [{"index": index, "data": data} for index, data in pairs]


def make_request(code, shards, **fields):
    return {"code": code, "shards": pack_shards(shards), **fields}


def unpack_shards(reply):
    shards = {shard.index: shard.data for shard in reply.shards}
    assert len(shards) == len(reply.shards), "an index is repeated"
    return shards


def join_pieces(messages):
    shards = {}
    for message in messages:
        for piece in message.shards:
            shards[piece.index] = shards.get(piece.index, b"") + piece.data
    return shards


def make_tiles(code, shards, width, **fields):
    """Returns the stream messages that carry `shards` in tiles of `width` bytes."""
    size = len(next(iter(shards.values())))
    return [{"tile": make_request(code, {i: s[start:start + width] for i, s in shards.items()},
                                  **fields),
             "shard_bytes": 0 if start else size} for start in range(0, size, width)]


def make_shards(count, size, seed=0):
    block = random.Random(seed).randbytes(count * size)
    return {index: block[index * size:(index + 1) * size] for index in range(count)}


def select_shards(shards, indexes):
    return {index: shards[index] for index in indexes}


def drop_shards(shards, indexes):
    lost = set(indexes)
    return {index: data for index, data in shards.items() if index not in lost}


def flip_bits(shards, columns):
    """Returns `shards` with one bit flipped at each {index: byte offset} of `columns`."""
    shards = dict(shards)
    for index, offset in columns.items():
        data = shards[index]
        shards[index] = data[:offset] + bytes([data[offset] ^ 0x10]) + data[offset + 1:]
    return shards


def xor_bytes(a, b):
    return (numpy.frombuffer(a, "u1") ^ numpy.frombuffer(b, "u1")).tobytes()


def multiply_matrix(bits, rows, data):
    """Returns the parity for a matrix over GF(2^8) or GF(2^16), by shift and add."""
    polynomial, symbol = {8: (0x11D, "u1"), 16: (0x1100B, "<u2")}[bits]
    sums = [0] * len(rows)
    for j, shard in data.items():
        term = numpy.frombuffer(shard, symbol).astype("u4")
        for bit in range(bits):
            sums = [total ^ term * (row[j] >> bit & 1) for total, row in zip(sums, rows)]
            term = (term << 1) ^ (term >> (bits - 1)) * numpy.uint32(polynomial)
    return {len(data) + i: total.astype(symbol).tobytes() for i, total in enumerate(sums)}


@contextmanager
def open_stream(method, messages=()):
    """Starts a streaming call with `messages`. Yields a queue for more (None closes the request
    side) and the call, which is cancelled on exit."""
    requests = queue.Queue()
    call = method(itertools.chain(messages, iter(requests.get, None)))
    try:
        yield requests, call
    finally:
        call.cancel()
        requests.put(None)


@contextmanager
def raises_status(status, *substrings):
    """Expects a call to fail with `status` and a message that contains all `substrings`."""
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    error = caught.value
    assert error.code() == status, error
    assert all(text in error.details() for text in substrings), (substrings, error.details())


def raises_invalid(*substrings):
    return raises_status(Status.INVALID_ARGUMENT, *substrings)
