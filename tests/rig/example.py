"""The deployment that users run, from tests/examples/local-volume.yaml."""
from pathlib import Path

import yaml

MANIFEST = Path(__file__).resolve().parents[1] / "examples" / "local-volume.yaml"


def example(*kinds):
    """Fresh copies of the example's objects of these kinds, in the order of the file."""
    return [item for item in yaml.safe_load_all(MANIFEST.read_text()) if item["kind"] in kinds]
