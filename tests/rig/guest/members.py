"""Makes disks into members of LVM, md, LUKS, ZFS and Ceph.

Each function leaves only the signature, with nothing holding the disk, and returns a Member.
"""

import struct
import time
import uuid

from .disks import MIB

ZFS_MINIMUM = 64 * MIB


class Member:
    """`signature` is blkid's name for it. Between activate() and deactivate() its owner holds the disk."""

    def __init__(self, disk, signature, create, activate=None, deactivate=None):
        self.disk, self.signature = disk, signature
        self._activate, self._deactivate = activate, deactivate
        # Asks udev too, so that whoever reads its database next finds the signature there.
        found = self._run(f"""
            {{ {create}
            }} >&2
            udevadm trigger --settle "$disk"
            udevadm info --query=property --property=ID_FS_TYPE --value "$disk"
        """).stdout.strip()
        assert found == signature, f"udev takes {disk} for {found!r}, not {signature}"

    def activate(self):
        assert self._activate, f"nothing in the guest can run a {self.signature}"
        self._run(self._activate)
        return self

    def deactivate(self):
        self._run(self._deactivate)
        return self

    def _run(self, script):
        return self.disk.guest.run(f"disk={self.disk.device} name={self.disk.name}\n{script}\nudevadm settle")


def lvm(disk):
    return Member(disk, "LVM2_member",
                  'vgcreate --setautoactivation n "$name" "$disk"\n'
                  'lvcreate --activate n --zero n --extents 100%FREE --name data "$name"',
                  'vgchange --activate y "$name"', 'vgchange --activate n "$name"')


def md(disk, metadata="1.2"):
    """Half of a mirror. Metadata 1.0 and 0.90 lie at the end of the disk."""
    stop = 'udevadm settle; mdadm --stop "/dev/md/$name"'
    return Member(disk, "linux_raid_member",
                  f'mdadm --create "/dev/md/$name" --run --metadata={metadata} --level=1 --raid-devices=2 '
                  f'"$disk" missing\n{stop}',
                  'mdadm --assemble --run "/dev/md/$name" "$disk"', stop)


def luks(disk):
    """LUKS2 with a small header and the cheapest key derivation."""
    return Member(disk, "crypto_LUKS",
                  'printf test | cryptsetup luksFormat --batch-mode --pbkdf pbkdf2 --offset 4096 '
                  '--pbkdf-force-iterations 1000 --luks2-keyslots-size 512k --key-file - "$disk"',
                  'printf test | cryptsetup open --key-file - "$disk" "$name"', 'cryptsetup close "$name"')


def zfs(disk):
    """An exported pool, made by zfs-fuse on a disk of ZFS_MINIMUM bytes or more. It cannot be activated."""
    # blkid wants to see four uberblocks, and each change of a property commits one more.
    return Member(disk, "zfs_member", """
        modprobe fuse
        systemd-run --quiet --collect --unit=rig-zfs zfs-fuse --no-daemon --no-kstat-mount
        trap 'systemctl stop rig-zfs' EXIT
        until zpool list; do systemctl is-active rig-zfs; sleep 0.5; done
        zpool create -m none "$name" "$disk"
        for value in on off on off; do zpool set listsnapshots=$value "$name"; done
        zpool export "$name"
    """)


def ceph(disk):
    """The label of a BlueStore OSD, written here: Ceph itself is too large for the guest."""
    disk.guest.put("/run/bluestore-label", _bluestore_label(disk.size))
    return Member(disk, "ceph_bluestore", 'dd if=/run/bluestore-label of="$disk" conv=fsync')


def _bluestore_label(size):
    """A line of magic, the OSD's UUID as text, a versioned record and a CRC-32C, padded to one block."""
    osd = uuid.uuid4()
    description = b"main"
    record = (osd.bytes + struct.pack("<QIII", size, int(time.time()), 0, len(description)) + description
              + struct.pack("<I", 0))
    label = f"bluestore block device\n{osd}\n".encode() + struct.pack("<BBI", 2, 1, len(record)) + record
    crc = 0xFFFFFFFF
    for byte in label:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return (label + struct.pack("<I", crc)).ljust(4096, b"\0")


MAKERS = {"lvm": lvm, "md": md, "luks": luks, "zfs": zfs, "ceph": ceph}
