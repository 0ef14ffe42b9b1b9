#include "agent/smoke/objects.h"

#include "agent/doctor/pools.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/control/objects.h"
#include "provisioner/drivers/pool/create.h"
#include "provisioner/drivers/pool/names.h"

#define FIX_CONTROLLER                                                                                       \
    "read the log of the driver's controller; for diskwarden's, `diskwarden doctor --cluster` checks its "   \
    "pods "                                                                                                  \
    "and `diskwarden doctor --backend` its server and classes"
#define FIX_ROOM                                                                                             \
    "give a smaller --size, add a disk to the pool, or delete claims; `diskwarden list` on a node shows "    \
    "its room and holds"
#define FIX_POOL                                                                                             \
    "check the class's parameters, and run `diskwarden doctor` on the nodes that are to have the pool"
#define FIX_NODE_SERVICE                                                                                     \
    "check the class's filesystem, mount options and node Secrets, and read the log of the driver on the "   \
    "pod's node; for diskwarden's, run `diskwarden doctor` there"

/* $1 is the device or file, and $2 the run's name, so that what an earlier run wrote cannot pass. Not every
 * filesystem has O_DIRECT. */
static const char script[] =
    "pattern() { yes \"$1\" 2>/dev/null | head -c 1048576; }\n"
    "back() { dd \"if=$1\" bs=4096 count=256 $2 2>/dev/null; }\n"
    "pattern \"$2\" | dd \"of=$1\" bs=4096 iflag=fullblock conv=fsync,notrunc ||\n"
    "    { echo 'cannot write to the volume'; exit 1; }\n"
    "direct=iflag=direct\n"
    "[ -b \"$1\" ] || back \"$1\" $direct >/dev/null || direct=\n"
    "wrote=`pattern \"$2\" | sha256sum` && got=`back \"$1\" $direct | sha256sum` || exit 1\n"
    "[ \"$wrote\" = \"$got\" ] || { echo 'the volume returned other data than was written'; exit 1; }\n"
    "[ -b \"$1\" ] || rm \"$1\"\n"
    "echo 'wrote 1 MiB and read it back'\n";

json_object *smoke_agent_container(json_object *daemon_set)
{
    json_object *containers = json_at(daemon_set, "spec", "template", "spec", "containers");

    json_each (container, containers)
        if (json_find(json_at(container, "env"), "MY_NODE_NAME", "name"))
            return container;
    return json_length(containers) > 0 ? json_object_array_get_idx(containers, 0) : NULL;
}

static json_object *start_object(const SmokeSpec *spec, const char *version, const char *kind)
{
    json_object *object = json_object_new_object();

    json_set_text(object, "apiVersion", version);
    json_set_text(object, "kind", kind);
    json_set_text(json_child(object, "metadata"), "name", spec->name);
    json_set_text(json_child(json_child(object, "metadata"), "labels"), SMOKE_LABEL, spec->name);
    return object;
}

json_object *smoke_claim(const SmokeSpec *spec)
{
    json_object *claim = start_object(spec, "v1", "PersistentVolumeClaim");
    json_object *claim_spec = json_child(claim, "spec");

    json_set_text(json_child(json_child(claim, "metadata"), "annotations"), SMOKE_PULSE, "0");
    json_set_text(claim_spec, "storageClassName", spec->class);
    json_set_text(claim_spec, "volumeMode", spec->mode);
    json_append_text(json_list(claim_spec, "accessModes"), spec->access_mode);
    json_set_text(json_child(json_child(claim_spec, "resources"), "requests"), "storage", spec->size);
    return claim;
}

static void add_container(json_object *container, const SmokeSpec *spec)
{
    bool block = text_equal(spec->mode, "Block");
    g_autofree char *target = block ? g_strdup("/volume") : g_strconcat("/volume/", spec->name, NULL);
    const char *words[] = { "sh", "-c", script, "smoke", target, spec->name };
    json_object *use = json_append(json_list(container, block ? "volumeDevices" : "volumeMounts"));
    json_object *agent = smoke_agent_container(spec->agent);

    json_set_text(container, "name", "smoke");
    json_set_text(container, "image", spec->image);
    if (text_equal(spec->image, json_text(agent, "image")))
        json_set_text(container, "imagePullPolicy", json_text(agent, "imagePullPolicy"));
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        json_append_text(json_list(container, "command"), words[i]);
    json_set_text(container, "terminationMessagePolicy", "FallbackToLogsOnError");
    /* A new device, or the top of a new filesystem, is root's. */
    json_set_number(json_child(container, "securityContext"), "runAsUser", 0);
    json_set_flag(json_child(container, "securityContext"), "allowPrivilegeEscalation", false);
    json_set_text(use, "name", "volume");
    json_set_text(use, block ? "devicePath" : "mountPath", "/volume");
}

