/* Proxmox tells a token its privileges on any path, so every request here is a read. */
#include "provisioner/drivers/proxmox/check.h"

#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/volumes.h"

#define FIX_GRANT                                                                                            \
    "grant that on the path or above it, also to the token itself if it has privilege separation"
#define FIX_LABEL "correct the label with `kubectl label --overwrite node`"

static const char *const vm_privileges[] = { "VM.Audit", "VM.Config.Disk", NULL };
static const char *const storage_privileges[] = { "Datastore.Allocate", "Datastore.AllocateSpace",
                                                  "Datastore.Audit", NULL };

/* Of one cluster. The objects belong to the call. */
typedef struct {
    const Proxmox *self;
    const CheckRequest *request;
    ProxmoxClient *client;
    json_object *resources;
    json_object *storages; /* the ids of those in use */
    json_object *zones;    /* the members that run a sound Node, once for each */
    json_object *served;   /* the storages that some Node can use; shared by all clusters */
    unsigned vms;
    bool lacking;
} ProxmoxAudit;

static const char *name_of(json_object *object)
{
    return json_text(object, "metadata", "name") ?: "";
}

static json_object *read_permissions(ProxmoxClient *client, const char *path, GError **error)
{
    ProxmoxRequest request = { "permissions", NULL, PROXMOX_LIST("access", "permissions"),
                               path ? PROXMOX_LIST("path", path) : NULL };

    return proxmox_get(client, &request, json_type_object, error);
}

static const char *lacking_everywhere(json_object *permissions, const char *tree, const char *const *needed)
{
    for (; *needed; needed++) {
        bool granted = false;

        json_object_object_foreach (permissions, path, privileges)
            granted |= g_str_has_prefix(path, tree) && json_at(privileges, *needed);
        if (!granted)
            return *needed;
    }
    return NULL;
}

/* Without these, the lists that the other checks go by are incomplete. */
static int check_basic_privileges(ProxmoxClient *client, GError **error)
{
    g_autoptr(json_object) permissions = read_permissions(client, NULL, error);

    if (!permissions)
        return -1;
    /* A privilege's value says whether it reaches the paths below. */
    const char *lacking = !proxmox_number(json_at(permissions, "/vms"), "VM.Audit")
                              ? "VM.Audit for all VMs"
                              : lacking_everywhere(permissions, "/vms", vm_privileges)
                                    ?: lacking_everywhere(permissions, "/storage", storage_privileges);

    if (!lacking)
        return 0;
    return grpc_fail(
        error, GRPC_PERMISSION_DENIED,
        "in Proxmox cluster %s the token lacks %s: grant it on /, also to the token itself if it has "
        "privilege separation",
        client->config->region, lacking);
}

/* Returns 1 if the token has them all, 0 after a finding, or -1. */
static int check_path(ProxmoxAudit *audit, const char *path, const char *const *needed, GError **error)
{
    g_autoptr(json_object) permissions = read_permissions(audit->client, path, error);
    g_autoptr(GString) lacking = g_string_new(NULL);

    if (!permissions)
        return -1;
    for (; *needed; needed++)
        if (!json_at(permissions, path, *needed))
            g_string_append_printf(lacking, "%s%s", lacking->len ? ", " : "", *needed);
    if (lacking->len == 0)
        return 1;
    audit->lacking = audit->request->facts->cannot_write = true;
    check_fail(audit->request->checks, "rights", FIX_GRANT, "in Proxmox cluster %s the token lacks %s on %s",
               audit->client->config->region, lacking->str, path);
    return 0;
}

static void describe_cluster(const ProxmoxAudit *audit)
{
    const char *region = audit->client->config->region;
    ServerFacts *facts = audit->request->facts;
    g_autoptr(json_object) about = proxmox_get(
        audit->client, &(ProxmoxRequest){ "version", NULL, PROXMOX_LIST("version") }, json_type_object, NULL);
    const char *version = json_text(about, "version") ?: "unknown";
    g_autofree char *earlier = facts->version;
    unsigned members = 0;

    facts->version = g_strdup_printf("%s%sProxmox VE %.30s", earlier ?: "", earlier ? ", " : "", version);
    json_each (entry, audit->resources) {
        const char *member = json_text(entry, "node");

        if (!text_equal(json_text(entry, "type"), "node") || !member)
            continue;
        members++;
        if (!proxmox_member_is_online(audit->resources, member))
            check_warn(audit->request->checks, "backend", "start it; its volumes and VMs are out of reach",
                       "in Proxmox cluster %s, %s is down", region, member);
    }
    check_pass(audit->request->checks, "backend", "Proxmox cluster %s answers (version %.30s, members: %u)",
               region, version, members);
    if (proxmox_find_guest(audit->resources, audit->self->config->owner))
        check_warn(audit->request->checks, "backend", "never destroy that VM",
                   "VM %u exists, and destroying it would destroy the volumes", audit->self->config->owner);
}

