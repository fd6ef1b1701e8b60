#!/usr/bin/env python3
"""Measures the tables of docs/performance.md on this host, and prints them as Markdown."""

import argparse
import contextlib
import functools
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from runner import KIB, MIB, DaemonOptions, Report, Runner, Shape, StepError

FEW_SHARDS = Shape("leopard16", 10, 4, MIB)
MANY_SHARDS = Shape("leopard16", 1000, 100, 64 * KIB)
LOW_RATE = Shape("leopard16", 4096, 12288, 32 * KIB)
LARGE_SHAPES = [
    FEW_SHARDS,
    Shape("leopard16", 200, 56, 256 * KIB),
    MANY_SHARDS,
    Shape("rs-simd16", 334, 666, 32 * KIB),
    LOW_RATE,
    Shape("leopard16", 32768, 4096, 16 * KIB),
    Shape("par2", 1000, 100, MIB),
    Shape("par2", 4096, 512, 128 * KIB),
]
BATCH_SHAPES = {
    Shape("leopard16", 256, 256, 512): " (Celestia)",
    Shape("rs-simd16", 334, 666, 1206): " (Walrus)",
    Shape("rs-simd16", 342, 681, 12): " (JAM)",
    Shape("isal-cauchy8", 4, 2, 4 * KIB): " (Ceph)",
    Shape("leopard16", 23, 7, 512): "",
}
# Do not tune for these: they show the speed between the shapes above.
UNTUNED_SHAPES = [
    Shape("backblaze8", 5, 3, 7_340_033),
    Shape("isal-cauchy8", 19, 5, 611_953),
    Shape("backblaze8", 141, 37, 50_021),
    Shape("jerasure-rs-van16", 59, 11, 200_008),
    Shape("rs-simd16", 713, 291, 21_002),
    Shape("leopard16", 2311, 771, 12_352),
    Shape("par2", 419, 53, 300_004),
    Shape("isal-cauchy8", 9, 3, 1531),
    Shape("leopard16", 83, 45, 2368),
    Shape("rs-simd16", 1201, 397, 86),
]

OPS = ("encode", "reconstruct")
DEFAULT_DAEMON = DaemonOptions()
FOUR_CORES = DaemonOptions(core_count=4)
ONE_CALL = ("--blocking", "--depth=1")

# A cell is computed only if its row is selected.
Cell = Callable[[], str]


def format_number(value: float) -> str:
    return f"{value:.{2 if value < 1 else 1 if value < 100 else 0}f}"


def make_batch_flag(shape: Shape, max_stripe_count: int = 65536) -> str:
    return f"--batch={max(1, min(max_stripe_count, 32 * MIB // shape.stripe_bytes))}"


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


