"""The controller and the node service on real SCSI disks, which the double plugs into the guest."""
import pytest

from proxmox_support import GIB, Pve, refused
from rig.csi import capability
from rig.proxmox.site import Site

pytestmark = pytest.mark.guest
STAGING, TARGET = "/mnt/kubelet/staging", "/mnt/kubelet/pod/mount"
LUKS = {"encryption-passphrase": "correct horse"}
ATTRIBUTES = {"storage": "local-lvm", "cache": "writethrough", "ssd": "true"}
COMMON = {"volume_context": ATTRIBUTES, "staging_target_path": STAGING, "volume_capability": capability()}


class Scene(Pve):
    """Also the kubelet's calls."""

    def __init__(self, site, make_controller, guest, client):
        super().__init__(site, make_controller)
        self.guest, self.node = guest, client
        guest.run(["mkdir", "-p", STAGING, "/mnt/kubelet/pod", "/mnt/old"])

    def stage(self, handle, context, **fields):
        self.node.call("NodeStageVolume", volume_id=handle, publish_context=context, **COMMON, **fields)

    def mount(self, handle, context, **fields):
        self.stage(handle, context, **fields)
        self.node.call("NodePublishVolume", volume_id=handle, publish_context=context, target_path=TARGET,
                       **COMMON)

    def grow(self, handle, size, **fields):
        self.node.call("NodeExpandVolume", volume_id=handle, volume_path=TARGET, staging_target_path=STAGING,
                       capacity_range={"required_bytes": size}, volume_capability=capability(), **fields)
        assert size * 0.9 < int(self.guest.run(["df", "-B1", "--output=size", TARGET]).stdout.split()[1])
        assert self.guest.get(f"{TARGET}/file") == b"kept\n"

    def unmount(self, handle):
        self.node.call("NodeUnpublishVolume", volume_id=handle, target_path=TARGET)
        self.node.call("NodeUnstageVolume", volume_id=handle, staging_target_path=STAGING)

    def remove(self, handle):
        self.unmount(handle)
        self.detach(handle)
        self.delete(handle)
        assert self.site.leftovers() == []


@pytest.fixture
def scene(guest, node, csi_controller, csi_node):
    with Site(guest, node.name) as site:
        yield Scene(site, csi_controller, guest, csi_node([site]).client())


def test_the_old_drivers_volume_is_mounted_expanded_and_deleted(scene):
    info = scene.node.call("NodeGetInfo")
    assert info["node_id"] == scene.site.node_id
    assert info["accessible_topology"]["segments"] == scene.site.topology
    handle, volume = scene.site.old_volume("pvc-old")
    context = scene.site.old_attachment(volume, 3)
    name = volume.disk.device.removeprefix("/dev/")
    scene.guest.run(f"""
        mkfs.ext4 -q -E lazy_journal_init {context["DevicePath"]}; mount /dev/{name} /mnt/old
        echo kept >/mnt/old/file; umount /mnt/old; udevadm settle
        echo offline >/sys/block/{name}/device/state""")
    scene.mount(handle, context)
    assert "noatime" in scene.guest.run(["findmnt", "-no", "OPTIONS", STAGING]).stdout
    scene.grow(handle, scene.expand(handle, 2 * GIB))

    scene.unmount(handle)
    scene.detach(handle)
    size = scene.expand(handle, 3 * GIB)
    ours = scene.attach(handle, context=ATTRIBUTES)
    # The old driver's node plugin needs this link. Its context, for another slot, still leads us to the disk.
    assert scene.guest.run(["realpath", ours["DevicePath"]]).stdout.strip() == volume.disk.device
    scene.mount(handle, context)
    scene.grow(handle, size)
    scene.remove(handle)


def test_the_old_drivers_luks_volume_is_taken_over_while_it_is_mounted(scene):
    handle, volume = scene.site.old_volume("pvc-secret")
    context = scene.site.old_attachment(volume, 1)
    device, key = volume.disk.device, LUKS["encryption-passphrase"]
    mapper = f"{device.removeprefix('/dev/')}-encrypted"
    scene.guest.run(f"""
        printf '{key}' | cryptsetup luksFormat --type luks2 --key-file=- -c aes-xts-plain64 {device} \
            --pbkdf pbkdf2 --pbkdf-force-iterations 1000
        printf '{key}' | cryptsetup luksOpen {device} {mapper} --key-file=-
        mkfs.ext4 -q -E lazy_journal_init /dev/mapper/{mapper}; mount /dev/mapper/{mapper} {STAGING}
        echo kept >{STAGING}/file; mkdir {TARGET}; mount --bind {STAGING} {TARGET}""")
    scene.grow(handle, scene.expand(handle, 2 * GIB), secrets=LUKS)
    scene.unmount(handle)
    assert mapper not in scene.guest.run(["ls", "/dev/mapper"]).stdout
    scene.mount(handle, context, secrets=LUKS)
    assert scene.guest.run(["findmnt", "-no", "SOURCE", STAGING]).stdout.strip() == f"/dev/mapper/{mapper}"
    assert scene.guest.get(f"{TARGET}/file") == b"kept\n"
    scene.remove(handle)


def test_another_volume_in_the_old_slot_is_not_taken(scene):
    lost, volume = scene.site.old_volume("pvc-lost")
    stale = scene.site.old_attachment(volume, 1)
    scene.vm.pull("scsi1")
    other = scene.create()
    assert scene.attach(other)["DevicePath"] == stale["DevicePath"]
    assert "is not the disk" in refused("FAILED_PRECONDITION", scene.stage, lost, stale)
    assert not any(scene.behind(other).disk.read(0, 1 << 20))