/* The ids of the storages that the classes and this cluster's PVs name. */
static void find_storages(const ProxmoxAudit *audit)
{
    json_each (item, audit->request->classes) {
        const char *id = json_text(item, "parameters", "storage");

        if (proxmox_is_name(id) && !json_has_text(audit->storages, id))
            json_append_text(audit->storages, id);
    }
    json_each (pv, audit->request->pvs) {
        g_autoptr(ProxmoxHandle) handle =
            proxmox_handle_parse(json_text(pv, "spec", "csi", "volumeHandle") ?: "");

        if (handle && text_equal(handle->region, audit->client->config->region) &&
            !json_has_text(audit->storages, handle->storage))
            json_append_text(audit->storages, handle->storage);
    }
}

static bool uses_local_storage(const ProxmoxAudit *audit)
{
    json_each (id, audit->storages)
        if (!proxmox_number(proxmox_find_storage(audit->resources, json_as_text(id), NULL), "shared"))
            return true;
    return json_length(audit->storages) == 0;
}

static bool is_member(json_object *resources, const char *name)
{
    json_each (entry, resources)
        if (text_equal(json_text(entry, "type"), "node") && text_equal(json_text(entry, "node"), name))
            return true;
    return false;
}

static bool check_guest(const ProxmoxAudit *audit, const char *name, const char *zone,
                        const ProxmoxGuest *guest)
{
    const char *hotplug = proxmox_guest_value(guest, "hotplug") ?: "1";
    bool plugs = text_equal(hotplug, "1") || proxmox_list_has(hotplug, "disk");

    if (!plugs)
        check_fail(audit->request->checks, "topology", "add Disk to the VM's option Hotplug",
                   "VM %u of Node %s has hotplug: %s, so it takes no disk while it runs", guest->id, name,
                   hotplug);
    if (!text_equal(guest->member, zone))
        check_flag(audit->request->checks, uses_local_storage(audit) ? CHECK_FAIL : CHECK_WARN, "topology",
                   FIX_LABEL ", or move the VM back", "Node %s has the zone %s, and its VM %u runs on %s",
                   name, zone, guest->id, guest->member);
    return plugs && text_equal(guest->member, zone);
}

/* Finds the VM as an attach would. */
static int check_node(ProxmoxAudit *audit, json_object *node, GError **error)
{
    Checks *checks = audit->request->checks;
    const char *name = name_of(node), *region = audit->client->config->region;
    const char *zone = proxmox_zone_of(json_at(node, "metadata", "labels")) ?: "";
    const AttachRequest attach = { .node_id = json_text(audit->request->node_ids, name) ?: name,
                                   .node = node };
    g_autoptr(GError) cause = NULL;
    bool absent;

    if (!is_member(audit->resources, zone)) {
        check_fail(checks, "topology", FIX_LABEL,
                   "Node %s has the zone %s, which is no member of Proxmox cluster %s", name, zone, region);
        return 0;
    }
    g_autoptr(ProxmoxGuest) guest = proxmox_identify(audit->client, audit->resources, &attach,
                                                     audit->self->config->by_uuid_only, &absent, &cause);

    if (!guest && cause->code == GRPC_NOT_FOUND)
        check_fail(checks, "topology",
                   "check the Node's providerID, and that the token has VM.Audit on its VM", "Node %s: %s",
                   name, cause->message);
    else if (!guest)
        check_barred(checks, "topology", "run this again when its member answers", "the VM of Node %s: %s",
                     name, cause->message);
    if (!guest)
        return 0;
    g_autofree char *path = g_strdup_printf("/vms/%u", guest->id);

    audit->vms++;
    if (check_guest(audit, name, zone, guest)) {
        if (!json_has_text(audit->zones, zone))
            (void)json_object_array_add(audit->request->facts->topologies, proxmox_topology(region, zone));
        json_append_text(audit->zones, zone);
    }
    return check_path(audit, path, vm_privileges, error) < 0 ? -1 : 0;
}

/* Whether some Node can use it. If no Node is known to be sound, any member will do. */
static bool is_within_reach(const ProxmoxAudit *audit, const char *id)
{
    g_autoptr(GPtrArray) members = proxmox_storage_members(audit->resources, id);

    for (guint i = 0; i < members->len; i++)
        if (proxmox_storage_works(audit->resources, id, members->pdata[i]) &&
            (json_length(audit->zones) == 0 || json_has_text(audit->zones, members->pdata[i])))
            return true;
    return false;
}

