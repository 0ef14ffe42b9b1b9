"""kill -9 of the controller, or a fault, at each request of each operation: no volume leaks or is lost."""
import pytest

from proxmox_support import GIB, pve_fixture, refused  # noqa: F401
from rig import faults

# The scene, the call, and then the volume's size in GiB, its VMs and the number of notes.
OPERATIONS = {
    "create": ("", lambda pve, _: pve.create(size=GIB), (1, [], 0)),
    "attach": ("made", lambda pve, handle: pve.attach(handle), (1, [101], 0)),
    "attach and grow": ("made promised", lambda pve, handle: pve.attach(handle), (2, [101], 0)),
    "expand": ("made attached", lambda pve, handle: pve.expand(handle, 2 * GIB), (2, [101], 0)),
    "expand detached": ("made", lambda pve, handle: pve.expand(handle, 2 * GIB), (1, [], 1)),
    "detach": ("made attached", lambda pve, handle: pve.detach(handle), (1, [], 0)),
    "delete": ("made promised", lambda pve, handle: pve.delete(handle), None),
}
HANDLE = "homelab/pve1/local-lvm/vm-9999-pvc-a"
FAULTS = {**faults.QUICK,
          "500": faults.refuse(faults.Reply(500, {"data": None}, {}, "cluster not ready - no quorum?")),
          "596 after the effect": faults.after_effect(faults.refuse(faults.Reply(596))),
          "not JSON": faults.after_effect(faults.refuse(faults.Reply(200, b"<html>")))}


class Scene:
    """One operation on one volume, beside another that it must leave alone."""

    def __init__(self, pve, name):
        self.pve, self.site = pve, pve.site
        self.scene, self.call, self.outcome = OPERATIONS[name]
        self.blank = dict(pve.vm.config)
        del pve.cluster.vms[102]

    def prepare(self):
        self.pve.cluster.storages["local-lvm"].places.clear()
        self.pve.vm.config = dict(self.blank)
        self.bystander, other = self.site.old_volume("pvc-a2")
        self.site.old_attachment(other, 1)
        volume = "made" in self.scene and self.site.old_volume("pvc-a")[1]
        if "attached" in self.scene:
            self.site.old_attachment(volume, 2)
        if "promised" in self.scene:
            self.pve.expand(HANDLE, 2 * GIB)

    def sweep(self, chosen, times=1):
        pve, runs = self.pve, 0
        for what, _ in faults.sweep(pve.faults, pve.controller, chosen, self.prepare,
                                    lambda: self.call(pve, HANDLE), times):
            pve.cluster.finish_tasks()
            found = {handle: (pve.behind(handle).size / GIB, pve.holders(handle))
                     for handle in self.site.volumes()}
            assert found.pop(self.bystander) == (1, [101]), what
            assert found == ({HANDLE: self.outcome[:2]} if self.outcome else {}), what
            assert len(self.site.notes()) == (self.outcome[2] if self.outcome else 0), what
            assert not (pve.vm.pending or pve.vm.leaving or pve.cluster.harm), what
            runs += 1
        print(f"{runs} runs")


@pytest.mark.parametrize("name", ["create", "attach and grow", "delete"])
def test_a_kill_after_each_request(pve, name):
    Scene(pve, name).sweep({"kill after": faults.kills(pve.controller)["kill after"]})


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_lost_reply_to_each_request(pve, name):
    Scene(pve, name).sweep({"596": FAULTS["596 after the effect"]})


@pytest.mark.release
@pytest.mark.parametrize("times", [1, 3])
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_fault_at_each_request(pve, name, times):
    Scene(pve, name).sweep({**FAULTS, **(faults.kills(pve.controller) if times == 1 else {})}, times)


@pytest.mark.release
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_timeout_at_each_request(pve, name):
    pve.configure("  region:", "  timeout: 2s\n  region:")
    Scene(pve, name).sweep({"silence": faults.after_effect(faults.time_out)})


def test_an_attachment_that_timed_out_can_be_undone(pve):
    pve.configure("  region:", "  timeout: 3s\n  region:")
    handle = pve.create()
    pve.faults.on("POST", "/config", faults.time_out)
    assert "in time" in refused("UNAVAILABLE", pve.attach, handle)
    pve.detach(handle)
    assert pve.site.leftovers() == [handle]
