/* Volumes as callers see them, with what has drifted from the config. */
#include "provisioner/drivers/truenas/view.h"

#include "lib/base/text.h"

#include <string.h>

#define NAA_DIGITS 32
#define MAX_LUN 16383
#define MAX_IQN 223

const char *truenas_state_name(TruenasState state)
{
    static const char *const names[] = { "ready", "incomplete", "deleting" };

    return names[state];
}

void truenas_volume_free(TruenasVolume *volume)
{
    if (!volume)
        return;
    g_free(volume->name);
    g_free(volume->dataset);
    g_free(volume->iqn);
    g_strfreev(volume->portals);
    g_free(volume->naa);
    g_free(volume->serial);
    g_strfreev(volume->drift);
    g_free(volume);
}

static void set_number_or_null(json_object *object, const char *key, unsigned number)
{
    (void)json_object_object_add(object, key, number ? json_object_new_int64(number) : NULL);
}

json_object *extent_settings(const TruenasConfig *config)
{
    json_object *settings = json_object_new_object();

    json_set_flag(settings, "insecure_tpc", config->extent.insecure_tpc);
    json_set_flag(settings, "xen", config->extent.xen);
    json_set_flag(settings, "pblocksize", config->extent.hide_physical_block_size); /* true hides it */
    json_set_number(settings, "blocksize", config->extent.block_size);
    json_set_text(settings, "rpm", config->extent.rpm);
    set_number_or_null(settings, "avail_threshold", config->extent.threshold);
    return settings;
}

json_object *target_groups(const TruenasConfig *config)
{
    json_object *groups = json_object_new_array();

    for (size_t i = 0; i < config->group_count; i++) {
        json_object *group = json_append(groups);

        json_set_number(group, "portal", config->groups[i].portal);
        set_number_or_null(group, "initiator", config->groups[i].initiator);
        json_set_text(group, "authmethod", truenas_auth_name(config->groups[i].auth));
        set_number_or_null(group, "auth", config->groups[i].auth_tag);
    }
    return groups;
}

/* A sentence for each member of `wanted` that `row` has otherwise. */
static void compare(GPtrArray *drift, const char *what, json_object *row, json_object *wanted)
{
    json_object_object_foreach (wanted, key, value)
        if (!json_object_equal(json_at(row, key), value))
            g_ptr_array_add(drift, g_strdup_printf("%s has %s %s, not %s", what, key,
                                                   json_format(json_at(row, key)), json_format(value)));
}

static void compare_extent(GPtrArray *drift, const Zvol *zvol)
{
    g_autoptr(json_object) wanted = extent_settings(zvol->config);

    json_set_text(wanted, "name", zvol->record.export_name);
    json_set_flag(wanted, "ro", false);
    json_set_flag(wanted, "enabled", true);
    compare(drift, "the extent", zvol->extent, wanted);
    if (json_flag(zvol->extent, "locked"))
        g_ptr_array_add(drift, g_strdup("the zvol is locked"));
}

static void compare_target(GPtrArray *drift, const Zvol *zvol)
{
    g_autoptr(json_object) wanted = json_object_new_object();
    g_autoptr(json_object) wanted_groups = target_groups(zvol->config);
    json_object *groups = json_at(zvol->target, "groups");

    json_set_text(wanted, "name", zvol->record.export_name);
    json_set_text(wanted, "mode", "ISCSI");
    compare(drift, "the target", zvol->target, wanted);
    for (size_t i = 0; i < zvol->config->group_count; i++) {
        json_object *group = row_with_number(groups, "portal", zvol->config->groups[i].portal);
        g_autofree char *what =
            g_strdup_printf("the target's group on portal %u", zvol->config->groups[i].portal);

        if (group)
            compare(drift, what, group, json_object_array_get_idx(wanted_groups, i));
        else
            g_ptr_array_add(drift, g_strconcat(what, " is missing", NULL));
    }
    json_each (item, groups) {
        uint64_t portal = json_number(item, "portal");

        if (!row_with_number(wanted_groups, "portal", portal))
            g_ptr_array_add(
                drift, g_strdup_printf("the target also has a group on portal %" G_GUINT64_FORMAT, portal));
    }
}

static char **find_drift(const Zvol *zvol)
{
    GPtrArray *drift = g_ptr_array_new();
    g_autoptr(GError) shared = NULL;

    if (zvol->extent)
        compare_extent(drift, zvol);
    if (zvol->target)
        compare_target(drift, zvol);
    if (zvol_check_exclusive(zvol, &shared) < 0)
        g_ptr_array_add(drift, g_strdup(shared->message));
    g_ptr_array_add(drift, NULL);
    return (char **)g_ptr_array_free(drift, FALSE);
}