static void add_pod(json_object *pod, const SmokeSpec *spec)
{
    json_object *agent = json_at(spec->agent, "spec", "template", "spec");
    json_object *volume = json_append(json_list(pod, "volumes"));

    add_container(json_append(json_list(pod, "containers")), spec);
    json_set_text(volume, "name", "volume");
    json_set_text(json_child(volume, "persistentVolumeClaim"), "claimName", spec->name);
    json_set_text(pod, "restartPolicy", "Never");
    json_set_flag(pod, "automountServiceAccountToken", false);
    json_set_number(pod, "terminationGracePeriodSeconds", 1);
    json_set(pod, "tolerations", json_copy(json_at(agent, "tolerations")));
    if (text_equal(spec->namespace, json_text(spec->agent, "metadata", "namespace")))
        json_set(pod, "imagePullSecrets", json_copy(json_at(agent, "imagePullSecrets")));
}

json_object *smoke_job(const SmokeSpec *spec, const char *claim_uid)
{
    json_object *job = start_object(spec, "batch/v1", "Job");
    json_object *owner = json_append(json_list(json_child(job, "metadata"), "ownerReferences"));
    json_object *template = json_child(json_child(job, "spec"), "template");

    /* So no Job outlasts the claim, by which a later run finds what is left. */
    json_set_text(owner, "apiVersion", "v1");
    json_set_text(owner, "kind", "PersistentVolumeClaim");
    json_set_text(owner, "name", spec->name);
    json_set_text(owner, "uid", claim_uid);
    json_set_number(json_child(job, "spec"), "backoffLimit", 0);
    json_set_number(json_child(job, "spec"), "activeDeadlineSeconds", spec->seconds);
    json_set_text(json_child(json_child(template, "metadata"), "labels"), SMOKE_LABEL, spec->name);
    /* A mesh's sidecar would keep the Job from ending. */
    json_set_text(json_child(json_child(template, "metadata"), "labels"), "sidecar.istio.io/inject", "false");
    add_pod(json_child(template, "spec"), spec);
    return job;
}

bool smoke_made(json_object *object)
{
    const char *name = json_text(object, "metadata", "name");

    return name && g_str_has_prefix(name, SMOKE_PREFIX) &&
           text_equal(json_text(object, "metadata", "labels", SMOKE_LABEL), name);
}

bool smoke_owns_volume(json_object *claim, json_object *pv)
{
    const char *uid = json_text(claim, "metadata", "uid"), *driver = json_text(pv, "spec", "csi", "driver");

    return smoke_made(claim) && uid && *uid && driver &&
           text_equal(json_text(pv, "spec", "claimRef", "uid"), uid) &&
           text_equal(json_text(pv, "metadata", "annotations", "pv.kubernetes.io/provisioned-by"), driver) &&
           g_str_has_suffix(kube_name(pv), uid);
}

const char *smoke_provisioner(const SmokeFacts *facts)
{
    const char *name = json_text(facts->class, "provisioner");

    return text_equal(name, "kubernetes.io/no-provisioner") ? NULL : name;
}

static bool is_free(json_object *pv)
{
    return !json_at(pv, "spec", "claimRef") && !json_at(pv, "metadata", "deletionTimestamp");
}

static bool has_mode(json_object *pv, const char *mode)
{
    return !mode || text_equal(json_text(pv, "spec", "volumeMode") ?: "Filesystem", mode);
}

json_object *smoke_model(json_object *volumes, const char *mode)
{
    json_object *model = NULL;

    json_each (pv, volumes)
        if (has_mode(pv, mode) && (!model || (is_free(pv) && !is_free(model))))
            model = pv;
    return model;
}

static uint64_t bytes_of(const char *quantity)
{
    uint64_t bytes = 0;

    (void)parse_quantity(quantity ?: "", &bytes, NULL);
    return bytes;
}

