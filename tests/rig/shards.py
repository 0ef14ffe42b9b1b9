"""`pytest --shards N`: runs the tests side by side, since most of a test's time is waiting.

pytest collects once and then forks. Each shard has its own namespaces and session fixtures, asks for work
when it has none, and sends its reports back, so the output is that of one run.
"""
import collections
import contextlib
import itertools
import multiprocessing.connection
import os
import traceback
import warnings

import pytest

from . import isolation

CORES = len(os.sched_getaffinity(0))
# What a test needs beyond the host, with the longest lines of work first. A shard serves one kind.
GUEST_KUBELET, KUBELET, GUEST, HOST = KINDS = ("guest", "kubelet"), ("kubelet",), ("guest",), ()

# One run of a test, inside the context that `setting()` returns.
Job = collections.namedtuple("Job", "item setting", defaults=[contextlib.nullcontext])


def _kind(item):
    return tuple(name for name in GUEST_KUBELET if item.get_closest_marker(name))


def _failure(item, when, text):
    return pytest.TestReport(item.nodeid, item.location, {}, "failed", text, when)


class _Worker:
    """The forked side. It is sent the numbers of jobs, and answers each with (reports, warnings)."""

    def __init__(self, session, pipe):
        self.session, self.pipe, self.reports, self.warnings = session, pipe, [], []

    def pytest_runtest_logreport(self, report):
        config = self.session.config
        self.reports.append(config.hook.pytest_report_to_serializable(config=config, report=report))

    def pytest_warning_recorded(self, warning_message, when):
        if when == "runtest":
            self.warnings.append((str(warning_message.message), warning_message.category,
                                  warning_message.filename, warning_message.lineno))

    def serve(self, jobs):
        plugins = self.session.config.pluginmanager
        plugins.register(self)
        # The files that capture output are still the parent's, and it alone writes to the terminal.
        capture = plugins.get_plugin("capturemanager")
        capture.stop_global_capturing()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        capture.start_global_capturing()
        capture.suspend_global_capture()

        while numbers := self.pipe.recv():
            batch = [jobs[number] for number in numbers]
            for job, following in itertools.zip_longest(batch, batch[1:]):
                # pytest keeps the fixtures that `nextitem` shares. Given the session, it keeps only those.
                shares = following and following.item is not job.item
                self.reports, self.warnings = [], []
                with job.setting():
                    job.item.ihook.pytest_runtest_protocol(
                        item=job.item, nextitem=following.item if shares else self.session)
                self.pipe.send((self.reports, self.warnings))
        self.session._setupstate.teardown_exact(None)


class _Shard:
    """The parent's side. `owed` are the jobs that it has been given and has not reported on."""
    _names = itertools.count(1)

    def __init__(self, session, jobs, kind):
        self.kind, self.owed, self.last, self.spoilt = kind, [], None, False
        self.pipe, far_end = multiprocessing.connection.Pipe()
        name = str(next(self._names))
        self.pid = os.fork()
        if not self.pid:
            try:
                isolation.isolate_again(name)
                _Worker(session, far_end).serve(jobs)
                os._exit(0)
            except BaseException:
                far_end.send(traceback.format_exc())
            finally:
                os._exit(1)
        far_end.close()

    def give(self, numbers):
        """No numbers end it."""
        self.owed = list(numbers)
        with contextlib.suppress(OSError):  # If it has died, its next message says so.
            self.pipe.send(self.owed)

    def receive(self):
        """A job's (reports, warnings). At its end: "" if that was in order, or else what went wrong."""
        try:
            message = self.pipe.recv()
        except (EOFError, OSError):
            message = ""
        if isinstance(message, str):
            self.pipe.close()
            status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            if status or self.owed:
                return f"the shard ended with status {status}\n{message}"
        return message


def run(session, batches, count, spoils=lambda job, reports: False):
    """Yields (job, its reports) for every job. A batch is a list of Jobs that one shard runs in order.

    A job whose shard dies is reported as failed, and a new shard takes the rest of the batch. A shard gets
    no further batch once spoils() is true of one of its jobs.
    """
    config, jobs, shards = session.config, [], {}
    queues = {kind: collections.deque() for kind in KINDS}
    for batch in batches:
        queues[_kind(batch[0].item)].append(range(len(jobs), len(jobs) + len(batch)))
        jobs += batch

    def has_room(kind):
        """A guest keeps a core busy, and a kubelet is too dear to start twice."""
        running = [shard.kind for shard in shards.values()]
        guests = running.count(GUEST) + running.count(GUEST_KUBELET)
        if "guest" in kind and guests >= max(1, CORES // 2 if HOST in running or queues[HOST] else CORES):
            return False
        return len(running) < count and not ("kubelet" in kind and kind in running)

    while shards or any(queues.values()):
        for kind, queue in queues.items():
            while queue and has_room(kind):
                shard = _Shard(session, jobs, kind)
                shards[shard.pipe] = shard
                shard.give(queue.popleft())

        for shard in [shards[pipe] for pipe in multiprocessing.connection.wait(shards)]:
            message, queue = shard.receive(), queues[shard.kind]
            if isinstance(message, str):
                del shards[shard.pipe]
                if shard.owed[1:]:
                    queue.appendleft(shard.owed[1:])
                if message:
                    job = jobs[shard.owed[0]] if shard.owed else shard.last
                    yield job, [_failure(job.item, "setup" if shard.owed else "teardown", message)]
                continue

            shard.last = job = jobs[shard.owed.pop(0)]
            reports = [config.hook.pytest_report_from_serializable(config=config, data=data)
                       for data in message[0]]
            for fields in message[1]:
                config.hook.pytest_warning_recorded.call_historic(kwargs={
                    "warning_message": warnings.WarningMessage(*fields), "when": "runtest",
                    "nodeid": job.item.nodeid, "location": None})
            shard.spoilt |= spoils(job, reports)
            if not shard.owed:
                shard.give(queue.popleft() if queue and not shard.spoilt else [])
            yield job, reports


def _batches(items):
    """Single tests, except that those which share a module's or a class's fixture stay together."""
    batches = {}
    for item in items:
        shares = any(definitions[-1].scope in ("module", "class")
                     for definitions in item._fixtureinfo.name2fixturedefs.values())
        batches.setdefault((item.path, _kind(item)) if shares else item, []).append(Job(item))
    # Long batches and slow tests go first, so that no shard is left to finish one alone.
    return sorted(batches.values(),
                  key=lambda batch: len(batch) == 1 and not batch[0].item.get_closest_marker("slow"))


def pytest_addoption(parser):
    parser.addoption("--shards", type=int, default=1, metavar="N", help="run N tests at a time")


def pytest_runtestloop(session):
    config = session.config
    if config.option.shards < 2 or config.option.collectonly or session.testsfailed:
        return None
    config.pluginmanager.get_plugin("terminalreporter").showfspath = False
    for job, reports in run(session, _batches(session.items), config.option.shards):
        for report in reports:
            config.hook.pytest_runtest_logreport(report=report)
        config.hook.pytest_runtest_logfinish(nodeid=job.item.nodeid, location=job.item.location)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
    return True
