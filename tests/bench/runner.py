"""Starts the daemons and benchmark programs of run_table.py, and caches their reports."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Report = dict[str, Any]
KIB = 1 << 10
MIB = 1 << 20


class StepError(Exception):
    """A program failed or timed out."""


@dataclass(frozen=True)
class Shape:
    code: str
    k: int
    m: int
    shard_bytes: int

    @property
    def source_bytes(self) -> int:
        return self.k * self.shard_bytes

    @property
    def stripe_bytes(self) -> int:
        return (self.k + self.m) * self.shard_bytes

    @property
    def flags(self) -> list[str]:
        return [f"--data={self.k}", f"--parity={self.m}", f"--shard-size={self.shard_bytes}"]

    def __str__(self) -> str:
        size = next(f"{self.shard_bytes // unit:,} {name}"
                    for unit, name in ((MIB, "MiB"), (KIB, "KiB"), (1, "B"))
                    if self.shard_bytes % unit == 0)
        return f"{self.code} {self.k}+{self.m} × {size}"


@dataclass(frozen=True)
class DaemonOptions:
    core_count: int | None = None  # Shared by the daemon and its client. None means all cores.
    devices: str = "auto"
    is_baseline: bool = False


class Daemon:
    """A parityd process on a Unix socket and a loopback port."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        self.directory = tempfile.TemporaryDirectory(prefix="parityd-")
        self.unix_address = f"unix:{self.directory.name}/socket"
        log = Path(self.directory.name, "log")
        with log.open("w") as file:
            self.process = subprocess.Popen([*command, f"--listen={self.unix_address}",
                                             "--listen=127.0.0.1:0", "--log-format=text"],
                                            stderr=file)
        deadline = time.monotonic() + timeout
        while not (match := re.search(r"listening on.*(127\.0\.0\.1:\d+)\D", log.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                error = StepError(f"{shlex.join(command)} did not start: {log.read_text()}")
                self.close()
                raise error
            time.sleep(0.02)
        self.tcp_address = match[1]

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.directory.cleanup()


class Runner:
    """Daemons start on first use and stay running, because each start takes seconds."""

    def __init__(self, search_path: str, baseline: Path | None, peers: dict[str, tuple[str, ...]],
                 seconds: float, timeout: float) -> None:
        self.search_path = search_path
        self.baseline = baseline
        self.peers = peers
        self.seconds = seconds
        self.timeout = timeout
        self.cores = sorted(os.sched_getaffinity(0))
        self.core_count = len(self.cores)
        self.bus_rates: Report = {}
        self.sources: set[str] = set()  # The devices and libraries that the reports have named.
        self._daemons: dict[DaemonOptions, Daemon] = {}
        self._results: dict[tuple[str, ...], Report | StepError] = {}

    def close(self) -> None:
        for daemon in self._daemons.values():
            daemon.close()

    def find_program(self, name: str, is_baseline: bool = False) -> str:
        path = str(self.baseline) if is_baseline else self.search_path
        if program := shutil.which(name, path=path):
            return program
        raise StepError(f"{name} not found in {path}")

    def run(self, *command: str | Path) -> str:
        """Returns the command's standard output."""
        try:
            return subprocess.run(command, capture_output=True, check=True, text=True,
                                  timeout=self.timeout).stdout
        except subprocess.CalledProcessError as error:
            raise StepError(f"{error} {error.stderr.strip()[-500:]}") from error
        except (subprocess.TimeoutExpired, OSError) as error:
            raise StepError(str(error)) from error

    def get_report(self, *command: str) -> Report:
        """Runs a command that prints JSON, unless its report or error is cached."""
        if command not in self._results:
            try:
                self._results[command] = json.loads(self.run(*command))
            except (StepError, json.JSONDecodeError) as error:
                self._results[command] = StepError(str(error))
        result = self._results[command]
        if isinstance(result, StepError):
            raise result
        self.sources.update(result[key] for key in ("device", "library") if result.get(key))
        return result

    def make_command(self, name: str, options: DaemonOptions) -> list[str]:
        cores = ",".join(map(str, self.cores[:options.core_count]))
        return ["taskset", "-c", cores, self.find_program(name, options.is_baseline)]

    def get_daemon(self, options: DaemonOptions) -> Daemon:
        if options in self._daemons and self._daemons[options].process.poll() is not None:
            self._daemons.pop(options).close()
        if options not in self._daemons:
            command = [*self.make_command("parityd", options), f"--devices={options.devices}"]
            self._daemons[options] = Daemon(command, self.timeout)
        return self._daemons[options]

    def measure_bus(self) -> Report:
        self.bus_rates = self.get_report(self.find_program("bus_bench"))
        return self.bus_rates

    def run_bench(self, options: DaemonOptions, shape: Shape, op: str, transport: str,
                  flags: Sequence[str]) -> Report:
        daemon = self.get_daemon(options)
        address = daemon.tcp_address if transport == "grpc" else daemon.unix_address
        return self.get_report(*self.make_command("parityctl", options), "bench", "--json",
                               f"--server={address}", f"--seconds={self.seconds}", f"--op={op}",
                               f"--transport={transport}", f"--code={shape.code}", *shape.flags,
                               *flags)

    def run_peer(self, command: Sequence[str], shape: Shape, ops: Sequence[str],
                 flags: Sequence[str]) -> Report:
        has_threads = any(flag.startswith("--threads") for flag in flags)
        # A peer times several variants, and an in-process call needs no warm-up.
        return self.get_report(*command, *shape.flags, f"--ops={','.join(ops)}",
                               f"--seconds={self.seconds / 4}", *flags,
                               *([] if has_threads else [f"--threads={self.core_count}"]))
