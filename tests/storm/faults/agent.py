"""Faults of an agent's process, network, state directory and config."""
import contextlib
import errno
import shutil

from ..drive import PIECE
from .turns import BRIEF, MOMENT, alone, down, until


def kill(storm, dice):
    host, pause = dice.choice(storm.mortals), dice.choice(BRIEF)
    while not host.agent.process:
        yield MOMENT
    storm.kills_in_wipe += bool(host.agent.children())
    with down(host):
        yield pause


def partition(storm, dice):
    host, manner = dice.choice(storm.hosts), dice.choice(["refused", "silent", "no answers"])
    yield from alone(host, "partition")
    if manner == "refused":
        host.agent.proxy.cut()
    else:
        host.agent.proxy.silence(answers_only=manner == "no answers")
    yield dice.choice(BRIEF)
    host.agent.proxy.cut()
    host.agent.proxy.restore()
    host.active.remove("partition")


def fill_state_directory(storm, dice):
    host = dice.choice(storm.hosts)
    filler = dice.choice(host.state_dirs) / "filler"
    yield from alone(host, "full")
    while not filler.parent.exists():
        yield MOMENT
    if dice.random() < 0.5:  # With these files it can save its records all the same.
        shutil.rmtree(filler.parent / "spare", ignore_errors=True)
    for _ in range(dice.choice([1, 5, 20])):  # The agent frees space as it replaces files.
        try:
            with open(filler, "ab", buffering=0) as file:
                while True:
                    file.write(bytes(PIECE))
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
        host.note("records blocked")
        yield 0.1
    filler.unlink()
    host.active.remove("full")


def damage_record(storm, dice):
    """Only a start reads the records, so the agent is killed too."""
    host, which, where = dice.choice(storm.mortals), dice.random(), dice.random()
    manner = dice.choice(["cut", "zeroed", "bit"])
    records = yield from until(lambda: not host.hangs and host.records())
    with down(host), contextlib.suppress(FileNotFoundError):
        with open(records[int(which * len(records))], "r+b") as file:
            content = file.read()
            (host.named_in(content.decode(errors="replace")) or host).note("damaged")
            offset = int(where * len(content))
            file.seek(offset)
            if manner == "cut":
                file.truncate()
            elif manner == "zeroed":
                file.write(bytes(len(content) - offset))
            else:
                file.write(bytes(byte ^ 1 << dice.randrange(8) for byte in content[offset:offset + 1]))


def change_config(storm, dice):
    """The way of wiping, the labels and volumeMode change for good, and something else for a while."""
    host = dice.choice(storm.hosts)
    yield from alone(host, "config")
    keys = {"blockCleanerCommand": None, "wipeMethod": dice.choice(["auto", "discard", "zero", "shred"]),
            "wipeRateLimit": dice.choice([None, None, "8Mi"]), "wipeVerify": dice.choice(["sample", "full"]),
            "volumeMode": dice.choice(["Block", "Filesystem"])}
    classes = host.settings(keys)
    top = {"maxConcurrentWipes": dice.choice([2, 4, 8]), "labelsForPV": {"round": str(dice.randrange(100))}}
    passing, name = dice.choice(["broken", "no entries", "no class"]), dice.choice(host.classes)
    if passing == "broken":
        host.outages.add("broken config")
        while host.agent.process and host.volumes() is None:  # It has to have read the good one.
            yield MOMENT
        host.agent.configure({"maxConcurrentWipes": "[unclosed"})
    elif passing == "no class" and host.own_state_dir:  # Elsewhere, its records would go with it.
        host.agent.configure(top, classes={name: classes[name]})
    else:
        host.agent.configure(top, classes={**classes, name: {**classes[name], "namePattern": "none-*"}})
    yield dice.choice(BRIEF)
    host.agent.configure(top, classes=classes)
    host.outages.discard("broken config")
    host.active.remove("config")
