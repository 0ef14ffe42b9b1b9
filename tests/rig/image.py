"""The image of packaging/image/Containerfile as an OCI archive, made with its scripts and no engine.

`python3 -m rig.image ARCHITECTURE` fetches the packages into the cache, since the tests have no network.
"""
import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from .process import TOP, binary, run

NAME, SANDBOX = "localhost/diskwarden:test", "localhost/sandbox:test"
SLEEP = {"Entrypoint": ["sleep", "2147483647"]}
MEDIA = "application/vnd.oci.image"
RECIPE = TOP / "packaging/image"


def _root_path(architecture):
    recipe = b"".join((RECIPE / name).read_bytes() for name in ("packages.txt", "make-root", "unpack"))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "diskwarden/image" / f"{architecture}-{hashlib.sha256(recipe).hexdigest()[:16]}.tar.gz"


def _fetch_root(architecture):
    path = _root_path(architecture)
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as work:
        subprocess.run([RECIPE / "make-root", architecture, f"{work}/root"], check=True)
        subprocess.run(["tar", "--numeric-owner", "-czf", f"{work}/layer", "-C", f"{work}/root", "."],
                       check=True)
        os.rename(f"{work}/layer", path)


def _add(archive, name, data, mode=0o644):
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(data), mode
    archive.addfile(entry, io.BytesIO(data))


def _program_layer(program):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        _add(layer, "usr/bin/diskwarden", program.read_bytes(), 0o755)
    return gzip.compress(buffer.getvalue(), 6)


def _settings():
    text = (RECIPE / "Containerfile").read_text()
    return {"Env": re.findall(r"^ENV (.*)", text, re.MULTILINE),
            "Entrypoint": json.loads(re.search(r"^ENTRYPOINT (.*)", text, re.MULTILINE)[1])}


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def write(path, architecture=None, program=None, name=NAME):
    """Writes an archive for `ctr images import` with two images: `name`, and SANDBOX, which only sleeps.

    By default they are for this machine, and hold the build without sanitizers.
    """
    architecture = architecture or run("dpkg", "--print-architecture").stdout.strip()
    root = _root_path(architecture)
    if not root.exists():
        raise FileNotFoundError(f"no {root}: use tests/run, or run `python3 -m rig.image {architecture}`")
    packed = [root.read_bytes(), _program_layer(program or binary(plain=True))]
    write_archive(path, architecture, packed, {name: _settings(), SANDBOX: {**_settings(), **SLEEP}})


def write_archive(path, architecture, packed, configs):
    """Writes an image for each of `configs`, {name: config}. They share the gzipped layers in `packed`."""
    rootfs = {"type": "layers", "diff_ids": [_digest(gzip.decompress(layer)) for layer in packed]}

    with tarfile.open(path, "w") as archive:
        def blob(kind, content):
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            digest = _digest(data)
            _add(archive, "blobs/" + digest.replace(":", "/"), data)
            return {"mediaType": f"{MEDIA}.{kind}", "digest": digest, "size": len(data)}

        layers, index = [blob("layer.v1.tar+gzip", layer) for layer in packed], []
        for name, settings in configs.items():
            config = blob("config.v1+json", {"architecture": architecture, "os": "linux", "rootfs": rootfs,
                                             "config": settings})
            manifest = blob("manifest.v1+json", {"schemaVersion": 2, "config": config, "layers": layers})
            index.append({**manifest, "annotations": {"io.containerd.image.name": name}})
        _add(archive, "index.json", json.dumps({"schemaVersion": 2, "manifests": index}).encode())
        _add(archive, "oci-layout", b'{"imageLayoutVersion": "1.0.0"}')


def unpack(path, directory):
    """Unpacks NAME of an archive as a runtime would, and returns its config."""
    with tarfile.open(path) as archive:
        def read(descriptor):
            return archive.extractfile("blobs/" + descriptor["digest"].replace(":", "/")).read()

        manifest = json.loads(read(json.load(archive.extractfile("index.json"))["manifests"][0]))
        for layer in manifest["layers"]:
            subprocess.run(["tar", "-xz", "-C", directory], input=read(layer), check=True)
        return json.loads(read(manifest["config"]))


if __name__ == "__main__":
    _fetch_root(sys.argv[1])
