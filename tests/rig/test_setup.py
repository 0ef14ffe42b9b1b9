"""The download of Kubernetes' own releases in setup.sh, against a local server laid out like theirs."""
import functools
import hashlib
import http.server
import re
import threading
from pathlib import Path

import pytest

import rig

SETUP = Path(__file__).with_name("setup.sh")
PROGRAM = b"#!/bin/sh\necho released\n"


class Releases:
    def __init__(self, root, url):
        version = re.search(r"^KUBERNETES_VERSION=(.*)", SETUP.read_text(), re.MULTILINE)[1]
        architecture = rig.run("dpkg", "--print-architecture").stdout.strip()
        self.directory = root / f"v{version}/bin/linux/{architecture}"
        self.directory.mkdir(parents=True)
        (self.directory / "kube-x").write_bytes(PROGRAM)
        (self.directory / "kube-x.sha256").write_text(hashlib.sha256(PROGRAM).hexdigest())
        self.cache = rig.scratch("cache")
        self.env = {"KUBERNETES_RELEASES": url, "XDG_CACHE_HOME": self.cache, "KUBEBUILDER_ASSETS": None}

    def provide(self, status=0, **env):
        """Asks for kube-x on a machine without micromamba, and runs what it gets."""
        script = """set -euo pipefail; . "$0"
                    command() { [[ $2 != micromamba ]] && builtin command "$@"; }
                    provide_kubernetes kube-x; "$KUBEBUILDER_ASSETS/kube-x" """
        return rig.run("bash", "-c", script, SETUP, env={**self.env, **env}, status=status)


@pytest.fixture
def releases(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Releases(tmp_path, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


def test_a_release_is_downloaded_once(releases):
    assert releases.provide().stdout == "released\n"
    (releases.directory / "kube-x").unlink()
    assert releases.provide().stdout == "released\n"


def test_a_wrong_checksum_leaves_nothing(releases):
    (releases.directory / "kube-x").write_bytes(PROGRAM[:-1])
    assert "does not match" in releases.provide(status=1).stderr
    assert not list(releases.cache.rglob("kube-x*"))


def test_a_missing_checksum_is_no_excuse(releases):
    (releases.directory / "kube-x.sha256").unlink()
    assert "cannot download" in releases.provide(status=1).stderr
    assert not list(releases.cache.rglob("kube-x*"))


def test_programs_at_hand_are_used(releases):
    own = rig.scratch("assets") / "kube-x"
    own.write_text("#!/bin/sh\necho own\n")
    own.chmod(0o755)
    assert releases.provide(KUBEBUILDER_ASSETS=own.parent).stdout == "own\n"
    assert not list(releases.cache.iterdir())
