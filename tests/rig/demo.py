"""The story that tests/demo tells. Every step is checked, so it ends in an error if one does not happen."""
import itertools
import sys
import textwrap
import time

import rig

SECRET = b"alice's database\n"
METRICS = ("diskwarden_volumes", "local_volume_provisioner_persistentvolume_discovery_total",
           "local_volume_provisioner_persistentvolume_delete_total")

_steps = itertools.count(1)


def step(text):
    print(f"\n{next(_steps)}. {text}")


def show(text):
    print(textwrap.indent(text.rstrip(), "   "))


def expect(condition, what):
    if not condition:
        raise AssertionError(f"expected {what}")


def show_pvs(cluster):
    columns = ("NAME:.metadata.name,SIZE:.spec.capacity.storage,PATH:.spec.local.path,"
               "STATUS:.status.phase,CLAIM:.spec.claimRef.name,UID:.metadata.uid")
    show("$ kubectl get pv")
    show(cluster.kubectl("get", "pv", f"--output=custom-columns={columns}").stdout)


def show_command(agent, *command, naming):
    output = agent.cli(*command).stdout
    show(f"$ diskwarden {' '.join(command)}\n{output}")
    for word in naming:
        expect(word in output, f"`diskwarden {command[0]}` to name {word}")


def publish(agent, disk):
    step("An admin links a blank disk into /mnt/disks. It becomes a PersistentVolume.")
    show(f"$ ln -s {disk} /mnt/disks/ssd1")
    agent.link("ssd1", disk)
    pv = agent.wait_pv("ssd1")
    show_pvs(agent.cluster)
    return pv


def use(agent, disk, pv):
    step("Alice claims the volume, and her data goes on the disk.")
    claim = agent.node.claim(pv, name="alice")
    disk.fill(SECRET)
    show_pvs(agent.cluster)
    show(f"The disk begins with {disk.read(len(SECRET))}.")
    expect(not disk.is_zero(), "data on the disk")
    return claim


def refuse(agent, disk, disks):
    step("Two mistakes: a second link to Alice's disk, and a link to a mounted disk. Neither is offered.")
    mounted = disks.make(64 * rig.MiB).mkfs()
    disks.mount(mounted)
    for name, target in ("twin", disk), ("busy", mounted):
        show(f"$ ln -s {target} /mnt/disks/{name}")
        agent.link(name, target)
    agent.wait_for(lambda: agent.metrics().value("diskwarden_holds") == 2, "both links to be held")
    show_command(agent, "list", naming=["ssd1", "alice", "twin", "busy"])
    expect(len(agent.node.pvs()) == 1, "no further PV")
    agent.unlink("twin")
    agent.unlink("busy")
    agent.wait_for(lambda: not agent.metrics().value("diskwarden_holds"), "the holds to end")
    show("$ rm /mnt/disks/twin /mnt/disks/busy")


def release(agent, disk, pv, claim):
    step("Alice deletes her claim. The agent wipes the disk, checks the wipe and offers the disk again.")
    show("$ kubectl delete pvc alice")
    started = time.monotonic()
    claim.delete()
    agent.wait_pv("ssd1", after=pv)
    seconds = time.monotonic() - started
    show_pvs(agent.cluster)
    expect(disk.is_zero(), "a disk of zeroes")
    show(f"A new PV after {seconds:.2f} s, and all {disk.size // rig.MiB} MiB read as zeroes.")


def hold(agent, disks):
    step("An admin links a disk that has been used before. Nothing proves it clean, so it is held.")
    used = disks.make(64 * rig.MiB).mkfs()
    show(f"$ ln -s {used} /mnt/disks/used")
    agent.link("used", used)
    agent.wait_for(lambda: agent.metrics().value("diskwarden_holds", reason="unknown-data"), "the hold")
    show_command(agent, "list", naming=["unknown-data", "an ext4 filesystem"])
    expect(not agent.pv("used") and not used.is_zero(), "no PV, and the data untouched")

    step("The admin has no use for its data, and orders a wipe. Then the disk is offered.")
    show_command(agent, "release", "used", "--wipe", naming=["will be wiped"])
    agent.wait_pv("used")
    show_pvs(agent.cluster)
    expect(used.is_zero(), "a disk of zeroes")


def report(agent):
    step("The agent tells what it has and what it did.")
    show_command(agent, "list", naming=["ssd1", agent.pv_name("ssd1")])
    show_command(agent, "receipts", naming=[agent.pv_name("ssd1")])

    step("So do its metrics.")
    metrics = agent.metrics()
    show("$ curl localhost:8080/metrics      (a few of its lines)")
    show("\n".join(line for line in metrics.text.splitlines()
                   if line.startswith(METRICS) and not line.endswith(" 0")))
    expect(metrics.value(METRICS[-1]) == 2, "both wipes in the metrics")


def main():
    rig.isolate()
    step("Starting etcd, kube-apiserver and kube-controller-manager in a network namespace of their own.")
    with rig.Cluster() as cluster, rig.Disks() as disks, rig.Node(cluster, "node-1") as node:
        step("Starting diskwarden with the config, mounts and roles of tests/examples/local-volume.yaml.")
        with rig.Agent(node, pod=True) as agent:
            agent.start().wait_ready()
            disk = disks.make(256 * rig.MiB)
            pv = publish(agent, disk)
            claim = use(agent, disk, pv)
            refuse(agent, disk, disks)
            release(agent, disk, pv, claim)
            hold(agent, disks)
            report(agent)
            step("The agent's log.")
            show(agent.logs())
    print("\nEvery step happened. The cluster and the disks are gone again.")


if __name__ == "__main__":
    try:
        main()
    except AssertionError as failure:
        sys.exit(f"\nThe demo failed: {failure}")
