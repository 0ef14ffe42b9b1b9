/* Reads the objects that adoption.c judges, and looks their volumes up on the server. */
#include "agent/doctor/adoption.h"

#include "agent/doctor/trouble.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/drivers/unread.h"

#define SNAPSHOT_TARGET(resource) (&(KubeTarget){ "/apis/snapshot.storage.k8s.io/v1", (resource) })
#define MAX_NAMED 10
#define FIX_SERVER "do as the message says, or check the address, the credential and the network"
#define FIX_AGAIN "check the server, and run this again, if need be with a longer --timeout"
#define FIX_ABSENT                                                                                           \
    "check that this config names the old driver's server, account and pool; if it is gone for good, "       \
    "delete the object"

/* A back end's calls block, so only another thread can end them. */
typedef struct {
    const VolumeOps *ops;
    void *server;
    gint64 timeout_usec;
    GAsyncQueue *done;
} Alarm;

static void *ring(void *data)
{
    Alarm *alarm = data;

    if (!g_async_queue_timeout_pop(alarm->done, alarm->timeout_usec))
        alarm->ops->cancel(alarm->server);
    return NULL;
}

/* Returns whether the server is worth asking more. */
static bool report_failure(const Adoption *adoption, const char *check, json_object *object,
                           const char *handle, const GError *error)
{
    bool of_server = g_error_matches(error, GRPC_ERROR, GRPC_UNAVAILABLE) ||
                     g_error_matches(error, GRPC_ERROR, GRPC_DEADLINE_EXCEEDED) ||
                     kube_sync_over(adoption->sync);

    check_fail(adoption->checks, check, of_server ? FIX_AGAIN : FIX_ABSENT, "%s (%s): %s%s",
               kube_name(object), handle, error->message,
               of_server ? "; those after it are not looked up" : "");
    return !of_server;
}

static bool judge_found(Checks *checks, json_object *pv, const RemoteVolume *volume)
{
    const char *name = kube_name(pv);
    const char *capacity = json_text(pv, "spec", "capacity", "storage") ?: "0";
    g_autofree char *size = text_size(volume->size);
    uint64_t bytes = 0;

    (void)parse_quantity(capacity, &bytes, NULL);
    if (volume->trouble)
        check_fail(checks, "volume", "repair it on the server, or with the old driver", "%s: %s", name,
                   volume->trouble);
    else if (volume->size < bytes)
        check_warn(checks, "volume", "check that the PV names the right volume, and let any expansion finish",
                   "%s promises %s, and its volume has %s", name, capacity, size);
    return !volume->trouble && volume->size >= bytes;
}

static void check_volumes(const Adoption *adoption, json_object *pvs)
{
    size_t count = json_length(pvs), sound = 0;
    bool ask = adoption->server != NULL;

    json_each (pv, pvs) {
        const char *handle = json_text(pv, "spec", "csi", "volumeHandle") ?: "";
        bool suits = adoption_judge_volume(adoption, pv);
        g_autoptr(GError) error = NULL;
        g_autoptr(Call) call = call_new(0);
        g_autoptr(RemoteVolume) volume =
            ask ? adoption->driver->volumes->get(adoption->server, call, handle, &error) : NULL;

        if (volume)
            sound += judge_found(adoption->checks, pv, volume) && suits;
        else if (ask)
            ask = report_failure(adoption, "volume", pv, handle, error);
    }
    if (count == 0)
        check_skip(adoption->checks, "volume", "no PV has the driver %s", adoption->csi_name);
    else if (!adoption->server)
        check_skip(adoption->checks, "volume", "the server cannot be asked for the %zu PVs", count);
    else if (sound > 0)
        check_pass(adoption->checks, "volume", "%zu of %zu PVs are on the server and work as they are", sound,
                   count);
}

/* Returns 1 if it is there, 0 if not, and -1 if the server is not worth asking more. */
static int find_snapshot(const Adoption *adoption, json_object *content)
{
    const char *name = kube_name(content);
    const char *handle = json_text(content, "status", "snapshotHandle")
                             ?: json_text(content, "spec", "source", "snapshotHandle");
    g_autoptr(GError) error = NULL;

    if (!handle) {
        check_warn(adoption->checks, "snapshot", "let the old driver finish it, or delete it",
                   "%s has not been taken yet", name);
        return 0;
    }
    g_autoptr(Call) call = call_new(0);
    g_autoptr(GPtrArray) found =
        adoption->driver->volumes->list_snapshots(adoption->server, call, handle, NULL, &error);

    if (found && found->len > 0)
        return 1;
    if (found)
        (void)grpc_fail(&error, GRPC_NOT_FOUND, "the server has no such snapshot");
    return report_failure(adoption, "snapshot", content, handle, error) ? 0 : -1;
}

