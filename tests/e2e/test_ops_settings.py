"""Flags, variables and the config file; the log; --help and --check."""

import json
import os
import pty
import re
import signal
import socket
import tomllib
from datetime import UTC, datetime

import pytest

from api_client import MIB, Api
from conftest import BIN, ROOT, find_free_tcp_address
from ops_support import MIN_MEMORY, wait_for_log, make_tls_secret, run_parityd, run_in_background

# Devices are checked after the settings and addresses, so with this a daemon never listens.
NO_DEVICES = "--devices=none"


@pytest.fixture
def config(tmp_path):
    """config(content) writes a config file and returns its --config flag."""
    def write(content):
        path = tmp_path / "mes r\xe9glages.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"--config={path}"
    return write


def get_budget_mib(daemon):
    with Api(daemon.address) as api:
        return api.GetStats().memory_budget_bytes / MIB


def get_startup_error(*flags, env=None):
    result = run_parityd(NO_DEVICES, "--listen=127.0.0.1:0", *flags, env=env)
    assert result.returncode != 0 and not result.stdout, result
    return result.stderr


def test_flag_overrides_variable_which_overrides_file(start_daemon, config):
    file, variable = config('memory = "300MiB"'), {"PARITYD_MEMORY": "280MiB"}
    assert get_budget_mib(start_daemon(file, env={"PARITYD_MEMORY": ""})) == 300
    assert get_budget_mib(start_daemon(file, env=variable)) == 280
    assert get_budget_mib(start_daemon(MIN_MEMORY, file, env=variable)) == 256


def test_config_path_from_variable(start_daemon, config):
    path = config('memory = "300MiB"').removeprefix("--config=")
    assert get_budget_mib(start_daemon(env={"PARITYD_CONFIG": path + "\r"})) == 300


def test_tilde_expands_to_home(start_daemon, config, tmp_path):
    flag = config('memory = "300MiB"').replace(str(tmp_path), "~")
    assert get_budget_mib(start_daemon(flag, env={"HOME": str(tmp_path)})) == 300


