"""Prometheus' text format, parsed."""
import re

_SAMPLE = re.compile(r"([\w:]+)(?:\{(.*)\})? (\S+)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def _unescape(value):
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], value)


class Metrics:
    """`text` is the page, `samples` its (name, labels, value) triples."""

    def __init__(self, text):
        self.text = text
        self.samples = []
        for line in text.split("\n"):
            if line and not line.startswith("#"):
                sample = _SAMPLE.fullmatch(line)
                assert sample, f"not a sample: {line!r}"
                labels = {key: _unescape(value) for key, value in _LABEL.findall(sample[2] or "")}
                self.samples.append((sample[1], labels, float(sample[3])))

    def __contains__(self, name):
        return bool(self.series(name))

    def series(self, name, /, **labels):
        """The (labels, value) pairs of a metric that have at least these labels."""
        return [(has, value) for metric, has, value in self.samples
                if metric == name and labels.items() <= has.items()]

    def value(self, name, /, **labels):
        """The sum of series(), or None if there are none."""
        values = [value for _, value in self.series(name, **labels)]
        return sum(values) if values else None
