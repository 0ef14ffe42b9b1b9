"""The memory, descriptors and threads of one process over time."""
import os
import re
import statistics
import time
from pathlib import Path

PARTS = 5
# By how much the median of the last part may exceed that of the second. The first is the warm-up.
ALLOWANCES = {"resident KiB": 1024, "anonymous KiB": 1024, "descriptors": 4, "threads": 4}


class Gauges:
    def __init__(self, daemon):
        self.daemon, self._samples, self._due = daemon, [], 0

    def sample(self):
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + 0.5
        status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{self.daemon.pid}/status").read_text()))
        self._samples.append([int(status["VmRSS"]), int(status["RssAnon"]),
                              len(os.listdir(f"/proc/{self.daemon.pid}/fd")), int(status["Threads"])])

    def medians(self):
        """Name -> its median in each part of the run."""
        count = len(self._samples)
        parts = [self._samples[count * part // PARTS:count * (part + 1) // PARTS] for part in range(PARTS)]
        return {name: [statistics.median_low(sample[column] for sample in part) for part in parts]
                for column, name in enumerate(ALLOWANCES)}

    def grown(self):
        return [name for name, parts in self.medians().items() if parts[-1] > parts[1] + ALLOWANCES[name]]
