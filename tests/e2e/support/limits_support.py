"""What the test_limits_* files share: the plain build, under caps on its memory and its processor time.

A process that passes a cap is killed. The caps tell work that is bounded from work that is not, so they are
far above what a test needs. The soft limit on descriptors is the usual one.
"""
import contextlib
import json
import resource

import rig
from rig import waiting
from rig.served import Served

MIB = 1 << 20
MEMORY, CPU_SECONDS = 192 * MIB, 20


def _prlimit(memory):
    return ["prlimit", f"--data={memory}", f"--cpu={CPU_SECONDS}", "--core=0", "--nofile=1024:",
            rig.binary(plain=True)]


def run_capped(*arguments, memory=MEMORY, **options):
    __tracebackhide__ = True
    return rig.run(*_prlimit(memory), *arguments, **options)


def cap(daemon, memory=MEMORY):
    for kind, limit in [(resource.RLIMIT_DATA, memory), (resource.RLIMIT_CPU, CPU_SECONDS),
                        (resource.RLIMIT_CORE, 0)]:
        resource.prlimit(daemon.pid, kind, (limit, limit))
    return daemon


@contextlib.contextmanager
def capped_agent(*arguments, directories=None):
    """An agent with a class for each directory. At the end it must serve its metrics and stop cleanly."""
    agent = Served("diskwarden")
    agent.port, agent.config = rig.free_port(), rig.scratch("config") / "config.yaml"
    classes = {f"c{number}": {"hostDir": str(path), "mountDir": str(path)}
               for number, path in enumerate(directories or [rig.scratch("discovery")])}
    agent.config.write_text(json.dumps({"storageClassMap": classes}))
    agent.spawn([*_prlimit(MEMORY), "--config", agent.config, "--node-name", "n", "--listen",
                 f"127.0.0.1:{agent.port}", *arguments], {"KUBECONFIG": None})

    def listens():
        with contextlib.suppress(ConnectionError):
            return agent.http("/healthz")

    waiting.witnesses.append(agent)
    try:
        agent.wait_for(listens, "the agent to listen", interval=0.02)
        yield agent
        assert "diskwarden_build_info" in agent.http("/metrics").text
        agent.stop()
    finally:
        agent.kill()
        waiting.witnesses.remove(agent)
