/* Finding the VM of a node. */
#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/volumes.h"

/* The VM id that the node or its Node states, or 0. */
static unsigned stated_vmid(const AttachRequest *request)
{
    const char *own = strchr(request->node_id, '/'),
               *provider = json_text(request->node, "spec", "providerID");
    unsigned id = own ? proxmox_parse_vmid(own + 1) : 0;

    if (!id && provider && g_str_has_prefix(provider, PROXMOX_PROVIDER_PREFIX))
        id = proxmox_parse_vmid(strrchr(provider, '/') + 1);
    return id
               ?: proxmox_parse_vmid(json_text(request->node, "metadata", "annotations",
                                               "proxmox.sinextra.dev/instance-id"));
}

typedef enum {
    UUID_UNKNOWN,
    UUID_SAME,
    UUID_DIFFERS
} UuidMatch;

static UuidMatch match_uuid(const ProxmoxGuest *guest, json_object *node)
{
    const char *reported = json_text(node, "status", "nodeInfo", "systemUUID");
    g_autofree char *configured = proxmox_option(proxmox_guest_value(guest, "smbios1"), "uuid");

    /* Without SMBIOS, the kubelet reports the machine id, which has no dashes. */
    if (!configured || !reported || !g_uuid_string_is_valid(reported))
        return UUID_UNKNOWN;
    return g_ascii_strcasecmp(configured, reported) == 0 ? UUID_SAME : UUID_DIFFERS;
}

static bool is_vm(json_object *entry)
{
    return proxmox_is_guest(entry) && text_equal(json_text(entry, "type"), "qemu") &&
           !proxmox_number(entry, "template");
}

/* The VM with the Node's UUID, or else the only one with its name. */
static ProxmoxGuest *search(ProxmoxClient *client, json_object *resources, const AttachRequest *request,
                            bool by_uuid_only, GError **error)
{
    g_autofree char *name = node_id_name(request->node_id);
    g_autoptr(ProxmoxGuest) namesake = NULL;
    g_autoptr(GError) failure = NULL;
    unsigned namesakes = 0;

    json_each (entry, resources) {
        const char *vm_name = json_text(entry, "name") ?: "";

        if (!is_vm(entry) || (!by_uuid_only && g_ascii_strncasecmp(vm_name, name, strlen(name)) != 0))
            continue;
        g_autoptr(ProxmoxGuest) guest = proxmox_guest_read(
            client, resources, (unsigned)proxmox_number(entry, "vmid"), failure ? NULL : &failure);
        UuidMatch match = guest ? match_uuid(guest, request->node) : UUID_UNKNOWN;

        if (match == UUID_SAME)
            return g_steal_pointer(&guest);
        if (match == UUID_UNKNOWN && !by_uuid_only && g_ascii_strcasecmp(vm_name, name) == 0 &&
            namesakes++ == 0)
            namesake = g_steal_pointer(&guest);
    }
    /* guard: pve-namesakes */
    if (namesakes > 1)
        g_clear_pointer(&namesake, proxmox_guest_free);
    if (!namesake && failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    else if (!namesake)
        (void)grpc_fail(error, GRPC_NOT_FOUND,
                        "Proxmox cluster %s has %s VM for the node %s: give the Node a providerID or the "
                        "annotation proxmox.sinextra.dev/instance-id",
                        client->config->region, namesakes ? "more than one" : "no", name);
    return g_steal_pointer(&namesake);
}

ProxmoxGuest *proxmox_identify(ProxmoxClient *client, json_object *resources, const AttachRequest *request,
                               bool by_uuid_only, bool *ret_absent, GError **error)
{
    const char *region = proxmox_region_of(json_at(request->node, "metadata", "labels"));
    unsigned vmid = stated_vmid(request);

    *ret_absent = true;
    /* guard: pve-node-region */
    if (region && !text_equal(region, client->config->region)) {
        (void)grpc_fail(error, GRPC_NOT_FOUND,
                        "the label " PROXMOX_REGION_KEY
                        " puts the node %s in the region %s, and the volume is in %s",
                        request->node_id, region, client->config->region);
        return NULL;
    }
    if (!vmid) {
        *ret_absent = false;
        return search(client, resources, request, by_uuid_only, error);
    }
    g_autoptr(ProxmoxGuest) guest = proxmox_guest_read(
        client, is_vm(proxmox_find_guest(resources, vmid)) ? resources : NULL, vmid, error);

    /* A clone of a VM keeps its SMBIOS serial, and the id of a deleted VM is given out again. */
    /* guard: pve-node-uuid */
    if (guest && match_uuid(guest, request->node) == UUID_DIFFERS) {
        (void)grpc_fail(error, GRPC_NOT_FOUND,
                        "the node %s claims to be VM %u, which has another SMBIOS UUID", request->node_id,
                        vmid);
        return NULL;
    }
    return g_steal_pointer(&guest);
}

bool proxmox_id_names_vm(json_object *resources, const char *node_id, unsigned vmid, bool by_uuid_only)
{
    unsigned stated = stated_vmid(&(AttachRequest){ .node_id = node_id }), namesakes = 0;
    bool named = false;

    if (stated || by_uuid_only)
        return stated == vmid;
    json_each (entry, resources) {
        if (!is_vm(entry) || g_ascii_strcasecmp(json_text(entry, "name") ?: "", node_id) != 0)
            continue;
        namesakes++;
        named = proxmox_number(entry, "vmid") == vmid;
    }
    return named && namesakes == 1;
}
