"""One qemu process: its virtual hardware, and the kernel that it starts."""

import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from .channels import Channel, QemuError, poll

BOOT_TIMEOUT = 900
INITRAMFS = Path(__file__).with_name("initramfs")
# AES for shred and LUKS, RDRAND so that nothing waits for entropy, and no AVX, which is slow to emulate.
CPU = "Westmere,+rdrand"
# The older chipset hot-plugs into any slot of its one PCI bus, with no root ports to set aside.
MACHINE = ["qemu-system-x86_64", "-machine", "pc", "-cpu", CPU, "-m", "768", "-nodefaults", "-no-user-config",
           "-display", "none", "-no-reboot"]
# Most of these save emulated time. With norandmaps qemu can reuse its translations of shared libraries,
# and acpi=noirq spares each PCI card a long walk through the ACPI tables.
KERNEL_ARGUMENTS = """
    console=ttyS0 quiet panic=-1 mitigations=off nowatchdog no_timer_check tsc=reliable cryptomgr.notests
    init_on_alloc=0 lsm=capability selinux=0 audit=0 net.ifnames=0 loop.max_loop=0
    norandmaps acpi=noirq rodata=off systemd.unit=rig.target systemd.show_status=error
""".split()
# The guest has an x86 host's cycle counter. If it measures the rate itself on a busy host, its clock can run
# seven times too fast for good. Linux gives an x86 host two BogoMIPS for each MHz of that counter.
if os.uname().machine == "x86_64":
    _BOGOMIPS = re.search(r"^bogomips\s*: (\d+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[1]
    KERNEL_ARGUMENTS.append(f"tsc_early_khz={int(_BOGOMIPS) * 500}")
FREE_PCI_SLOTS = range(8, 32)


def boots_with(image, accelerator, timeout=5):
    """Whether the kernel gets as far as missing its root disk. Nested KVM can open and then hang."""
    argv = [*MACHINE, "-accel", accelerator, "-serial", "stdio", "-kernel", image / "vmlinux",
            "-append", " ".join(KERNEL_ARGUMENTS)]
    try:
        result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return False
    return b"Unable to mount root fs" in result.stdout


@functools.cache
def best_accelerator(image):
    return "kvm" if os.access("/dev/kvm", os.R_OK | os.W_OK) and boots_with(image, "kvm") else "tcg"


def state_ingredients(image):
    """All, besides the image, that a saved state depends on."""
    yield subprocess.run([MACHINE[0], "--version"], check=True, capture_output=True).stdout
    yield best_accelerator(image).encode()
    for path in [Path(__file__), *sorted(INITRAMFS.rglob("*"))]:
        if path.is_file():
            yield path.name.encode() + path.read_bytes()


def save_state(image, directory):
    """Boots a guest in an empty directory, and leaves its memory and its layer over the root disk there."""
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", image / "root.img",
                    directory / "root.qcow2"], check=True)
    _make_initramfs(image, directory)
    (directory / "exchange").mkdir()
    machine = Qemu(image, directory, directory / "exchange")
    try:
        machine.wait_until_up()
        machine.save()
    finally:
        machine.kill()


def _make_initramfs(image, directory):
    tree = directory / "initramfs"
    shutil.copytree(image / "early", tree)
    shutil.copytree(INITRAMFS, tree, dirs_exist_ok=True)
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    subprocess.run(["cpio", "--quiet", "--create", "--format=newc", "--owner=0:0", "-O",
                    directory / "initramfs.cpio"], input=names, text=True, cwd=tree, check=True)
    shutil.rmtree(tree)


def copy_state(state, directory):
    shutil.copytree(state, directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("memory"))
    (directory / "memory").symlink_to(state / "memory")


def console_text(directory):
    return (directory / "console.log").read_text(errors="replace")


def _option_value(path):
    return str(path).replace(",", ",,")


class Qemu:
    def __init__(self, image, directory, build, nodes=(), devices=(), resume=False, favoured=False):
        """Resumes the state in the directory, or boots from it with these block nodes and devices."""
        self.directory = directory
        self.monitor, self.commands = Channel(), Channel()
        ends = [self.monitor.far_end, self.commands.far_end]
        argv = [
            "setpriv", "--pdeathsig", "KILL", *MACHINE, "-accel", best_accelerator(image),
            "-kernel", image / "vmlinux", "-initrd", "initramfs.cpio", "-append", " ".join(KERNEL_ARGUMENTS),
            "-chardev", "file,id=console,path=console.log,append=on", "-serial", "chardev:console",
            "-chardev", f"socket,id=monitor,fd={ends[0].fileno()}", "-mon", "monitor,mode=control",
            "-chardev", f"socket,id=commands,fd={ends[1].fileno()}",
            "-drive", "if=none,id=root,file=root.qcow2,format=qcow2,cache=unsafe",
            "-device", "virtio-blk-pci,addr=2,drive=root,serial=root",
            "-device", "virtio-scsi-pci,addr=3,id=scsi",
            "-device", "virtio-serial-pci,addr=4,max_ports=2",
            "-device", "virtserialport,chardev=commands,name=org.qemu.guest_agent.0",
            "-netdev", "user,id=net,ipv6=off", "-device", "virtio-net-pci,addr=5,netdev=net,romfile=",
            "-fsdev", f"local,id=build,path={_option_value(build)},security_model=none,readonly=on",
            "-device", "virtio-9p-pci,addr=6,fsdev=build,mount_tag=build",
            "-fsdev", "local,id=exchange,path=exchange,security_model=none",
            "-device", "virtio-9p-pci,addr=7,fsdev=exchange,mount_tag=exchange",
        ]
        if resume:
            argv += ["-incoming", "exec:cat memory"]
        for option, values in (("-blockdev", nodes), ("-device", devices)):
            for value in values:
                argv += [option, json.dumps(value)]
        with open(directory / "console.log", "ab") as log:
            self.process = subprocess.Popen(argv, cwd=directory, stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, pass_fds=[end.fileno() for end in ends],
                                            start_new_session=favoured)
        # A guest's own chores go by the clock, so one that is starved has nothing left for the test. The
        # kernel shares the processor out by session, where it has this file.
        if favoured:
            with contextlib.suppress(OSError):
                Path(f"/proc/{self.process.pid}/autogroup").write_text("-7")
        for end in ends:
            end.close()

    def wait_until_up(self):
        def listening():
            return any(device["label"] == "commands" and device["frontend-open"]
                       for device in self.monitor.call("query-chardev"))

        try:
            self.monitor.call("qmp_capabilities")
            poll(lambda: self.monitor.call("query-status")["status"] != "inmigrate", "the state to load")
            self.monitor.call("cont")
            poll(listening, "the guest to boot", BOOT_TIMEOUT)
        except (QemuError, OSError) as error:
            raise QemuError(f"{error}; the console:\n{console_text(self.directory)}") from error

    def save(self):
        def outcome():
            status = self.monitor.call("query-migrate")
            return status["status"] in ("completed", "failed") and status

        self.monitor.call("stop")
        self.monitor.call("migrate-set-parameters", {"max-bandwidth": 1 << 40})
        self.monitor.call("migrate", {"uri": "exec:cat >memory.part && mv memory.part memory"})
        status = poll(outcome, "the state to be saved")
        if status["status"] != "completed":
            raise QemuError(f"cannot save the guest's state: {status}")
        poll((self.directory / "memory").exists, "the state to be written")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.monitor.close()
        self.commands.close()
