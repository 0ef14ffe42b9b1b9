#include "provisioner/drivers/truenas/csi/holder.h"

#include "lib/base/text.h"

#include <string.h>

#define LEAST_CLAIM_LIFE_S 600

static bool is_hold(const char *property, json_object *value)
{
    return value && (g_str_has_prefix(property, HOLDER) || g_str_has_prefix(property, CLAIM));
}

/* A claim's name begins with its time. Its call is over after a few of the API's timeouts. */
static bool is_lapsed(const Zvol *zvol, const char *claim)
{
    gint64 life = MAX(LEAST_CLAIM_LIFE_S, zvol->config->timeout_ms / 100);

    return g_ascii_strtoll(claim + strlen(CLAIM), NULL, 10) < g_get_real_time() / G_USEC_PER_SEC - life;
}

/* One for each node, so that a detach that comes late cannot remove the next node's. */
static char *holder_property(const char *node_id)
{
    g_autofree char *name = node_id_name(node_id);

    return name_hashed(HOLDER, name);
}

char **holder_ids(const Zvol *zvol)
{
    g_autoptr(GStrvBuilder) ids = g_strv_builder_new();

    json_object_object_foreach (zvol->properties, key, value)
        if (value && g_str_has_prefix(key, HOLDER))
            g_strv_builder_add(ids, json_as_text(value));
    return g_strv_builder_end(ids);
}

bool holder_is(const Zvol *zvol, const char *who)
{
    g_autofree char *property = holder_property(who);

    return text_equal(who, DELETER) ? zvol_is_deleted(zvol) : zvol_get(zvol, property) != NULL;
}

int holder_check(const Zvol *zvol, const char *who, GError **error)
{
    const char *dataset = zvol->dataset, *claim = NULL;

    if (holder_is(zvol, who))
        return 0;
    if (zvol_is_deleted(zvol))
        return grpc_fail(error, GRPC_NOT_FOUND, "%s has been deleted", dataset);
    json_object_object_foreach (zvol->properties, key, value) {
        if (!is_hold(key, value) || node_ids_match(json_as_text(value), who))
            continue;
        /* guard: nas-csi-one-holder */
        if (g_str_has_prefix(key, HOLDER))
            return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                             "%s is attached to the node %s, says its property %s", dataset,
                             json_as_text(value), key);
        claim = is_lapsed(zvol, key) ? claim : key;
    }
    if (claim)
        return grpc_fail(error, GRPC_ABORTED, "another call, for %s, is at work on %s, says its property %s",
                         zvol_get(zvol, claim), dataset, claim);
    return 0;
}

/* With the claims that earlier calls for the same holder left, and the lapsed ones. */
static int confirm(Zvol *zvol, const char *who, unsigned block_size, GError **error)
{
    g_autofree char *property = holder_property(who);
    json_object *changes = json_object_new_object();

    if (text_equal(who, DELETER)) {
        /* Its snapshots outlive the extent that knows this. */
        changes_set_number(changes, BLOCK_SIZE, block_size);
        json_set_text(changes, DELETED, zvol->dataset);
    } else
        json_set_text(changes, property, who);
    json_object_object_foreach (zvol->properties, key, value)
        if (g_str_has_prefix(key, CLAIM) &&
            (node_ids_match(json_as_text(value), who) || is_lapsed(zvol, key)))
            changes_remove(changes, key);
    return zvol_set(zvol, changes, error);
}

int holder_take(Zvol *zvol, const char *who, GError **error)
{
    g_autofree char *nonce = g_uuid_string_random();
    g_autofree char *claim =
        g_strdup_printf(CLAIM "%" G_GINT64_FORMAT ".%s", g_get_real_time() / G_USEC_PER_SEC, nonce);
    g_auto(Zvol) now = { 0 };

    if (holder_is(zvol, who))
        return confirm(zvol, who, zvol->record.block_size, error);
    if (zvol_set_one(zvol, claim, who, error) < 0 || zvol_read(zvol->client, zvol->dataset, &now, error) < 0)
        return -1;
    /* guard: nas-csi-claim */
    if (holder_check(&now, who, error) < 0) {
        (void)zvol_set_one(&now, claim, NULL, NULL);
        return -1;
    }
    if (!zvol_get(&now, claim) && !holder_is(&now, who))
        return grpc_fail(error, GRPC_ABORTED, "another call has withdrawn the claim on %s", zvol->dataset);
    return confirm(&now, who, zvol->record.block_size, error);
}

int holder_release(Zvol *zvol, const char *node_id, GError **error)
{
    g_auto(GStrv) holders = holder_ids(zvol);
    json_object *changes = json_object_new_object();

    for (char **id = holders; *id; id++)
        if (!node_id || node_ids_match(*id, node_id))
            json_set_text(changes, LAST_HOLDER, *id);
    json_object_object_foreach (zvol->properties, key, value)
        if (is_hold(key, value) && (node_id ? node_ids_match(json_as_text(value), node_id)
                                            : !text_equal(json_as_text(value), DELETER)))
            changes_remove(changes, key);
    return zvol_set(zvol, changes, error);
}
