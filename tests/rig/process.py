"""Finding programs, running them, and noticing what the sanitizers say about ours."""
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from .isolation import scratch
from .waiting import DEADLINE, wait_for

TOP = Path(__file__).resolve().parents[2]

# A sanitizer's default status is 1, which a test of an error path would take for the expected one.
STRICT_ENV = {
    "ASAN_OPTIONS": "exitcode=86",
    "UBSAN_OPTIONS": "exitcode=86:print_stacktrace=1",
    "G_DEBUG": "fatal-criticals",
    "G_SLICE": "always-malloc",
}
_REPORT = re.compile(r"(Address|Leak|UndefinedBehavior)Sanitizer|: runtime error: |-CRITICAL \*\*")

# While tests/guards.py runs a test, this gives for the path of a program that of its mutant.
substitute = None


def binary(name="diskwarden", plain=False):
    """A program of the build under test or, with `plain`, of the build without sanitizers."""
    build = (plain and os.environ.get("DISKWARDEN_PLAIN_BUILD")) or os.environ.get("DISKWARDEN_BUILD")
    build = Path(build or TOP / "build").resolve()
    for path in [build / name, *build.glob(f"tests/**/{name}")]:
        if path.is_file():
            return substitute(path) if substitute else path
    raise FileNotFoundError(f"{name} is not in {build}: run `make test-programs` there, or use tests/run")


def program(name):
    """Someone else's program, from KUBEBUILDER_ASSETS or PATH."""
    path = shutil.which(name, path=os.environ.get("KUBEBUILDER_ASSETS", "")) or shutil.which(name)
    if not path:
        raise FileNotFoundError(f"{name} is in neither KUBEBUILDER_ASSETS nor PATH: tests/run installs it")
    return path


def check_sanitizers(output):
    """Fails if the output of one of our programs, or of its children, holds a report."""
    __tracebackhide__ = True
    found = _REPORT.search(output)
    assert not found, f"sanitizer report:\n{output[max(0, found.start() - 1000):][:12000]}"


def run(*argv, status=0, env=None, input="", timeout=DEADLINE * 2, **options):
    """Runs a command to its end and returns the CompletedProcess, with text output.

    Fails on any exit status but `status` (None accepts all). `env` adds to the environment.
    """
    __tracebackhide__ = True
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, input=input, capture_output=True, errors="replace", timeout=timeout,
                          env=_environment(env), **options)
    check_sanitizers(done.stderr)
    assert status in (None, done.returncode), \
        f"{shlex.join(argv)} exited with {done.returncode}, not {status}:\n{done.stdout}{done.stderr}"
    return done


def run_binary(name, *arguments, **options):
    """run() for a program of the build: run_binary("diskwarden", "wipe", disk.path, status=2)."""
    __tracebackhide__ = True
    return run(binary(name), *arguments, **options)


def _environment(changes):
    merged = {**STRICT_ENV, **os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


class Daemon:
    """A background process that can be started again and again, with one log for all its lives."""

    def __init__(self, name):
        self.name = name
        self.log_path = scratch("log") / f"{name}.log"
        self.log_path.touch()
        self.process = None

    def spawn(self, argv, env=None):
        assert not self.running(), f"{self.name} is already running"
        with open(self.log_path, "ab") as log:
            self.process = subprocess.Popen([str(word) for word in argv], stdin=subprocess.DEVNULL,
                                            stdout=log, stderr=log, env=_environment(env),
                                            start_new_session=True)

    @property
    def pid(self):
        return self.process.pid

    def running(self):
        return self.process is not None and self.process.poll() is None

    def signal(self, number):
        self.process.send_signal(number)

    def wait_exit(self):
        """Waits for the process to end and returns its status."""
        wait_for(lambda: not self.running(), f"{self.name} to exit", interval=0.01)
        process, self.process = self.process, None
        return process.returncode

    def kill(self):
        """kill -9, of this process alone."""
        if self.process:
            self.signal(signal.SIGKILL)
            self.wait_exit()

    def wait_for(self, condition, what, **options):
        """rig.wait_for() that gives up at once if the process ends."""
        __tracebackhide__ = True

        def alive_and_true():
            __tracebackhide__ = True
            alive, value = self.running(), condition()
            assert value or alive, f"{self.name} is not running; we waited for {what}:\n{self.tail()}"
            return value

        return wait_for(alive_and_true, what, **options)

    def logs(self):
        return self.log_path.read_text(errors="replace")

    def tail(self, lines=60):
        return "\n".join(self.logs().splitlines()[-lines:])

    def wait_log(self, pattern, count=1):
        """Waits until the regular expression has matched the log `count` times; returns the last match."""
        __tracebackhide__ = True
        return self.wait_for(lambda: list(re.finditer(pattern, self.logs()))[count - 1:],
                             f"{self.name} to log /{pattern}/")[-1]
