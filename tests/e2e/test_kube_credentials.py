"""How the Kubernetes client signs in, against a real API server."""
import base64
import datetime
import json
import re
import shutil
from pathlib import Path

import pytest

import rig
from kube_support import MAPS, PVS, Driver, unique, write_kubeconfig
from rig.agent import project
from rig.pki import Authority

API_VERSION = "client.authentication.k8s.io/v1"


def user_of(driver):
    """Whom the server takes us for, which it says when it refuses; or the error."""
    line = driver.call("get", **MAPS, name="none")
    if line["code"] != 403:
        return line["error"]
    return re.search(r'User "(.*?)"', line["error"])[1].split(":")[-1]


def new_account(cluster):
    """The name and a token of an account without rights."""
    name = unique("account")
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    return name, cluster.new_token(name, "default")


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").rename(path)


@pytest.mark.slow
def test_a_pods_token_is_followed_through_a_rotation(cluster, tmp_path):
    (first, old), (second, new) = new_account(cluster), new_account(cluster)
    account = tmp_path / "secrets/kubernetes.io/serviceaccount"
    account.mkdir(parents=True)
    project(account, {"token": old, "ca.crt": cluster.ca.read_text()})
    pod = ["unshare", "--mount", "--propagation=private",
           "sh", "-c", 'mount --bind "$0" /run && exec "$@"', tmp_path]
    service = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(cluster.port)}
    with Driver(prefix=pod, env=service) as driver:
        assert user_of(driver) == first
        project(account, {"token": new, "ca.crt": cluster.ca.read_text()})
        rig.wait_for(lambda: user_of(driver) == second, "the new token to be sent", interval=0.5)
        assert 401 not in driver.attempts()


def test_a_refused_token_is_read_again_at_once(cluster, tmp_path):
    token = tmp_path / "token"
    replace(token, "expired")
    with Driver(cluster.kubeconfig({"tokenFile": str(token)})) as driver:
        assert user_of(driver) == "Unauthorized (HTTP 401)"
        assert driver.attempts() == [401]
        replace(token, f"\ufeff{cluster.token}\r\n")
        driver.ok("list", **PVS, name="none")
        assert driver.attempts()[-1] == 200


def test_a_client_certificate_in_place(cluster):
    pair = cluster.authority.issue(unique("user"), "/CN=alice")
    user = {f"client-{kind}-data": base64.b64encode(path.read_bytes()).decode()
            for kind, path in zip(["certificate", "key"], pair)}
    with Driver(cluster.kubeconfig(user)) as driver:
        assert user_of(driver) == "alice"


def test_a_client_certificate_is_renewed(cluster, tmp_path):
    def install(authority):
        for path, name in zip(authority.issue(unique("user"), "/CN=bob"), ["crt", "key"]):
            shutil.copy(path, tmp_path / name)

    install(Authority())
    server = {"server": cluster.url, "certificate-authority": cluster.ca}
    user = {"client-certificate": "crt", "client-key": "key"}
    with Driver(write_kubeconfig(server, user, tmp_path)) as driver:
        assert user_of(driver) == "Unauthorized (HTTP 401)"
        install(cluster.authority)
        assert user_of(driver) == "bob"


def test_the_server_must_prove_who_it_is(cluster):
    def outcome(**server):
        with Driver(write_kubeconfig({"server": cluster.url, **server}, {"token": cluster.token})) as driver:
            return user_of(driver)

    ours = {"certificate-authority": cluster.ca}
    assert "SSL certificate problem" in outcome()
    assert "SSL certificate problem" in outcome(**{"certificate-authority": Authority().cert})
    assert "host name 'other.test'" in outcome(**ours, **{"tls-server-name": "other.test"})
    assert outcome(**ours, **{"tls-server-name": "localhost"}) == "local-storage-admin"
    assert outcome(**{"insecure-skip-tls-verify": True}) == "local-storage-admin"


