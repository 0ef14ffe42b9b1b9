"""Tenants claim each PV on offer, fill it with their mark, stay a while and leave."""
import collections
import random
import time

import rig

from .directory import Directory
from .oracle import Violation
from .pods import Pod

PATIENCE = 10  # Seconds that a tenant waits for a volume.
MOVE_WAIT = 5  # Seconds that one waits for the admin after its node was renamed.


class Tenant:
    def __init__(self, cluster, pv, dice):
        self.claim = rig.Claim(cluster, pv)
        self.name, self.pv_name = self.claim.name, self.claim.pv_name
        self.stay = dice.choice([0, 0, 0, 0.1, 0.3, 2])
        self.leaves_at = time.monotonic() + PATIENCE
        self.volume = self.drive = None  # Once it has written.
        self.pod = None  # If it has a directory.
        self.owed = False  # Its data has to stay.
        self.moving = False  # It waits for a PV on its node's new name.

    @property
    def needs_data(self):
        return self.owed or (self.pod and self.pod.alive)

    def write(self, drive):
        drive.fill(self.name)
        self.drive, drive.tenant, self.owed = drive, self, True

    def move_in(self, volume):
        self.volume = volume
        self.write(volume.drive)
        self.leaves_at = time.monotonic() + self.stay

    def release(self):
        self.owed &= self.volume.retain

    def lose_pv(self):
        """Only an orphan policy may wipe what was not released, and never a Retain volume."""
        if self.volume.host.orphan_policy == "wipe":
            self.release()


class Tenants:
    def __init__(self, cluster, view, oracle, seed):
        self.cluster, self.view, self.oracle = cluster, view, oracle
        self.living = {}  # The claim's UID -> Tenant
        self.arriving = True
        self.cycles = 0
        self.pods = []
        self.tally = collections.Counter()  # How many tenants did what.
        self._dice = random.Random(f"tenants {seed}")
        self._deleted = set()  # UIDs of PVs, from before the watch says so.

    def wanted(self):
        return {tenant.pv_name for tenant in self.living.values()}

    def is_living(self, tenant):
        return tenant.claim.uid in self.living

    def occupant(self, drive):
        """The tenant that uses the drive through its entry and a Bound PV, or None."""
        tenant = drive.tenant
        there = tenant and self.is_living(tenant) and tenant.volume.uid not in self._deleted
        return tenant if there and tenant.owed and tenant.volume.drive is drive else None

    def act(self):
        wanted = self.wanted()
        for volume in self.view.volumes.values():
            tenant = self.living.get(volume.claim_uid)
            if volume.uid in self._deleted:
                continue
            if tenant and tenant.moving and volume.phase == "Bound":
                self._end_move(tenant, volume)
            # A pod that writes through a stray link harms a disk by itself, so these pods wait.
            if volume.drive is not volume.made_for:
                continue
            if tenant and not tenant.volume and volume.phase == "Bound":
                self._move_in(tenant, volume)
            elif (self.arriving and volume.phase == "Available" and volume.name not in wanted
                  and not volume.drive.reserved and volume.uid not in self.oracle.exposed
                  and self.oracle.check_offer(volume)):
                tenant = Tenant(self.cluster, volume.item, self._dice)
                self.living[tenant.claim.uid] = tenant
        for tenant in list(self.living.values()):
            if time.monotonic() >= tenant.leaves_at or not (self.arriving or tenant.volume):
                self._leave(tenant)
        self._run_pods()

    def _move_in(self, tenant, volume):
        self.oracle.check_first_use(volume)
        if volume.drive.sick:  # Its pod does not start, and it gives the volume up.
            tenant.leaves_at = 0
            return
        tenant.move_in(volume)
        if isinstance(tenant.drive, Directory):
            tenant.pod = Pod(tenant, self._dice)
            self.pods.append(tenant.pod)
            self.tally["had a directory"] += 1

    def _run_pods(self):
        for pod in list(self.pods):
            self.oracle.check_data(pod.directory)
            pod.act()
            if not pod.alive:
                pod.end()
                self.pods.remove(pod)
                self.tally[f"wrote after the claim ({pod.manner})"] += pod.late_writes > 0

    def end_pods(self, host=None):
        for pod in self.pods:
            if host in (None, pod.directory.host):
                pod.end()

    def _leave(self, tenant):
        if tenant.volume:
            self.oracle.check_data(tenant.drive)
            self.cycles += 1
            if tenant.moving or tenant.volume.uid not in self._deleted:
                tenant.release()
        if tenant.pod:
            tenant.pod.lose_claim()
        del self.living[tenant.claim.uid]
        self.cluster.delete("pvc", tenant.name)

    def after_rename(self, host, stayers):
        """Those that wait for a PV of the old name give up. Returns some others, which stay to be moved."""
        for volume in self.view.of(host):
            self._give_up_on(volume)
        chosen = [tenant for tenant in self.living.values() if tenant.drive in host.drives][:stayers]
        for tenant in chosen:
            tenant.leaves_at = time.monotonic() + MOVE_WAIT
        return chosen

    def begin_move(self, tenant):
        """The admin stops its pod and is about to delete its PV, which gives nothing up."""
        if tenant.pod:
            tenant.pod.end()
        tenant.moving, tenant.leaves_at = True, time.monotonic() + PATIENCE
        tenant.drive.note("pv deleted")
        self._deleted.add(tenant.volume.uid)

    def _end_move(self, tenant, volume):
        if volume.made_for is not tenant.drive:
            raise Violation(f"loss: {tenant.name} had {tenant.drive.name}, and gets {volume.made_for.name}")
        tenant.volume, tenant.moving, tenant.leaves_at = volume, False, 0
        self.tally["were moved to a new node name"] += 1

    def notice(self, change, volume):
        if change == "DELETED":
            self._give_up_on(volume)

    def _give_up_on(self, volume):
        """A tenant that waits for this PV tries elsewhere."""
        for tenant in self.living.values():
            if tenant.pv_name == volume.name and not tenant.volume:
                tenant.leaves_at = 0

    def delete_pv(self, volume, on_record=True):
        """As a hasty admin does, past the finalizers. An orphan policy covers only what is on record."""
        tenant = volume.made_for.tenant
        if on_record and tenant and tenant.volume and (
                tenant.volume.uid == volume.uid or tenant.name == volume.claim_name):
            tenant.lose_pv()
        volume.made_for.note("pv deleted")
        self._deleted.add(volume.uid)
        try:
            self.cluster.delete("pv", volume.name, force=True, uid=volume.uid)
        except rig.ApiError as error:
            if error.status != 409:
                raise

    def after_restore(self, hosts):
        """Claims from after the backup are gone, and those that came back have no pod any more."""
        self._deleted.clear()
        classes = {name for host in hosts for name in host.classes}
        claims = {claim["metadata"]["uid"]: claim["metadata"]["name"]
                  for claim in self.cluster.list("pvc", "default")
                  if claim["spec"].get("storageClassName") in classes}
        bound = {(volume.uid, volume.claim_uid) for volume in self.view.volumes.values()}
        for uid, tenant in list(self.living.items()):
            if not tenant.volume or (tenant.volume.uid, uid) not in bound:
                del self.living[uid]
                if tenant.pod:
                    tenant.pod.end()
        for tenant in (drive.tenant for host in hosts for drive in host.drives):
            if not tenant or not tenant.volume or self.is_living(tenant):
                continue
            tenant.lose_pv()
            if tenant.claim.uid in claims and tenant.volume.uid in self.view.volumes:
                tenant.release()
        for uid in claims.keys() - self.living.keys():
            self.cluster.delete("pvc", claims[uid])
