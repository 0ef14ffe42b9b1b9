#include "agent/doctor/pools.h"

#include "agent/doctor/adoption.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/kube/election.h"
#include "provisioner/control/objects.h"
#include "provisioner/drivers/pool/create.h"
#include "provisioner/drivers/pool/names.h"

#define POLL_MS 500
/* A replica that runs takes a free Lease within this time. */
#define TAKEOVER_USEC (2 * G_TIME_SPAN_MILLISECOND * KUBE_ELECTION_TIMING.retry_ms)
#define EXPIRY_USEC (G_TIME_SPAN_SECOND * KUBE_ELECTION_TIMING.lease_seconds)
#define FIX_INSTALL                                                                                          \
    "install the chart with the value `pools`, and with csi.controllersOnly for agents on hosts"

json_object *pool_capacities(KubeSync *sync, GError **error)
{
    return kube_sync_list(
        sync, STORAGE_TARGET("csistoragecapacities", .labels = CAPACITY_DRIVER_LABEL "=" POOL_DRIVER), NULL,
        NULL, error);
}

unsigned pool_class_room(json_object *capacities, const char *class, uint64_t *ret_most)
{
    unsigned nodes = 0;

    *ret_most = 0;
    json_each (capacity, capacities) {
        uint64_t room = 0;

        if (!text_equal(json_text(capacity, "storageClassName"), class))
            continue;
        (void)parse_quantity(json_text(capacity, "capacity") ?: "", &room, NULL);
        *ret_most = MAX(*ret_most, room);
        nodes++;
    }
    return nodes;
}

static void check_driver(const Adoption *adoption, json_object *csi_driver, const GError *error)
{
    Checks *checks = adoption->checks;

    if (kube_error_is(error, 404))
        check_fail(checks, "pool-driver", FIX_INSTALL,
                   "there is no CSIDriver " POOL_DRIVER ", so pods wait for an attachment that never comes");
    else if (error)
        adoption_report_unread(adoption, "pool-driver", "csidrivers", error);
    else if (json_flag(csi_driver, "spec", "attachRequired"))
        check_fail(checks, "pool-driver", "delete the CSIDriver and let the chart make it again",
                   POOL_DRIVER " has attachRequired: true, so pods wait for an attachment that never comes");
    else if (!json_flag(csi_driver, "spec", "storageCapacity"))
        check_warn(checks, "pool-driver", "set storageCapacity: true in the CSIDriver",
                   POOL_DRIVER
                   " has storageCapacity: false, so the scheduler also chooses nodes without room");
    else
        check_pass(checks, "pool-driver", "the CSIDriver " POOL_DRIVER " is as pools need it");
}

/* The driver ignores the case of the parameter and of its value, so the copy has them as it reads them. */
static json_object *keep_class(json_object *class, const void *data G_GNUC_UNUSED)
{
    if (!text_equal(json_text(class, "provisioner"), POOL_DRIVER))
        return NULL;
    json_object *copy = json_copy(class);
    g_autofree char *pool = pool_named_by(json_at(class, "parameters"));

    json_set_text(json_child(copy, "parameters"), POOL_PARAMETER, pool);
    return copy;
}

static bool judge_class(const Adoption *adoption, json_object *class)
{
    bool suits = adoption_judge_class(adoption, class);

    return adoption_judge_parameters(adoption, NULL, class) && suits;
}

static const char *pool_of(json_object *class)
{
    return json_text(class, "parameters", POOL_PARAMETER);
}

/* Nodes may have different pools, so a class whose pool is not here is no fault. */
static void check_classes_of_node(const Adoption *adoption, json_object *classes, const Settings *settings)
{
    json_each (class, classes) {
        if (!judge_class(adoption, class))
            continue;
        if (settings_pool(settings, pool_of(class)))
            check_pass(adoption->checks, "pool-class", "%s names the pool %s", kube_name(class),
                       pool_of(class));
        else
            check_skip(adoption->checks, "pool-class", "%s names the pool %s, which this node's config lacks",
                       kube_name(class), pool_of(class));
    }
    for (guint i = 0; i < settings->pools->len; i++) {
        const char *name = ((const PoolConfig *)settings->pools->pdata[i])->name;

        if (!json_find(classes, name, "parameters", POOL_PARAMETER))
            check_warn(adoption->checks, "pool-class",
                       "create one with provisioner: " POOL_DRIVER
                       ", the pool's name in the parameter " POOL_PARAMETER
                       ", and volumeBindingMode: WaitForFirstConsumer",
                       "no StorageClass names the pool %s, so no claim can use it", name);
    }
}

