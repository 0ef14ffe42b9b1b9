"""The agent's node service on SCSI disks: LUKS, failing reads, disks that vanish, and kill -9."""
import json
import os

import pytest

from csi_node_support import Volume, background, refusal
from rig import MiB
from rig.csi import CsiError
from rig.csi.node import DEFAULT_NAMES
from rig.isolation import unique

PASSPHRASE = "hush one\nhush two\n"
SECRETS = {"encryption-passphrase": PASSPHRASE}
QUICK_KEY = ["--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"]
PROGRAMS = "/mnt/programs"


class Machine:
    """One agent with Hetzner's driver, which does not stage, and Proxmox's, which does."""

    def __init__(self, guest, csi_node):
        self.guest, self.slots = guest, iter(range(1, 30))
        self.agent = csi_node(["hetzner", "proxmox"], labels={"csi.hetzner.cloud/location": "fsn1"},
                              spec={"providerID": "hcloud://1"}, env={"PATH": PROGRAMS})

    def volume(self, backend, fs_type="ext4", size=48 * MiB, **options):
        slot = next(self.slots)
        volume = Volume(self.agent.client(DEFAULT_NAMES[backend]), self.agent.kubelet_dir,
                        str(slot) if backend == "hetzner" else f"region/zone/local/vm-9999-{unique('pvc')}",
                        backend == "proxmox", fs_type, **options)
        if backend == "hetzner":
            volume.disk = self.guest.add_disk(size=size, vendor="HC", model="Volume", serial=volume.handle)
            volume.mapper = f"scsi-0HC_Volume_{slot}"
        else:
            wwn = f"PVC-ID{slot:02}".encode().hex()
            volume.disk = self.guest.add_disk(size=size, wwn=int(wwn, 16))
            volume.fields["publish_context"] = {"DevicePath": f"/dev/disk/by-id/wwn-0x{wwn}",
                                                "lun": str(slot)}
            volume.mapper = os.path.basename(volume.disk.device) + "-encrypted"
        return volume

    def mappings(self):
        return self.guest.run("cat /sys/block/dm-*/dm/name 2>/dev/null || true").stdout.split()

    def assert_clean(self):
        __tracebackhide__ = True
        left = self.guest.run(f"""
            grep {self.agent.kubelet_dir}/ /proc/mounts || :
            cat /sys/block/dm-*/dm/name || :
            find {self.agent.kubelet_dir}/plugins -path '*/diskwarden/*'
        """)
        assert left.stdout == ""

    def crash_in(self, call, program, word, script='"$real" "$@"'):
        """kill -9, once the agent has started the program with that argument and the script has run."""
        self.guest.put(f"{PROGRAMS}/{program}", mode=0o755, data=f"""#!/bin/sh
            real=/usr/sbin/{program}
            case " $* " in *" {word} "*) ;; *) exec "$real" "$@" ;; esac
            {script}
            rm "$0"
            exec sleep 600
            """)
        with background(call) as cut_short:
            self.guest.wait_for(["test", "!", "-e", f"{PROGRAMS}/{program}"])
            self.agent.kill()
        assert isinstance(cut_short.exception(), CsiError)
        self.agent.start()


@pytest.fixture
def machine(guest, csi_node):
    return Machine(guest, csi_node)


def grow(volume, size):
    """Behind the kernel's back, as far as qemu allows: it learns of it at a rescan or the next command."""
    volume.disk.guest.qmp("block_resize", {"node-name": volume.disk.name, "size": size})


@pytest.mark.parametrize("backend, version, key", [("hetzner", 1, "hush one"), ("proxmox", 2, PASSPHRASE)],
                         ids=["hetzner", "proxmox"])
