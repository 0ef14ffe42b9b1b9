"""Hetzner volumes as real disks of the guest: those of the old driver, and ours when it comes back."""
import pytest

from hetzner_support import LOCATION_KEY, Project, handle, refused
from rig.csi import capability
from rig.hetzner import GB, Site

PASSPHRASE = "correct horse\n"  # As `kubectl create secret --from-file` leaves it.


class Cluster(Project):
    """Adds the kubelet's calls, and what the old driver runs on a node."""

    def __init__(self, site, make_controller, node):
        super().__init__(site, make_controller)
        self.node, self.kubelet, self.guest = node, node.client(), node.guest

    def target(self, pod):
        return f"{self.node.kubelet_dir}/pods/{pod}/volumes/kubernetes.io~csi/pvc-a/mount"

    def publish(self, volume, pod, fs_type="ext4", **fields):
        path = self.target(pod)
        self.guest.run(["mkdir", "-p", path.removesuffix("/mount")])
        self.kubelet.call("NodePublishVolume", volume_id=handle(volume), target_path=path,
                          volume_capability=capability(fs_type), **fields)
        return path

    def unpublish(self, volume, pod):
        self.kubelet.call("NodeUnpublishVolume", volume_id=handle(volume), target_path=self.target(pod))

    def grow(self, volume, pod, size):
        self.expand(volume, size)
        self.kubelet.call("NodeExpandVolume", volume_id=handle(volume), volume_path=self.target(pod),
                          capacity_range={"required_bytes": size}, volume_capability=capability())

    def old_publish(self, device, pod, passphrase=None, blank=False):
        """The commands of hcloud-csi 2.22, but for a key derivation that takes no time."""
        if passphrase:
            name = device.split("/")[-1]
            if blank:
                self.guest.run(["cryptsetup", "luksFormat", "--type", "luks1", device,
                                "--pbkdf-force-iterations=1000"], input=passphrase)
            self.guest.run(["cryptsetup", "luksOpen", "--allow-discards", device, name], input=passphrase)
            device = f"/dev/mapper/{name}"
        if blank:
            # Without its lazy options, the guest would spend the test writing zeroes.
            self.guest.run(["mkfs.ext4", "-F", "-m0", "-E", "lazy_journal_init,nodiscard", device])
        self.guest.run(f"mkdir -p {self.target(pod)}; mount {device} {self.target(pod)}")
        return self.target(pod)


@pytest.fixture
def cloud(guest, node, csi_controller, csi_node):
    with Site(guest, node.name) as site:
        yield Cluster(site, csi_controller, csi_node([site]))


@pytest.mark.parametrize("passphrase", [None, PASSPHRASE], ids=["plain", "luks"])
def test_a_volume_of_the_old_driver_is_mounted_expanded_and_deleted(cloud, guest, passphrase):
    volume = cloud.cloud.add_volume("pvc-a", labels={"managed-by": "csi-driver"}, server=cloud.server.id)
    context = {"devicePath": f"/dev/disk/by-id/scsi-0HC_Volume_{volume.id}"}
    order = {"volume_context": {"fsFormatOptions": "", "storage.kubernetes.io/csiProvisionerIdentity": "1-2"},
             "secrets": {"encryption-passphrase": passphrase} if passphrase else {}}
    old = cloud.old_publish(context["devicePath"], "old", passphrase, blank=True)
    guest.put(f"{old}/data", "the tenant's")

    # The pod that the old driver served keeps its mount, which grows under it.
    assert cloud.attach(volume) == context and not cloud.changes()
    cloud.grow(volume, "old", 11 * GB)
    assert 10.5 * GB < int(guest.run(["findmnt", "-bno", "size", old]).stdout) < 11 * GB
    beside = cloud.publish(volume, "beside", **order)  # Attachments of its first version have no context.
    cloud.unpublish(volume, "old")
    assert guest.get(f"{beside}/data") == b"the tenant's"
    cloud.unpublish(volume, "beside")
    assert not guest.run(f"ls /sys/block/{volume.disk.device.split('/')[-1]}/holders").stdout

    cloud.detach(volume)
    assert not volume.disk.device and (volume.disk.read(0, 4) == b"LUKS") == bool(passphrase)
    new = cloud.publish(volume, "new", publish_context=cloud.attach(volume), **order)
    assert guest.get(f"{new}/data") == b"the tenant's"
    refused("FAILED_PRECONDITION", cloud.delete, volume)
    cloud.unpublish(volume, "new")
    cloud.detach(volume)
    cloud.delete(volume)
    assert not cloud.site.leftovers() and not volume.disk.file.exists()


def test_the_old_driver_can_take_back_an_encrypted_volume_of_ours(cloud, guest):
    assert cloud.kubelet.call("NodeGetInfo") == {"node_id": str(cloud.server.id), "max_volumes_per_node": 16,
                                                 "accessible_topology": {"segments": {LOCATION_KEY: "fsn1"}}}
    created = cloud.create(parameters={"fsFormatOptions": "-L '$(a b);*' -E lazy_journal_init,nodiscard"})
    volume = cloud.behind(created)
    context = cloud.attach(volume)
    ours = cloud.publish(volume, "ours", publish_context=context, volume_context=created["volume_context"],
                         secrets={"encryption-passphrase": PASSPHRASE})
    guest.put(f"{ours}/data", "the tenant's")
    name = f"scsi-0HC_Volume_{volume.id}"
    assert guest.run(["e2label", f"/dev/mapper/{name}"]).stdout == "$(a b);*\n"
    status = guest.run(["cryptsetup", "status", name]).stdout
    assert "LUKS1" in status and "discards" in status

    guest.run(f"umount {ours}; cryptsetup luksClose {name}")
    assert guest.get(cloud.old_publish(context["devicePath"], "old", PASSPHRASE) + "/data") == b"the tenant's"


@pytest.mark.release
def test_a_new_xfs_has_no_feature_that_linux_4_19_lacks(cloud, guest):
    volume = cloud.behind(cloud.create())
    path = cloud.publish(volume, "a", "xfs", publish_context=cloud.attach(volume))
    features = set(guest.run(["xfs_info", path]).stdout.replace(",", " ").split())
    assert {"bigtime=0", "inobtcount=0", "reflink=0", "rmapbt=0", "nrext64=0", "crc=1"} <= features


def test_only_the_one_disk_with_the_volumes_identity_is_used(cloud, guest):
    def disk(serial, vendor="HC"):
        return guest.add_disk(serial=serial, vendor=vendor, model="Volume")

    others = [disk("7", vendor="DO"), disk("77")]
    wanted = disk("7")
    wrong = {"devicePath": others[1].device}
    cloud.publish("7", "a", publish_context=wrong)
    assert guest.run(["findmnt", "-no", "source", cloud.target("a")]).stdout.strip() == wanted.device
    assert all(other.is_zeroed() for other in others)


def test_another_volumes_mount_is_not_grown(cloud, guest):
    other = guest.add_disk(serial="77", vendor="HC", model="Volume")
    path = cloud.old_publish(other.device, "other", blank=True)
    assert cloud.kubelet.code("NodeExpandVolume", volume_id="7", volume_path=path) != "OK"


@pytest.mark.release
def test_two_disks_with_one_identity_are_both_left_alone(cloud, guest):
    twins = [guest.add_disk(serial="7", vendor="HC", model="Volume") for _ in range(2)]
    assert "both /dev/sd" in refused("FAILED_PRECONDITION", cloud.publish, "7", "a")
    assert all(twin.is_zeroed() for twin in twins)
