"""Each request of each step of a volume's life meets a fault, on the server and on the API server.

After a kill the controller starts as another contender, which is a change of leader. `tests/run` lets the
faults take turns, and `tests/run release` tries each at every request.
"""
import contextlib
import itertools

import pytest

import rig
from control_support import MARK, NAMESPACE, RETRIED, annotations, finalizers, handle_of, name_of, serve
from controller_support import SITES
from rig import faults
from rig.kube_faults import FaultyApiServer

__all__ = ["serve"]
pytestmark = pytest.mark.slow
FAULTS = ["kill after", "lost reply", "kill before"]
SIDES = ["server", "API server"]


def is_write(request):
    is_chore = "/events" in request.path or "/leases" in request.path and "-sweeps-" not in request.path
    return request.method != "GET" and not is_chore


class Striker:
    """Has each step of a scene meet a fault at one of its requests."""

    def __init__(self, csi, side):
        self.csi, self.struck = csi, 0
        if side == "server":
            self.plan, self.when, url = csi.site.faults, csi.site.can_be_struck, None
        else:
            way = csi.enter_context(FaultyApiServer(csi.cluster))
            self.plan, self.when, url = way.faults, is_write, way.url
        csi.start(url=url)
        # libcurl repeats a request after a hang-up, so a lost reply has to be an error.
        lost = csi.site.own_faults["502 after the effect"] if side == "server" and csi.backend == "truenas" \
            else faults.after_effect(faults.bad_gateway)
        self.faults = {**faults.kills(csi.controller), "lost reply": lost}

    def step(self, number, fault, begin, is_done, at_strike=lambda _: None):
        """Returns what begin() does, once is_done() holds for that."""
        controller, before = self.csi.controller, len(self.plan.struck)
        begun = []

        def strike(request, proceed):
            rig.wait_for(lambda: begun, "the step to have begun", interval=0.01)
            at_strike(*begun)
            return self.faults[fault](request, proceed)

        def revive():
            if not controller.process:
                self.plan.clear()
                self.csi.expire_leases()
                self.csi.wait_leads(controller.start())

        self.plan.at(number, strike, when=self.when)
        begun.append(begin())
        rig.wait_for(lambda: revive() or is_done(*begun),
                     f"the step to end after '{fault}' at request {number}", interval=0.02)
        self.plan.clear()
        revive()
        self.struck += len(self.plan.struck) - before
        return begun[0]

    def rounds(self, names):
        """Yields (request's number, fault) until a round has had fewer requests than that in every step."""
        for number in itertools.count(1):
            before = self.struck
            yield number, names[number % len(names)]
            if self.struck == before:
                assert number > 2
                return


def live(striker, number, fault, storage_class):
    csi, cluster = striker.csi, striker.csi.cluster

    def step(begin, is_done):
        return striker.step(number, fault, begin, is_done)

    def status(kind, name):
        return cluster.get(kind, name).get("status", {})

    claim = step(lambda: csi.claim(storage_class), lambda name: status("pvc", name)["phase"] == "Bound"
                 and MARK not in finalizers(cluster.get("pvc", name)))
    pv = csi.pv(claim)
    handle = handle_of(pv)
    assert csi.site.volumes() == [handle]
    data = csi.site.fill(handle)

    attachment = step(lambda: csi.attachment(pv), lambda name: status("volumeattachment", name)["attached"])
    assert csi.holders() == {handle: [csi.site.node_id]}
    step(lambda: csi.request_growth(claim, 2 * csi.site.size),
         lambda _: status("pvc", claim).get("allocatedResourceStatuses") == {"storage": "NodeResizePending"})
    assert csi.finish_growth(claim) == 2 * csi.site.size

    if csi.has_snapshots:
        kind = "volumesnapshotcontent"
        content = step(lambda: csi.content(volumeHandle=handle), lambda name:
                       status(kind, name).get("readyToUse")
                       and set(annotations(cluster.get(kind, name))) <= {RETRIED})
        assert len(csi.site.nas.zfs.snapshots.names()) == 1
        step(lambda: csi.give_up(content), lambda _: not cluster.get(kind, content))
        assert not csi.site.nas.zfs.snapshots.names() and csi.site.content(handle) == data

    step(lambda: cluster.delete("volumeattachment", attachment),
         lambda _: not cluster.get("volumeattachment", attachment))
    assert csi.holders() == {handle: []}
    step(lambda: cluster.delete("pvc", claim), lambda _: not cluster.get("pv", name_of(pv)))
    csi.wait_nothing_left()


