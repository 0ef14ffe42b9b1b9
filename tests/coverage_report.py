"""Judges the counts that the tests left in a coverage build. Run by `tests/run coverage`."""
import collections
import json
import subprocess
import sys
from pathlib import Path

PRODUCT = ("agent", "cleaner", "lib", "provisioner")
PLANNER = "provisioner/local/planner.c"
LINES_WANTED = 85


def read_counts(build):
    """(file, line) -> whether it ran, and the planner's branches as (line, whether it was taken)."""
    lines, branches = collections.defaultdict(bool), []
    # Going by the notes counts an object that no test ever loaded.
    notes = [path for top in PRODUCT for path in (build / top).rglob("*.gcno")]
    reports = subprocess.run(["gcov", "--json-format", "--stdout", "--branch-probabilities", *notes],
                             capture_output=True, text=True, check=True).stdout
    for file in (file for report in reports.splitlines() for file in json.loads(report)["files"]):
        name = file["file"].partition("source/")[2]
        for line in file["lines"] if name.startswith(PRODUCT) else []:
            lines[name, line["line_number"]] |= line["count"] > 0
            if name == PLANNER:
                branches += [(line["line_number"], branch["count"] > 0) for branch in line["branches"]]
    return lines, branches


def main():
    build = Path(sys.argv[1])
    lines, branches = read_counts(build)
    parts = collections.defaultdict(list)
    for (name, _), ran in sorted(lines.items()):
        parts[str(Path(name).parent)].append(ran)
    for part, ran in [*parts.items(), ("all", list(lines.values()))]:
        share = 100 * sum(ran) / len(ran)
        print(f"{part:36}{sum(ran):6} of {len(ran):6} lines {share:6.1f}%")
    missed = [str(line) for line, taken in branches if not taken]
    print(f"{len(branches) - len(missed)} of the planner's {len(branches)} branches",
          f"(not those in lines {', '.join(missed)})" if missed else "")
    (build / "unreached").write_text("".join(f"{name}:{line}\n" for name, line in sorted(lines)
                                             if not lines[name, line]))
    print(f"The lines that never ran are listed in {build}/unreached.")
    sys.exit(0 if share >= LINES_WANTED and branches and not missed else 1)


if __name__ == "__main__":
    main()
