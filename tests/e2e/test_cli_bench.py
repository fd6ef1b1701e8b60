"""`parityctl bench` runs and reports, at any speed."""

import pytest

SHORT_RUN = ["bench", "--seconds=0.05", "--data=4", "--parity=5", "--shard-size=64"]


@pytest.mark.parametrize("transport", ["grpc", "shm", "heap"])
@pytest.mark.parametrize("op", ["encode", "reconstruct", "verify", "update", "progressive"])
def test_reports_speed_and_device(ctl, op, transport):
    report = ctl.json(*SHORT_RUN, f"--op={op}", f"--transport={transport}")
    assert (report["op"], report["transport"]) == (op, transport)
    assert "source_gb_per_s" in report
    assert ctl.json("devices")["devices"][0]["name"] in report["device"]


def test_empty_op_reports_no_throughput(ctl):
    text = ctl(*SHORT_RUN, "--op=empty").stdout
    assert "latency_p50_us" in text and "source_gb_per_s" not in text


@pytest.mark.parametrize("flag, expected_text", [
    ("--code=nonesuch", "nonesuch"), ("--shard-size=65", "64")])
def test_daemon_error_is_one_line(ctl, flag, expected_text):
    [line] = ctl("bench", "--seconds=0.05", flag, exit_code=3).stderr.splitlines()
    assert expected_text in line


@pytest.mark.parametrize("flag", ["--caller-crcs", "--check-shared"])
@pytest.mark.parametrize("op", ["encode", "reconstruct"])
def test_crc_modes(ctl, op, flag):
    assert ctl.json(*SHORT_RUN, f"--op={op}", "--transport=shm", "--batch=3", flag)["op"] == op


@pytest.mark.parametrize("flags", [
    "--op=encode --batch=50 --transport=shm",
    "--op=reconstruct --batch=50 --transport=grpc --blocking",
    "--op=reconstruct --batch=50 --transport=shm --erasures=per-stripe",
    "--op=verify --batch=50 --transport=shm",
    "--op=update --batch=500 --transport=heap",
    "--op=locate --corruption=bit --transport=shm",
    "--op=locate --corruption=shard --transport=heap --blocking",
    "--op=locate --corruption=max --transport=grpc",
    "--op=progressive --shards-per-add=3 --transport=shm --caller-crcs",
])
def test_load_options(ctl, flags):
    assert ctl.json(*SHORT_RUN, "--depth=2", *flags.split())["source_gb_per_s"] > 0


@pytest.mark.parametrize("flags, expected_text", [
    ("--op=locate --batch=2", "--batch"),
    ("--op=verify --batch=2 --caller-crcs", "--batch"),
    ("--op=locate --parity=2", "--parity"),
    ("--op=locate --caller-crcs", "--caller-crcs"),
    ("--op=empty --blocking", "--blocking"),
    ("--shards-per-add=0", "--shards-per-add"),
])
def test_rejects_invalid_flags(ctl, flags, expected_text):
    [line] = ctl("bench", *flags.split(), exit_code=64).stderr.splitlines()
    assert expected_text in line
