"""How the guest's kernel and root filesystem are made. Any change to this file makes them anew.

They hold Debian's packages and nothing of ours: initramfs/ configures the guest when it boots.
"""

import lzma
import os
import re
import shutil
import subprocess
from pathlib import Path

SUITE = "bookworm"
PACKAGES = """
    apt systemd-sysv udev dbus kmod iproute2 busybox-static qemu-guest-agent
    lvm2 mdadm cryptsetup-bin dmsetup zfs-fuse nvme-cli e2fsprogs fdisk open-iscsi multipath-tools curl
    libaio1 libblkid1 libcurl4 libglib2.0-0 libiscsi7 libjson-c5 libmicrohttpd12 libmount1 libprotobuf-c1
    libseccomp2 libssl3 libudev1 libwslay1 libyaml-0-2
    containerd runc xfsprogs thin-provisioning-tools
""".split()
# Nine tenths of the kernel package drives hardware that the guest does not have.
MODULE_TREES = """
    arch block crypto lib fs/ext4 fs/jbd2 fs/mbcache.ko fs/9p fs/netfs fs/fscache fs/fuse fs/configfs
    fs/autofs fs/xfs fs/overlayfs net/9p net/core drivers/block drivers/md drivers/nvme drivers/scsi
    drivers/virtio drivers/char/virtio_console.ko drivers/net/virtio_net.ko drivers/net/net_failover.ko
    drivers/net/veth.ko
""".split()
UNWANTED_PATHS = ["/usr/share/doc/*", "/usr/share/info/*", "/usr/share/locale/*", "/usr/share/man/*"]
APT_SETTINGS = re.compile(r"Acquire::(Check-Date|Check-Valid-Until|https?::Proxy)\b", re.IGNORECASE)


def _output(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def _apt_sources():
    targets = _output("apt-get", "indextargets", "--format", "$(CODENAME) deb $(REPO_URI) $(RELEASE) main",
                      "Origin: Debian", "Created-By: Packages")
    sources = {line.split(" ", 1)[1] for line in targets.splitlines() if line.startswith(SUITE)}
    if not sources:
        raise RuntimeError(f"apt knows no source of Debian {SUITE}; run apt-get update on a Debian 12 host")
    return sorted(sources)


def _bootstrap(root):
    settings = [line for line in _output("apt-config", "dump").splitlines() if APT_SETTINGS.match(line)]
    # A mount namespace of its own, so that an interrupted build leaves no /dev or /sys inside the cache.
    subprocess.run(["unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=essential",
                    "--include=" + ",".join(PACKAGES), "--dpkgopt=force-unsafe-io",
                    *(f"--dpkgopt=path-exclude={path}" for path in UNWANTED_PATHS),
                    *(f"--aptopt={setting}" for setting in settings),
                    SUITE, root, *_apt_sources()], check=True, stdin=subprocess.DEVNULL)


def _add_kernel(directory, root):
    """Unpacks the kernel rather than installing it, which would bring initramfs-tools and run it."""
    depends = _output("apt-cache", "depends", "linux-image-amd64")
    package = re.search(r"Depends: (linux-image-\S+)", depends)[1]
    version = package.removeprefix("linux-image-")
    unpacked = directory / "kernel"
    unpacked.mkdir()
    subprocess.run(["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package],
                   check=True, cwd=unpacked)
    subprocess.run(["dpkg-deb", "--extract", next(unpacked.glob("*.deb")), unpacked], check=True)

    source, target = unpacked / "lib/modules" / version, root / "usr/lib/modules" / version
    for path in [*source.glob("modules.*"), *(source / "kernel" / tree for tree in MODULE_TREES)]:
        os.renames(path, target / path.relative_to(source))
    subprocess.run(["chroot", root, "depmod", version], check=True)

    # qemu starts the plain ELF kernel directly, which spares the emulated CPU the decompression.
    packed = (unpacked / "boot" / f"vmlinuz-{version}").read_bytes()
    payload = packed[packed.index(b"\xfd7zXZ\0\0"):]
    (directory / "vmlinux").write_bytes(lzma.LZMADecompressor().decompress(payload))
    shutil.rmtree(unpacked)
    return version


def _collect_early_files(early, root, version):
    """What the initramfs needs to mount the root: busybox, and modules named in the order to load them."""
    (early / "modules").mkdir(parents=True)
    shutil.copy(root / "bin/busybox", early)
    plan = _output("chroot", root, "modprobe", "--set-version", version, "--show-depends", "--all",
                   "virtio_pci", "virtio_blk", "crc32c_generic", "ext4")
    for number, path in enumerate(dict.fromkeys(re.findall(r"^insmod /(\S+)", plan, re.MULTILINE))):
        shutil.copy(root / path, early / "modules" / f"{number:02}-{Path(path).name}")


def build(directory):
    """Fills an empty directory with vmlinux, root.img and early/. Needs root and the network."""
    root = directory / "root"
    _bootstrap(root)
    version = _add_kernel(directory, root)
    _collect_early_files(directory / "early", root, version)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", root,
                    directory / "root.img", "2G"], check=True)
    shutil.rmtree(root)