static TruenasAuth strictest_auth(const Zvol *zvol)
{
    g_autoptr(json_object) planned = target_groups(zvol->config);
    json_object *groups = zvol->target ? json_at(zvol->target, "groups") : planned;
    TruenasAuth auth = TRUENAS_AUTH_CHAP_MUTUAL;

    while (auth > TRUENAS_AUTH_NONE && !json_find(groups, truenas_auth_name(auth), "authmethod"))
        auth--;
    return auth;
}

static char *plain_naa(const char *naa)
{
    if (!naa || !g_str_has_prefix(naa, "0x") || strlen(naa + 2) != NAA_DIGITS ||
        strspn(naa + 2, G_CSET_DIGITS "abcdefABCDEF") != NAA_DIGITS)
        return NULL;
    return g_ascii_strdown(naa + 2, -1);
}

/* The IQN goes on to name files and to be an argument of iscsiadm. */
static bool is_iqn(const char *text)
{
    return g_ascii_isalnum(*text) && strlen(text) <= MAX_IQN &&
           !text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-.:_")];
}

static TruenasState state_of(const Zvol *zvol)
{
    if (zvol->record.state == ZVOL_DELETING)
        return TRUENAS_VOLUME_DELETING;
    return zvol->record.state == ZVOL_READY && zvol->mapping ? TRUENAS_VOLUME_READY
                                                             : TRUENAS_VOLUME_INCOMPLETE;
}

TruenasVolume *zvol_describe(const Zvol *zvol, GError **error)
{
    g_autoptr(TruenasVolume) volume = g_new(TruenasVolume, 1);
    uint64_t lun = json_number(zvol->mapping, "lunid");

    *volume = (TruenasVolume){
        .name = g_strdup(zvol->name),
        .dataset = g_strdup(zvol->dataset),
        .state = state_of(zvol),
        .size = zvol->size,
        .used = zvol->used,
        .iqn = zvol_iqn(zvol),
        .portals = g_strdupv(zvol->config->portals),
        .lun = (unsigned)lun,
        .naa = plain_naa(json_text(zvol->extent, "naa")),
        .serial = g_strdup(json_text(zvol->extent, "serial")),
        .block_size =
            zvol->extent ? (unsigned)json_number(zvol->extent, "blocksize") : zvol->record.block_size,
        .auth = strictest_auth(zvol),
        .drift = find_drift(zvol),
    };
    if (is_iqn(volume->iqn) && lun <= MAX_LUN && is_block_size(volume->block_size) &&
        (volume->naa || !zvol->extent))
        return g_steal_pointer(&volume);
    truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS gives no valid IQN, LUN, NAA or block size for %s",
                 zvol->dataset);
    return NULL;
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(TruenasVolume *const *)a)->name, (*(TruenasVolume *const *)b)->name);
}

/* Adds nothing for a zvol that is not ours. */
static int add_volume(TruenasClient *client, const NasInventory *inventory, const char *name,
                      GPtrArray *volumes, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_auto(Zvol) zvol = { 0 };

    if (check_zvol_name(client->config, name, NULL) < 0)
        return 0;
    if (zvol_find_lun(client, inventory, name, &zvol, &cause) < 0) {
        if (cause->code == TRUENAS_ERROR_NOT_OURS)
            return 0;
        g_propagate_error(error, g_steal_pointer(&cause));
        return -1;
    }
    TruenasVolume *volume = zvol_describe(&zvol, error);

    if (!volume)
        return -1;
    g_ptr_array_add(volumes, volume);
    return 0;
}

GPtrArray *truenas_list(TruenasClient *client, GError **error)
{
    g_autoptr(GMutexLocker) turn = nas_begin(client, error);
    g_autoptr(json_object) parent = turn ? nas_parent_read(client, error) : NULL;
    g_autoptr(GPtrArray) volumes = g_ptr_array_new_with_free_func((GDestroyNotify)truenas_volume_free);
    g_autofree char *below = g_strconcat(client->config->parent, "/", NULL);
    g_auto(NasInventory) inventory = { 0 };

    if (!parent || nas_inventory_read(client, below, &inventory, error) < 0)
        return NULL;
    json_each (zvol, inventory.zvols) {
        const char *dataset = json_text(zvol, "id");

        if (dataset && g_str_has_prefix(dataset, below) &&
            add_volume(client, &inventory, dataset + strlen(below), volumes, error) < 0)
            return NULL;
    }
    g_ptr_array_sort(volumes, by_name);
    return g_steal_pointer(&volumes);
}