/* Why none of the PVs of a class without a provisioner can be bound, if that is so. */
static Trouble lack_of_volumes(const SmokeSpec *spec, json_object *volumes)
{
    unsigned total = json_length(volumes), released = 0, unclaimed = 0, in_mode = 0, large = 0;

    json_each (pv, volumes) {
        if (text_equal(json_text(pv, "spec", "claimRef", "name"), spec->name))
            return (Trouble){ 0 };
        released += text_equal(json_text(pv, "status", "phase"), "Released");
        unclaimed += is_free(pv);
        in_mode += is_free(pv) && has_mode(pv, spec->mode);
        large += is_free(pv) && has_mode(pv, spec->mode) &&
                 bytes_of(json_text(pv, "spec", "capacity", "storage")) >= bytes_of(spec->size);
    }
    if (total == 0)
        return trouble_new("no-volume",
                           "link a disk into the class's discovery directory; `diskwarden doctor` on the "
                           "node says why one is not published",
                           "class %s has no PersistentVolume, and no provisioner that makes one",
                           spec->class);
    if (unclaimed == 0)
        return trouble_new(
            "no-volume",
            "add a disk or delete a claim; `diskwarden list` on the node says why a released one is not back",
            "no PersistentVolume of class %s is Available: %u claimed, %u released", spec->class,
            total - released, released);
    if (in_mode == 0)
        return trouble_new("no-volume", "give the other --volume-mode",
                           "no Available PersistentVolume of class %s has the volume mode %s", spec->class,
                           spec->mode);
    if (large == 0)
        return trouble_new("no-volume", "give a smaller --size",
                           "no Available PersistentVolume of class %s holds %s", spec->class, spec->size);
    return (Trouble){ 0 };
}

/* Why no node can be chosen for a claim of a pool, if that is so. */
static Trouble lack_of_room(const SmokeSpec *spec, const SmokeFacts *facts)
{
    g_autofree char *pool = pool_named_by(json_at(facts->class, "parameters"));
    const char *said =
        json_text(json_find(json_at(facts->pod, "status", "conditions"), "PodScheduled", "type"), "message");
    uint64_t most;
    unsigned nodes = pool_class_room(facts->capacities, spec->class, &most);
    g_autofree char *room = text_size(most);

    if (!pool)
        return trouble_new("no-pool", "create the class anew with it",
                           "class %s lacks the parameter " POOL_PARAMETER, spec->class);
    if (facts->capacities && nodes == 0)
        return trouble_new("no-pool", FIX_POOL, "no node has the pool %s, which class %s names", pool,
                           spec->class);
    if (facts->capacities && most < bytes_of(spec->size))
        return trouble_new("no-room", FIX_ROOM,
                           "no node has room for %s in the pool %s; the most that one has is %s", spec->size,
                           pool, room);
    /* The room may be on nodes that the pod cannot use. */
    if (said && strstr(said, "did not have enough free storage"))
        return trouble_new("no-room", FIX_ROOM,
                           "no node that suits the pod has room for %s in the pool %s: %s", spec->size, pool,
                           said);
    return (Trouble){ 0 };
}

/* The scheduler chooses a node, or else the controller does. The controller then labels the claim for that
 * node, whose agent makes the volume. */
static Trouble cause_in_pool(const SmokeSpec *spec, const SmokeFacts *facts, json_object *warning,
                             bool waits_for_node)
{
    const char *node = object_annotation(facts->claim, SELECTED_NODE);
    Trouble lack = node ? (Trouble){ 0 } : lack_of_room(spec, facts);

    if (lack.reason)
        return lack;
    if (warning)
        return trouble_new("provisioning", FIX_POOL, "the claim got no volume: %s",
                           json_text(warning, "message") ?: "");
    if (waits_for_node)
        return (Trouble){ 0 };
    if (node && object_label(facts->claim, POOL_NODE_LABEL))
        return trouble_new("provisioning", "run `diskwarden doctor` on that node, and read its agent's log",
                           "the agent on node %s has made no volume for the claim", node);
    return trouble_new("no-controller",
                       "`diskwarden doctor --cluster` checks the controller, which the chart installs with "
                       "the value `pools`",
                       "no controller of " POOL_DRIVER " has passed the claim on to a node");
}

