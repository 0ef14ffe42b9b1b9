"""A fault at each request of each operation of a CSI controller: no volume is leaked, doubled or lost."""
import contextlib
import dataclasses

from controller_support import Csi, entered
from rig import faults, wait_for
from rig.csi import Controller, CsiError, capability

# The steps of each case. The last one meets the fault, and the others set the scene.
CASES = {
    "create": "create a",
    "delete": "plant a, delete a",
    "delete grown": "plant a, expand a, delete a",
    "expand detached": "plant a, expand a",
    "expand": "plant_attached a, expand a",
    "attach": "plant a, attach a",
    "attach grown": "plant a, expand a, attach a",
    "detach": "plant_attached a, detach a",
    "snapshot": "plant a, snapshot a",
    "restore": "plant a, snapshot a, restore b",
    "clone": "plant a, clone b",
    "delete source": "plant a, snapshot a, restore b, delete a",
    "delete snapshot": "plant a, snapshot a, restore b, delete_snapshot a",
    # Deleting b frees a deleted snapshot, and that a deleted volume.
    "delete last": "plant a, snapshot a, restore b, delete a, delete_snapshot a, delete b",
    "copy": "plant a, copy b",
    "detached": "plant a, detached_snapshot a",
    "restore detached": "plant a, detached_snapshot a, restore_ungrown b",
    "delete detached": "plant a, detached_snapshot a, delete_snapshot a",
    "delete last detached": "plant a, detached_snapshot a, restore b, delete a, delete_snapshot a, delete b",
}
# What a word in those steps needs of the driver.
NEEDS = {"attach": "PUBLISH_UNPUBLISH_VOLUME", "snapshot": "CREATE_DELETE_SNAPSHOT", "clone": "CLONE_VOLUME",
         "copy": "copies", "detached": "copies"}


@dataclasses.dataclass
class Volume:
    """What is expected of one. `grown_from` is its size before it was expanded, until it is next attached."""
    handle: str
    size: int
    attached: bool = False
    data: bytes = None
    grown_from: int = None


def until_done(operation):
    """Repeats it as a sidecar does, and returns the result."""
    results = []

    def done():
        try:
            results.append(operation())
        except CsiError as error:
            assert error.code in faults.UNCERTAIN, error
        return results

    return wait_for(done, "the call to succeed", interval=0.01)[0]