def test_both_spellings_of_a_socket_are_one_address(start_daemon, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "a"
    start_daemon(MIN_MEMORY, f"--also-listen=unix:{path}", f"--listen=unix://{path}")
    assert path.is_socket()


def test_sighup_is_ignored(start_daemon):
    daemon = start_daemon(MIN_MEMORY)
    daemon.process.send_signal(signal.SIGHUP)
    assert get_budget_mib(daemon) == 256 and daemon.stop() == 0


@pytest.mark.parametrize("content", [
    b'\xef\xbb\xbfmemory = "300MiB"\r\n\r\nwatchdog = "5s"\r\n',
    "# It's a comment\n\n \t\n  memory='300MiB'   # and \"so is this\n",
    "Log_Level = 'INFO'\nDEVICES = \"CPU\"\nWatchdog = '2S'\nMEMORY = '300 mib'",
    "memory = 314_572_800\nwatchdog = 2.5\nsocket-mode = 660\nmax-connection-age = inf",
], ids=["BOM and CRLF", "comments and spaces", "letter case", "numbers"])
def test_config_syntax_variants(start_daemon, config, content):
    assert get_budget_mib(start_daemon(config(content))) == 300


def test_config_paths_keep_special_characters(start_daemon, config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("s")
    first, second = directory / "caf\xe9 #1, l'\xe9t\xe9", directory / "A=B"
    start_daemon(MIN_MEMORY, config(
        f'also-listen = [\r\n  "unix:{first}",  # one\r\n  "unix:{second}",\r\n]\r\n'))
    assert first.is_socket() and second.is_socket()


def test_higher_precedence_source_replaces_list(start_daemon, config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("s")
    start_daemon(MIN_MEMORY,
                 config(f'listen = "unix:{directory}/a"\nalso-listen = "unix:{directory}/b"'),
                 env={"PARITYD_ALSO_LISTEN": f"unix:{directory}/c, unix:{directory}/d\r"})
    assert sorted(path.stem for path in directory.glob("*.lock")) == ["c", "d"]


@pytest.mark.parametrize("content, variable, allowed", [
    ("insecure = true", "", True), ("insecure = false", "", False), ("", "1", True),
    ("insecure = true", "false", False), ("insecure = true", "0", False),
])
def test_boolean_setting_can_be_disabled(config, content, variable, allowed):
    stderr = get_startup_error("--listen=0.0.0.0:0", config(content),
                               env={"PARITYD_INSECURE": variable})
    assert ("--devices" if allowed else "--insecure") in stderr


@pytest.mark.parametrize("content, expected", [
    ("memroy = '1GiB'", '"memroy" is not a setting'),
    ("check = true", '"check" is not a setting'),
    ("help = true", '"help" is not a setting'),
    ("[server]\nmemory = '1GiB'", 'line 1: "server" must be a string'),
    ("listen = [['unix:a']]", 'line 1: "listen" must be a string'),
    ("insecure", "line 1: invalid TOML"),
    ("\nx=", "line 2: invalid TOML"),
    ('also-listen = ["unix:a"', "line 1: invalid TOML"),
    ('also-listen = [\n"unix:a",\nlisten = ["unix:b"]', "line 3: invalid TOML"),
    ("memory = '1GiB'\nprofile = true\nMemory = '2GiB'", '"memory" is set twice'),
    ("memory = ['1GiB', '2GiB']", "has 2 values; expected 1"),
    ("memory = 'lots'", "--memory"),
    ("watchdog = '3days'", "500ms"),
    ("insecure = 'maybe'", "--insecure"),
    ('insecure = ""', "no value"),
    ("kernel-cache = /my kernels", "quotes"),
    ("memory = 1GiB", "quotes"),
    ('\nkernel-cache = "/kernels', "line 2"),
    ("memory = '1GiB'".encode("utf-16"), "utf-8"),
    ("# old line endings\rmemory = '1GiB'\r", "line 1: invalid TOML"),
])
def test_config_error_names_file_and_cause(config, content, expected):
    stderr = get_startup_error(config(content))
    assert expected in stderr and "r\xe9glages.toml" in stderr


def test_unreadable_config_is_named(tmp_path):
    assert f"{tmp_path}/none: No such file" in get_startup_error(f"--config={tmp_path}/none")
    assert f"{tmp_path}: Is a directory" in get_startup_error(f"--config={tmp_path}")


def test_invalid_variable_is_named():
    assert "PARITYD_CPU_THREADS" in get_startup_error(env={"PARITYD_CPU_THREADS": "0"})


@pytest.mark.parametrize("flags, expected", [
    (["--tls-cert=a"], "--tls-key"), (["--tls-client-ca=a"], "--tls-cert"),
    (["--watchdog=0"], "at least 1ms"), (["--drain-delay=-1s"], "--drain-delay"),
    (["--kernel-cache=", "--profile"], "expected a path"), (["--log-level=loud"], "warning"),
    (["--memory=1.5GiB"], "whole size"), (["--memory=-1"], "whole size"),
    (["--memory=99999999999TiB"], "whole size"), (["--drain-delay=inf"], "at most 24h"),
    (["--listen=unix:a,127.0.0.1:0"], "expected one address"),
])
def test_invalid_flag_is_named(flags, expected):
    assert expected in get_startup_error(*flags)


def test_leading_zero_is_decimal_and_default_unit_is_seconds(start_daemon):
    daemon = start_daemon("--memory=0512 mib", "--cpu-threads=010", "--watchdog=5")
    assert get_budget_mib(daemon) == 512
    with Api(daemon.address) as api:
        assert api.devices[0].compute_units == 10


def test_only_client_authentication_replaces_insecure(tmp_path):
    make_tls_secret(tmp_path)
    tls = ["--listen=0.0.0.0:0", f"--tls-cert={tmp_path}/tls.crt", f"--tls-key={tmp_path}/tls.key"]
    assert "--insecure" in get_startup_error(*tls)
    assert "--devices" in get_startup_error(*tls, f"--tls-client-ca={tmp_path}/ca.crt")


def test_help_and_the_docs_list_the_same_flags(config):
    result = run_parityd(config("broken"), "--help")
    assert result.returncode == 0 and "Examples:" in result.stdout
    documented = re.findall(r"^\| `(--[a-z-]+)` \| .* \| ", (ROOT / "docs/daemon.md").read_text(),
                            re.MULTILINE)
    assert {*documented, "--version"} == set(re.findall(r"^  (--[a-z-]+)", result.stdout, re.M))


def test_every_line_of_the_log_is_json(start_daemon, tmp_path_factory):
    path = f'{tmp_path_factory.mktemp("s")}/"a\\b"\n\x1b[31m\xe9'
    before = datetime.now(UTC)
    daemon = start_daemon(MIN_MEMORY, f"--listen=unix:{path}\udcff", env={"TZ": "XXX-9"})
    assert daemon.stop() == 0
    records = [json.loads(line) for line in daemon.read_log().splitlines()]
    assert {tuple(record) for record in records} == {("time", "level", "source", "message")}
    assert before <= datetime.fromisoformat(records[0]["time"]) <= datetime.now(UTC)
    assert any(f"{path}\ufffd" in record["message"] for record in records)


def test_grpc_messages_use_the_log_format(start_daemon):
    daemon = start_daemon(MIN_MEMORY, "--log-level=debug", tcp=True,
                          env={"GRPC_VERBOSITY": "debug", "GRPC_TRACE": "api"})
    assert daemon.stop() == 0
    sources = {json.loads(line)["source"] for line in daemon.read_log().splitlines()}
    assert sources == {"parityd", "grpc"}


def test_log_level_filters_messages(start_daemon):
    daemon = start_daemon(MIN_MEMORY, "--log-level=warning")
    assert daemon.stop() == 0
    assert {json.loads(line)["level"] for line in daemon.read_log().splitlines()} == {"warning"}


def test_text_log_escapes_control_characters(start_daemon, tmp_path_factory):
    daemon = start_daemon(MIN_MEMORY, "--log-format=text",
                          f"--listen=unix:{tmp_path_factory.mktemp('s')}/\nforged\x1b")
    wait_for_log(daemon, r"\[info\] parityd .* listening on .*/\\u000aforged\\u001b")
    assert "\x1b" not in daemon.read_log()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_terminal_log_is_text(no_color):
    master, slave = pty.openpty()
    with run_in_background(BIN / "parityd", "--devices=cpu", MIN_MEMORY, "--listen=127.0.0.1:0",
                           stderr=slave, env={**os.environ, "TERM": "xterm", "NO_COLOR": no_color}):
        os.close(slave)
        with open(master, "rb") as terminal:
            line = next(line for line in terminal if b"listening on" in line)
    assert line.startswith(b"[") and (b"\x1b[" in line) == (not no_color)


def test_startup_error_is_text_unless_json_is_requested():
    assert re.search(r'\[error\] --devices .*"none"', get_startup_error())
    last_line = get_startup_error("--log-format=json").splitlines()[-1]
    assert '"none"' in json.loads(last_line)["message"]


def test_check_accepts_an_address_in_use():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_parityd("--check", "--devices=cpu", "--listen=%s:%d" % listener.getsockname())
    assert result.returncode == 0 and "cpu" in result.stdout, result


def test_check_fails_without_a_required_gpu(tmp_path):
    result = run_parityd("--check", "--listen=127.0.0.1:0", env={
        "PARITYD_DEVICES": "gpu", "OCL_ICD_FILENAMES": "", "OCL_ICD_VENDORS": f"{tmp_path}/"})
    assert result.returncode == 1 and ".icd" in result.stdout, result


@pytest.mark.parametrize("flags, expected", [
    (["--listen=nonsense"], "HOST:PORT"),
    (["--listen=127.0.0.1:65536"], "HOST:PORT"),
    (["--listen=unix:a,127.0.0.1:0"], "expected one address"),
    (["--listen=0.0.0.0:0"], "--insecure"),
    (["--also-listen=unix:"], "path is missing"),
    (["--listen=unix:absent/socket"], "No such file"),
    (["--listen=unix:tls.crt"], "not a socket"),
    (["--listen=unix:" + "x" * 104], "too long"),
    (["--listen=unix:socket", "--listen=unix:./socket"], "already in use"),
    (["--listen={free}", "--listen={free}"], "already in use"),
    (["--listen={free}", "--metrics-listen={free}"], "already in use"),
    (["--metrics-listen=9316"], "HOST:PORT"),
    (["--metrics-listen=unix:metrics"], "HOST:PORT"),
    (["--tls-cert=absent", "--tls-key=tls.key"], "absent: No such file"),
    (["--tls-cert=tls.crt", "--tls-key=tls.crt"], "private key"),
    (["--tls-cert=tls.crt", "--tls-key=tls.key", "--tls-client-ca=tls.key"], "certificates"),
    (["--memory=255MiB"], "--memory"),
    (["--device-memory=1KiB"], "--device-memory"),
    (["--devices=opencl:0", MIN_MEMORY, "--device-memory=256MiB"], "host memory"),
])
def test_check_rejects_what_startup_rejects(tmp_path, flags, expected):
    make_tls_secret(tmp_path)
    free = find_free_tcp_address()
    flags = ["--listen=127.0.0.1:0", *(flag.format(free=free) for flag in flags)]
    options = {"cwd": tmp_path, "env": {"PARITYD_DEVICES": "cpu"}}
    check = run_parityd("--check", *flags, **options)
    assert check.returncode == 1 and re.search(f"failed .*{expected}", check.stdout), check
    startup = run_parityd(*flags, **options)
    assert startup.returncode == 1 and expected in startup.stderr, startup


def test_check_has_no_side_effects(start_daemon, tmp_path):
    daemon = start_daemon(MIN_MEMORY)
    make_tls_secret(tmp_path)
    files = set(tmp_path.iterdir())
    result = run_parityd("--check", "--devices=cpu", f"--listen={daemon.address}",
                         "--listen=unix:socket", "--metrics-listen=127.0.0.1:0",
                         "--tls-cert=tls.crt", "--tls-key=tls.key", cwd=tmp_path)
    assert result.returncode == 0, result
    assert set(tmp_path.iterdir()) == files
    daemon.ctl("health")


def test_packaged_service_listens_only_on_the_clients_default_socket(config, tmp_path):
    text = (ROOT / "deploy/package/parityd.toml").read_text()
    [address] = tomllib.loads(text)["listen"]
    header = (ROOT / "client/include/parityd/client.h").read_text()
    assert f'kDefaultSocketAddress[] = "{address}"' in header
    result = run_parityd("--check", "--devices=cpu", config(text.replace(address, "unix:socket")),
                         cwd=tmp_path)
    assert result.returncode == 0 and result.stdout.count("--listen") == 1, result
