"""encode, decode and repair under crashes, full disks and concurrent writers."""

import fcntl
import os
import re
import shutil
import signal

import pytest

from cli_shard_set import ShardSet, make_fault_environment, make_strace_prefix, pause_at_first_write

pytest_plugins = ["cli_fixtures"]


class Scenario:
    """A command that writes, with its initial and expected final state."""

    NAMES = ["encode new", "encode into", "encode force", "decode new", "decode force", "repair",
             "repair link", "repair raw"]

    def __init__(self, name, ctl, directory):
        self.name, self.ctl, self.root = name, ctl, directory / "root"
        self.shards = shards = ShardSet(ctl, self.root, k=1, m=2, size=3000, mode=0o600,
                                        raw=name.endswith("raw"))
        (shards.directory / "notes").write_text("preserved")
        self.args = ["encode", shards.file, shards.directory, *shards.code_flags]
        if name == "encode new":
            shutil.rmtree(shards.directory)
        elif name == "encode into":
            shards.delete_shards(0, 1, 2)
        elif name == "encode force":
            shards.file.write_bytes(shards.content[::-1])
            self.args.append("--force")
        elif name.startswith("decode"):
            self.args = ["decode", shards.directory, shards.output]
            if name == "decode force":
                shards.output.write_text("old")
                self.args.append("--force")
        else:
            shards.delete_shards(0)
            os.truncate(shards[2], 10)
            if name == "repair link":
                shards[2].rename(self.root / "disk.shard")
                shards[2].symlink_to("../disk.shard")
            self.args = ["repair", shards.directory, *shards.raw_flags, "--force"]
        self.backup = shutil.copytree(self.root, directory / "backup", symlinks=True)
        self.before = self.read_state()
        self.log = directory / "writes"
        self.run(WRITE_FAULT_LOG=self.log)
        self.writes = self.log.read_text().split()
        self.after = self.read_state()
        assert self.select_results(self.before) != self.select_results(self.after)
        assert not any(".parityctl-" in name for name in self.after)

    def restore_initial_state(self):
        shutil.rmtree(self.root)
        shutil.copytree(self.backup, self.root, symlinks=True)

    def run(self, fault="", call_number=0, exit_code=0, prefix=(), **environment):
        self.restore_initial_state()
        return self.ctl(*self.args, env=make_fault_environment(fault, call_number, **environment),
                        prefix=prefix, exit_code=exit_code)

    def read_state(self):
        return {str(path.relative_to(self.root)): path.is_file() and path.read_bytes()
                for path in self.root.rglob("*")}

    def select_results(self, state):
        return {name: data for name, data in state.items()
                if ".parityctl-" not in name and not name.endswith("notes")}

    def assert_no_data_lost(self):
        current, before, after = map(self.select_results,
                                     (self.read_state(), self.before, self.after))
        if self.name.startswith(("encode into", "repair")):
            assert before.keys() <= current.keys()
            assert all(data in (before.get(name), after[name]) for name, data in current.items())
            if self.name == "encode into" and current not in (before, after):
                self.shards.verify(1)
        else:
            assert current in (before, after)

    def assert_private(self):
        """The source has mode 600, so every output must be private too."""
        for path in self.root.rglob("*"):
            is_preexisting = path.name == "notes" or path.is_file() and path.read_bytes() == b"old"
            assert is_preexisting or path.stat().st_mode & 0o077 == 0, path

    def assert_rerun_succeeds(self):
        self.ctl(*self.args)
        assert self.read_state() == self.after


@pytest.fixture(scope="module", params=Scenario.NAMES)
def scenario(request, daemon, tmp_path_factory):
    return Scenario(request.param, daemon.ctl, tmp_path_factory.mktemp("scenario"))


def test_every_write_is_counted(scenario):
    trace = scenario.log.with_name("trace")
    changes = (
        "mkdir|mkdirat|rename|renameat2?|unlink|unlinkat|rmdir|link|linkat|symlink|creat|"
        "p?writev?|pwrite64|f?truncate|fallocate|fsync|fdatasync|syncfs|f?ch(mod|own)(at)?"
    )
    scenario.run(prefix=make_strace_prefix("-y", "-z", "-o", trace))
    traced_calls = [line for line in trace.read_text().splitlines() if str(scenario.root) in line
                    and re.match(rf"\d+ +(({changes})\(|openat\(.*O_CREAT)", line)]
    assert len(scenario.writes) >= len(traced_calls) >= 5


