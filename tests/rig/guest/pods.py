"""Pods on the guest's kubelet. Each runs one script, and its output can be read on the host at no cost."""

import re

from ..isolation import unique
from .kubelet import BUSYBOX

# For the pods' scripts: the size of a filesystem or a device, and the number of a device's last sector.
TOOLS = """
    size() { if [ -b $1 ]; then blockdev --getsize64 $1; else echo $(($(stat -f -c '%b * %S' $1))); fi; }
    within() { [ $(size $1) -le $2 ]; }
    last() { echo $(($(size $1) / 512 - 1)); }
"""


class Pod:
    """Runs a script under `sh -e`, with `mounts` and `devices`, each {name: claim}, at /NAME.

    `security` is the pod's securityContext.
    """

    def __init__(self, kubelet, script, mounts=None, devices=None, security=None):
        self.kubelet, self.cluster, self.name = kubelet, kubelet.cluster, unique("tenant")
        mounts, devices = mounts or {}, devices or {}
        container = {"name": "tenant", "image": BUSYBOX, "command": ["sh", "-ec", script],
                     "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in mounts],
                     "volumeDevices": [{"name": name, "devicePath": f"/{name}"} for name in devices]}
        self.cluster.create({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.name},
            "spec": {"containers": [container], "securityContext": security,
                     "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": claim}}
                                 for name, claim in {**mounts, **devices}.items()],
                     "restartPolicy": "Never", "hostNetwork": True, "dnsPolicy": "Default",
                     "automountServiceAccountToken": False, "enableServiceLinks": False,
                     "terminationGracePeriodSeconds": 1},
        })

    def output(self):
        return self.kubelet.pod_logs("default", self.name)

    def wait_line(self, pattern):
        """Waits for a line of output that the regular expression matches, and returns the match."""
        __tracebackhide__ = True

        def printed():
            __tracebackhide__ = True
            phase = self.cluster.get("pod", self.name)["status"]["phase"]
            found = re.search(f"^{pattern}$", self.output(), re.MULTILINE)
            assert found or phase not in ("Succeeded", "Failed"), f"{self.name} has ended:\n{self.output()}"
            return found

        return self.kubelet.wait_for(printed, f"{self.name} to print /{pattern}/")

    def nudge(self):
        """Makes the kubelet look at the pod's volumes now, and not within a minute."""
        self.cluster.patch("pod", self.name, {"metadata": {"annotations": {"nudge": unique("nudge")}}})

    def delete(self):
        """Returns once the kubelet has unpublished the pod's volumes."""
        self.cluster.delete("pod", self.name)
        self.kubelet.wait_for(lambda: not self.cluster.get("pod", self.name), f"pod {self.name} to go")