static int check_storage(ProxmoxAudit *audit, const char *id, GError **error)
{
    g_autofree char *path = g_strconcat("/storage/", id, NULL);
    json_object *entry = proxmox_find_storage(audit->resources, id, NULL);

    /* A class's storage need not be in every cluster. */
    if (!entry && audit->self->clusters->len > 1)
        return 0;
    int granted = check_path(audit, path, storage_privileges, error);

    if (granted <= 0 || !is_within_reach(audit, id))
        return MIN(granted, 0);
    g_autoptr(json_object) settings = proxmox_storage_settings(audit->client, id, error);

    if (!settings)
        return -1;
    if (proxmox_storage_kind(settings) != PROXMOX_STORES_OTHER)
        json_append_text(audit->served, id);
    return 0;
}

static int check_cluster(ProxmoxAudit audit, GError **error)
{
    const CheckRequest *request = audit.request;
    const char *region = audit.client->config->region;
    Call *call = audit.client->call;

    if (check_basic_privileges(audit.client, error) < 0 ||
        !(audit.resources = call_keep(call, proxmox_resources(audit.client, error), json_release)))
        return -1;
    audit.storages = call_keep(call, json_object_new_array(), json_release);
    audit.zones = call_keep(call, json_object_new_array(), json_release);
    describe_cluster(&audit);
    find_storages(&audit);
    json_each (node, request->nodes)
        if (text_equal(proxmox_region_of(json_at(node, "metadata", "labels")), region) &&
            check_node(&audit, node, error) < 0)
            return -1;
    if (json_length(audit.zones) > 0)
        check_pass(request->checks, "topology",
                   "%zu Nodes are VMs of Proxmox cluster %s, on the member that their zone names",
                   json_length(audit.zones), region);
    json_each (id, audit.storages)
        if (check_storage(&audit, json_as_text(id), error) < 0)
            return -1;
    if (!audit.lacking && (audit.vms > 0 || json_length(audit.storages) > 0))
        check_pass(
            request->checks, "rights",
            "in Proxmox cluster %s the token has its privileges on %u VMs of Nodes and on %zu storages",
            region, audit.vms, json_length(audit.storages));
    if (audit.vms == 0 || json_length(audit.storages) == 0)
        check_omit(request->checks, "rights",
                   "the privileges on %s of Proxmox cluster %s, since none is known "
                   "to be in use",
                   audit.vms                     ? "the storages"
                   : json_length(audit.storages) ? "the VMs"
                                                 : "the VMs and storages",
                   region);
    return 0;
}

/* Nodes of another cloud have such a label too, so one that is out of place need not be wrong. */
static void check_regions(const Proxmox *self, Call *call, const CheckRequest *request)
{
    g_autoptr(GString) regions = g_string_new(NULL);
    bool any = false;

    for (guint i = 0; i < self->clusters->len; i++)
        g_string_append_printf(regions, "%s%s", i ? ", " : "",
                               ((ProxmoxCluster *)self->clusters->pdata[i])->config->region);
    json_each (node, request->nodes)
        any |= proxmox_client_for(self, call, proxmox_region_of(json_at(node, "metadata", "labels"))) != NULL;
    json_each (node, request->nodes) {
        const char *region = proxmox_region_of(json_at(node, "metadata", "labels"));
        bool ours = !any || json_text(request->node_ids, name_of(node)) ||
                    g_str_has_prefix(json_text(node, "spec", "providerID") ?: "", "proxmox://");

        if (!proxmox_client_for(self, call, region))
            check_flag(request->checks, ours ? CHECK_FAIL : CHECK_WARN, "topology",
                       "make the config's region and the label agree; if the Node is no Proxmox VM, keep the "
                       "driver off it",
                       "Node %s has the region %s, and the config has only %s", name_of(node), region ?: "",
                       regions->str);
    }
}

int proxmox_check(void *data, Call *call, const CheckRequest *request, GError **error)
{
    const Proxmox *self = data;
    g_autoptr(json_object) served = json_object_new_array();

    for (guint i = 0; i < self->config->warnings->len; i++)
        check_warn(request->checks, "config", "correct or remove the key", "%s",
                   (char *)self->config->warnings->pdata[i]);
    request->facts->growth = "Proxmox grows only an attached disk, so the new size was only noted";
    for (guint i = 0; i < self->clusters->len; i++)
        if (check_cluster((ProxmoxAudit){ self, request, proxmox_client(self->clusters->pdata[i], call),
                                          .served = served },
                          error) < 0)
            return -1;
    check_regions(self, call, request);
    json_each (class, request->classes) {
        const char *id = json_text(class, "parameters", "storage");

        if (id && !json_has_text(served, id))
            check_fail(request->checks, "storage-class",
                       "check the name, and that the storage is active, holds disk images, is of a supported "
                       "type and is open to the token",
                       "%s names the storage %s, which no Node can use", name_of(class), id);
    }
    return 0;
}
