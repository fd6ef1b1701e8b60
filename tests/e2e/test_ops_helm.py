"""Installs the Helm chart in a real kube-apiserver, and runs the daemon as its pods would.

Skipped until: deploy/install-tools etcd kubernetes-server kubernetes-client kubernetes-helm
"""

import itertools
import json
import os
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest

from conftest import BIN, ROOT, TIMEOUT_SECONDS, Parityctl, find_free_tcp_address, wait_until
from ops_support import http_get, make_tls_secret, run_in_background

PATH = f"{ROOT}/build/tools/bin:{os.environ['PATH']}"
TOOLS = {name: shutil.which(name, path=PATH)
         for name in ("etcd", "kube-apiserver", "kubectl", "helm")}
pytestmark = pytest.mark.skipif(not all(TOOLS.values()), reason=f"needs {', '.join(TOOLS)}")

CHART = ROOT / "deploy/helm/parityd"
MUTUAL_TLS = {"pool": {"tlsSecret": "certificates"}}
SERVICE_MONITOR_TYPE = {
    "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {"group": "monitoring.coreos.com", "scope": "Namespaced",
             "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
             "versions": [{"name": "v1", "served": True, "storage": True, "schema": {
                 "openAPIV3Schema": {"type": "object",
                                     "x-kubernetes-preserve-unknown-fields": True}}}]}}


class Cluster:
    def __init__(self, directory, address):
        (directory / "config").write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {
                "server": f"https://{address}", "certificate-authority": f"{directory}/ca.crt"}}],
            "users": [{"name": "test", "user": {"token": "test"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}))
        self._env = {"PATH": PATH, "HOME": directory, "KUBECONFIG": directory / "config"}
        self._namespaces = (f"test-{number}" for number in itertools.count())

    def run(self, *command, stdin=None, check=True):
        text = stdin if isinstance(stdin, str) else json.dumps(stdin)
        result = subprocess.run(command, input=text, env=self._env, text=True,
                                capture_output=True, timeout=TIMEOUT_SECONDS)
        assert result.returncode == 0 or not check, result
        return result

    def install(self, values):
        """Returns the release's objects, by kind, as the server stored them."""
        namespace = next(self._namespaces)
        release = ("storage", CHART, f"--namespace={namespace}", "--values=-")
        self.run("helm", "install", *release, "--create-namespace", stdin=values)
        manifest = self.run("helm", "template", *release, stdin=values).stdout
        self.run("kubectl", "replace", "--dry-run=server", "--validate=strict", "-f", "-",
                 stdin=manifest)
        stored = json.loads(self.run("kubectl", "get", "-ojson", "-f", "-", stdin=manifest).stdout)
        return {item["kind"]: item for item in stored["items"]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    make_tls_secret(directory)
    (directory / "tokens").write_text("test,test,1,system:masters\n")
    store = f"http://{find_free_tcp_address()}"
    peer, address = find_free_tcp_address(), find_free_tcp_address()
    etcd = [TOOLS["etcd"], f"--data-dir={directory}/etcd", "--unsafe-no-fsync",
            f"--listen-client-urls={store}", f"--advertise-client-urls={store}",
            f"--listen-peer-urls=http://{peer}"]
    api_server = [
        TOOLS["kube-apiserver"], f"--etcd-servers={store}", "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
        f"--secure-port={urlsplit('//' + address).port}",
        f"--tls-cert-file={directory}/tls.crt", f"--tls-private-key-file={directory}/tls.key",
        f"--token-auth-file={directory}/tokens", "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=test",
        f"--service-account-key-file={directory}/tls.crt",
        f"--service-account-signing-key-file={directory}/tls.key",
        "--disable-admission-plugins=ServiceAccount"]
    with run_in_background(*etcd), run_in_background(*api_server) as server:
        started = Cluster(directory, address)
        wait_until(lambda: server.poll() is not None
                   or started.run("kubectl", "get", "--raw=/readyz", check=False).returncode == 0)
        started.run("kubectl", "create", "-f", "-", stdin=SERVICE_MONITOR_TYPE)
        started.run("kubectl", "wait", "--for=condition=established", "crd", "--all")
        yield started


def get_pod_template(objects):
    return (objects.get("Deployment") or objects["DaemonSet"])["spec"]["template"]


def get_admitted_ports(objects):
    rules = objects["NetworkPolicy"]["spec"].get("ingress", [])
    assert all(rule["from"] for rule in rules)
    return {port["port"] for rule in rules for port in rule["ports"]}


def test_pool_mode(cluster):
    objects = cluster.install(MUTUAL_TLS | {"metrics": {"serviceMonitor": {"enabled": True}}})
    assert set(objects) == {"Deployment", "Service", "PodDisruptionBudget", "NetworkPolicy",
                            "ServiceMonitor"}
    pod, service = get_pod_template(objects), objects["Service"]
    monitor = objects["ServiceMonitor"]["spec"]
    assert (pod["metadata"]["labels"] == service["spec"]["selector"]
            == objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
            == objects["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"])
    assert service["spec"]["clusterIP"] == "None"
    assert get_admitted_ports(objects) == {port["port"] for port in service["spec"]["ports"]}
    assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "parityd"
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]

    namespace = service["metadata"]["namespace"]
    cluster.run("kubectl", "label", "namespace", namespace,
                "pod-security.kubernetes.io/enforce=restricted")
    cluster.run("kubectl", "create", "-f", "-", stdin={
        "apiVersion": "v1", "kind": "Pod", "spec": pod["spec"],
        "metadata": {"name": "restricted", "namespace": namespace}})