def test_killed_at_every_write(scenario):
    for call_number in range(1, len(scenario.writes) + 1):
        scenario.run("kill", call_number, exit_code=-signal.SIGKILL)
        scenario.assert_private()
        scenario.assert_no_data_lost()
        scenario.assert_rerun_succeeds()


def test_disk_fills_at_every_write(scenario):
    for call_number in range(1, len(scenario.writes) + 1):
        result = scenario.run("full", call_number, exit_code=None)
        if result.returncode == 0:  # Only cleanup remained.
            results = scenario.select_results(scenario.read_state())
            assert results == scenario.select_results(scenario.after)
            remaining_calls = set(scenario.writes[call_number - 1:])
            assert not {"pwrite", "fsync", "rename", "renameat2"} & remaining_calls
            continue
        assert result.returncode == 3 and "No space left" in result.stderr, result
        scenario.assert_no_data_lost()
        scenario.assert_rerun_succeeds()


@pytest.mark.parametrize("fault, call, expected_error", [
    ("fail", "pwrite", "No space left"), ("fail", "fsync", "cannot sync"),
    ("term", "pwrite", "interrupted")])
def test_early_failure_changes_nothing(scenario, fault, call, expected_error):
    assert expected_error in scenario.run(fault, 1, exit_code=3, WRITE_FAULT_CALL=call).stderr
    assert scenario.read_state() == scenario.before


@pytest.mark.parametrize("name", ["encode new", "decode new"])
def test_only_an_unfinished_result_is_accepted_without_force(ctl, tmp_path, name):
    scenario = Scenario(name, ctl, tmp_path)
    assert "--force" in ctl(*scenario.args, exit_code=3).stderr
    scenario.run("kill", scenario.writes.count("fsync"), exit_code=-signal.SIGKILL,
                 WRITE_FAULT_CALL="fsync")
    (scenario.shards.file if name == "encode new" else scenario.shards.output).write_text("other")
    before = scenario.select_results(scenario.read_state())
    assert "--force" in ctl(*scenario.args, exit_code=3).stderr
    assert scenario.select_results(scenario.read_state()) == before


def test_force_preserves_the_staging_directory_of_a_subdirectory(ctl, tmp_path):
    outer = ShardSet(ctl, tmp_path, k=2, m=1, size=1000)
    inner = ["encode", outer.file, outer.directory / "inner", *outer.code_flags, "--force"]
    ctl(*inner)
    notes = outer.directory / "inner" / "notes"
    notes.write_text("preserved")
    # The second rename would move the notes back, after the exchange.
    ctl(*inner, env=make_fault_environment("kill", 2, WRITE_FAULT_CALL="renameat2"),
        exit_code=-signal.SIGKILL)
    assert not notes.exists()
    ctl("encode", outer.file, outer.directory, *outer.code_flags, "--force")
    ctl(*inner)
    assert notes.read_text() == "preserved"


@pytest.mark.parametrize("name", ["encode new", "encode into", "encode force", "repair"])
def test_second_writer_is_excluded_by_a_file_lock(ctl, tmp_path, name):
    scenario = Scenario(name, ctl, tmp_path)
    scenario.restore_initial_state()
    with pause_at_first_write(ctl, *scenario.args) as first:
        # As on NFS, where only the lock of a regular file is visible to other hosts.
        lock_paths = list(scenario.root.rglob(".parityctl-lock"))
        assert lock_paths
        for path in lock_paths:
            with path.open("r+b") as lock_file, pytest.raises(BlockingIOError):
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert "locked by another" in ctl(*scenario.args, exit_code=3).stderr
    assert first.returncode == 0 and scenario.read_state() == scenario.after


def test_each_of_many_shards_is_synced(ctl, make_set):
    shards = make_set(k=10, m=290, size=1000, code="rs-simd16")
    shards.delete_shards(*range(290))
    trace = shards.root / "trace"
    # As on FUSE, syncfs succeeds without effect. The limit makes parityctl reopen most files.
    prefix = ["prlimit", "--nofile=200", *make_strace_prefix(
        "-y", "-o", trace, "-e", "trace=fsync,syncfs", "-e", "inject=syncfs:retval=0")]
    for args, count in ((["repair", shards.directory], 290),
                        (["encode", shards.file, shards.root / "new", *shards.code_flags], 300)):
        ctl(*args, prefix=prefix)
        assert len(set(re.findall(r"fsync\(.*/(\d+)\.shard", trace.read_text()))) == count
