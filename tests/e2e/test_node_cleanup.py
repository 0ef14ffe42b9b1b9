"""`diskwarden node-cleanup` under its least rights, beside the real agent."""
import signal
import time
import urllib.error
import urllib.request

import pytest
import yaml

import rig
from rig.example import MANIFEST
from rig.node import HOSTNAME

ACCOUNT = "diskwarden-node-cleanup"
ROLE = list(yaml.safe_load_all(MANIFEST.with_name("node-cleanup-role.yaml").read_text()))
PREFIX = "local_volume_node_cleanup_"
SECRET = b"the tenant's secret"


class Controller(rig.Daemon):
    def __init__(self, cluster, classes, after, url):
        super().__init__("node-cleanup")
        self.cluster, self.port, self.token = cluster, rig.free_port(), cluster.new_token(ACCOUNT)
        self.argv = [rig.binary(), "node-cleanup", *(f"--storage-class={name}" for name in classes),
                     f"--after={after}s", f"--listen=127.0.0.1:{self.port}",
                     "--kubeconfig", cluster.kubeconfig({"token": self.token}, url)]

    def start(self):
        self.spawn(self.argv)
        self.wait_for(lambda: self.http("/ready")[0] == 200, "the controller to be ready")
        return self

    def http(self, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=60) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def metric(self, name, **labels):
        return rig.Metrics(self.http("/metrics")[1]).value(name, **labels) or 0

    def wait_lost(self, count):
        self.wait_for(lambda: self.metric("diskwarden_lost_volumes") == count, f"{count} lost volumes")

    def requests(self):
        events = sorted(self.cluster.requests(self.token), key=lambda each: each["requestReceivedTimestamp"])
        return [(event["verb"], event["objectRef"]["resource"]) for event in events
                if event.get("objectRef", {}).get("resource") not in (None, "events")]


@pytest.fixture(scope="module")
def role(cluster):
    for item in ROLE:
        cluster.create(item)
    yield
    for item in ROLE:
        cluster.delete(item["kind"], ACCOUNT, "kube-system")


@pytest.fixture
def controller(cluster, node, role):
    made = []

    def start(*classes, after=1, url=None):
        made.append(Controller(cluster, classes or [node.storage_class], after, url))
        rig.waiting.witnesses.append(made[-1])
        return made[-1].start()

    yield start
    for each in made:
        rig.waiting.witnesses.remove(each)
        each.signal(signal.SIGTERM)
    statuses = [each.wait_exit() for each in made]
    rig.check_sanitizers("".join(each.logs() for each in made))
    assert not any(statuses)


def wait_gone(cluster, *pvs):
    rig.wait_for(lambda: not any(cluster.get("pv", pv["metadata"]["name"]) for pv in pvs), "the PVs to go")


@pytest.mark.parametrize("arguments, complaint", [
    (["--after=1m"], "--storage-class is missing"),
    (["--storage-class=a"], "--after is missing"),
    (["--storage-class=a", "--after=0"], "between 1s and"),
    (["--storage-class=a,", "--after=1m"], "a name is empty"),
    (["--storage-class=", "--after=1m"], "a name is empty"),
])
def test_bad_usage(arguments, complaint):
    assert complaint in rig.run_binary("diskwarden", "node-cleanup", *arguments, status=2).stderr


@pytest.mark.parametrize("owner_ref", [False, True], ids=["no-owner", "setPVOwnerRef"])
@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_a_node_that_returns_has_its_disks_held(cluster, node, agent, disks, controller, running, owner_ref):
    warden = agent(config={"setPVOwnerRef": owner_ref}, args=["--discovery-period=1s"])
    used = disks.make()
    warden.link("used", used)
    warden.link("spare", disks.make())
    pv, spare = warden.wait_pv("used"), warden.wait_pv("spare")
    claim = node.claim(pv)
    used.fill(SECRET)
    before = used.read()
    rig.wait_for(lambda: "bound" in warden.cli("list").stdout, "the agent to see the claim")
    controller()
    if not running:
        warden.stop()

    cluster.delete("node", node.name)
    wait_gone(cluster, pv, spare)
    assert not cluster.get("pvc", claim.name)

    if running:
        rig.wait_for(lambda: "node-unusable" in warden.cli("list").stdout, "the agent to miss its Node")
    assert not node.pvs()

    node.register()
    if not running:
        warden.start()
    warden.wait_pv("spare", after=spare)

    def hold():
        return {each["entry"]: each for each in warden.json("list")["volumes"]}["used"].get("hold", {})

    rig.wait_for(lambda: hold().get("reason") == "orphan", "the used disk to be held")
    assert not warden.pv("used") and used.read() == before


