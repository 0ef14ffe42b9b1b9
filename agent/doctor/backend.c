/* The checks that ask the storage server. */
#include "agent/doctor/backend.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#define FIX_SERVER "do as the message says, or check the address, the credential and the network"
#define FIX_AGAIN "check the server, and run this again, if need be with a longer --timeout"
#define FIX_ABSENT                                                                                           \
    "check that this config names the old driver's server, account and pool; if it is gone for good, "       \
    "delete "                                                                                                \
    "the object"

/* A back end's calls block, so only another thread can end them. */
typedef struct {
    const BackendWish *wish;
    void *server;
    GAsyncQueue *done;
} Alarm;

static void *ring(void *data)
{
    Alarm *alarm = data;

    if (!g_async_queue_timeout_pop(alarm->done, alarm->wish->timeout_usec))
        alarm->wish->driver->volumes->cancel(alarm->server);
    return NULL;
}

static void ignore_request(const char *operation G_GNUC_UNUSED, bool failed G_GNUC_UNUSED,
                           double seconds G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
}

/* Returns whether the server is worth asking more. */
static bool report_failure(const Inquest *inquest, const char *check, json_object *object, const char *handle,
                           const GError *error)
{
    bool of_server = g_error_matches(error, GRPC_ERROR, GRPC_UNAVAILABLE) ||
                     g_error_matches(error, GRPC_ERROR, GRPC_DEADLINE_EXCEEDED) ||
                     kube_sync_over(inquest->sync);

    check_fail(inquest->adoption.checks, check, of_server ? FIX_AGAIN : FIX_ABSENT, "%s (%s): %s%s",
               json_text(object, "metadata", "name") ?: "", handle, error->message,
               of_server ? "; those after it are not looked up" : "");
    return !of_server;
}

static bool judge_found(Checks *checks, json_object *pv, const RemoteVolume *volume)
{
    const char *name = json_text(pv, "metadata", "name") ?: "";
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

void inquest_volumes(const Inquest *inquest, json_object *pvs)
{
    const Adoption *adoption = &inquest->adoption;
    size_t count = json_length(pvs), sound = 0;
    bool ask = inquest->server != NULL;

    for (size_t i = 0; i < count; i++) {
        json_object *pv = json_object_array_get_idx(pvs, i);
        const char *handle = json_text(pv, "spec", "csi", "volumeHandle") ?: "";
        bool suits = adoption_judge_volume(adoption, pv);
        g_autoptr(GError) error = NULL;
        g_autoptr(RemoteVolume) volume =
            ask ? adoption->driver->volumes->get(inquest->server, handle, &error) : NULL;

        if (volume)
            sound += judge_found(adoption->checks, pv, volume) && suits;
        else if (ask)
            ask = report_failure(inquest, "volume", pv, handle, error);
    }
    if (count == 0)
        check_skip(adoption->checks, "volume", "no PV has the driver %s", adoption->csi_name);
    else if (!inquest->server)
        check_skip(adoption->checks, "volume", "the server cannot be asked for the %zu PVs", count);
    else if (sound > 0)
        check_pass(adoption->checks, "volume", "%zu of %zu PVs are on the server and work as they are", sound,
                   count);
}

/* Returns 1 if it is there, 0 if not, and -1 if the server is not worth asking more. */
static int find_snapshot(const Inquest *inquest, json_object *content)
{
    const Adoption *adoption = &inquest->adoption;
    const char *name = json_text(content, "metadata", "name") ?: "";
    const char *handle = json_text(content, "status", "snapshotHandle")
                             ?: json_text(content, "spec", "source", "snapshotHandle");
    g_autoptr(GError) error = NULL;

    if (!handle) {
        check_warn(adoption->checks, "snapshot", "let the old driver finish it, or delete it",
                   "%s has not been taken yet", name);
        return 0;
    }
    g_autoptr(GPtrArray) found =
        adoption->driver->volumes->list_snapshots(inquest->server, handle, NULL, &error);

    if (found && found->len > 0)
        return 1;
    if (found)
        (void)grpc_fail(&error, GRPC_NOT_FOUND, "the server has no such snapshot");
    return report_failure(inquest, "snapshot", content, handle, error) ? 0 : -1;
}

void inquest_snapshots(const Inquest *inquest, json_object *contents)
{
    const Adoption *adoption = &inquest->adoption;
    size_t count = json_length(contents), sound = 0;

    if (count == 0) {
        check_skip(adoption->checks, "snapshot", "no VolumeSnapshotContent has the driver %s",
                   adoption->csi_name);
    } else if (!adoption->driver->volumes->list_snapshots) {
        check_fail(adoption->checks, "snapshot", "restore or delete them while the old driver runs",
                   "%zu VolumeSnapshotContents have the driver %s, and our %s back end has no snapshots",
                   count, adoption->csi_name, adoption->driver->name);
    } else if (!inquest->server) {
        check_skip(adoption->checks, "snapshot", "the server cannot be asked for the %zu snapshots", count);
    } else {
        for (size_t i = 0; i < count; i++) {
            int found = find_snapshot(inquest, json_object_array_get_idx(contents, i));

            if (found < 0)
                break;
            sound += found;
        }
    }
    if (sound > 0)
        check_pass(adoption->checks, "snapshot", "%zu of %zu snapshots are on the server", sound, count);
}

int doctor_backend(Checks *checks, KubeSync *sync, const BackendWish *wish)
{
    const Backend *backend = wish->driver->volumes;
    g_autoptr(GError) error = NULL;
    Alarm alarm = { wish, backend->open(&(BackendOptions){ wish->config, ignore_request }, &error) };

    if (!alarm.server) {
        check_fail(checks, "config", "give the controller's --backend-config and variables, or correct them",
                   "%s", error->message);
        return -1;
    }
    sync->deadline = g_get_monotonic_time() + wish->timeout_usec;
    alarm.done = g_async_queue_new();

    GThread *thread = g_thread_new("alarm", ring, &alarm);
    g_autofree char *line = backend->check(alarm.server, &error);

    if (line)
        check_pass(checks, "backend", "%s", line);
    else
        check_fail(checks, "backend", kube_sync_over(sync) ? FIX_AGAIN : FIX_SERVER, "%s%s",
                   kube_sync_over(sync) ? "no answer within the timeout: " : "", error->message);
    if (sync->client && !kube_sync_over(sync))
        inquest_cluster(
            &(Inquest){ { checks, wish->driver, wish->csi_name }, sync, line ? alarm.server : NULL });
    g_async_queue_push(alarm.done, &alarm);
    (void)g_thread_join(thread);
    g_async_queue_unref(alarm.done);
    backend->close(alarm.server);
    return 0;
}
