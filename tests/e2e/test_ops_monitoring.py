"""/metrics, /livez and /readyz, and the alert rules and dashboard that read them."""

import json
import os
import queue
import re
import signal
import socket
import subprocess
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest

from api_client import (MIB, Api, Region, Status, flip_bits, make_code, make_request, make_shards,
                        make_tiles, raises_invalid, raises_status)
from conftest import ROOT, TIMEOUT_SECONDS, Daemon, find_free_tcp_address, wait_until
from ops_support import MIN_MEMORY, http_get, run_in_background, run_parityd, wait_for_log

MONITORING = ROOT / "deploy/monitoring"
ANY_PORT = "--metrics-listen=127.0.0.1:0"
CODE, DATA = make_code("Leopard16", 4, 2), make_shards(4, 128)


def get_metrics_address(daemon):
    return wait_for_log(daemon, r"metrics at http://(\S+)/metrics")[1]


@pytest.fixture
def daemon(start_daemon):
    started = start_daemon(MIN_MEMORY, ANY_PORT)
    wait_for_log(started, "listening on")
    return started


def scrape(daemon):
    status, page = http_get(get_metrics_address(daemon), "/metrics")
    assert status == 200
    samples = (line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in samples}


def filter_call_counts(samples):
    return {series: value for series, value in samples.items() if "requests_total" in series}


def test_calls_are_counted_under_bounded_labels(daemon):
    with Api(daemon.address) as api:
        for _ in range(3):
            api.encode(CODE, DATA)
        for name in ('x"} 1\nforged', "another"):
            with raises_invalid():
                api.Encode(make_request(make_code(name, 4, 2), DATA))
        # A call is counted when it ends, which may be after its caller has the reply.
        wait_until(lambda: sum(filter_call_counts(scrape(daemon)).values()) == 5)
        stats = api.GetStats()
    samples, labels = scrape(daemon), 'operation="Encode",code="leopard16"'
    assert filter_call_counts(samples) == {
        f'parityd_requests_total{{{labels},status="OK"}}': 3,
        'parityd_requests_total{operation="Encode",code="none",status="INVALID_ARGUMENT"}': 2}
    assert samples[f"parityd_request_input_bytes_total{{{labels}}}"] == 3 * 4 * 128
    assert samples[f"parityd_request_output_bytes_total{{{labels}}}"] == 3 * 2 * 128
    assert samples['parityd_jobs_total{outcome="succeeded"}'] == stats.jobs_succeeded == 3
    assert samples['parityd_device_state{device="cpu",state="in service"}'] == 1
    assert stats.devices[0].state == "in service"

    buckets = [value for series, value in samples.items() if "duration_seconds_bucket" in series]
    assert buckets == sorted(buckets) == [bucket.calls for bucket in stats.call_latencies]
    assert buckets[-1] == 5 and stats.call_latencies[-1].at_most_seconds == float("inf")


def test_promtool_accepts_the_page_and_the_docs_list_it(daemon):
    with Api(daemon.address) as api:
        api.encode(CODE, DATA)
    wait_until(lambda: filter_call_counts(scrape(daemon)))
    page = http_get(get_metrics_address(daemon), "/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
    docs = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"# TYPE (\w+)", page)) == set(
        re.findall(r"`((?:parityd|process)_\w+)`", docs))


def test_other_paths_and_methods_are_rejected(daemon):
    address = get_metrics_address(daemon)
    assert http_get(address, "/readyz?verbose", "HEAD") == (200, "")
    assert http_get(address, "/")[0] == 404
    assert http_get(address, "/metrics", "POST")[0] == 405


def test_idle_connections_do_not_block_a_probe(daemon):
    host, port = get_metrics_address(daemon).split(":")
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection((host, port))) for _ in range(32)]
        assert http_get(get_metrics_address(daemon), "/readyz")[0] == 200
        idle[0].sendall(b"GET /livez HTTP/1.0\r\n\r\n")
        assert b" 200 " in idle[0].recv(100)


