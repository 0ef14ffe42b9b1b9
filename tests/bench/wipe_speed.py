"""`diskwarden wipe` beside GNU shred, blkdiscard, dd and fio, in one run and on the same loop devices.

Prints the medians of interleaved repeats, and whether each target holds. See docs/cleaning-speed.md.
"""
import argparse
import ctypes
import json
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import rig
from rig import MiB

PR_SET_CHILD_SUBREAPER = 36
PASSES = 3
SECONDS_PER_DEVICE = 120
MEMORY_SLACK = MiB  # Address randomisation alone moves the peak by a few hundred KiB.


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: int  # of the largest process
    rate: float = 0


def measure(*argv):
    """Returns the cost of a command with all its descendants, and its output.

    A shell starts it and leaves it to us, because a process that Python starts inherits Python's peak memory.
    """
    directory = rig.scratch("run")
    out, err = directory / "out", directory / "err"
    with open(out, "w") as stdout, open(err, "w") as stderr:
        began = time.monotonic()
        subprocess.run(["sh", "-c", '"$@" & echo $! > "$0"', directory / "pid", *map(str, argv)], check=True,
                       stdout=stdout, stderr=stderr)
    _, status, usage = os.wait4(int((directory / "pid").read_text()), 0)
    wall, usages = time.monotonic() - began, [usage]
    assert status == 0, f"{argv} failed: {err.read_text()}"
    try:
        while True:
            usages.append(os.wait4(-1, 0)[2])
    except ChildProcessError:
        pass
    cpu = sum(each.ru_utime + each.ru_stime for each in usages)
    return Cost(wall, cpu, max(each.ru_maxrss for each in usages) * 1024), out.read_text()


def ours(disk, method, *flags):
    cost, output = measure(rig.binary(), "wipe", disk, "--yes", "--json", "--state-dir", rig.scratch("state"),
                           "--method", method, *flags)
    receipt = json.loads(output)
    # A zero pass that the device does by itself is not counted as written.
    passes = receipt["passes"] + (not receipt["offloaded"]) if method == "shred" else 1
    return cost._replace(rate=passes * disk.size / cost.wall)


def theirs(disk, passes, *argv):
    cost, _ = measure(*argv)
    return cost._replace(rate=passes * disk.size / cost.wall)


def fio(disk):
    """Its rate is the one that it reports, which leaves out its start."""
    cost, output = measure("fio", "--name=write", f"--filename={disk}", "--rw=write", "--direct=1", "--bs=1M",
                           "--ioengine=libaio", "--iodepth=4", f"--loops={PASSES}", "--end_fsync=1",
                           "--output-format=json")
    return cost._replace(rate=json.loads(output)["jobs"][0]["write"]["bw_bytes"])


def dd(disk):
    return theirs(disk, 1, "dd", "if=/dev/zero", f"of={disk}", "bs=4M", f"count={disk.size // (4 * MiB)}",
                  "oflag=direct", "conv=fsync")


TOOLS = {
    "diskwarden shred": lambda disk: ours(disk, "shred", "--passes", PASSES),
    "GNU shred": lambda disk: theirs(disk, PASSES + 1, "shred", f"--iterations={PASSES}", "--zero", disk),
    "fio": fio,
    "diskwarden zero": lambda disk: ours(disk, "zero"),
    "dd": dd,
    "blkdiscard -z": lambda disk: theirs(disk, 1, "blkdiscard", "--zeroout", disk),
    "diskwarden discard": lambda disk: ours(disk, "discard"),
    "blkdiscard": lambda disk: theirs(disk, 1, "blkdiscard", disk),
}


def compare(disk, repeats):
    """Every run starts on a disk with all its blocks written, and each round with another tool."""
    can_discard = int(Path("/sys/class/block", disk.name, "queue/discard_max_bytes").read_text()) > 0
    names = [name for name in TOOLS if can_discard or not name.endswith("discard")]
    costs = {name: [] for name in names}
    dd(disk)
    began = time.monotonic()
    for turn in range(repeats):
        if turn and (time.monotonic() - began) * (turn + 1) / turn > SECONDS_PER_DEVICE:
            break
        first = turn * 3 % len(names)
        for name in names[first:] + names[:first]:
            if can_discard:
                dd(disk)
            costs[name].append(TOOLS[name](disk))
    return costs


def median(costs):
    return Cost(*map(statistics.median, zip(*costs)))