static void check_snapshots(const Adoption *adoption, json_object *contents)
{
    size_t count = json_length(contents), sound = 0;

    if (count == 0) {
        check_skip(adoption->checks, "snapshot", "no VolumeSnapshotContent has the driver %s",
                   adoption->csi_name);
    } else if (!adoption->driver->volumes->list_snapshots) {
        check_fail(adoption->checks, "snapshot", "restore or delete them while the old driver runs",
                   "%zu VolumeSnapshotContents have the driver %s, and our %s back end has no snapshots",
                   count, adoption->csi_name, adoption->driver->name);
    } else if (!adoption->server) {
        check_skip(adoption->checks, "snapshot", "the server cannot be asked for the %zu snapshots", count);
    } else {
        json_each (content, contents) {
            int found = find_snapshot(adoption, content);

            if (found < 0)
                break;
            sound += found;
        }
    }
    if (sound > 0)
        check_pass(adoption->checks, "snapshot", "%zu of %zu snapshots are on the server", sound, count);
}

/* In a controller's pod, some of these objects are rightly out of reach. */
static void report_unread(const Adoption *adoption, const char *check, const char *resource,
                          const GError *error)
{
    g_autofree char *what = g_strconcat("read ", resource, NULL);

    if (kube_error_is(error, 403))
        check_warn(adoption->checks, check, "run this with an admin's --kubeconfig",
                   "not checked, since this account may not %s", what);
    else
        check_request(adoption->checks, check, what, error);
}

static json_object *keep_of_driver(json_object *item, const void *data)
{
    const char *driver = json_text(item, "provisioner") ?: json_text(item, "driver");

    driver = driver ?: json_text(item, "spec", "csi", "driver") ?: json_text(item, "spec", "driver");
    return text_equal(driver, ((const Adoption *)data)->csi_name) ? json_object_get(item) : NULL;
}

static json_object *keep_metadata(json_object *item, const void *data G_GNUC_UNUSED)
{
    json_object *kept = json_object_new_object();

    json_set(kept, "metadata", json_object_get(json_at(item, "metadata")));
    return kept;
}

static json_object *keep_pod(json_object *pod, const void *adoption)
{
    return adoption_pod_role(adoption, pod) != POD_UNRELATED ? json_object_get(pod) : NULL;
}

/* NULL once a failure is reported. A cluster without the API has none of its objects. */
static json_object *list(const Adoption *adoption, const char *check, const KubeTarget *target, KubeKeep keep)
{
    g_autoptr(GError) error = NULL;
    json_object *items = kube_sync_list(adoption->sync, target, keep, adoption, &error);

    if (kube_error_is(error, 404))
        return json_object_new_array();
    if (!items)
        report_unread(adoption, check, target->resource, error);
    return items;
}

/* Returns whether the API server is worth asking more. */
static bool check_driver(const Adoption *adoption)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) driver =
        kube_sync_get(adoption->sync, STORAGE_TARGET("csidrivers", .name = adoption->csi_name), &error);

    if (kube_error_is(error, 404))
        check_skip(adoption->checks, "csi-driver", "there is no CSIDriver %s yet", adoption->csi_name);
    else if (error)
        report_unread(adoption, kube_error_is(error, 403) ? "csi-driver" : "api", "csidrivers", error);
    else if (adoption_judge_driver(adoption, driver))
        check_pass(adoption->checks, "csi-driver", "%s works as it is", adoption->csi_name);
    return !error || kube_error_is(error, 404) || kube_error_is(error, 403);
}

/* Returns whether every parameter is read. */
static bool check_parameters(const Adoption *adoption, json_object *class)
{
    if (!adoption->server)
        return true;
    g_autoptr(GPtrArray) keys = driver_unread_parameters(adoption->driver->volumes, adoption->server,
                                                         json_at(class, "parameters"), false);

    for (guint i = 0; i < keys->len; i++)
        check_flag(adoption->checks, unread_fate(keys->pdata[i]) == UNREAD_REFUSED ? CHECK_FAIL : CHECK_WARN,
                   "storage-class", "create the class anew without that",
                   "%s has the parameter %s, which diskwarden does not know", kube_name(class),
                   (const char *)keys->pdata[i]);
    return keys->len == 0;
}

static void check_classes(const Adoption *adoption, json_object *classes)
{
    json_each (class, classes) {
        bool all_read = check_parameters(adoption, class);

        if (adoption_judge_class(adoption, class) && all_read)
            check_pass(adoption->checks, "storage-class", "%s works as it is", kube_name(class));
    }
    if (classes && json_length(classes) == 0)
        check_skip(adoption->checks, "storage-class", "none has the provisioner %s", adoption->csi_name);
}

static void check_nodes(const Adoption *adoption)
{
    g_autoptr(json_object) nodes = list(adoption, "topology", NODE_TARGET(), keep_metadata);
    size_t sound = 0;

    json_each (node, nodes)
        sound += adoption_judge_node(adoption, node);
    if (sound > 0)
        check_pass(adoption->checks, "topology", "%zu of %zu Nodes have the labels", sound,
                   json_length(nodes));
}

