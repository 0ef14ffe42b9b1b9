"""The steps from a checkout to what users download."""
import os
import shutil

import rig
from rig.process import TOP

BUILD_DEADLINE = 3600
JOBS = len(os.sched_getaffinity(0))


def build(script, directory, **options):
    __tracebackhide__ = True
    return rig.run("sh", "-ec", script, cwd=directory, timeout=BUILD_DEADLINE, **options)


def clone():
    """A `git clone` of this tree as it is now, whether or not it is committed or even a checkout."""
    origin, directory = rig.scratch("origin"), rig.scratch("clone")
    git = ["git", f"--git-dir={origin}", f"--work-tree={TOP}", "-c", "user.name=rig", "-c", "user.email=rig"]
    rig.run("git", "init", "--bare", origin)
    rig.run(*git, "add", "--all", cwd=TOP)
    rig.run(*git, "commit", "--no-gpg-sign", "--message=The tree under test", cwd=TOP)
    rig.run("git", "clone", f"file://{origin}", directory)
    return directory


def make_dist():
    """Returns the tarball of a clone, and the files that the clone tracked. The clone is gone by then."""
    source = clone()
    tracked = rig.run("git", "ls-files", "-z", cwd=source).stdout.split("\0")[:-1]
    (source / "tests/untracked.key").write_text("not for the world")
    build("autoreconf --install && ./configure && make dist", source)
    tarball, = source.glob("diskwarden-*.tar.gz")
    tarball = tarball.rename(rig.scratch("dist") / tarball.name)
    shutil.rmtree(source)
    return tarball, tracked
