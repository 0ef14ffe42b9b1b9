"""Pools as users install them, on the guest's kubelet. Only the snapshot controller is played."""
import secrets

import pytest

from rig import MiB
from rig.guest.pods import TOOLS, Pod

pytestmark = pytest.mark.kubelet


def test_one_claim(helm_release):
    csi = helm_release("pool")
    csi.install(csi.values())
    claim = csi.claim("fast", 32 * MiB)
    Pod(csi.kubelet, f"{TOOLS}echo {secrets.token_hex()} >/data/file; echo written", {"data": claim}).wait_line("written")
    print(csi.logs())
    csi.finish()
    csi.check_pods()
