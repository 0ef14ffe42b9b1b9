"""`diskwarden wipe`: what it shows, asks and refuses."""
import errno
import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from rig import Disk, MiB, binary, check_sanitizers, run, run_binary, scratch, wait_for
from wiping import OWN_RUN, drive, refusal, wipe, wipe_argv


@pytest.fixture
def disk(disks):
    made = disks.make(8 * MiB)
    made.fill()
    return made


def identity(device):
    return json.loads(run_binary("block", "probe", "-", device).stdout)[0]["identity"]


def is_intact(device):
    return device.read() == b"tenant's secret\n" * (device.size // 16)


class Terminal:
    """Runs a command on a terminal of its own."""

    def __init__(self, argv):
        self.master, slave = pty.openpty()
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self.output = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        check_sanitizers(self.output)

    def _read(self):
        try:
            while select.select([self.master], [], [], 0)[0]:
                self.output += os.read(self.master, 65536).decode()
        except OSError as error:
            assert error.errno == errno.EIO
        return self.output

    def expect(self, pattern):
        wait_for(lambda: re.search(pattern, self._read()), f"/{pattern}/ on the terminal")

    def type(self, text):
        os.write(self.master, text.encode())

    def status(self):
        wait_for(lambda: self._read() and self.process.poll() is not None, "the command to end")
        self._read()
        return self.process.returncode


def test_the_receipt(disk):
    receipt = wipe(disk)
    assert receipt.pop("started") <= receipt.pop("finished") and receipt.pop("seconds") > 0
    assert receipt.pop("verification")["level"] == "sample"
    assert receipt == {"version": 1, "node": socket.gethostname(), "entry": disk.path, "device": disk.path,
                       "identity": identity(disk), "trigger": "order", "method": "zero", "requested": "auto",
                       "bytes": 8 * MiB, "offloaded": True}


def test_the_receipt_joins_the_history_unless_a_job_made_it(disk):
    state = scratch("state")
    printed = run(*wipe_argv(disk, "--yes", "--json", state_dir=state)).stdout
    run(*wipe_argv(disk, "--yes", "--expect-identity", json.dumps(identity(disk)), state_dir=state))
    kept = run_binary("diskwarden", "receipts", "--state-dir", state, "--json").stdout
    assert json.loads(kept) == [json.loads(printed)]


def test_a_receipt_that_cannot_be_printed_is_a_failure(disk):
    done = run("sh", "-c", '"$@" > /dev/full', "sh", *wipe_argv(disk, "--yes", "--json"), status=1)
    assert "is wiped, but its receipt cannot be written" in done.stderr and disk.is_zero()


def test_a_mistyped_state_directory_may_hide_an_agent(disk):
    assert "does not exist" in refusal(disk, state_dir=scratch("state") / "typo", status=2)
    assert is_intact(disk)


def test_a_switch_that_is_off_or_unclear_erases_nothing(disk):
    assert "no terminal" in run(*wipe_argv(disk, "--yes=false"), input="", status=2).stderr
    assert '--yes: "no" is not one of' in run(*wipe_argv(disk, "--yes=no"), input="", status=2).stderr
    assert is_intact(disk)


def test_it_shows_the_content_and_refuses_without_a_terminal(disks):
    disk = disks.make()
    partition = disk.partition(8 * MiB)[0].mkfs()
    before = disk.read()
    done = run(*wipe_argv(disk), input="yes\n", status=2)
    for text in disk.path, "32M", "a gpt partition table", f"{partition} (8M): an ext4 filesystem", "--yes":
        assert text in done.stderr
    assert "Agent:    none found" in done.stderr
    assert disk.read() == before


@pytest.mark.parametrize("answer", ["\n", "no\n", "yesterday\n", "\x04", "\x03"])
def test_anything_but_yes_erases_nothing(disk, answer):
    with Terminal(wipe_argv(disk)) as terminal:
        terminal.expect('Type "yes"')
        terminal.type(answer)
        assert terminal.status() != 0
    assert is_intact(disk)


def test_sigterm_before_the_first_write_ends_process_1_too(disk):
    """Which it is in a Job."""
    with Terminal(["unshare", "--pid", "--kill-child", "--mount-proc", *wipe_argv(disk)]) as terminal:
        terminal.expect('Type "yes"')
        pid = terminal.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGTERM)
        assert terminal.status() == 1
    assert is_intact(disk)


def test_yes_erases_with_a_progress_bar(disk):
    with Terminal(wipe_argv(disk, "--method", "ZERO", "--rate-limit", "4Mi")) as terminal:
        terminal.expect('Type "yes"')
        terminal.type(" Yes\n")
        assert terminal.status() == 0
    assert re.search(r"zero +\[#+-+\] +\d+%  [\d.]+[KM]/s  0:00:\d\d left", terminal.output)
    assert f"Wiped {disk} (8M) by zero" in terminal.output and disk.is_zero()


