"""encode and decode: arguments, overwriting, input changes and resource limits."""

import filecmp
import os
import pty
import random
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from cli_shard_set import pause_at_first_write
from conftest import SANITIZED

pytest_plugins = ["cli_fixtures"]


@pytest.mark.parametrize("inside, directory", [(".", "."), (".", "../shards"),
                                               ("subdirectory", "..")])
def test_force_does_not_replace_the_working_directory(ctl, make_set, inside, directory):
    shards = make_set()
    (shards.directory / "subdirectory").mkdir()
    before = shards.read_files()
    args = ["encode", shards.file, directory, "--data=3", "--parity=1", "--force"]
    message = ctl(*args, cwd=shards.directory / inside, exit_code=3).stderr
    assert "working directory" in message and "from outside" in message
    assert shards.read_files() == before
    shards.delete_shards(*range(6))  # Without old shards, no exchange is needed.
    ctl(*args, cwd=shards.directory / inside)
    shards.assert_decodes()


@pytest.mark.parametrize("name", [
    "shards/00007.shard", "shards/renamed", "link in", "shards/00008.shard"])
def test_the_file_cannot_be_one_of_the_shards(ctl, make_set, name):
    shards = make_set()
    root = shards.root
    shutil.copy(shards.file, shards[7])
    shards[0].rename(shards.directory / "renamed")
    (root / "link in").symlink_to(shards[7])
    shards[8].symlink_to(shards.file)
    before = shards.read_files()
    for args in (["encode", name, "shards", *shards.code_flags], ["decode", "shards", name]):
        assert "is one of the shards" in ctl(*args, "--force", cwd=root, exit_code=3).stderr
    assert shards.read_files() == before


@pytest.mark.parametrize("ending", ["/", "/.", "/more/.."])
def test_decode_rejects_a_directory_name(ctl, make_set, ending):
    shards = make_set()
    result = ctl("decode", shards.directory, f"{shards.output}{ending}", exit_code=3)
    assert "names a directory" in result.stderr
    assert not shards.output.exists()


def test_nothing_is_overwritten_without_force(ctl, make_set):
    shards = make_set()
    shards.output.write_text("existing")
    assert "--force" in ctl("decode", shards.directory, shards.output, exit_code=3).stderr
    assert "--force" in ctl("encode", shards.output, shards.directory, *shards.code_flags,
                            exit_code=3).stderr
    ctl("decode", shards.directory, shards[0], "--force", exit_code=3)
    assert shards.read_files() == shards.original
    shards.delete_shards(0, 1, 2)
    ctl("decode", shards.directory, shards.output, "--force", exit_code=2)
    assert shards.output.read_text() == "existing"


def test_force_replaces_all_shards_and_nothing_else(ctl, make_set):
    shards = make_set()
    shards[0].rename(shards.directory / "renamed")
    shards.edit_shard(1, lambda data: data + bytes(100))
    shards[1].rename(shards.directory / "padded")
    (shards.directory / "archive").write_bytes(shards[2].read_bytes() + b"other content")
    (shards.directory / "subdirectory").mkdir()
    (shards.directory / "input").write_text("new")
    shards.directory.chmod(0o750)
    ctl("encode", shards.directory / "input", f"{shards.directory}/",
        "--data=1", "--parity=1", "--force")
    assert sorted(shards.read_files()) == [
        "00000.shard", "00001.shard", "archive", "input", "subdirectory"]
    assert sorted(os.listdir(shards.root)) == ["file", "shards"]
    assert shards.directory.stat().st_mode & 0o777 == 0o750
    assert ctl("decode", shards.directory, "-").stdout == "new"


def test_standard_output_is_staged_in_tmpdir(ctl, tmp_path):
    (tmp_path / "file").write_text("content")
    ctl("encode", tmp_path / "file", tmp_path / "shards", "--data=2", "--parity=1")
    decode = ("decode", tmp_path / "shards", "-")
    assert ctl(*decode, env={**os.environ, "TMPDIR": ""}).stdout == "content"
    missing = ctl(*decode, env={**os.environ, "TMPDIR": f"{tmp_path}/absent"}, exit_code=3)
    assert "absent" in missing.stderr and not missing.stdout


