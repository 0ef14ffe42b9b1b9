/* Looks the volumes and snapshots of a driver's objects up on the server. */
#include "agent/doctor/adoption.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#define FIX_ABSENT                                                                                           \
    "check that this config names the old driver's server, account and pool; if it is gone for good, "       \
    "delete the object"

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
    bool placed = json_length(volume->topologies) == 0;

    json_each (topology, volume->topologies)
        placed |= adoption_allows(pv, topology);
    (void)parse_quantity(capacity, &bytes, NULL);
    if (volume->trouble)
        check_fail(checks, "volume", "repair it on the server, or with the old driver", "%s: %s", name,
                   volume->trouble);
    else if (!placed)
        check_fail(checks, "volume",
                   "make the PV anew with the volume's place, after setting its policy to Retain",
                   "the node affinity of %s does not agree with the place of its volume, %s", name,
                   json_format(volume->topologies));
    else if (volume->size < bytes)
        check_warn(checks, "volume", "check that the PV names the right volume, and let any expansion finish",
                   "%s promises %s, and its volume has %s", name, capacity, size);
    return !volume->trouble && placed && volume->size >= bytes;
}

void adoption_check_volumes(const Adoption *adoption, json_object *pvs)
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
        check_omit(adoption->checks, "volume", "the server cannot be asked for the %zu PVs", count);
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

void adoption_check_snapshots(const Adoption *adoption, json_object *contents)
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
        check_omit(adoption->checks, "snapshot", "the server cannot be asked for the %zu snapshots", count);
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