def test_ctrl_c_cancels(disk):
    with Terminal(wipe_argv(disk, "--yes", "--method", "shred", "--rate-limit", "64Ki")) as terminal:
        terminal.expect(r"shred +\[")
        terminal.type("\x03")
        assert terminal.status() == 1
    assert "was cancelled; it may be partly erased" in terminal.output


def test_a_link_retargeted_during_the_question_wipes_nothing(disks, disk):
    shown, link = disks.make(), scratch("links") / "disk"
    link.symlink_to(shown)
    with Terminal(wipe_argv(link)) as terminal:
        terminal.expect('Type "yes"')
        link.unlink()
        link.symlink_to(disk)
        terminal.type("yes\n")
        assert terminal.status() == 1
    assert is_intact(disk)


def test_another_disk_than_expected_is_refused(disks, disk):
    other = disks.make(8 * MiB)
    assert "Wiped" not in refusal(disk, "--expect-identity", json.dumps(identity(other)))
    events = drive(disk, identityOf=other.path)
    assert events.error["errno"] == errno.ESTALE and events.all("progress") == []
    assert is_intact(disk)
    wipe(disk, "--expect-identity", json.dumps(identity(disk)))
    assert disk.is_zero()


def test_a_disk_in_use_is_refused(disks):
    disk = disks.make()
    mount = disks.mount(disk.partition(None)[0].mkfs())
    assert f"is mounted on {mount}" in refusal(disk)
    assert f"is mounted on {mount}" in run(*wipe_argv(disk), status=1).stderr
    events = drive(disk)
    assert events.error["errno"] == errno.EBUSY and events.all("progress") == []


def test_a_disk_mapped_by_a_loop_device_is_refused(disk):
    link = scratch("links") / "mapped"
    link.symlink_to(disk)
    mapping = Disk(link)
    try:
        assert mapping.path in refusal(disk)
    finally:
        mapping.detach()
    assert is_intact(disk)


def test_a_published_disk_and_the_disk_around_it_are_refused(agent, disks):
    warden, whole = agent(), disks.make()
    published, spare = whole.partition(8 * MiB, 8 * MiB)
    warden.link("a", published)
    name = warden.wait_pv("a")["metadata"]["name"]
    published.fill()
    flags = "--yes", "--config", warden.config_dir
    for device in published, whole:
        assert f"whose PV is {name}" in warden.cli("wipe", device, *flags, status=1).stderr
    assert "running, and has no PV on it" in warden.cli("wipe", spare, *flags).stderr
    assert is_intact(published)
    assert [receipt["device"] for receipt in warden.json("receipts")] == [spare.path]


def test_what_is_no_block_device_is_refused(disks):
    directory = disks.filesystem()
    (directory / "file").write_text("kept")
    os.mkfifo(directory / "fifo")
    for path in directory, directory / "file", directory / "fifo", "/dev/null":
        assert "is not a block device" in refusal(path)
    assert "does not exist" in refusal(directory / "typo")
    assert (directory / "file").read_text() == "kept"


@pytest.mark.parametrize("flags, message", [
    (["--method", "shredd"], "shred, quick"),
    (["--method", "command"], "--method"),
    (["--passes", "2"], "only --method shred and --method zero"),
    (["--method", "zero", "--passes", "0"], "from 1 to 100"),
    (["--method", "shred", "--passes", "-1"], "from 0 to 100"),
    (["--verify", "none"], "sample"),
    (["--rate-limit", "fast"], "--rate-limit"),
    (["--expect-identity", "{}"], "--expect-identity"),
    (["--command", "true", "--method", "zero"], "cannot be combined"),
    (["second-device"], "unexpected"),
])
def test_bad_usage(disk, flags, message):
    assert message in refusal(disk, *flags, status=2)
    assert is_intact(disk)


def test_a_config_that_cannot_be_read_may_hide_an_agent(disk):
    config = scratch("config") / "config.yaml"
    config.write_text("storageClassMap: [")
    done = run(*OWN_RUN, binary(), "wipe", disk, "--yes", "--config", config, status=2)
    assert "cannot look for a running agent" in done.stderr and is_intact(disk)


def test_the_forecast_comes_before_the_question(disks):
    flags = "--method", "shred", "--passes", "1", "--rate-limit", "1Ki"
    said = run(*wipe_argv(disks.make(32 * MiB), *flags), input="", status=2).stderr
    assert said.index("Takes:    about 18 hours, by zero") < said.index("no terminal to ask on")
