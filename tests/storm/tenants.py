"""Tenants claim each PV on offer, fill it with their mark, stay a while and leave."""
import random
import time

import rig

from .host import PIECE

PATIENCE = 10  # Seconds that a tenant waits for a volume.


class Tenant:
    def __init__(self, cluster, volume, dice):
        self.claim = rig.Claim(cluster, volume.item)
        self.name, self.pv_name = self.claim.name, volume.name
        self.stay = dice.choice([0, 0, 0, 0.1, 0.3, 2])
        self.leaves_at = time.monotonic() + PATIENCE
        self.volume = self.drive = None  # Once it has written.
        self.owed = False  # Its data has to stay.
        self.mark = f"data of {self.name}".ljust(32, ".").encode() * (PIECE // 32)

    def move_in(self, volume):
        self.volume, self.drive, self.pieces = volume, volume.drive, volume.drive.disk.size // PIECE
        self.drive.disk.write(self.mark * self.pieces)
        self.drive.tenant, self.owed = self, True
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
        self._dice = random.Random(f"tenants {seed}")
        self._deleted = set()  # UIDs of PVs, from before the watch says so.

    def act(self):
        wanted = {tenant.pv_name for tenant in self.living.values()}
        for volume in self.view.volumes.values():
            # A pod that writes through a stray link harms a disk by itself, so these pods wait.
            if volume.uid in self._deleted or volume.drive is not volume.made_for:
                continue
            tenant = self.living.get(volume.claim_uid)
            if tenant and not tenant.volume and volume.phase == "Bound":
                self.oracle.check_first_use(volume)
                tenant.move_in(volume)
            elif (self.arriving and volume.phase == "Available" and volume.name not in wanted
                  and volume.uid not in self.oracle.exposed and self.oracle.check_offer(volume)):
                tenant = Tenant(self.cluster, volume, self._dice)
                self.living[tenant.claim.uid] = tenant
        for tenant in list(self.living.values()):
            if time.monotonic() >= tenant.leaves_at or not (self.arriving or tenant.volume):
                self._leave(tenant)

    def _leave(self, tenant):
        if tenant.volume:
            self.oracle.check_data(tenant.drive)
            self.cycles += 1
            if tenant.volume.uid not in self._deleted:
                tenant.release()
        del self.living[tenant.claim.uid]
        self.cluster.delete("pvc", tenant.name)

    def notice(self, change, volume):
        """A tenant that waits for a PV that has gone tries elsewhere."""
        if change == "DELETED":
            for tenant in self.living.values():
                if tenant.pv_name == volume.name and not tenant.volume:
                    tenant.leaves_at = 0

    def delete_pv(self, volume):
        """As a hasty admin does, past the finalizers."""
        tenant = volume.made_for.tenant
        if tenant and tenant.volume.uid == volume.uid:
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
        self.living = {uid: tenant for uid, tenant in self.living.items()
                       if tenant.volume and (tenant.volume.uid, uid) in bound}
        for tenant in (drive.tenant for host in hosts for drive in host.drives):
            if not tenant or tenant.claim.uid in self.living:
                continue
            tenant.lose_pv()
            if tenant.claim.uid in claims and tenant.volume.uid in self.view.volumes:
                tenant.release()
        for uid in claims.keys() - self.living.keys():
            self.cluster.delete("pvc", claims[uid])