static char *some_of(GHashTable *names)
{
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(names), (GCompareFunc)g_strcmp0);
    GString *text = g_string_new(NULL);
    unsigned count = 0;

    for (GList *each = sorted; each && count < MAX_NAMED; each = each->next)
        g_string_append_printf(text, "%s%s", count++ ? ", " : "", (char *)each->data);
    if (count < g_hash_table_size(names))
        g_string_append_printf(text, " and %u more", g_hash_table_size(names) - count);
    return g_string_free(text, FALSE);
}

static void check_secrets(Checks *checks, json_object *const *lists, size_t count)
{
    g_autoptr(GHashTable) secrets = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (size_t i = 0; i < count; i++)
        json_each (item, lists[i])
            adoption_sidecar_secrets(item, secrets);
    g_autofree char *names = some_of(secrets);

    if (*names)
        check_warn(
            checks, "secrets",
            "keep them when the old driver's release goes, and list them in the chart's sidecarSecrets",
            "classes or PVs make the sidecars read these Secrets: %s", names);
}

static void check_pods(const Adoption *adoption)
{
    g_autoptr(json_object) pods = list(adoption, "old-driver", POD_TARGET(), keep_pod);
    g_autoptr(GHashTable) old = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    bool ours = false;

    json_each (pod, pods) {
        const char *namespace = json_text(pod, "metadata", "namespace") ?: "";

        if (adoption_pod_role(adoption, pod) == POD_OF_OUR_CONTROLLER)
            ours = true;
        else
            g_hash_table_add(old, g_strconcat(namespace, "/", kube_name(pod), NULL));
    }
    g_autofree char *names = some_of(old);

    /* Before an adoption, that is as it should be. */
    if (*names)
        check_flag(adoption->checks, ours ? CHECK_FAIL : CHECK_WARN, "old-driver",
                   "delete its Deployment and DaemonSet before diskwarden takes the name; mounts stay",
                   "another driver serves %s%s: pods %s", adoption->csi_name,
                   ours ? " beside diskwarden's controller" : "", names);
    else if (pods)
        check_pass(adoption->checks, "old-driver", "no pod of another driver serves %s", adoption->csi_name);
}

static void check_cluster(const Adoption *adoption)
{
    if (!check_driver(adoption))
        return;
    g_autoptr(json_object) classes =
        list(adoption, "storage-class", STORAGE_TARGET("storageclasses"), keep_of_driver);

    check_classes(adoption, classes);
    if (adoption->driver->volumes->topology)
        check_nodes(adoption);
    check_pods(adoption);

    /* All is read before the storage server is asked, which may use up the time. */
    g_autoptr(json_object) pvs = list(adoption, "volume", PV_TARGET(), keep_of_driver);
    g_autoptr(json_object) contents =
        list(adoption, "snapshot", SNAPSHOT_TARGET("volumesnapshotcontents"), keep_of_driver);
    g_autoptr(json_object) snapshot_classes =
        contents ? list(adoption, "snapshot", SNAPSHOT_TARGET("volumesnapshotclasses"), keep_of_driver)
                 : NULL;
    json_object *const lists[] = { classes, pvs, snapshot_classes };

    check_secrets(adoption->checks, lists, G_N_ELEMENTS(lists));
    if (pvs)
        check_volumes(adoption, pvs);
    if (contents)
        check_snapshots(adoption, contents);
}

int doctor_driver(Adoption *adoption, const char *config, gint64 timeout_usec)
{
    const VolumeOps *ops = adoption->driver->volumes;
    Checks *checks = adoption->checks;
    KubeSync *sync = adoption->sync;
    g_autoptr(GError) error = NULL;
    Alarm alarm = { ops, ops->open(&(DriverOptions){ config }, &error), timeout_usec };

    if (!alarm.server) {
        check_fail(checks, "config", "give the controller's --backend-config and variables, or correct them",
                   "%s", error->message);
        return -1;
    }
    sync->deadline = g_get_monotonic_time() + timeout_usec;
    alarm.done = g_async_queue_new();

    GThread *thread = g_thread_new("alarm", ring, &alarm);
    g_autoptr(Call) call = call_new(0);
    bool answers = ops->check(alarm.server, call, &(CheckRequest){ checks }, &error) == 0;

    if (!answers)
        check_fail(checks, "backend", kube_sync_over(sync) ? FIX_AGAIN : FIX_SERVER, "%s%s",
                   kube_sync_over(sync) ? "no answer within the timeout: " : "", error->message);
    adoption->server = answers ? alarm.server : NULL;
    if (sync->client && !kube_sync_over(sync))
        check_cluster(adoption);
    g_async_queue_push(alarm.done, &alarm);
    (void)g_thread_join(thread);
    g_async_queue_unref(alarm.done);
    ops->close(alarm.server);
    return 0;
}