static Trouble cause_of_unbound(const SmokeSpec *spec, const SmokeFacts *facts, json_object *report)
{
    const char *provisioner = smoke_provisioner(facts);
    json_object *warning = evidence_warning(report, "PersistentVolumeClaim", NULL);
    bool waits_for_node = text_equal(json_text(facts->class, "volumeBindingMode"), "WaitForFirstConsumer") &&
                          !object_annotation(facts->claim, SELECTED_NODE);
    Trouble lack = !provisioner && facts->volumes ? lack_of_volumes(spec, facts->volumes) : (Trouble){ 0 };

    if (lack.reason)
        return lack;
    if (text_equal(provisioner, POOL_DRIVER))
        return cause_in_pool(spec, facts, warning, waits_for_node);
    if (warning)
        return trouble_new("provisioning", "check the class's parameters, and " FIX_CONTROLLER,
                           "the claim got no volume: %s", json_text(warning, "message") ?: "");
    if (waits_for_node)
        return (Trouble){ 0 };
    if (provisioner)
        return trouble_new("provisioning", "check that this provisioner is installed, and " FIX_CONTROLLER,
                           "the provisioner %s has made no volume for the claim", provisioner);
    return trouble_new("unbound", "check that kube-controller-manager runs, and the PVs' access modes",
                       "the claim is not bound to a PersistentVolume");
}

/* The attachment's own status comes first: the pod gets its Event only after minutes if no attacher runs, and
 * keeps it when a later try succeeds. */
static Trouble cause_of_unattached(const SmokeFacts *facts, json_object *report)
{
    json_object *status = json_at(facts->attachment, "status");
    json_object *warning = evidence_warning(report, "Pod", "FailedAttachVolume");
    const char *said = json_text(status, "attachError", "message") ?: json_text(warning, "message");

    if (json_flag(status, "attached") || (!facts->attachment && !warning))
        return (Trouble){ 0 };
    return trouble_new("attach", FIX_CONTROLLER, "the volume is not attached to node %s: %s",
                       json_text(facts->pod, "spec", "nodeName") ?: "",
                       said ?: "the driver's attacher has not answered");
}

static Trouble cause_of_pod(const SmokeFacts *facts, json_object *report)
{
    json_object *warning =
        evidence_warning(report, "Pod", "FailedMount") ?: evidence_warning(report, "Pod", "FailedMapVolume");
    g_auto(Trouble) trouble = trouble_of_pod(facts->pod);
    bool waits = text_equal(trouble.reason, "not-started");
    Trouble unattached = waits ? cause_of_unattached(facts, report) : (Trouble){ 0 };

    if (unattached.reason)
        return unattached;
    if (waits && warning)
        return trouble_new(
            "mount",
            smoke_provisioner(facts)
                ? FIX_NODE_SERVICE
                : "check the volume's path, filesystem and mount options; `diskwarden list` on the "
                  "node shows its disk",
            "the node cannot give the volume to the pod: %s", json_text(warning, "message") ?: "");
    if (text_equal(trouble.reason, "crash"))
        return trouble_new("job-failed",
                           "read the log in this report, and check the disk; the image needs sh, dd, yes, "
                           "head and sha256sum",
                           "%s", trouble.message);
    if (!trouble.reason || text_equal(trouble.reason, "not-ready"))
        return trouble_new("slow", "check the disk and the node's kernel log, or give a longer --timeout",
                           "the pod has not finished writing and reading");
    return trouble_new(trouble.reason, trouble.fix, "%s", trouble.message);
}

Trouble smoke_cause(const SmokeSpec *spec, const SmokeFacts *facts, json_object *report)
{
    json_object *refusal = evidence_warning(report, "Job", "FailedCreate");
    bool bound = text_equal(json_text(facts->claim, "status", "phase"), "Bound");

    if (!facts->pod && refusal)
        return trouble_new("pod-refused",
                           "choose a --namespace whose policy and quota admit a pod that runs as root",
                           "the Job cannot make its pod: %s", json_text(refusal, "message") ?: "");
    Trouble unbound = bound ? (Trouble){ 0 } : cause_of_unbound(spec, facts, report);

    if (unbound.reason)
        return unbound;
    if (!facts->pod)
        return trouble_new("no-pod", "check that kube-controller-manager runs", "the Job has no pod");
    return cause_of_pod(facts, report);
}