def test_a_starting_daemon_is_live_but_not_ready(tmp_path):
    # The OpenCL loader blocks while it reads this driver's name.
    os.mkfifo(tmp_path / "slow.icd")
    with Daemon(MIN_MEMORY, ANY_PORT, env={"OCL_ICD_VENDORS": f"{tmp_path}/slow.icd"}) as daemon:
        address = get_metrics_address(daemon)
        assert [http_get(address, path)[0] for path in ("/livez", "/readyz")] == [200, 503]
        assert scrape(daemon)["parityd_ready"] == 0
        (tmp_path / "slow.icd").write_text("")
        wait_until(lambda: http_get(address, "/readyz")[0] == 200)
        assert scrape(daemon)["parityd_ready"] == 1


def test_a_draining_daemon_is_live_but_not_ready(daemon):
    address, requests = get_metrics_address(daemon), queue.Queue()
    with Api(daemon.address) as api:
        requests.put(next(iter(make_tiles(CODE, DATA, 128))))
        replies = api.EncodeStream(iter(requests.get, None))
        next(replies)
        daemon.process.send_signal(signal.SIGTERM)
        wait_for_log(daemon, "draining")
        assert [http_get(address, path)[0] for path in ("/livez", "/readyz")] == [200, 503]
        requests.put(None)
        assert daemon.process.wait(TIMEOUT_SECONDS) == 0


def test_invalid_or_used_address_fails_startup(daemon):
    for address, expected in [(get_metrics_address(daemon), "already in use"),
                              ("9316", "HOST:PORT"), ("unix:metrics", "HOST:PORT")]:
        result = run_parityd("--devices=none", "--listen=127.0.0.1:0",
                             f"--metrics-listen={address}")
        assert result.returncode == 1 and expected in result.stderr, result


def test_the_alert_rules_pass_their_unit_tests():
    subprocess.run(["promtool", "test", "rules", MONITORING / "alerts_test.yaml"], check=True)


def cause_each_status(api):
    stripe = api.make_stripe(CODE, 128)
    with raises_status(Status.DATA_LOSS):
        api.reconstruct(CODE, flip_bits({i: stripe[i] for i in range(1, 6)}, {1: 0}), [0])
    with Region(api, 48 * MIB), raises_status(Status.UNAVAILABLE):
        next(api.EncodeProgressive(iter([{"code": CODE, "shard_bytes": 8 * MIB}])))


def test_prometheus_answers_every_query_of_the_rules_and_the_dashboard(daemon, tmp_path):
    config = (MONITORING / "prometheus.yaml").read_text()
    (tmp_path / "prometheus.yaml").write_text(
        config.replace("parityd:9316", get_metrics_address(daemon)).replace("15s", "200ms")
        .replace("alerts.yaml", str(MONITORING / "alerts.yaml")))
    address = find_free_tcp_address()

    def query_api(path, **parameters):
        status, body = http_get(address, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, (parameters, body)
        return json.loads(body)["data"]

    def has_samples(query):
        samples = query_api("query", query=query)["result"]
        return any(sample["value"][1] != "NaN" for sample in samples)

    with Api(daemon.address) as api, run_in_background(
            "prometheus", f"--config.file={tmp_path}/prometheus.yaml",
            f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={address}"):
        cause_each_status(api)
        wait_until(lambda: http_get(address, "/-/ready")[0] == 200)
        wait_until(lambda: has_samples('parityd_requests_total{status="UNAVAILABLE"}'))
        api.encode(CODE, DATA)
        wait_until(lambda: has_samples("rate(parityd_request_duration_seconds_count[1m]) > 0"))

        panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
        queries = [re.sub(r"\$__\w+", "1m", target["expr"]).replace("$instance", ".+")
                   for panel in panels for target in panel["targets"]]
        # A rule returns no samples for a healthy daemon, so check each series that it reads.
        rules = [rule for group in query_api("rules")["groups"] for rule in group["rules"]]
        for rule in rules:
            selectors = re.findall(r"\b(?:up|parityd_\w+|process_\w+)\b(?:{.*?})?", rule["query"])
            assert selectors and rule["health"] == "ok", rule
            queries += selectors
        assert panels and rules and [query for query in queries if not has_samples(query)] == []
        wait_until(lambda: has_samples('ALERTS{alertname="ParitydCorruptShards"}'))
