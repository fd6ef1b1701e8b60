"""Helpers for the tests of parityctl's file commands."""

import hashlib
import os
import random
import signal
import struct
import subprocess
from contextlib import contextmanager

import google_crc32c

from conftest import BIN, TIMEOUT_SECONDS

BLOCK_BYTES = 65536


def compute_sha256(data):
    return hashlib.sha256(data).digest()


def make_trailer(shard, index, code, data_shards, m, file_bytes):
    """An independent implementation of docs/shard-format.md."""
    k = len(data_shards)
    block_bytes = BLOCK_BYTES
    while block_bytes * (k + m) > 2**25:
        block_bytes //= 2
    blocks = [slice(start, start + block_bytes) for start in range(0, len(shard), block_bytes)]
    columns = [compute_sha256(b"".join(compute_sha256(data[block]) for data in data_shards))
               for block in blocks]
    content_hash = compute_sha256(b"".join(columns) + struct.pack("<Q", file_bytes))
    identity = struct.pack(
        "<32s32sQQIII", content_hash, code.encode(), file_bytes, len(shard), k, m, block_bytes)
    footer = identity + struct.pack("<I16sI", index, compute_sha256(identity)[:16], 1)
    checksums = b"".join(struct.pack("<I", google_crc32c.value(shard[block])) for block in blocks)
    return checksums + footer + struct.pack("<I8s", google_crc32c.value(footer), b"PRTYSHRD")


class ShardSet:
    """A random file and its shards, under the directory `root`."""

    def __init__(self, ctl, root, k=4, m=2, size=1_000_000, code="leopard16", raw=False, seed=0,
                 mode=0o644):
        root.mkdir(exist_ok=True)
        self.ctl, self.root, self.k, self.m, self.code = ctl, root, k, m, code
        self.file, self.directory, self.output = root / "file", root / "shards", root / "output"
        self.content = random.Random(seed).randbytes(size)
        self.file.write_bytes(self.content)
        self.file.chmod(mode)
        self.code_flags = [f"--data={k}", f"--parity={m}", f"--code={code}"]
        self.raw_flags = [*self.code_flags, "--raw"] if raw else []
        flags = self.raw_flags or self.code_flags
        self.metadata = ctl.json("encode", self.file, self.directory, *flags)["set"]
        self.original = self.read_files()

    def __getitem__(self, index):
        return self.directory / f"{index:05}.shard"

    def read_files(self):
        return read_directory(self.directory)

    def delete_shards(self, *indexes):
        for index in indexes:
            self[index].unlink()

    def edit_shard(self, index, transform):
        self[index].write_bytes(transform(self[index].read_bytes()))

    def flip_bit(self, index, offset):
        self.edit_shard(index, lambda data: flip_bit(data, offset))

    def make_stale(self, index, offset):
        """Changes a payload and its block checksums, and keeps the current footer."""
        size = self.metadata["shard_bytes"]
        data = [self.original[self[i].name][:size] for i in range(self.k)]
        payload = flip_bit(self[index].read_bytes()[:size], offset)
        self[index].write_bytes(
            payload + make_trailer(payload, index, self.code, data, self.m, len(self.content)))

    def verify(self, exit_code, **options):
        return self.ctl.json("verify", self.directory, *self.raw_flags, exit_code=exit_code,
                             **options)

    def repair(self, *flags, **options):
        return self.ctl.json("repair", self.directory, *self.raw_flags, *flags, **options)

    def assert_decodes(self, **options):
        report = self.ctl.json("decode", self.directory, self.output, "--force", **options)
        assert self.output.read_bytes() == self.content
        return report

    def assert_recovers(self):
        report = self.verify(1)
        self.assert_decodes()
        self.repair()
        assert self.read_files() == self.original
        assert self.verify(0)["findings"] == []
        return report

    def assert_lost(self):
        before = self.read_files()
        message = self.ctl("decode", self.directory, self.output, exit_code=2).stderr
        assert sorted(os.listdir(self.root)) == ["file", "shards"]
        assert self.verify(2)["state"] == self.repair(exit_code=2)["state"] == "lost"
        assert self.read_files() == before
        return message

    def assert_all_commands_fail(self, ctl=None, **options):
        """Asserts exit code 3 without side effects, and returns the three error messages."""
        before = self.read_files()
        errors = [(ctl or self.ctl).json(name, self.directory, *rest, exit_code=3,
                                         **options)["error"]
                  for name, *rest in (["verify"], ["repair"], ["decode", self.output])]
        assert self.read_files() == before and not self.output.exists()
        return errors


def flip_bit(data, offset):
    changed = bytearray(data)
    changed[offset] ^= 0x10
    return bytes(changed)


def read_directory(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


def select_findings(report, kind, key="index"):
    return [finding[key] for finding in report["findings"] if finding["kind"] == kind]


def make_strace_prefix(*flags):
    """LeakSanitizer cannot run under strace."""
    options = "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0"
    return ["strace", "-f", "-o", os.devnull, "-E", options, *flags]


def make_fault_environment(fault="", call_number=0, **variables):
    """Injects `fault` into one file system call; see tests/cli/write_faults.cc."""
    return {**os.environ, "LD_PRELOAD": BIN / "libwrite_faults.so", "WRITE_FAULT": fault,
            "WRITE_FAULT_AT": str(call_number),
            "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0", **variables}


@contextmanager
def pause_at_first_write(ctl, *args):
    """Stops parityctl before its first pwrite. After the block, the process has `error_output`."""
    environment = make_fault_environment("stop", 1, WRITE_FAULT_CALL="pwrite")
    with subprocess.Popen(ctl.command(*args), env=environment, stdout=subprocess.DEVNULL,
                          stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
        process.error_output = process.communicate(timeout=TIMEOUT_SECONDS)[1]
