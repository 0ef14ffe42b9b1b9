"""Disks whose own erase commands fail, and thin disks, which must get their space back."""
import json
import signal

import pytest

from rig import KiB, MiB, run, wait_for
from wiping import Background, drive, is_gone, plain_disk, wipe, wipe_argv


def wipe_with_broken_offload(disk, *flags, fault="error=EREMOTEIO"):
    """`fault` is what strace does in place of the requests to write zeroes."""
    # LeakSanitizer cannot run under a tracer.
    done = run("env", "ASAN_OPTIONS=detect_leaks=0", "strace", "--follow-forks", "-o/dev/null",
               "--trace=fallocate", f"--inject=fallocate:{fault}",
               *wipe_argv(disk, "--yes", "--json", *flags))
    return json.loads(done.stdout)


def fallbacks(receipt):
    return {fallback["from"]: fallback["reason"] for fallback in receipt.get("fallbacks", [])}


def is_trimmed(disk):
    return disk.backing.stat().st_blocks * 512 < 64 * KiB


@pytest.mark.parametrize("method, by, offloaded", [
    ("auto", "discard", True),
    ("discard", "discard", True),
    ("zero", "zero", False),
    ("shred", "shred", False),
    ("nvme-format", "zero", False),
])
def test_a_broken_offload_gives_way_and_the_disk_is_left_trimmed(disks, method, by, offloaded):
    disk = disks.make(8 * MiB)
    disk.fill()
    receipt = wipe_with_broken_offload(disk, "--method", method)
    assert is_trimmed(disk) and disk.is_zero()
    assert (receipt["method"], receipt["offloaded"]) == (by, offloaded)
    assert fallbacks(receipt)["zero-offload"] == "it failed: Remote I/O error"
    assert receipt["verification"] == {"level": "full", "bytes": disk.size}


@pytest.mark.parametrize("error", ["EIO", "EINVAL", "ENOSPC", "EILSEQ", "ECANCELED"])
def test_an_offload_may_fail_in_any_way_in_a_later_pass(disks, error):
    disk = disks.make(8 * MiB)
    disk.fill()
    receipt = wipe_with_broken_offload(disk, "--method", "zero", "--passes", "2",
                                       fault=f"error={error}:when=2")
    assert disk.is_zero() and (receipt["passes"], receipt["offloaded"]) == (2, False)
    assert fallbacks(receipt)["zero-offload"].startswith("it failed: ")


def test_markers_expose_an_ignored_offload_on_a_disk_that_is_nearly_blank(disks):
    disk = disks.make(64 * MiB)
    disk.write(b"secret", 33 * MiB + 12345)
    receipt = wipe_with_broken_offload(disk, fault="retval=0")
    assert disk.is_zero() and fallbacks(receipt) == {"zero-offload": "it did not leave zeroes"}


def test_plain_writes_still_report_a_disk_that_fails(disks):
    disk = disks.make_flaky(64 * MiB)
    disk.fail("writes", after=4 * MiB)
    assert "cannot write at byte" in drive(disk, method="zero", rateLimit=64 * MiB).error["message"]


def test_written_zeroes_are_trimmed_and_read_back(disks):
    disk = disks.make(40 * MiB)
    disk.fill()
    receipt = wipe(disk, "--method", "shred", "--passes", "0")
    assert is_trimmed(disk) and disk.is_zero()
    assert (receipt["offloaded"], receipt["trimmed"], fallbacks(receipt)) == (False, True, {})
    assert receipt["verification"] == {"level": "full", "bytes": disk.size}


def test_a_disk_that_cannot_discard_is_not_trimmed_or_read_in_full(disks):
    receipt = wipe(plain_disk(disks, 8 * MiB), "--method", "zero")
    assert "trimmed" not in receipt and receipt["verification"]["level"] == "sample"


def test_a_trim_that_is_refused_does_not_fail_the_wipe(disks):
    disk = disks.make_flaky(8 * MiB, offload=False)
    disk.fill()
    receipt = wipe(disk, "--method", "shred", "--passes", "0")
    assert disk.is_zero() and receipt["trimmed"] is False and list(fallbacks(receipt)) == ["trim"]


def test_a_wipe_that_is_stopped_in_its_trim_does_not_write_again(disks):
    disk, spec = disks.make(8 * MiB), {"method": "shred", "passes": 0}
    disk.fill()
    with Background.drive(disk, rateLimit=4 * MiB, **spec) as first:
        child = first.child()
        first.wait_for(lambda: any(step["phase"] == "trim" for step in first.events().all("progress")),
                       "the trim", interval=0.01)
        first.signal(signal.SIGTERM)
        first.wait_exit()
    wait_for(lambda: is_gone(child), "the child to die")
    events = drive(disk, checkpoint=first.events().all("checkpoint")[-1], **spec)
    assert events.report["resumedAt"] == disk.size and events.report["trimmed"]
    assert "zero" not in {step["phase"] for step in events.all("progress")}
    assert is_trimmed(disk) and disk.is_zero()


def test_a_wipe_that_waits_for_its_rate_limit_shows_signs_of_life(disks):
    with Background.drive(disks.make(MiB), method="zero", rateLimit=1) as slow:
        slow.wait_for(lambda: [step["phase"] for step in slow.events().all("progress")].count("zero") > 2,
                      "progress during the pause")
