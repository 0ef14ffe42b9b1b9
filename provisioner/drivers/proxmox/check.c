#include "provisioner/drivers/proxmox/check.h"

#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/guest.h"

static bool granted_somewhere(json_object *permissions, const char *tree, const char *privilege)
{
    json_object_object_foreach (permissions, path, privileges)
        if (g_str_has_prefix(path, tree) && json_at(privileges, privilege))
            return true;
    return false;
}

static int check_privileges(ProxmoxClient *client, GError **error)
{
    static const char *const needed[][2] = {
        { "/vms", "VM.Config.Disk" },
        { "/storage", "Datastore.Allocate" },
        { "/storage", "Datastore.AllocateSpace" },
        { "/storage", "Datastore.Audit" },
    };
    ProxmoxRequest request = { "permissions", NULL, PROXMOX_LIST("access", "permissions") };
    g_autoptr(json_object) permissions = proxmox_get(client, &request, json_type_object, error);

    if (!permissions)
        return -1;
    const char *lacking = json_at(permissions, "/vms", "VM.Audit") ? NULL : "VM.Audit for all VMs";

    for (size_t i = 0; i < G_N_ELEMENTS(needed) && !lacking; i++)
        if (!granted_somewhere(permissions, needed[i][0], needed[i][1]))
            lacking = needed[i][1];
    if (!lacking)
        return 0;
    return grpc_fail(
        error, GRPC_PERMISSION_DENIED,
        "in Proxmox cluster %s the token lacks %s: grant it on /, also to the token itself if it has "
        "privilege separation",
        client->config->region, lacking);
}

static int describe_cluster(const Proxmox *self, ProxmoxClient *client, GString *line, GError **error)
{
    g_autoptr(json_object) resources =
        check_privileges(client, error) < 0 ? NULL : proxmox_resources(client, error);
    unsigned members = 0;

    if (!resources)
        return -1;
    g_string_append_printf(line, "%sProxmox cluster %s answers", line->len ? "; " : "",
                           client->config->region);
    json_each (entry, resources) {
        const char *member = json_text(entry, "node");

        if (!text_equal(json_text(entry, "type"), "node") || !member)
            continue;
        members++;
        if (!proxmox_member_is_online(resources, member))
            g_string_append_printf(line, ", but %s is down", member);
    }
    g_string_append_printf(line, " (members: %u)", members);
    if (proxmox_find_guest(resources, self->config->owner))
        g_string_append_printf(line, "; VM %u exists, and destroying it would destroy the volumes",
                               self->config->owner);
    return 0;
}

int proxmox_check(void *data, Call *call, const CheckRequest *request, GError **error)
{
    const Proxmox *self = data;
    g_autoptr(GString) line = g_string_new(NULL);

    for (guint i = 0; i < self->clusters->len; i++)
        if (describe_cluster(self, proxmox_client(self->clusters->pdata[i], call), line, error) < 0)
            return -1;
    check_pass(request->checks, "backend", "%s", line->str);
    return 0;
}