def test_node_mode(cluster):
    objects = cluster.install({"mode": "node", "node": {"group": 1000650000}})
    assert set(objects) == {"DaemonSet", "Service", "NetworkPolicy"}
    pod = get_pod_template(objects)["spec"]
    assert pod["volumes"][0]["hostPath"]["path"] == "/run/parityd"
    assert pod["securityContext"]["runAsGroup"] == 1000650000
    assert "7316:1000650000" in pod["initContainers"][0]["command"]
    assert get_admitted_ports(objects) == {9316}


def test_optional_values_reach_the_pod(cluster):
    forwarded = {
        "runtimeClassName": "nvidia", "priorityClassName": "storage", "nodeSelector": {"a": "b"},
        "affinity": {"nodeAffinity": {}}, "tolerations": [{"operator": "Exists"}]}
    objects = cluster.install(MUTUAL_TLS | forwarded | {
        "gpu": {"resource": "amd.com/gpu", "count": 2}, "supplementalGroups": [109],
        "image": {"tag": "1", "pullSecrets": ["login"]}, "podAnnotations": {"note": 'a: "b"'},
        "devices": "gpu,cpu", "extraArgs": ["--kernel-cache=/a: #b"], "bindAddress": "[::]",
        "networkPolicy": {"clients": [], "scrapers": []}})
    pod = get_pod_template(objects)
    container = pod["spec"]["containers"][0]
    assert {key: pod["spec"][key] for key in forwarded} == forwarded
    assert pod["metadata"]["annotations"] == {"note": 'a: "b"'}
    assert pod["spec"]["imagePullSecrets"] == [{"name": "login"}]
    assert pod["spec"]["securityContext"]["supplementalGroups"] == [109]
    assert container["resources"]["limits"] == {"amd.com/gpu": "2", "memory": "6Gi"}
    assert set(container["args"]) >= {"--kernel-cache=/a: #b", "--listen=[::]:7316",
                                      "--devices=gpu,cpu"}
    assert get_admitted_ports(objects) == set()


@pytest.mark.parametrize("values", [MUTUAL_TLS, {"mode": "node"}], ids=["pool", "node"])
def test_kernel_compiler_has_a_writable_tmp(cluster, values):
    pod = get_pod_template(cluster.install(values))["spec"]
    [mount] = [mount for mount in pod["containers"][0]["volumeMounts"]
               if mount["mountPath"] == "/tmp"]
    assert not mount.get("readOnly") and {"name": mount["name"], "emptyDir": {}} in pod["volumes"]


@pytest.mark.parametrize("values, expected", [
    ({}, "pool.tlsSecret"), ({"pool": {"insecure": "false"}}, "insecure"),
    ({"mode": "both"}, "mode"), (MUTUAL_TLS | {"replicas": 2}, "replicas"),
    ({"mode": "node", "node": {"hostPath": "/var/run"}}, "hostPath"),
])
def test_invalid_values_are_rejected(cluster, values, expected):
    result = cluster.run("helm", "template", CHART, "--values=-", stdin=values, check=False)
    assert result.returncode != 0 and expected in result.stderr


@pytest.mark.parametrize("mode, pool", [
    ("node", {}), ("pool", {"insecure": True}), ("pool", {"tlsSecret": "certificates"}),
], ids=["node", "insecure", "mutual TLS"])
def test_daemon_runs_with_pod_arguments_and_probes(cluster, tmp_path_factory, mode, pool):
    address, monitor = find_free_tcp_address(), find_free_tcp_address()
    (container,) = get_pod_template(cluster.install({
        "mode": mode, "devices": "cpu", "memory": "256Mi", "bindAddress": "127.0.0.1",
        "pool": pool | {"port": urlsplit("//" + address).port, "drainDelaySeconds": 0},
        "metrics": {"port": urlsplit("//" + monitor).port}}))["spec"]["containers"]
    assert list(container["resources"]["limits"]) == ["memory"]
    arguments, volumes = container["args"], {}
    for mount in container["volumeMounts"]:
        if mount["mountPath"] == "/tmp":  # It is a prefix of the paths substituted below.
            continue
        directory = volumes[mount["name"]] = tmp_path_factory.mktemp(mount["name"])
        arguments = [argument.replace(mount["mountPath"], str(directory)) for argument in arguments]
    if "tls" in volumes:
        make_tls_secret(volumes["tls"])

    with run_in_background(BIN / "parityd", *arguments) as process:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            path = container[probe]["httpGet"]["path"]
            wait_until(lambda: process.poll() is not None or http_get(monitor, path)[0] == 200)
        Parityctl(f"unix:{volumes['socket']}/socket")("health")
        anonymous = Parityctl(address)("health", exit_code=None)
        assert (anonymous.returncode == 0) == ("insecure" in pool)
        if tls := volumes.get("tls"):
            trust = f"--tls-ca={tls}/ca.crt"
            assert Parityctl(address)("health", trust, exit_code=None).returncode != 0
            Parityctl(address)("health", trust, f"--tls-cert={tls}/tls.crt",
                               f"--tls-key={tls}/tls.key")
        process.terminate()
        assert process.wait(TIMEOUT_SECONDS) == 0
