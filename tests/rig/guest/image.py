"""The cache, outside the source tree: an image for each recipe, and in it the saved states of guests."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path

from . import qemu, recipe


def _digest(*parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _directory():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "diskwarden" / "guest" / f"image-{_digest(Path(recipe.__file__).read_bytes())}"


def _fill_once(directory, fill):
    """Calls fill(directory), unless that has been done or another process finishes it meanwhile."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "complete").exists():
            if directory.exists():
                shutil.rmtree(directory)
            directory.mkdir()
            fill(directory)
            (directory / "complete").touch()
    return directory


def ensure():
    return _fill_once(_directory(), recipe.build)


def find():
    directory = _directory()
    if not (directory / "complete").exists():
        raise FileNotFoundError(f"no guest image in {directory}: use tests/run, "
                                "or run `python3 -m rig.guest build` in tests/")
    return directory


def saved_state(image):
    """The directory of a guest that has just booted, to copy and resume."""
    return _fill_once(image / f"state-{_digest(*qemu.state_ingredients(image))}",
                      lambda directory: qemu.save_state(image, directory))
