"""The downloads in setup-helm.sh, against a local server laid out like the makers' releases."""
import functools
import hashlib
import http.server
import re
import shutil
import threading
from pathlib import Path

import pytest

import rig

SETUP = Path(__file__).with_name("setup-helm.sh")
HELM, TOFU, PROVIDER = re.findall(r"^\w+_VERSION=(.*)", SETUP.read_text(), re.MULTILINE)


def publish(directory, archive, form, member, checksums):
    content = rig.scratch("release")
    (content / member).parent.mkdir(exist_ok=True)
    (content / member).write_text(f"#!/bin/sh\necho {archive[:4]}\n")
    (content / member).chmod(0o755)
    path = Path(shutil.make_archive(directory / archive, form, content, member))
    (directory / checksums).write_text(
        f"{'0' * 64}  {path.name}.sig\n{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n")


@pytest.fixture
def provide(tmp_path):
    """Asks for the programs on a machine without micromamba, and runs what it gets."""
    arch = rig.run("dpkg", "--print-architecture").stdout.strip()
    helm, provider = f"helm-v{HELM}-linux-{arch}", f"terraform-provider-helm_{PROVIDER}"
    publish(tmp_path, helm, "gztar", f"linux-{arch}/helm", f"{helm}.tar.gz.sha256sum")
    publish(tmp_path / f"v{TOFU}", f"tofu_{TOFU}_linux_{arch}", "gztar", "tofu", f"tofu_{TOFU}_SHA256SUMS")
    publish(tmp_path / PROVIDER, f"{provider}_linux_{arch}", "zip", f"terraform-provider-helm_v{PROVIDER}_x5",
            f"{provider}_SHA256SUMS")
    script = """set -euo pipefail; . "$0"; . "$1"
                command() { [[ $2 != micromamba ]] && builtin command "$@"; }
                provide_helm; helm; tofu; terraform-provider-helm"""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        env = {f"{name}_RELEASES": url for name in ("HELM", "TOFU", "PROVIDER")}
        yield functools.partial(rig.run, "bash", "-c", script, SETUP.with_name("setup.sh"), SETUP,
                                env={**env, "XDG_CACHE_HOME": rig.scratch("cache")})
        server.shutdown()


def test_the_releases_are_downloaded_once(provide, tmp_path):
    assert provide().stdout == "helm\ntofu\nterr\n"
    shutil.rmtree(tmp_path / PROVIDER)
    assert provide().stdout == "helm\ntofu\nterr\n"


@pytest.mark.parametrize("emptied", ["*/tofu*.tar.gz", "*/terraform*SHA256SUMS"])
def test_a_release_without_the_right_checksum_is_never_used(provide, tmp_path, emptied):
    next(tmp_path.glob(emptied)).write_text("")
    for _ in range(2):
        assert "does not match" in provide(status=1).stderr