def test_an_encrypted_volume_is_made_grown_and_closed(machine, guest, backend, version, key):
    volume = machine.volume(backend, secrets=SECRETS)
    guest.put(volume.up() / "file", "plain text")
    second = volume.publish(volume.pod("second"), **({"secrets": {}} if volume.stages else {}))
    source, table = guest.run(
        f"findmnt -no SOURCE {second}; dmsetup table {volume.mapper}").stdout.splitlines()
    assert source == f"/dev/mapper/{volume.mapper}"
    assert ("allow_discards" in table) == (backend == "hetzner")

    grow(volume, 128 * MiB)
    assert volume.expand(128 * MiB) == 128 * MiB and volume.total() > 90 * MiB
    listed, = [each for driver in machine.agent.json("list")["csiDrivers"] for each in driver["volumes"]]
    assert (listed["handle"], listed["device"], listed["encrypted"]) == (
        volume.handle, volume.disk.device, True)
    records = guest.run(f"cat {machine.agent.kubelet_dir}/plugins/*/diskwarden/*").stdout
    assert "hush" not in records + machine.agent.logs()

    volume.unpublish(second)
    assert guest.get(volume.target / "file") == b"plain text"
    volume.down()
    machine.assert_clean()
    medium = volume.disk.read()
    assert medium.startswith(b"LUKS\xba\xbe\0%c" % version) and b"plain text" not in medium
    if version == 2:
        assert json.loads(medium[4096:16384].rstrip(b"\0"))["keyslots"]["0"]["kdf"]["memory"] <= 32768
    guest.run(["cryptsetup", "open", "--test-passphrase", "--key-file=-", volume.disk.device], input=key)


@pytest.mark.parametrize("backend, luks", [("hetzner", ["--type=luks1"]), ("proxmox", ["--key-file=-"])],
                         ids=["hetzner", "proxmox"])
@pytest.mark.release
def test_what_an_old_driver_encrypted_and_mounted_is_taken_over(machine, guest, backend, luks):
    volume = machine.volume(backend, secrets=SECRETS)
    device, first = volume.disk.device, volume.staging if volume.stages else volume.target
    guest.run(["cryptsetup", "luksFormat", *QUICK_KEY, *luks, device], input=PASSPHRASE)
    guest.run(["cryptsetup", "open", *luks, device, volume.mapper], input=PASSPHRASE)
    guest.run(f"""mkfs.ext4 -q /dev/mapper/{volume.mapper}; mkdir -p {first} {volume.target}
                  mount /dev/mapper/{volume.mapper} {first}; echo old >{first}/file
                  mountpoint -q {volume.target} || mount --bind {first} {volume.target}""")
    grow(volume, 128 * MiB)
    volume.expand(128 * MiB, secrets=SECRETS if volume.stages else {})
    volume.down()
    machine.assert_clean()

    before = volume.disk.read()
    for secrets, code, words in [({"encryption-passphrase": "other"}, "INTERNAL", "No key available"),
                                 ({"encryption-passphrase": ""}, "INVALID_ARGUMENT", "empty"),
                                 ({}, "FAILED_PRECONDITION", "holds a LUKS volume")]:
        refusal(code, words, volume.stage if volume.stages else volume.publish, secrets=secrets)
    assert volume.disk.read() == before
    assert guest.get(volume.up() / "file") == b"old\n" and volume.total() > 90 * MiB

    # The disk is pulled, and comes back under another name.
    volume.disk.unplug()
    assert volume.trouble() == "the device is gone"
    assert machine.agent.metrics().value("diskwarden_csi_abnormal_volumes",
                                         driver=DEFAULT_NAMES[backend]) == 1
    volume.disk.plug()
    assert guest.get(volume.publish() / "file") == b"old\n" and volume.trouble() is None
    assert len(machine.mappings()) == 1
    volume.down()
    machine.assert_clean()


def test_an_encrypted_filesystem_is_repaired_by_the_command_in_the_error(machine, guest):
    volume = machine.volume("hetzner", "ext3", secrets=SECRETS)
    guest.put(volume.up() / "file", "plain text")
    guest.run(f"umount {volume.target}; printf 'unlink file\\nssv state 3\\n' | debugfs -w -f - "
              f"/dev/mapper/{volume.mapper}")
    with pytest.raises(CsiError, match="Unattached inode") as caught:
        volume.publish()
    assert "Unattached inode" in machine.agent.cli("list").stdout
    guest.run(caught.value.message.split("`")[1] + " -y || [ $? = 1 ]")
    grow(volume, 96 * MiB)
    assert guest.run(f"cat {volume.publish()}/lost+found/*").stdout == "plain text"
    assert "Unattached inode" not in machine.agent.cli("list").stdout
    assert volume.expand(96 * MiB) == 96 * MiB and volume.total() > 64 * MiB
    volume.down()
    machine.assert_clean()


def test_an_ext2_grows_while_it_is_mounted(machine):
    volume = machine.volume("proxmox", "ext2")
    volume.up()
    grow(volume, 96 * MiB)
    assert volume.expand(96 * MiB) == 96 * MiB and volume.total() > 64 * MiB
    volume.down()


