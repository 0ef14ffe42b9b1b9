import rig

pytest_plugins = ["rig.fixtures", "rig.csi.fixtures", "rig.csi.node", "rig.guest.fixtures",
                  "rig.csi.kubelet_fixtures", "rig.truenas.fixtures", "rig.shards"]

rig.isolate()
