"""Proxmox's failures, and its checks of parameters and drive strings."""
import re

NODE = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
STORAGE = r"(?i:[a-z][a-z0-9_.-]*[a-z0-9])"
VMID = r"[1-9]\d{2,8}"
FLAG = r"[01]|on|off|yes|no|true|false"
DRIVE_KEY = r"scsi([12]?\d|30)|virtio(\d|1[0-5])|sata[0-5]|ide[0-3]"
DRIVE_OPTIONS = {
    "file": r"[^:]+:.+", "aio": "native|threads|io_uring", "discard": "ignore|on",
    "cache": "none|writethrough|writeback|unsafe|directsync", "size": r"\d+(\.\d+)?[KMGT]?",
    "serial": r"[-%a-zA-Z0-9_.!~*'()]{1,20}", "wwn": "0x[0-9a-fA-F]{16}",
    **dict.fromkeys(["backup", "iothread", "replicate", "ro", "ssd", "shared", "snapshot"], FLAG),
    **dict.fromkeys(["iops", "iops_rd", "iops_wr"], r"\d+"),
    **dict.fromkeys(["mbps", "mbps_rd", "mbps_wr"], r"\d+(\.\d+)?"),
}


class Failure(Exception):
    def __init__(self, message, status=500, errors=None):
        super().__init__(message)
        self.message, self.status, self.errors = message, status, errors


def bad_parameter(**errors):
    return Failure("Parameter verification failed.", 400, errors)


def verify(given, required, optional):
    """The schemas map patterns of names to patterns of values."""
    for name in required.keys() - given.keys():
        raise bad_parameter(**{name: "property is missing and it is not optional"})
    for name, value in given.items():
        rule = next((rule for key, rule in {**required, **optional}.items() if re.fullmatch(key, name)), None)
        if rule is None:
            raise bad_parameter(**{name: "property is not defined in schema and the schema does not allow "
                                         "additional properties"})
        if not re.fullmatch(rule, value):
            raise bad_parameter(**{name: "value does not match the regex pattern"})


def parse_drive(text):
    options = {}
    for item in text.split(","):
        key, value = item.split("=", 1) if "=" in item else ("file", item)
        if key in options:
            raise bad_parameter(drive=f"duplicate key in comma-separated list property: {key}")
        options[key] = value
    verify(options, {"file": DRIVE_OPTIONS["file"]}, DRIVE_OPTIONS)
    return options


def print_drive(options, size):
    """With its options sorted and its size added, as Proxmox stores it."""
    shown = f"{size >> 30}G" if size % (1 << 30) == 0 else f"{size >> 20}M"
    others = sorted({**options, "size": shown}.items())
    return ",".join([options["file"], *(f"{key}={value}" for key, value in others if key != "file")])
