"""The deployment that users run, from tests/examples/local-volume.yaml."""
import copy
import functools
from pathlib import Path

import yaml

MANIFEST = Path(__file__).resolve().parents[1] / "examples" / "local-volume.yaml"


@functools.cache
def _objects():
    return list(yaml.safe_load_all(MANIFEST.read_text()))


def example(*kinds):
    """Fresh copies of the example's objects of these kinds, in the order of the file."""
    return [copy.deepcopy(item) for item in _objects() if item["kind"] in kinds]