class Tables:
    """Each print_ method prints one section. A failed measurement is shown as "failed"."""

    def __init__(self, runner: Runner, row_pattern: str) -> None:
        self.runner = runner
        self.row_pattern = row_pattern
        self.error_count = 0

    def evaluate(self, cell: Cell) -> str:
        try:
            return cell()
        except StepError as error:
            self.error_count += 1
            print(f"error: {error}", file=sys.stderr, flush=True)
            return "failed"

    def add_header(self, *names: str, with_peers: bool = True) -> None:
        names += tuple(self.runner.peers) if with_peers else ()
        print_cells(*names)
        print_cells(*["---"] * len(names))

    def add_row(self, label: str, *cells: Cell) -> None:
        if re.search(self.row_pattern, label):
            print_cells(label, *map(self.evaluate, cells))

    def make_cell(self, shape: Shape, *flags: str, ops: Sequence[str] = OPS,
                  daemon: DaemonOptions = DEFAULT_DAEMON, transport: str = "shm",
                  get_value: Callable[[Report], float] = lambda report: report["source_gb_per_s"],
                  ) -> Cell:
        def measure(op: str) -> str:
            report = self.runner.run_bench(daemon, shape, op, transport, flags)
            return format_number(get_value(report))

        return lambda: " / ".join(self.evaluate(functools.partial(measure, op)) for op in ops)

    def make_peer_cells(self, shape: Shape, *flags: str, ops: Sequence[str] = OPS,
                        convert: Callable[[float], float] = float) -> list[Cell]:
        """`convert` maps GB/s to the unit of the row. No peer implements par2."""
        def measure(peer: str) -> str:
            if shape.code == "par2":
                return ""
            report = self.runner.run_peer(self.runner.peers[peer], shape, tuple(ops), flags)
            return " / ".join(format_number(convert(report[op])) for op in ops if op in report)

        return [functools.partial(measure, peer) for peer in self.runner.peers]

    def make_bus_cell(self, shape: Shape, transfers: Sequence[tuple[int, int]] = ()) -> Cell:
        """The source GB/s that the bus allows for each (uploaded, downloaded) shard count."""
        def get_limit(uploads: int, downloads: int) -> str:
            rates, overlap = self.runner.bus_rates, min(uploads, downloads)
            if not rates:
                return ""
            return format_number(shape.k / (overlap / rates["duplex"]
                                            + (uploads - overlap) / rates["upload"]
                                            + (downloads - overlap) / rates["download"]))

        counts = transfers or [(shape.k, shape.m), (shape.k, min(shape.k, shape.m))]
        return lambda: " / ".join(filter(None, (get_limit(*pair) for pair in counts)))

    def print_host(self) -> None:
        def describe_bus() -> str:
            return ("{device}: {upload:.1f} GB/s up, {download:.1f} down, {duplex:.1f} each way"
                    .format(**self.runner.measure_bus()))

        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        print(f"CPU: {model[1] if model else 'unknown'}, {self.runner.core_count} cores.",
              f"Bus of {self.evaluate(describe_bus)}.",
              "Cells are GB/s of source data, encode / reconstruct.", flush=True)

    def print_large_stripes(self) -> None:
        baselines = [DaemonOptions(4, is_baseline=True)] if self.runner.baseline else []
        self.add_header("Shape", "4 cores, caller's CRCs", "8 cores, full check",
                        *("Baseline, 4 cores" for _ in baselines), "Bus limit")
        for shape in LARGE_SHAPES:
            self.add_row(str(shape), self.make_cell(shape, "--caller-crcs", daemon=FOUR_CORES),
                         self.make_cell(shape, daemon=DaemonOptions(core_count=8)),
                         *(self.make_cell(shape, daemon=daemon) for daemon in baselines),
                         self.make_bus_cell(shape), *self.make_peer_cells(shape))

    def print_batches(self) -> None:
        print("A third value is reconstruction with a new erasure pattern for each stripe.\n")
        self.add_header("Batches of", "parityd", "Bus limit")
        for shape, system in BATCH_SHAPES.items():
            def measure(shape: Shape = shape) -> str:
                per_stripe = self.make_cell(shape, make_batch_flag(shape, 256),
                                            "--erasures=per-stripe", ops=["reconstruct"])
                return f"{self.make_cell(shape, make_batch_flag(shape))()} / {per_stripe()}"

            self.add_row(f"{shape}{system}", measure, self.make_bus_cell(shape),
                         *self.make_peer_cells(shape, ops=["encode", "reconstruct-batch",
                                                           "reconstruct"]))

    def print_blocking_calls(self) -> None:
        self.add_header("One call at a time", "parityd", "Bus limit")
        for shape in (MANY_SHARDS, LOW_RATE, FEW_SHARDS):
            self.add_row(str(shape), self.make_cell(shape, *ONE_CALL), self.make_bus_cell(shape),
                         *self.make_peer_cells(shape, "--blocking"))
        minio = Shape("backblaze8", 12, 4, 87_382)
        self.add_row(f"{minio} (MinIO), µs a call; peers on 1 core",
                     self.make_cell(minio, *ONE_CALL,
                                    get_value=lambda report: report["latency_p50_us"]),
                     str,
                     *self.make_peer_cells(minio, "--threads=1",
                                           convert=lambda rate: minio.source_bytes / rate / 1e3))

    def print_transports(self) -> None:
        def get_client_cost(report: Report) -> float:
            return float(report["client_cpu_s_per_gb"])

        def get_daemon_cost(report: Report) -> float:
            return float(report["server_cpu_s_per_gb"])

        self.add_header(str(MANY_SHARDS), "GB/s", "Client CPU-s/GB", "Daemon CPU-s/GB",
                        with_peers=False)
        for label, transport, daemon in [("Shared memory", "shm", DEFAULT_DAEMON),
                                         ("Heap buffers, Unix socket", "heap", DEFAULT_DAEMON),
                                         ("Heap buffers, 4 cores", "heap", FOUR_CORES),
                                         ("Loopback TCP", "grpc", DEFAULT_DAEMON)]:
            make = functools.partial(self.make_cell, MANY_SHARDS, daemon=daemon,
                                     transport=transport)
            self.add_row(label, make(), make(get_value=get_client_cost),
                         make(get_value=get_daemon_cost))
        rates = self.make_peer_cells(MANY_SHARDS)
        costs = self.make_peer_cells(MANY_SHARDS,
                                     convert=lambda rate: self.runner.core_count / rate)
        for peer, rate_cell, cost_cell in zip(self.runner.peers, rates, costs):
            self.add_row(f"{peer}, in process", rate_cell, cost_cell, str)

    def print_locate_and_progressive(self) -> None:
        self.add_header("Operation", "parityd", "Bus limit")
        for shape in (MANY_SHARDS, Shape("leopard16", 10000, 1000, 64 * KIB)):
            for corruption, text in [("bit", "1 flipped bit"), ("shard", "1 corrupt shard"),
                                     ("max", f"{(shape.m - 1) // 2} corrupt shards")]:
                has_peers = shape == MANY_SHARDS and corruption == "shard"
                self.add_row(f"Locate, {shape}, {text}",
                             self.make_cell(shape, f"--corruption={corruption}", ops=["locate"]),
                             self.make_bus_cell(shape, [(shape.k + shape.m, 0)]),
                             *(self.make_peer_cells(shape, ops=["locate"]) if has_peers
                               else [str] * len(self.runner.peers)))
        for shape in (MANY_SHARDS, FEW_SHARDS):
            self.add_row(f"Progressive encode, {shape}",
                         self.make_cell(shape, ops=["progressive"]),
                         self.make_bus_cell(shape, [(shape.k, shape.m)]),
                         *[str] * len(self.runner.peers))

    def print_cpu_device(self) -> None:
        def measure_arithmetic() -> str:
            command = (self.runner.find_program("cpu_bench"),)
            report = self.runner.run_peer(command, MANY_SHARDS, OPS, ("--threads=1",))
            return " / ".join(format_number(report[op]) for op in OPS)

        self.add_header("Devices", "parityd")
        for devices, shape in [("auto", MANY_SHARDS), ("auto,cpu", MANY_SHARDS),
                               ("auto,cpu", FEW_SHARDS), ("cpu", MANY_SHARDS)]:
            self.add_row(f"`--devices={devices}`, {shape}",
                         self.make_cell(shape, daemon=DaemonOptions(devices=devices)),
                         *self.make_peer_cells(shape))
        self.add_row(f"CPU arithmetic on 1 core, unchecked, {MANY_SHARDS}", measure_arithmetic,
                     *self.make_peer_cells(MANY_SHARDS, "--threads=1"))
        shape = Shape("leopard16", 200, 50, 16 * KIB)
        self.add_row(f"`--devices=cpu` on 1 core, {shape}",
                     self.make_cell(shape, daemon=DaemonOptions(1, "cpu")),
                     *self.make_peer_cells(shape, "--threads=1"))

    def print_untuned_shapes(self) -> None:
        self.add_header("Shape", "parityd", "Bus limit")
        for shape in UNTUNED_SHAPES:
            is_batch = shape.stripe_bytes < MIB
            self.add_row(f"{shape}{', batches' if is_batch else ''}",
                         self.make_cell(shape, *([make_batch_flag(shape)] if is_batch else [])),
                         self.make_bus_cell(shape),
                         *self.make_peer_cells(
                             shape, ops=["encode", "reconstruct-batch"] if is_batch else OPS))

    def print_files(self) -> None:
        def time_command(*command: str | Path) -> str:
            start = time.monotonic()
            self.runner.run(*command)
            return f"{time.monotonic() - start:.2f}"

        def measure(directory: str) -> str:
            source, copy, shards = (Path(directory, name) for name in ("source", "copy", "shards"))
            with source.open("wb") as file:
                file.writelines([os.urandom(8 * MIB + 1)] * 512)
                file.truncate(4 << 30)
            ctl = (self.runner.find_program("parityctl"),
                   f"--server={self.runner.get_daemon(DEFAULT_DAEMON).unix_address}")
            times = [time_command("cp", source, copy)]
            copy.unlink()
            times.append(time_command(*ctl, "encode", source, shards, "--data=10", "--parity=4"))
            for index in (0, 2, 4, 6):
                (shards / f"{index:05}.shard").unlink()
            times.append(time_command(*ctl, "decode", shards, copy))
            self.runner.run("cmp", source, copy)
            times += [time_command(*ctl, command, shards) for command in ("repair", "verify")]
            return " | ".join(times)

        self.add_header("4 GiB file, seconds", "`cp`", "`encode`", "`decode`", "`repair`",
                        "`verify`", with_peers=False)
        with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
            self.add_row("leopard16 10+4", functools.partial(measure, directory))


