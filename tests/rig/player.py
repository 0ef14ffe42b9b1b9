"""A part of Kubernetes that a thread of the rig plays."""
import threading
import traceback

from . import waiting
from .process import Daemon


class Player(Daemon):
    """Within a `with`, calls the subclass's look() again and again. Its log has every step that failed."""

    def __init__(self, name, cluster):
        super().__init__(name)
        self.cluster = cluster
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        waiting.witnesses.append(self)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        waiting.witnesses.remove(self)

    def _run(self):
        while not self._stop.wait(0.2):
            self.attempt(self.look)

    def attempt(self, step, *arguments):
        try:
            step(*arguments)
        except Exception:
            with open(self.log_path, "a") as log:
                log.write(traceback.format_exc(limit=-3))