def test_a_luks_header_goes_over_nothing(machine, guest):
    volume = machine.volume("hetzner", secrets=SECRETS)
    refusal("FAILED_PRECONDITION", "read-only request", volume.publish, readonly=True)
    block = {"volume_capability": {"block": {}, "access_mode": {"mode": "SINGLE_NODE_WRITER"}}}
    assert volume.disk.is_zeroed()
    guest.run(f"echo data | dd of={volume.disk.device} bs=1M seek=47 conv=fsync")
    refusal("FAILED_PRECONDITION", "Block volume", volume.publish, **block)
    assert volume.disk.read(0, 4096) == bytes(4096)

    guest.run(["mkfs.ext4", "-q", volume.disk.device])
    before = volume.disk.read()
    refusal("FAILED_PRECONDITION", "holds an ext4 filesystem", volume.publish)
    assert volume.disk.read() == before

    guest.run(["cryptsetup", "luksFormat", "--type=luks1", *QUICK_KEY, volume.disk.device], input=PASSPHRASE)
    assert guest.run(["blockdev", "--getsize64", volume.publish(**block)]).stdout == f"{46 * MiB}\n"
    volume.down()
    machine.assert_clean()

    # Its owner has erased the keys, and keeps a copy of the header.
    guest.run(["cryptsetup", "erase", "--batch-mode", volume.disk.device])
    before = volume.disk.read()
    refusal("INTERNAL", "cryptsetup failed", volume.publish)
    assert volume.disk.read() == before


def test_a_new_block_volume_is_encrypted(machine, guest):
    volume = machine.volume("hetzner", "block", secrets=SECRETS)
    guest.run(f"echo private | dd of={volume.up()} conv=fsync")
    volume.down()
    assert volume.disk.read(0, 4) == b"LUKS" and b"private" not in volume.disk.read()
    machine.assert_clean()


def test_a_disk_that_fails_reads_is_never_formatted(machine, guest):
    volume = machine.volume("hetzner", size=16 * MiB)
    # Everywhere; under a superblock; and at each end where libblkid does not look or does not notice.
    for sector in None, 2, 3 * MiB // 512 + 64, 15 * MiB // 512 - 64:
        with volume.disk.failing_reads(sector):
            refusal("INTERNAL", "cannot read", volume.publish)
            if not sector:
                refusal("INTERNAL", "cannot read", volume.publish, secrets=SECRETS)
        assert volume.disk.is_zeroed()
    volume.up()
    guest.run(f"echo offline >/sys/block/{os.path.basename(volume.disk.device)}/device/state")
    assert "in the state offline" in volume.trouble()
    volume.down()
    machine.assert_clean()


# A header without a key is what luksFormat has written for most of its time.
HEADER_ONLY = f"""
    for word; do
        case $word in /dev/*) device=$word ;; --iter-time|--pbkdf-memory*|500) ;;
        *) kept="$kept $word" ;; esac
    done
    "$real" $kept {" ".join(QUICK_KEY)} "$device" && "$real" erase --batch-mode "$device"
"""


@pytest.mark.release
@pytest.mark.parametrize("backend", ["hetzner", "proxmox"])
def test_kill_9_at_each_step_of_an_encrypted_volume(machine, guest, backend):
    volume = machine.volume(backend, secrets=SECRETS)
    machine.crash_in(volume.up, "cryptsetup", "luksFormat", HEADER_ONLY)
    assert volume.disk.read(0, 4) == b"LUKS"
    machine.crash_in(volume.up, "cryptsetup", "luksUUID", ":")
    key = volume.disk.read(MiB // 16, 4096)
    machine.crash_in(volume.up, "cryptsetup", "open")
    machine.crash_in(volume.up, "mkfs.ext4", "-q", '"$real" "$@" && wipefs -qa /dev/dm-0')
    guest.put(volume.up() / "file", "kept")
    assert volume.disk.read(MiB // 16, 4096) == key != bytes(4096)
    assert b"d15c0000" not in volume.disk.read(0, 512)

    grow(volume, 128 * MiB)
    machine.crash_in(lambda: volume.expand(128 * MiB), "cryptsetup", "resize")
    volume.expand(128 * MiB)
    assert guest.get(volume.target / "file") == b"kept" and volume.total() > 90 * MiB
    machine.crash_in(volume.down, "cryptsetup", "close", ":")
    volume.down()
    machine.assert_clean()