SECTIONS = {
    "large": Tables.print_large_stripes,
    "batches": Tables.print_batches,
    "blocking": Tables.print_blocking_calls,
    "transports": Tables.print_transports,
    "locate": Tables.print_locate_and_progressive,
    "cpu": Tables.print_cpu_device,
    "untuned": Tables.print_untuned_shapes,
    "files": Tables.print_files,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", nargs="+", default=["build/release/bin"], metavar="DIRECTORY",
                        help="directories to search for programs, in order")
    parser.add_argument("--baseline", type=Path, metavar="DIRECTORY",
                        help="parityd and parityctl of another build, for a column of `large`")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND",
                        help="a column for a program with the interface of codec_benchmark.h")
    parser.add_argument("--no-default-peers", action="store_true", help="omit klauspost and ISA-L")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="sections")
    parser.add_argument("--rows", default="", metavar="REGEX", help="only the rows that match")
    parser.add_argument("--seconds", type=float, default=1, help="duration of each measurement")
    parser.add_argument("--timeout", type=float, default=60, help="seconds allowed for each step")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    search_path = os.pathsep.join(arguments.bin)
    peers = dict(peer.split("=", 1) for peer in arguments.peer)
    if not arguments.no_default_peers:
        peers |= {"klauspost Cheetah": "klauspost --codec=cheetah",
                  "klauspost leopard16": "klauspost --codec=leopard16", "ISA-L": "isal_bench"}
    commands = {name: (shutil.which(program, path=search_path) or program, *flags)
                for name, (program, *flags) in zip(peers, map(shlex.split, peers.values()))}
    with contextlib.closing(Runner(search_path, arguments.baseline, commands, arguments.seconds,
                                   arguments.timeout)) as runner:
        tables = Tables(runner, arguments.rows)
        tables.print_host()
        for name in arguments.only:
            print(f"\n## {name}\n", flush=True)
            start = time.monotonic()
            SECTIONS[name](tables)
            print(f"\nMeasured in {time.monotonic() - start:.0f} s on:",
                  "; ".join(sorted(runner.sources)), flush=True)
            runner.sources.clear()
    return 1 if tables.error_count else 0


if __name__ == "__main__":
    sys.exit(main())
