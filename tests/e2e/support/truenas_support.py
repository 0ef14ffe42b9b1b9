"""What the tests of `diskwarden truenas` share."""
import pytest

from rig.truenas import RELEASES

NOTHING = {"zvols": [], "extents": [], "targets": [], "mappings": 0}
ONLY_A = {"zvols": ["main/iscsi/a"], "extents": ["csi-a"], "targets": ["csi-a"], "mappings": 1}
IQN_A = "iqn.2005-10.org.freenas.ctl:csi-a"
CREATE_A = "create", "a", "--size", "32Mi"


def on(*releases):
    return pytest.mark.parametrize("truenas", releases, indirect=True)


every_release = on(*RELEASES)


def refused(nas, cause, *arguments, status=1, **options):
    """Expects a failure with that cause and no change on the server. Returns the message."""
    __tracebackhide__ = True
    before = nas.changes()
    result = nas.json(*arguments, status=status, **options)
    assert result["error"] == cause, result
    assert nas.changes() == before
    return result["message"]


def only_target(nas):
    [target] = nas.iscsi.targets.values()
    return target
