/* TrueNAS has no question for a key's rights that every release answers. But each authorizes a call before it
 * reads the arguments, so a call that no schema accepts shows the right and changes nothing. */
#include "provisioner/drivers/truenas/csi/check.h"

#include "lib/base/text.h"
#include "provisioner/drivers/truenas/csi/snapshots.h"
#include "provisioner/drivers/truenas/csi/volume_ops.h"

/* No number, no name that ZFS allows, and no field of any method. */
#define NONSENSE "diskwarden-doctor!"
#define FIX_ROLE "give the key's account the roles that truenas.md lists, or FULL_ADMIN for REST"

typedef struct {
    const char *method; /* NULL if this release does not need it */
    const char *purpose;
    bool takes_id, takes_data;
    bool optional;
} NasProbe;

static int send_probe(TruenasClient *client, const NasProbe *probe, GError **error)
{
    json_object *params = json_object_new_array();

    if (probe->takes_id)
        json_append_text(params, NONSENSE);
    if (probe->takes_data)
        json_set_flag(json_append(params), NONSENSE, true);
    return nas_call(client, probe->method, params, NULL, error);
}

/* Returns 1 if the right is proven, 0 after a finding, and -1 if the server is not worth asking more. */
static int prove(TruenasClient *client, const CheckRequest *request, const NasProbe *probe, GError **error)
{
    g_autoptr(GError) answer = NULL;

    if (send_probe(client, probe, &answer) == 0) {
        check_omit(request->checks, "rights", "the right to %s: %s accepted a call that means nothing",
                   probe->purpose, probe->method);
        return 0;
    }
    if (answer->code == TRUENAS_ERROR_FORBIDDEN) {
        request->facts->cannot_write |= !probe->optional;
        check_flag(request->checks, probe->optional ? CHECK_WARN : CHECK_FAIL, "rights",
                   probe->optional ? "if you need that, give the key's account the role SNAPSHOT_WRITE, or "
                                     "FULL_ADMIN before 25.10"
                                   : FIX_ROLE,
                   "the account may not call %s, so it cannot %s", probe->method, probe->purpose);
        return 0;
    }
    /* An error page without a reason may be a proxy's. */
    bool refused = answer->code == TRUENAS_ERROR_FAILED || answer->code == TRUENAS_ERROR_NOT_FOUND;

    if (refused && !g_str_has_suffix(answer->message, "it gave no reason"))
        return 1;
    if (!refused && answer->code != TRUENAS_ERROR_BAD_REPLY)
        return pass_on(&answer, error);
    check_barred(request->checks, "rights", "run this again, or with --exercise", "the right to %s: %s",
                 probe->purpose, answer->message);
    return 0;
}

static int check_rights(TruenasClient *client, const CheckRequest *request, GError **error)
{
    bool spares_groups = !nas_is_core(client) && client->release < RELEASE(25, 4);
    const NasProbe probes[] = {
        { "pool.dataset.create", "create a zvol", false, true },
        { "pool.dataset.update", "grow, mark or attach a zvol", true, true },
        { "pool.dataset.delete", "delete a zvol", true, true },
        { "iscsi.extent.create", "create an extent", false, true },
        { "iscsi.extent.delete", "delete an extent", true, false },
        { "iscsi.target.create", "create a target", false, true },
        { "iscsi.target.delete", "delete a target", true, false },
        { spares_groups ? "iscsi.target.update" : NULL, "take a target out of its groups", true, true },
        { "iscsi.targetextent.create", "give a target its LUN", false, true },
        { spares_groups ? "iscsi.targetextent.delete" : NULL, "take a LUN from its target", true, false },
        { SNAPSHOT_METHOD(client, "create"), "take a snapshot", false, true },
        { SNAPSHOT_METHOD(client, "delete"), "delete a snapshot", true, true },
        { SNAPSHOT_METHOD(client, "clone"), "clone a volume or restore a snapshot", false, true, true },
    };
    bool all = true;

    for (size_t i = 0; i < G_N_ELEMENTS(probes); i++) {
        int proven = probes[i].method ? prove(client, request, &probes[i], error) : 1;

        if (proven < 0)
            return -1;
        all &= proven > 0;
    }
    if (all)
        check_pass(request->checks, "rights",
                   "the account may create and delete zvols, extents, targets and snapshots, and grow and "
                   "clone zvols");
    return 0;
}

static const char *class_that_copies(json_object *classes)
{
    json_each (class, classes) {
        json_object *parameters = json_at(class, "parameters");

        if (!json_object_is_type(parameters, json_type_object))
            continue;
        json_object_object_foreach (parameters, key, value)
            if (strstr(key, "detached") && g_ascii_strcasecmp(json_as_text(value) ?: "", "true") == 0)
                return json_text(class, "metadata", "name");
    }
    return NULL;
}

/* The method starts a job before it reads its arguments, and that would stay in the list of failed jobs. */
static void check_copies(const CheckRequest *request)
{
    const char *class = class_that_copies(request->classes) ?: class_that_copies(request->snapshot_classes);

    if (class)
        check_omit(
            request->checks, "rights",
            "the right to call replication.run_onetime, for the full copies that the class %s asks for",
            class);
}

static int check_groups(TruenasClient *client, Checks *checks, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (nas_groups_check(client, &cause) == 0)
        check_pass(checks, "iscsi", "the service runs, and has the config's portal and initiator groups");
    else if (cause->code == TRUENAS_ERROR_NO_GROUP)
        check_fail(checks, "iscsi", "do as the message says", "%s", cause->message);
    else
        return pass_on(&cause, error);
    json_each (group, client->config->groups)
        if (json_number(group, "auth"))
            check_omit(checks, "iscsi", "the CHAP group %u, since reading it would fetch its secrets",
                       (unsigned)json_number(group, "auth"));
    return 0;
}

int nas_csi_check(TruenasClient *client, const CheckRequest *request, GError **error)
{
    for (char **warning = client->config->warnings; *warning; warning++)
        check_warn(request->checks, "config", "correct or remove the key", "%s", *warning);
    request->facts->version = g_strdup(client->release_name);
    request->facts->retains = client->config->retain;
    if (nas_service_check(client, error) < 0)
        return -1;
    g_autoptr(GPtrArray) volumes = nas_csi_list_volumes(client, error);
    g_autoptr(GPtrArray) snapshots = volumes ? nas_csi_list_snapshots(client, NULL, NULL, error) : NULL;
    g_autoptr(GPtrArray) sessions = snapshots ? nas_sessions_read(client, NULL, error) : NULL;

    if (!sessions)
        return -1;
    check_pass(request->checks, "backend", "%s at %s, over %s: %u volumes in %s, and %u snapshots",
               client->release_name, client->config->address, client->socket ? "its WebSocket API" : "REST",
               volumes->len, client->config->parent, snapshots->len);
    if (check_groups(client, request->checks, error) < 0 || check_rights(client, request, error) < 0)
        return -1;
    check_copies(request);
    return 0;
}