def print_table(title, costs):
    print(f"\n{title}, medians of {len(next(iter(costs.values())))}\n")
    print("| Tool | Wall, s | Range, s | CPU, s | MiB/s | Peak, MiB |\n|---|--:|--:|--:|--:|--:|")
    for name, runs in costs.items():
        cost, walls = median(runs), [each.wall for each in runs]
        print(f"| {name} | {cost.wall:.3f} | {min(walls):.2f}-{max(walls):.2f} | {cost.cpu:.3f} "
              f"| {cost.rate / MiB:.0f} | {cost.memory / MiB:.1f} |", flush=True)


def targets(device, costs):
    """Yields what is compared, the figure, the target, and whether it holds."""
    cost = {name: median(runs) for name, runs in costs.items()}
    shred, gnu = cost["diskwarden shred"], cost["GNU shred"]
    ratio = shred.cpu / gnu.cpu
    yield f"{device}: shred's CPU time / GNU shred's", ratio, "at most 0.5", ratio <= 0.5
    ratio = shred.wall / gnu.wall
    yield f"{device}: shred's wall time / GNU shred's", ratio, "at most 1", ratio <= 1
    ratio = shred.rate / cost["fio"].rate
    yield f"{device}: shred's rate / fio's", ratio, "at least 0.9", ratio >= 0.9
    ratio = cost["diskwarden zero"].wall / min(cost["dd"].wall, cost["blkdiscard -z"].wall)
    yield f"{device}: zero's wall time / the best of dd and blkdiscard -z", ratio, "at most 1", ratio <= 1


def fixed_cost(tiny):
    costs = {"diskwarden zero": [], "blkdiscard -z": []}
    for _ in range(15):
        for name, runs in costs.items():
            runs.append(TOOLS[name](tiny))
    print_table(f"The cost of any wipe: memory, {tiny.size // MiB} MiB", costs)


def almost_empty(disk):
    """The wipe alone, from the claim to the close, which is what a release in the agent pays."""
    wipes, discards, state = [], [], rig.scratch("state")
    for _ in range(15):
        disk.write(b"data" * (MiB // 4))
        _, output = measure(rig.binary(), "wipe", disk, "--yes", "--json", "--state-dir", state)
        wipes.append(json.loads(output)["seconds"])
        disk.write(b"data" * (MiB // 4))
        discards.append(measure("blkdiscard", disk)[0].wall)
    print(f"\nAn almost empty file of {disk.size // MiB} MiB, medians of {len(wipes)}: the wipe takes "
          f"{statistics.median(wipes):.3f} s, and blkdiscard {statistics.median(discards):.3f} s")


def memory_growth(small, large):
    flags = "--passes", 1, "--verify", "full"
    costs = {f"diskwarden shred, {disk.size // MiB} MiB": [ours(disk, "shred", *flags) for _ in range(3)]
             for disk in (small, large)}
    print_table("One pass, fully verified, at two sizes", costs)
    less, more = (median(runs).memory for runs in costs.values())
    return "Growth of peak memory with 32 times the disk, MiB", (more - less) / MiB, "under 1", \
        more - less < MEMORY_SLACK


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="fewer are made on a slow machine")
    parser.add_argument("--memory-mib", type=int, default=2048, help="the size of the disk in memory")
    parser.add_argument("--file-mib", type=int, default=512, help="the size of the disk on a file in TMPDIR")
    options = parser.parse_args()
    rig.isolate()
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    rig.run("mount", "-t", "tmpfs", "tmpfs", "/run")  # So that no agent of this machine is asked.
    print(f"{os.cpu_count()} CPUs, Linux {os.uname().release}, load {os.getloadavg()[0]:.1f}")

    results = []
    with rig.Disks() as disks:
        ramfs = disks.mount("ramfs", None, "-t", "ramfs")
        in_memory = disks.make(options.memory_mib * MiB, directory=ramfs)
        on_file = disks.make(options.file_mib * MiB)
        rig.run("losetup", "--direct-io=on", on_file)
        for device, disk in ("Memory", in_memory), ("File", on_file):
            costs = compare(disk, options.repeats)
            print_table(f"{device}, {disk.size // MiB} MiB", costs)
            results += targets(device, costs)
        fixed_cost(disks.make(4 * MiB, directory=ramfs))
        almost_empty(disks.make(1024 * MiB))
        results.append(memory_growth(disks.make(in_memory.size // 32, directory=ramfs), in_memory))

    print("\n| Comparison | Measured | Target | Holds |\n|---|--:|---|---|")
    for what, figure, target, holds in results:
        print(f"| {what} | {figure:.2f} | {target} | {'yes' if holds else 'NO'} |")


if __name__ == "__main__":
    main()