static void check_room(Checks *checks, json_object *class, json_object *capacities)
{
    uint64_t most;
    unsigned nodes = pool_class_room(capacities, kube_name(class), &most);
    g_autofree char *room = text_size(most);

    if (nodes == 0)
        check_warn(
            checks, "pool-class",
            "compare that name with `pools` in the agents' config; `diskwarden doctor` on a node says why "
            "it lacks a pool",
            "%s names the pool %s, which no node has", kube_name(class), pool_of(class));
    else if (most == 0)
        check_warn(checks, "pool-class",
                   "add a disk or delete claims; `diskwarden list` on a node shows whether its pool is held",
                   "%s names the pool %s, in which no node has room", kube_name(class), pool_of(class));
    else
        check_pass(checks, "pool-class", "%s has its pool %s on %u node%s, and room for a claim of %s",
                   kube_name(class), pool_of(class), nodes, nodes == 1 ? "" : "s", room);
}

static void check_classes_of_cluster(const Adoption *adoption, json_object *classes)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) capacities = pool_capacities(adoption->sync, &error);

    if (json_length(classes) == 0)
        check_warn(adoption->checks, "pool-class", "give a pool a class, in the chart's value `pools`",
                   "no StorageClass has the provisioner " POOL_DRIVER);
    else if (error)
        adoption_report_unread(adoption, "pool-class", "csistoragecapacities", error);
    json_each (class, classes)
        if (judge_class(adoption, class) && capacities)
            check_room(adoption->checks, class, capacities);
}

static json_object *keep_held(json_object *lease, const void *data G_GNUC_UNUSED)
{
    return *(json_text(lease, "spec", "holderIdentity") ?: "") ? json_object_get(lease) : NULL;
}

static json_object *find_renewed(json_object *before, json_object *leases)
{
    json_each (lease, leases) {
        json_object *earlier = json_find(before, object_uid(lease) ?: "", "metadata", "uid");

        if (!json_object_equal(json_at(earlier, "spec"), json_at(lease, "spec")))
            return lease;
    }
    return NULL;
}

/* Only a renewal that we see shows that the holder lives, since its clock need not agree with ours. */
static void check_controller(const Adoption *adoption, bool on_node)
{
    g_autofree char *name = role_lease_name(ROLE_PROVISIONER, POOL_DRIVER);
    g_autofree char *fields = g_strconcat("metadata.name=", name, NULL);
    const KubeTarget target = { "/apis/coordination.k8s.io/v1", "leases", .fields = fields };
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) first = kube_sync_list(adoption->sync, &target, keep_held, NULL, &error);
    bool held = json_length(first) > 0;
    gint64 until = g_get_monotonic_time() + TAKEOVER_USEC + (held ? EXPIRY_USEC : 0);

    while (!error && g_get_monotonic_time() < until && kube_sync_pause(adoption->sync, POLL_MS)) {
        g_autoptr(json_object) leases = kube_sync_list(adoption->sync, &target, keep_held, NULL, &error);
        json_object *lease = find_renewed(first, leases);

        if (!lease)
            continue;
        check_pass(adoption->checks, "pool-controller", "%s holds the Lease %s/%s and renews it",
                   json_text(lease, "spec", "holderIdentity"),
                   json_text(lease, "metadata", "namespace") ?: "", name);
        return;
    }
    if (on_node && kube_error_is(error, 403))
        check_omit(adoption->checks, "pool-controller",
                   "an agent may not read its Lease; `diskwarden doctor --cluster` does that for an admin");
    else if (kube_sync_over(adoption->sync) && (held || !first))
        check_barred(adoption->checks, "pool-controller", "give a longer --timeout",
                     "the time ended before the Lease %s was renewed", name);
    else if (error && !kube_sync_over(adoption->sync))
        adoption_report_unread(adoption, "pool-controller", "leases", error);
    else
        check_fail(adoption->checks, "pool-controller",
                   "read the log of the pools' controller. If there is none, " FIX_INSTALL,
                   "no controller %s the Lease %s, so no claim reaches a node's pool",
                   held ? "renews" : "holds", name);
}

void doctor_pools(Checks *checks, KubeSync *sync, const Settings *settings)
{
    const Adoption adoption = { checks, driver_find("pool"), POOL_DRIVER, sync, .class_check = "pool-class" };
    g_autoptr(GError) no_driver = NULL, no_classes = NULL;
    g_autoptr(json_object) csi_driver =
        kube_sync_get(sync, STORAGE_TARGET("csidrivers", .name = POOL_DRIVER), &no_driver);
    g_autoptr(json_object) classes =
        kube_sync_list(sync, STORAGE_TARGET("storageclasses"), keep_class, NULL, &no_classes);

    if (!settings && !csi_driver && json_length(classes) == 0) {
        if (no_classes)
            check_omit(checks, "pool-class",
                       "pools, if there are any, since the StorageClasses cannot be listed: %s",
                       no_classes->message);
        return;
    }
    check_driver(&adoption, csi_driver, no_driver);
    if (no_classes)
        adoption_report_unread(&adoption, "pool-class", "storageclasses", no_classes);
    else if (settings)
        check_classes_of_node(&adoption, classes, settings);
    else
        check_classes_of_cluster(&adoption, classes);
    check_controller(&adoption, settings != NULL);
}