def abandon(striker, number, fault, storage_class, **spec):
    """The claim is deleted at the moment of the fault."""
    csi = striker.csi
    before = set(csi.site.leftovers()), [name_of(pv) for pv in csi.pvs()]

    def settled(name):
        claim = csi.cluster.get("pvc", name)
        return not claim or claim["status"]["phase"] == "Bound" and MARK not in finalizers(claim)

    claim = striker.step(number, fault, lambda: csi.claim(storage_class, **spec), settled,
                         lambda name: csi.cluster.delete("pvc", name))
    csi.cluster.delete("pvc", claim)
    csi.wait_gone("pvc", claim)
    rig.wait_for(lambda: (set(csi.site.leftovers()), [name_of(pv) for pv in csi.pvs()]) == before,
                 f"nothing to be left after '{fault}' at request {number}")
    # Its sweeps would take the strikes that are meant for the next claim.
    csi.cluster.delete("lease", csi.sweep_lease, NAMESPACE)


def cases(daily):
    for backend, side in itertools.product(SITES, SIDES):
        # What the controller writes to the API server is the same for every back end.
        marks = [] if backend in (daily if side == "server" else ["truenas"]) else [pytest.mark.release]
        yield pytest.param(backend, side, FAULTS, id=f"{backend}-{side}-in turns", marks=marks)
        for fault in FAULTS:
            yield pytest.param(backend, side, [fault], id=f"{backend}-{side}-{fault}",
                               marks=pytest.mark.release)


@contextlib.contextmanager
def striking(serve, backend, side):
    site = SITES[backend]()
    if backend == "truenas":
        site.nas.login_limit = 100000
    csi = serve(backend, site=site.hurry() if backend == "hetzner" else site, snapshots=backend == "truenas")
    striker = Striker(csi, side)
    yield striker, csi.storage_class()
    print(f"{striker.struck} faults")


@pytest.mark.parametrize("backend, side, names", cases(daily=["hetzner"]))
def test_a_volumes_life_survives_a_fault_at_each_request(serve, backend, side, names):
    with striking(serve, backend, side) as (striker, storage_class):
        for number, fault in striker.rounds(names):
            live(striker, number, fault, storage_class)


@pytest.mark.parametrize("backend, side, names", cases(daily=SITES))
def test_a_claim_that_is_deleted_at_any_point_of_its_creation_leaks_nothing(serve, backend, side, names):
    with striking(serve, backend, side) as (striker, storage_class):
        for number, fault in striker.rounds(names):
            abandon(striker, number, fault, storage_class)


@pytest.mark.release
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("copy", ["false", "true"], ids=["clone", "full copy"])
def test_a_clone_that_is_deleted_at_any_point_of_its_creation_leaks_nothing(serve, copy, fault):
    with striking(serve, "truenas", "server") as (striker, storage_class):
        csi = striker.csi
        source = csi.claim(storage_class)
        data = csi.site.fill(handle := handle_of(csi.pv(source)))
        copying = csi.storage_class({"detachedVolumesFromVolumes": copy})
        for number, _ in striker.rounds([fault]):
            abandon(striker, number, fault, copying,
                    dataSource={"kind": "PersistentVolumeClaim", "name": source})
        assert csi.site.content(handle) == data
