"""What is in the image. test_kubelet.py and test_chart_kubelet.py run it."""
import os
import re
import shutil
from pathlib import Path

import pytest

import rig
from rig import image
from rig.process import TOP, program

LIMIT = 60_000_000
CHEAP_CPU = "max,pauth-impdef=on"  # The architected pointer authentication is very slow to emulate.


class Unpacked:
    def __init__(self, **options):
        self.archive, self.root = rig.scratch("image") / "image.tar", rig.scratch("root")
        image.write(self.archive, **options)
        self.config = image.unpack(self.archive, self.root)["config"]

    def run(self, *command):
        return rig.run("env", "-i", *self.config["Env"], program("chroot"), self.root, *command).stdout


@pytest.fixture(scope="module")
def native():
    return Unpacked()


@pytest.fixture
def cross_build():
    return Path(os.environ["DISKWARDEN_ARM64_BUILD"])


def version():
    return rig.run_binary("diskwarden", "--version").stdout


@pytest.mark.kubelet
def test_the_image_is_small_and_runs(native):
    assert native.archive.stat().st_size <= LIMIT
    assert native.run(*native.config["Entrypoint"], "--version") == version()


@pytest.mark.kubelet
def test_the_library_that_is_loaded_late_is_there(native):
    header = (rig.binary(plain=True).parent / "config.h").read_text()
    soname = re.search(r'LIBISCSI_SONAME "(.*)"', header)[1]
    loaded = native.run("env", f"LD_PRELOAD={soname}", "LD_TRACE_LOADED_OBJECTS=1", "diskwarden")
    assert f"{soname} => /" in loaded and "not found" not in loaded


@pytest.mark.kubelet
def test_a_cleaner_script_finds_its_tools(native):
    script = native.root / "cleaner"
    script.write_text("""#!/usr/bin/env bash
        set -euo pipefail
        for tool in blkdiscard blkid blockdev dd find findmnt grep ionice lsblk sed shred umount; do
            "$tool" --version
        done
        truncate -s 8M /tmp/disk
        mkfs.ext4 -qF /tmp/disk
        /bin/sh -c 'wipefs --all /tmp/disk' | awk -F '[()]' '{ print "erased", $2 }'
    """)
    script.chmod(0o755)
    assert native.run("/cleaner").endswith("erased ext4\n")


@pytest.mark.kubelet
def test_the_node_service_finds_its_tools(native):
    made = native.run("sh", "-ec", """
        truncate -s 300M /tmp/volume; mkfs.xfs -q -L new /tmp/volume; xfs_db -x -c label /tmp/volume
        cryptsetup --version
        xfs_repair -f /tmp/volume; mkfs.btrfs -V; btrfs version
        mkfs.ext3 -qF /tmp/volume; e2fsck -p /tmp/volume
    """)
    assert made.startswith('label = "new"\ncryptsetup 2.')


@pytest.mark.kubelet
def test_the_image_trusts_public_authorities_and_has_no_initiator(native):
    assert (native.root / "etc/ssl/certs/ca-certificates.crt").read_text().count("BEGIN CERTIFICATE") > 100
    assert sum(link.is_file() for link in (native.root / "etc/ssl/certs").glob("*.0")) > 100
    assert not list(native.root.rglob("iscsiadm"))
    assert rig.run("find", native.root, "-type", "f", "-perm", "/6000").stdout == ""


def test_the_image_is_compiled_against_all_that_the_tests_are():
    ours = re.search(r"^BUILD_PACKAGES=\((.*?)\)", (TOP / "tests/rig/setup.sh").read_text(), re.M | re.S)[1]
    theirs = (image.RECIPE / "build-packages.txt").read_text().split()
    assert {name for name in ours.split() if name.endswith("-dev")} <= set(theirs)


@pytest.mark.release
@pytest.mark.arm64
def test_the_arm64_build_passes_its_unit_tests(cross_build):
    emulator = f"{program('qemu-aarch64-static')} -L {cross_build}/sysroot"
    # qemu-user refuses to clone a process that shares its parent's memory, which a knock needs.
    output = rig.run("make", "-C", cross_build, "-s", "-j2", "check", f"LOG_COMPILER={emulator}", "VERBOSE=1",
                     "XFAIL_TESTS=tests/unit/test_base_knock", env={"QEMU_CPU": CHEAP_CPU},
                     timeout=3600).stdout
    programs = [*TOP.glob("tests/unit/test_*.c"), *TOP.glob("tests/fuzz/seeds/*.txt")]
    assert f"# PASS:  {len(programs) - 1}\n" in output


@pytest.mark.release
@pytest.mark.arm64
def test_the_arm64_image_is_small_and_runs(cross_build):
    foreign = Unpacked(architecture="arm64", program=cross_build / "diskwarden")
    assert foreign.archive.stat().st_size <= LIMIT
    shutil.copy(program("qemu-aarch64-static"), foreign.root / "qemu")
    assert foreign.run("/qemu", *foreign.config["Entrypoint"], "--version") == version()
    assert foreign.run("/qemu", "/bin/sh", "-c", "echo $((6 * 7))") == "42\n"
    assert foreign.run("/qemu", "/bin/uname", "-m") == "aarch64\n"