def test_two_replicas_remove_what_is_lost_and_nothing_else(cluster, make_node, node, controller):
    def make(entry, owner=node, terms=(), **options):
        """As the old provisioner's, but with no owner: the garbage collector stays out of it."""
        pv = owner.old_pv(entry, rig.MiB, **{"storage_class": node.storage_class, **options})
        cluster.delete("pv", pv["metadata"]["name"], force=True)
        pv["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] += terms
        metadata = {"name": f"{node.name}-{entry}", "annotations": pv["metadata"]["annotations"]}
        return cluster.create({**pv, "metadata": metadata, "status": {}})

    def in_rack(rack):
        return [{"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}]

    renamed = make_node(labels={HOSTNAME: f"host-of-{node.name}", "rack": node.name})
    bound, free = make("bound"), make("free", terms=in_rack("empty"))
    retained = make("retain", reclaim_policy="Retain")
    spared = [make("shared", terms=in_rack(node.name)), make("renamed", renamed),
              make("foreign", storage_class=node.add_storage_class())]
    claims = [node.claim(pv) for pv in (bound, retained, *spared)]
    replicas = controller(), controller("unused," + node.storage_class)

    cluster.delete("node", node.name)
    wait_gone(cluster, bound, free)
    cluster.wait_phase("pv", retained["metadata"]["name"], "Released")
    for each in replicas:
        each.wait_lost(1)
    assert [bool(cluster.get("pvc", claim.name)) for claim in claims] == [False, False, True, True, True]
    for pv in spared:
        assert cluster.get("pv", pv["metadata"]["name"])["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    rig.wait_for(lambda: cluster.events(claims[0].name, "ReferencedNodeDeleted"), "an Event on the claim")

    def total(name, **labels):
        return sum(each.metric(PREFIX + name, **labels) for each in replicas)

    assert total("persistentvolumeclaim_delete_total") == 2
    assert total("persistentvolumeclaim_delete_failed_total") == 0
    for phase in "Available", "Released":
        assert total("persistentvolume_delete_total", phase=phase) == 1
    for requests in (each.requests() for each in replicas):
        assert all(requests[i - 1] == ("list", "nodes") for i, (verb, _) in enumerate(requests)
                   if verb in ("patch", "delete"))


def test_a_node_that_returns_in_time_keeps_its_claim(cluster, node, controller):
    claim = node.claim(node.old_pv("a", rig.MiB))
    cleaner = controller(after=3600)
    cluster.delete("node", node.name)
    cleaner.wait_lost(1)
    node.register()
    cleaner.wait_lost(0)
    assert cluster.get("pvc", claim.name)
    assert {verb for verb, _ in cleaner.requests()} <= {"list", "watch"}


def test_an_outage_and_a_restart_start_the_timer_anew(cluster, node, controller):
    after, proxy = 3, cluster.proxy()
    pv = node.old_pv("a", rig.MiB)
    claim = node.claim(pv)
    cleaner = controller(after=3600, url=proxy.url)
    cluster.delete("node", node.name)
    cleaner.wait_lost(1)
    proxy.cut()
    cleaner.wait_for(lambda: "cannot follow the Nodes" in cleaner.http("/ready")[1], "it to turn unready")
    assert cleaner.metric("diskwarden_lost_volumes") == 0 and cleaner.http("/healthz")[0] == 200
    cleaner.kill()

    cleaner.argv.append(f"--after={after}s")
    cleaner.spawn(cleaner.argv)
    cleaner.wait_for(lambda: "cannot follow" in cleaner.http("/ready")[1], "it to miss the API server")
    rig.holds_for(lambda: cluster.get("pvc", claim.name), "the claim outlasts the outage")
    restored = time.monotonic()
    proxy.restore()
    rig.wait_for(lambda: not cluster.get("pvc", claim.name), "the claim to go")
    assert time.monotonic() - restored >= after
    wait_gone(cluster, pv)
    proxy.cut()


@pytest.mark.parametrize("resource, verb", [("nodes", "list"), ("persistentvolumes", "patch")])
def test_no_claim_goes_after_a_refusal(cluster, node, controller, resource, verb):
    """Without the fresh read of the Nodes, or without Retain. The open watch is not affected."""
    pv = node.old_pv("a", rig.MiB)
    claim = node.claim(pv)
    cleaner = controller()
    cleaner.wait_for(lambda: ("watch", "nodes") in cleaner.requests(), "the watch")
    rules = ROLE[1]["rules"]
    try:
        cluster.patch("clusterrole", ACCOUNT, {"rules": [
            {**rule, "verbs": list({*rule["verbs"]} - {verb})} if resource in rule["resources"] else rule
            for rule in rules]})
        cluster.delete("node", node.name)
        cleaner.wait_log(f"cannot remove PV .* cannot {verb} resource", count=2)
        assert "deletionTimestamp" not in cluster.get("pvc", claim.name)["metadata"]
    finally:
        cluster.patch("clusterrole", ACCOUNT, {"rules": rules})
    wait_gone(cluster, pv)
