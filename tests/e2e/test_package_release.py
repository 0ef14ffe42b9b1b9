"""The other ways to build and install, each of which costs a whole build."""
import os
import shutil
from pathlib import Path

import pytest

import rig
from shipping import BUILD_DEADLINE, JOBS, build, clone, make_dist

pytestmark = pytest.mark.release


def runs_the_main_job(program, agent, node, disks):
    warden, disk = agent(start=False), disks.make()
    warden.binary = program
    warden.start().link("a", disk)
    pv = warden.wait_pv("a")
    claim = node.claim(pv)
    disk.fill()
    claim.delete()
    warden.wait_pv("a", after=pv)
    assert disk.is_zero()


def test_make_install_from_a_clone(agent, node, disks):
    source, prefix = clone(), rig.scratch("prefix")
    build(f"autoreconf --install && ./configure --prefix={prefix} && make -j{JOBS} && make install", source)
    assert rig.run("git", "status", "--porcelain", cwd=source).stdout == ""
    shutil.rmtree(source)
    rig.run("systemd-analyze", "verify", "--man=no", prefix / "lib/systemd/system/diskwarden.service")
    runs_the_main_job(prefix / "bin/diskwarden", agent, node, disks)


def test_make_install_from_the_tarball(agent, node, disks):
    (tarball, _), work, prefix = make_dist(), rig.scratch("work"), rig.scratch("prefix")
    # Whoever has the tarball needs neither git nor the autotools.
    absent = rig.scratch("absent")
    for name in "git", "autoconf", "autoheader", "automake", "aclocal", "automake-1.16", "aclocal-1.16":
        (absent / name).symlink_to("/bin/false")
    build(f"""
        tar -xf {tarball} --strip-components=1
        mkdir out && cd out
        ../configure --prefix={prefix} && make -j{JOBS} && make install
        make install DESTDIR={work}/staged && make uninstall DESTDIR={work}/staged
        make dist
    """, work, env={"PATH": f"{absent}:{os.environ['PATH']}"})
    assert [path for path in (work / "staged").rglob("*") if not path.is_dir()] == []
    first, again = (sorted(rig.run("tar", "-tf", path).stdout.splitlines())
                    for path in (tarball, work / "out" / tarball.name))
    assert first == again
    shutil.rmtree(work)
    runs_the_main_job(prefix / "bin/diskwarden", agent, node, disks)


def test_the_package_on_debian_13(agent, node, disks):
    """One command in a clone, by an ordinary user. The unit tests meet that release's libraries too."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    base, root = cache / "diskwarden/debian-13", rig.scratch("debian") / "root"
    assert (base / "packages").exists(), f"there is no Debian 13 in {base}: use `tests/run release`"
    rig.run("cp", "--archive", base, root, timeout=BUILD_DEADLINE)
    shutil.move(clone(), root / "srv/source")
    enter = root.with_name("enter")
    enter.write_text(f"""#!/bin/sh
        exec unshare --mount --propagation slave sh -ec '
            mount --bind {root} {root}
            for path in /dev /proc /sys {root.parents[1]}; do
                mkdir -p {root}$path; mount --rbind $path {root}$path
            done
            unset TMPDIR; exec chroot {root} "$@"' enter "$@"
    """)
    enter.chmod(0o755)
    rig.run(enter, "sh", "-ec", f"""
        useradd --create-home builder; chown -R builder /srv/source; cd /srv/source
        runuser --user builder -- packaging/deb/build-package
        runuser --user builder -- lintian --fail-on error,warning ./*.deb
        apt --yes --no-install-recommends install ./diskwarden_*+deb13_*.deb
        systemd-analyze verify --man=no /usr/lib/systemd/system/diskwarden.service
        systemd-analyze security --offline=true --threshold=50 /usr/lib/systemd/system/diskwarden.service
        autoreconf --install; ./configure --enable-werror; make -s -j{JOBS} check VERBOSE=1
        cd /; rm -r /srv/source
    """, timeout=BUILD_DEADLINE)

    program = root.with_name("diskwarden")
    program.write_text(f'#!/bin/sh\nexec {enter} /usr/bin/diskwarden "$@"\n')
    program.chmod(0o755)
    # The cleaner's sandbox lists system calls, and this release's libraries make others.
    for method in "discard", "zero", "shred", "quick":
        disk = disks.make()
        disk.partition(8 * rig.MiB)[0].mkfs()
        rig.run(program, "wipe", disk.path, "--yes", "--method", method)
        for offset in 0, rig.MiB:
            assert rig.run("blkid", "--probe", f"--offset={offset}", disk.path, status=2).stdout == ""
    runs_the_main_job(program, agent, node, disks)