class Scene:
    """Two controllers on a ServerSite: `victim` meets the faults, and `other` sets the scene and looks.

    `volumes` (by name) and `snapshots` are what the steps so far should have left, beside a bystander.
    """

    def __init__(self, site, victim, other):
        self.site, self.victim, self.other = site, victim, other
        self.volumes, self.snapshots, self.case = {}, [], None
        self._made, self._snapshot = {}, None  # Also once deleted, since a step may be repeated.
        attaches = "PUBLISH_UNPUBLISH_VOLUME" in site.offers
        self._second_node = attaches and site.add_node()
        self.plant(other, "a2", attaches)
        self._at_rest = sorted(site.leftovers())

    def cases(self):
        has = {*self.site.offers, *(["copies"] if self.site.copy_parameters() else [])}
        return [case for case, steps in CASES.items()
                if all(need in has for word, need in NEEDS.items() if word in steps)]

    # The steps. Each returns what a repeat must return again.

    def _expect(self, name, volume):
        self._made[name] = self.volumes[name] = volume

    def plant(self, csi, name, attached=False):
        if planted := self.site.plant(f"pvc-{name}", attached):
            self._expect(name, Volume(*planted, attached))
        else:
            self.create(csi, name)
            if attached:
                self.attach(csi, name)
        self.volumes[name].data = self.site.fill(self.volumes[name].handle)

    def plant_attached(self, csi, name):
        self.plant(csi, name, True)

    def create(self, csi, name, size=None, source=None, parameters=None):
        size = size or self.site.size
        made = csi.create(f"pvc-{name}", capacity_range={"required_bytes": size},
                          volume_content_source=source,
                          parameters={**self.site.parameters, **(parameters or {})})
        self._expect(name, Volume(made["volume_id"], size, data=source and self._made["a"].data))
        return made

    def restore(self, csi, name):
        return self.create(csi, name, 2 * self._made["a"].size, {"snapshot": {"snapshot_id": self._snapshot}})

    def restore_ungrown(self, csi, name):
        return self.create(csi, name, self._made["a"].size, {"snapshot": {"snapshot_id": self._snapshot}})

    def clone(self, csi, name, parameters=None):
        source = self._made["a"]
        return self.create(csi, name, source.size, {"volume": {"volume_id": source.handle}}, parameters)

    def copy(self, csi, name):
        return self.clone(csi, name, self.site.copy_parameters()[1])

    def delete(self, csi, name):
        csi.do("DeleteVolume", self._made[name].handle)
        self.volumes.pop(name, None)

    def expand(self, csi, name):
        volume, size = self.volumes[name], 4 * self.site.size
        answer = csi.do("ControllerExpandVolume", volume.handle, capacity_range={"required_bytes": size},
                        volume_capability=capability())
        volume.grown_from = None if volume.attached else volume.grown_from or volume.size
        volume.size = size
        return answer

    def attach(self, csi, name):
        answer = csi.do("ControllerPublishVolume", self.volumes[name].handle)
        self.volumes[name].attached, self.volumes[name].grown_from = True, None
        return answer

    def detach(self, csi, name):
        csi.do("ControllerUnpublishVolume", self.volumes[name].handle)
        self.volumes[name].attached = False

    def snapshot(self, csi, name, parameters=None):
        made = csi.do("CreateSnapshot", self.volumes[name].handle, name="s", parameters=parameters)
        self._snapshot = made["snapshot"]["snapshot_id"]
        self.snapshots = [self._snapshot]
        return self._snapshot

    def detached_snapshot(self, csi, name):
        return self.snapshot(csi, name, self.site.copy_parameters()[0])

    def delete_snapshot(self, csi, _):
        csi.call("DeleteSnapshot", snapshot_id=self._snapshot)
        self.snapshots = []

    # After each run

    def check(self):
        site, other = self.site, self.other
        site.audit(self)
        assert sorted(site.volumes()) == sorted(volume.handle for volume in self.volumes.values())
        for volume in self.volumes.values():
            found = other.do("ControllerGetVolume", volume.handle)
            assert found["volume"]["capacity_bytes"] == volume.size
            assert found["status"]["published_node_ids"] == [site.node_id] * volume.attached
        if "LIST_SNAPSHOTS" in site.offers:
            entries = other.call("ListSnapshots")["entries"]
            assert [entry["snapshot"]["snapshot_id"] for entry in entries] == self.snapshots

    def clear_away(self, verb):
        """What is left must still work, and go without a trace."""
        if verb in ("attach", "detach") or "a" in self.volumes and self.volumes["a"].attached:
            self.detach(self.other, "a")
        if verb in ("attach", "detach"):
            for rpc in "ControllerPublishVolume", "ControllerUnpublishVolume":
                self.other.do(rpc, self.volumes["a"].handle, node_id=self._second_node)
        for name in sorted(self.volumes.keys() - {"a2"}):
            self.delete(self.other, name)
        if self.snapshots:
            self.delete_snapshot(self.other, "a")
        assert sorted(self.site.leftovers()) == self._at_rest

    def sweep(self, case, choose, steps=None, times=1):
        """Runs the case for each of `steps`, with the fault named choose(step) at that request.

        A run that fails must do so with an uncertain code, and succeed when it is repeated as a sidecar
        would. Returns how many runs met their fault.
        """
        site, self.case, results = self.site, case, []
        *earlier, (verb, name) = (step.split() for step in CASES[case].split(","))

        def operation(csi):
            return getattr(self, verb)(csi, name)

        def prepare():
            for step, subject in earlier:
                getattr(self, step)(self.other, subject)
            site.before_operation()
            results.clear()

        def attempt():
            try:
                results.append(operation(self.victim))
            except CsiError as error:
                return error

        def rival(_):
            results.append(until_done(lambda: operation(self.other)))

        kinds = {**site.own_faults, **faults.kills(self.victim.controller), "timeout": site.timeout,
                 "rival": faults.hook(rival)}
        runs = 0
        for step, request, count, error in faults.sweep(
                site.faults, lambda step: kinds[choose(step)], prepare, attempt, steps, times,
                site.can_be_struck):
            try:
                assert not error or error.code in faults.UNCERTAIN, error
                self.victim.controller.start()
                if site.settles_at_once:
                    assert request or not error, error
                    if request:
                        results.append(operation(self.victim))
                elif error:
                    results.append(until_done(lambda: operation(self.other)))
                assert results[0] == results[-1]
                assert request or error or site.is_usual(verb, count), f"{count} requests"
                self.check()
                self.clear_away(verb)
            except Exception as failure:
                failure.add_note(f"{case}: {choose(step)} at request {step}, {request and request[:2]}")
                raise
            runs += bool(request)
        return runs


def quick_faults(site):
    """The names of those that cost no waiting."""
    return ["kill after", *site.own_faults, "kill before", *["rival"] * site.races]


@contextlib.contextmanager
def staged(kind, variant, impatient=False):
    """A Scene on a new ServerSite of that class."""
    with kind.for_sweep(variant) as site:
        options = site.impatient_options() if impatient and site.impatient_options else None
        with Controller(site.backend, **(options or site.controller_options)) as victim, \
                Controller(site.backend, **site.controller_options) as other:
            yield Scene(site, Csi(site, victim), Csi(site, other))


@contextlib.contextmanager
def staged_in_guest(kind, request):
    """The same for a driver whose operations run in the one agent."""
    with entered(kind, request) as site:
        csi = Csi(site, site.agent)
        yield Scene(site, csi, csi)
