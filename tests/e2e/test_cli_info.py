"""The command line itself, and the commands that report on the daemon."""

import json
import os
import re
import subprocess

import pytest
from conftest import BIN, Parityctl

COMMANDS = ["encode", "decode", "verify", "repair", "health", "doctor", "top", "devices",
            "stats", "codes", "bench", "completion"]


@pytest.mark.parametrize("command", [[]] + [[name] for name in COMMANDS])
def test_help_has_examples(ctl, command):
    assert "Examples:\n  parityctl " in ctl(*command, "--help").stdout


def test_version_matches_the_daemon(ctl):
    assert ctl("--version").stdout == f"parityctl {ctl.json('health')['version']}\n"


@pytest.mark.parametrize("args, expected", [
    (["frobnicate"], "frobnicate"),
    (["verify"], "DIR"),
    (["encode", "a", "b", "--data=4"], "--parity"),
    (["encode", "a", "b", "--data=-1", "--parity=1"], "-1"),
    (["encode", "a", "b", "--data=4294967297", "--parity=1"], "4294967297"),
    (["verify", "s", "--raw"], "--data"),
    (["verify", "s", "--data=3"], "--raw"),
    (["repair", "s", "--raw", "--data=6", "--parity=3"], "--code"),
    (["repair", "s", "--code=par2"], "--raw"),
    (["decode", "s", "-", "--json"], "--json"),
    (["bench", "--op=frobnicate"], "frobnicate"),
    (["bench", "--transport=unknown"], "unknown"),
    (["bench", "--seconds=0"], "--seconds"),
    (["bench", "--op=empty", "--batch=2"], "--batch"),
    (["bench", "--shard-size=0"], "--shard-size"),
    (["bench", "--depth=4097"], "--depth"),
    (["repair", "s", "--priority=ur\ngent"], "foreground, background"),
    (["health", "--wait=soon"], "soon"),
    (["health", "--wait=-1"], "-1"),
    (["health", "a:1,,b:1"], "empty"),
    (["health", "--tls-cert=c.pem"], "--tls-key"),
    (["top", "--interval=0"], "--interval"),
    (["top", "--interval=inf"], "inf"),
    (["completion", "fish"], "bash"),
])
def test_bad_usage_is_one_line(ctl, args, expected):
    [line] = ctl(*args, exit_code=64).stderr.splitlines()
    assert expected in line


def test_unreachable_daemon_is_one_line(tmp_path):
    unreachable = Parityctl(f"unix:{tmp_path}/none")
    result = unreachable("health", "--json", exit_code=3)
    [line] = result.stderr.splitlines()
    assert unreachable.address in line
    assert json.loads(result.stdout)["error"] in line


def test_server_comes_from_the_environment_unless_given(ctl, tmp_path):
    result = subprocess.run([BIN / "parityctl", "health"], capture_output=True,
                            env={**os.environ, "PARITYD_SERVER": ctl.address})
    assert result.stdout.startswith(b"serving")
    result = subprocess.run([BIN / "parityctl", "health"], capture_output=True,
                            env={**os.environ, "PARITYD_SERVER": f" {ctl.address}\r"})
    assert result.stdout.startswith(b"serving")
    ctl("health", env={**os.environ, "PARITYD_SERVER": f"unix:{tmp_path}/none"})


def test_reports_agree_in_text_and_json(ctl):
    health = ctl.json("health")
    assert health["serving"] is True and health["on_gpu"] is False
    assert health["summary"] in ctl("health").stdout
    device = ctl.json("devices")["devices"][0]
    assert device["in_use"] and device["name"] in ctl("devices").stdout
    assert ctl.json("stats")["devices"][0]["name"] in ctl("stats").stdout
    table = ctl("codes").stdout
    codes = ctl.json("codes")["codes"]
    assert len(codes) >= 6 and all(code["matches"] in table for code in codes)


def test_values_may_have_any_case_and_a_carriage_return(ctl):
    report = Parityctl(ctl.address + "\r").json(
        "bench", "--seconds=0.02\r", "--op=Verify\r", "--transport=SHM\r", "--code=par2\r",
        "--data=4\r", "--shard-size=1 kib\r", "--priority=BACKGROUND\r", "--check-shared")
    assert report.items() >= {"op": "verify", "transport": "shm", "code": "par2",
                              "data_shards": 4, "shard_bytes": 1024}.items()


def test_paths_may_have_spaces_and_accents(start_daemon, tmp_path_factory):
    home = tmp_path_factory.mktemp("é")
    ctl = Parityctl(f"unix:{home}/a b ç")
    start_daemon(f"--listen={ctl.address}")
    (home / "l'été ").write_bytes(b"one\r\ntwo\r\n")
    ctl("health")
    ctl("encode", "l'été ", "Mes Données/ß", "--data=2", "--parity=1", cwd=home)
    assert '" à lire"' in ctl("decode", "Mes Données/ß", " à lire", cwd=home).stdout
    assert (home / " à lire").read_bytes() == b"one\r\ntwo\r\n"


def get_completions(ctl, *words):
    """Returns bash's candidates for the last of `words`."""
    script = ctl("completion", "bash").stdout + """
        COMP_WORDS=(parityctl "$@") COMP_CWORD=$#; _parityctl; echo "${COMPREPLY[@]}" """
    return subprocess.check_output(["bash", "-c", script, "bash", *words], text=True).split()


@pytest.mark.parametrize("command", [[]] + [[name] for name in COMMANDS])
def test_completion_offers_the_flags_of_the_help(ctl, command):
    flags = re.findall(r"^  (?:-h,)?(--[a-z-]+)", ctl(*command, "--help").stdout, re.MULTILINE)
    assert sorted(get_completions(ctl, *command, "--")) == sorted(flags)


@pytest.mark.parametrize("words, candidates", [
    ([""], COMMANDS),
    (["--server", "=", "a", ":", "1", "--json", "re"], ["repair"]),
    (["--tls-ca", ""], []),
    (["bench", "--op", "=", "e"], ["encode", "empty"]),
    (["bench", "--priority", "="], ["foreground", "background"]),
    (["repair", "top", "--priority", "b"], ["background"]),
    (["completion", ""], ["bash"]),
    (["encode", "de"], []),
])
def test_completion_offers_commands_and_values(ctl, words, candidates):
    assert get_completions(ctl, *words) == candidates
