"""What TrueNAS's calls cost among many volumes, in requests, bytes and logins."""
from concurrent.futures import ThreadPoolExecutor

import pytest

from csi_truenas_support import costs, drive_fixture, on  # noqa: F401
from rig import faults, wait_for
from rig.truenas import Proxy


def crowd(csi, numbers):
    """Each of them is in use, and has a periodic snapshot."""
    for handle, context in csi.site.plant_many([f"other-{n:04}" for n in numbers]).items():
        csi.nas.zvol(handle).snapshots.append("auto-2026-01-01_00-00")
        csi.nas.iscsi.extra_sessions.append((context["iqn"], "iqn.2026-01.test:b", "192.0.2.78"))


@pytest.mark.parametrize("release, api, most", [
    ("13.0", None, 30), ("24.10", None, 14), ("25.04", "rest", 12), ("25.10", "websocket", 12),
    ("26.0", None, 12)])
def test_a_call_costs_the_same_among_many_volumes(drive, release, api, most):
    csi = drive(release, httpConnection={"api": api})
    costs(csi, "pvc-0")
    crowd(csi, range(10))
    few = costs(csi, "pvc-1")
    crowd(csi, range(10, 300))
    for step, (requests, size, walks, _) in costs(csi, "pvc-2").items():
        assert requests == few[step].requests <= most and size < 1.05 * few[step].size, step
        # Only these two have a short path to one dataset, and none has one to the datasets with a mark.
        direct = release in ("24.10", "25.04") and step != "delete again"
        counts = {"snapshot names"} if (release, step) == ("13.0", "delete") else set()
        assert walks <= (set() if direct else {"datasets"} | counts), step


@on("13.0", "25.04", "25.10")
def test_lists_come_in_pages_and_miss_nothing(drive, release):
    csi = drive(release)
    crowd(csi, range(300))
    snapshot = csi.snapshot("other-0299", "s")

    def take_away(_):
        del csi.nas.zfs.datasets["main/iscsi/other-0000"]

    csi.nas.faults.at(2, faults.hook(take_away), when=lambda call: "order_by" in str(call.params))
    for log in csi.nas.calls, csi.nas.traffic, csi.nas.walks:
        log.clear()
    assert sorted(csi.volumes()) == [f"other-{n:04}" for n in range(300)]
    assert csi.snapshots() == [snapshot]
    assert len(csi.nas.calls) < 30 and max(csi.nas.traffic) < 400_000
    assert set(csi.nas.walks) == {"datasets", "snapshot names"}


@on("25.10", "26.0")
def test_many_snapshots_are_listed_in_a_few_requests(drive, release):
    csi = drive(release)
    csi.create("a")
    csi.nas.zvol("a").snapshots.append("nightly")
    handles = sorted(csi.site.old_snapshot("a", f"s{n}") for n in range(101))
    csi.nas.calls.clear()
    assert csi.snapshots() == handles and len(csi.nas.calls) < 10


def test_a_proxy_that_drops_the_body_of_a_get_costs_only_time(drive):
    csi = drive(httpConnection={"api": "rest"})
    csi.nas.proxy = Proxy(drops_bodies=True)
    crowd(csi, range(3))
    before = csi.state()
    costs(csi, "pvc-1")
    assert csi.state() == before and len(csi.volumes()) == 3


def test_all_connections_pause_after_a_refused_login(drive):
    csi = drive()

    def logins():
        return len(csi.nas.logins)

    csi.nas.login_limit = 0
    with ThreadPoolExecutor(12) as pool:
        made = [pool.submit(csi.create, f"pvc-{n}") for n in range(12)]
        wait_for(lambda: logins() >= 2, "a second login")
        first, second, *_ = csi.nas.logins
        csi.nas.login_limit = 20
        assert len({future.result()["volume_id"] for future in made}) == 12
    assert second - first >= 1 and logins() <= 8


def test_a_wrong_key_is_reported_at_once_and_tried_seldom(drive):
    csi = drive()
    csi.nas.key_revoked = True
    for n in range(10):
        assert "refused the API key" in csi.refused("UNAVAILABLE", csi.create, f"pvc-{n}")
    assert all(later - earlier >= 1 for earlier, later in zip(csi.nas.logins, csi.nas.logins[1:]))