@pytest.mark.parametrize("file, flags, expected_error", [
    ("file", ["--code=matrix16"], "API"),
    ("file", ["--code=nonesuch"], "nonesuch"),
    ("file", ["--code=isal-cauchy8"], "256"),
    ("absent", [], "No such file"),
    (".", [], "not a regular file"),
])
def test_rejected_encode_creates_no_files(ctl, tmp_path, file, flags, expected_error):
    (tmp_path / "file").write_text("content")
    result = ctl("encode", file, "shards", "--data=250", "--parity=125", *flags,
                 cwd=tmp_path, exit_code=3)
    assert expected_error in result.stderr
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("k, m, is_mds", [(21, 4, True), (22, 4, False), (5, 5, True),
                                          (5, 6, False), (3, 200, True)])
def test_isal_vandermonde_shapes_that_are_not_mds_require_force(ctl, tmp_path, k, m, is_mds):
    (tmp_path / "file").write_bytes(b"content")
    encode = ["encode", tmp_path / "file", tmp_path / "shards", "--code=ISAL-Vandermonde8",
              f"--data={k}", f"--parity={m}"]
    assert ("not MDS" in ctl(*encode, exit_code=0 if is_mds else 3).stderr) != is_mds
    assert (tmp_path / "shards").exists() == is_mds
    assert ctl.json(*encode, "--force")["mds"] == is_mds


@pytest.mark.parametrize("k, m, is_rejected", [
    (12000, 24000, True), (32768, 32768, True), (9000, 65535, True), (11586, 23172, True),
    (11585, 23170, False), (8192, 65535, False), (8193, 8193, False), (32768, 16384, False)])
@pytest.mark.parametrize("flags", [[], ["--raw"]])
def test_par2_shapes_over_the_planning_limit_are_rejected(ctl, tmp_path, k, m, is_rejected, flags):
    # The shape is checked before the input is opened, so no shard is written.
    error = ctl("encode", "absent", "shards", "--code=par2", f"--data={k}", f"--parity={m}", *flags,
                cwd=tmp_path, exit_code=3).stderr
    assert ("planning limit" in error) == ("--code=leopard16" in error) == is_rejected
    assert ("rare" in error) == ("No such file" in error) != is_rejected


@pytest.mark.parametrize("change", ["append", "overwrite", "overwrite and restore mtime", "chmod"])
def test_encode_fails_if_the_content_changes(ctl, make_set, change):
    shards = make_set(size=1000)
    before = shards.file.stat()
    args = [shards.file, shards.directory, "--data=2", "--parity=1", "--force"]
    with pause_at_first_write(ctl, "encode", *args) as process:
        if change == "chmod":
            shards.file.chmod(0o444)
        else:
            with shards.file.open("ab" if change == "append" else "r+b") as file:
                file.write(b"changed")
        if change.endswith("mtime"):
            os.utime(shards.file, ns=(before.st_atime_ns, before.st_mtime_ns))
    if change == "chmod":
        assert process.returncode == 0
        shards.assert_decodes()
    else:
        assert process.returncode == 3 and "changed while it was read" in process.error_output
        assert shards.read_files() == shards.original


def test_progress_shows_only_on_a_terminal(ctl, make_set):
    shards = make_set()
    assert ctl("verify", shards.directory).stderr == ""
    master, slave = pty.openpty()
    with open(master, "rb", buffering=0) as terminal, open(slave, "wb") as stderr:
        subprocess.run(ctl.command("verify", shards.directory), stderr=stderr, check=True)
        assert b"Verifying: " in terminal.read(4096)


@pytest.fixture
def fast_directory(tmp_path):
    """In tmpfs if it has space, because a disk can take a minute to create 65,536 files."""
    has_space = shutil.disk_usage("/dev/shm").free > 2**30
    with tempfile.TemporaryDirectory(dir="/dev/shm" if has_space else tmp_path) as directory:
        yield Path(directory)


def test_65536_shards_in_bounded_memory_and_1024_open_files(start_daemon, fast_directory):
    ctl = start_daemon(tcp=True).ctl  # parityctl uses the most memory over TCP.
    file, shards, output, peak = (
        fast_directory / name for name in ("file", "shards", "out", "peak"))
    file.write_bytes(random.Random(0).randbytes(50_000_000))

    def run_with_limits(*args):
        ctl(*args, prefix=["time", "--format=%M", f"--output={peak}"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024)))
        assert int(peak.read_text()) < 256 * 1024 or SANITIZED

    run_with_limits("encode", file, shards, "--data=32768", "--parity=32768")
    lost = {path: path.read_bytes() for path in sorted(shards.iterdir())[::16]}
    assert len(lost) == 4096
    for path in lost:
        path.unlink()
    run_with_limits("decode", shards, output)
    assert filecmp.cmp(file, output, shallow=False)
    run_with_limits("repair", shards)
    assert all(path.read_bytes() == data for path, data in lost.items())
