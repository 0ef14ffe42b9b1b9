"""Helm and the chart in packaging/helm."""
import json

import yaml

from .isolation import scratch
from .process import TOP, program, run

CHART = TOP / "packaging/helm/diskwarden"
EVERY_VALUE = TOP / "tests/examples/every-value.yaml"


def home():
    """Variables that keep Helm and OpenTofu from the user's own files."""
    directory = scratch("home")
    return {"HOME": directory, **{f"XDG_{name}_HOME": directory for name in ("CACHE", "CONFIG", "DATA")}}


def helm(*arguments, values=None, status=0):
    __tracebackhide__ = True
    return run(program("helm"), *arguments, *(["--values=-"] if values else []),
               input=json.dumps(values), env=home(), status=status)


def render(**values):
    """The chart's objects by (kind, name)."""
    text = helm("template", "diskwarden", CHART, "--namespace=storage",
                values={"image": {"repository": "example/diskwarden"}, **values}).stdout
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(text) if item}


def every_value():
    return yaml.safe_load(EVERY_VALUE.read_text())
