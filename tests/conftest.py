import os

import pytest

import rig

pytest_plugins = ["rig.fixtures", "rig.csi.fixtures", "rig.csi.node", "rig.guest.fixtures",
                  "rig.csi.kubelet_fixtures", "rig.truenas.fixtures", "rig.shards"]

SITE_FILE = os.environ.get("DISKWARDEN_CONTRACT_SITE")

rig.isolate(own_network=not SITE_FILE)


def pytest_configure(config):
    """With the machine's network only the contract suite may run, and alone: it counts what is new."""
    if not SITE_FILE:
        return
    if {os.path.basename(path.partition("::")[0]) for path in config.args} != {"test_driver_contract.py"}:
        raise pytest.UsageError("DISKWARDEN_CONTRACT_SITE is only for tests/e2e/test_driver_contract.py")
    if config.getoption("shards") > 1:
        raise pytest.UsageError("tests on a server of your own run one at a time: leave out --shards")
