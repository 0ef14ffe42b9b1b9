"""The storm as a command. Run by `tests/run storm`."""
import argparse
import os
import shutil
import sys
import time
from pathlib import Path

import guards
import rig

from . import Storm, Violation
from .faults import SHARES


def parse():
    parser = argparse.ArgumentParser(prog="tests/run storm")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cycles", type=int, default=5000, help="claims to fill and give up")
    parser.add_argument("--faults", type=int, help="by default one for ten cycles")
    parser.add_argument("--only", metavar="FAULT", nargs="+", choices=[fault.__name__ for fault in SHARES],
                        help="deal only these kinds of fault: %(choices)s")
    parser.add_argument("--without", metavar="GUARD", choices=guards.find_guards(),
                        help="remove this guard from the agent, and succeed only if the oracle objects")
    parser.add_argument("--logs", type=Path, default=Path("build-tests/storm"), metavar="DIR",
                        help="where the journal and the agents' logs are left")
    return parser.parse_args()


def use_mutant(guard):
    directory = rig.scratch("mutant")
    source = guards.without(guard, guards.find_guards()[guard].read_text())
    guards.Mutant(Path(os.environ["DISKWARDEN_BUILD"]), directory).link(source, units=[])
    os.environ["DISKWARDEN_BUILD"] = str(directory)


def keep_logs(storm, directory):
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / "journal", "w") as journal:
        for when, cycles, what in storm.journal:
            clock = time.strftime("%H:%M:%S", time.gmtime(when))
            print(f"{clock}.{int(when % 1 * 1000):03} {cycles} {what}", file=journal)
    for host in storm.hosts:
        shutil.copy(host.agent.log_path, directory)


def tally(counter):
    return ", ".join(f"{count} {name}" for name, count in counter.most_common()) or "none"


def report(storm, left):
    print(f"faults: {tally(storm.dealt)}")
    print(f"kills that met a wipe: {storm.kills_in_wipe}")
    print(f"cycles completed beside a hang on the same node: {storm.progress.cycles}, "
          f"the slowest in {storm.progress.slowest:.1f} s")
    print(f"volumes read by the oracle: {storm.oracle.looks}")
    print(f"tenants: {tally(storm.tenants.tally)}")
    print(f"lasting holds: {tally(storm.admin.holds)}")
    print(f"orders: {tally(storm.admin.orders)}")
    print(f"holds left when the faults stopped: {tally(left)}")
    print("the agent that was never killed, by fifths of the run:")
    for name, medians in storm.gauges.medians().items():
        print(f"  {name:16}" + "".join(f"{median:8}" for median in medians))


def main():
    options = parse()
    rig.isolate()
    if options.without:
        use_mutant(options.without)
    began = time.monotonic()
    with rig.Cluster(audit=False) as cluster, Storm(cluster, options.seed) as storm:
        def status():
            return (f"seed {options.seed}, {storm.tenants.cycles} cycles, {storm.dealt.total()} faults, "
                    f"{time.monotonic() - began:.0f} s")

        def progress():
            if storm.dealt.total() % sum(SHARES.values()) == 0:
                print(status(), flush=True)

        try:
            left = storm.run(options.cycles, options.faults or options.cycles // 10, progress, options.only)
        except Violation as violation:
            print(f"{status()}: {violation}\nThe journal and logs are in {options.logs}.")
            return 0 if options.without else 1
        finally:
            keep_logs(storm, options.logs)
        print(f"{status()}: no leak, no loss, no false hold, no stall")
        report(storm, left)
        if storm.gauges.grown():
            print(f"not flat: {', '.join(storm.gauges.grown())}")
        return 1 if options.without or storm.gauges.grown() else 0


sys.exit(main())