class Plugin:
    """An exec plugin that notes each run, and by default prints what gives() was last told."""

    def __init__(self, cluster, directory, script='cat "$HERE/answer"', **settings):
        self.directory = directory
        (directory / "runs").touch()
        (directory / "login").write_text(
            f'#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>"$HERE/runs"\n{script}\n')
        (directory / "login").chmod(0o755)
        self.kubeconfig = write_kubeconfig(
            {"server": cluster.url, "certificate-authority": cluster.ca},
            {"exec": {"apiVersion": API_VERSION, "command": "./login",
                      "env": [{"name": "HERE", "value": directory}], **settings}}, directory)

    def gives(self, **status):
        replace(self.directory / "answer",
                json.dumps({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status}))

    def runs(self):
        return [json.loads(line) for line in (self.directory / "runs").read_text().splitlines()]


def test_a_plugin_runs_once_for_many_requests(cluster, tmp_path):
    plugin = Plugin(cluster, tmp_path, 'printf "%s|" "$@" >"$HERE/args"; cat "$HERE/answer"',
                    args=["a b", "$HOME;"], provideClusterInfo=True)
    plugin.gives(token=cluster.token)
    with Driver(plugin.kubeconfig) as driver:
        jobs = [driver.send("get", **PVS, name="none") for _ in range(40)]
        assert {driver.wait(job)["code"] for job in jobs} == {404}
    assert (tmp_path / "args").read_text() == "a b|$HOME;|"
    [run] = plugin.runs()
    assert run["spec"]["interactive"] is False and run["spec"]["cluster"]["server"] == cluster.url
    assert base64.b64decode(run["spec"]["cluster"]["certificate-authority-data"]) == cluster.ca.read_bytes()


def test_a_plugin_runs_again_when_its_credential_expires(cluster, tmp_path):
    name, token = new_account(cluster)
    cert, key = cluster.authority.issue(unique("user"), "/CN=carol")
    soon = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=3)
    plugin = Plugin(cluster, tmp_path)
    plugin.gives(token=token, expirationTimestamp=soon.isoformat())
    with Driver(plugin.kubeconfig) as driver:
        assert user_of(driver) == name
        plugin.gives(clientCertificateData=cert.read_text(), clientKeyData=key.read_text())
        rig.wait_for(lambda: user_of(driver) == "carol", "the certificate to be used", interval=0.2)
    assert len(plugin.runs()) == 2


def test_a_request_is_repeated_with_a_renewed_credential(cluster, tmp_path):
    plugin = Plugin(cluster, tmp_path, 'cd "$HERE"; cat first && rm first || cat answer')
    plugin.gives(token="revoked")
    (tmp_path / "answer").rename(tmp_path / "first")
    plugin.gives(token=cluster.token)
    with Driver(plugin.kubeconfig) as driver:
        driver.ok("list", **PVS, name="none")
        assert driver.attempts() == [401, 200]


@pytest.mark.parametrize("script, cause", [
    ("echo SECRET; exit 3", "exited with code 3"),
    ("echo SECRET", "invalid JSON"),
    ("""echo '{"token": "SECRET"}'""", "is not an ExecCredential"),
    ("yes SECRET", "wrote more than"),
])
def test_a_broken_plugin_is_explained_and_not_hammered(cluster, tmp_path, script, cause):
    plugin = Plugin(cluster, tmp_path, script)
    with Driver(plugin.kubeconfig) as driver:
        for job in [driver.send("get", **PVS, name="none") for _ in range(40)]:
            error = driver.wait(job)["error"]
            assert error.startswith(f"exec plugin {tmp_path}/login: ") and cause in error
            assert "SECRET" not in error
        assert not driver.attempts()
    assert len(plugin.runs()) < 10


def test_a_missing_plugin_gives_its_hint(cluster, tmp_path):
    with Driver(Plugin(cluster, tmp_path, command="./absent", installHint="Install it").kubeconfig) as driver:
        assert user_of(driver).endswith("(No such file or directory): Install it")


def test_a_plugin_that_hangs_is_ended_with_its_children(cluster, tmp_path):
    plugin = Plugin(cluster, tmp_path, 'sleep 600 & echo $! >"$HERE/child"; wait')
    with Driver(plugin.kubeconfig, plugin_ms=3000) as driver:
        assert user_of(driver).endswith("it did not finish in time")
        child = Path("/proc", (tmp_path / "child").read_text().strip(), "cwd")
        rig.wait_for(lambda: not child.exists(), "the plugin's child to end")
