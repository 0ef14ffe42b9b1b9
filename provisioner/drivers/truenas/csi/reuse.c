#include "provisioner/drivers/truenas/csi/reuse.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

#define NEW_CLAIM "(new claim)" /* in place of a node's id */

static int being_deleted(const char *dataset, GError **error)
{
    return grpc_fail(error, GRPC_ABORTED, "%s is being deleted", dataset);
}

char *reuse_find_handle(TruenasClient *client, const char *name, json_object *parameters, GError **error)
{
    const TruenasConfig *config = client->config;
    g_autofree char *id = naming_volume_id(config, name, parameters, error);

    if (!id || !naming_may_repeat(config))
        return g_steal_pointer(&id);
    g_autofree char *dataset = g_strconcat(config->parent, "/", id, NULL);
    g_autofree char *escaped = g_regex_escape_string(dataset, -1);
    g_autofree char *pattern = g_strconcat("^", escaped, "(:[0-9]{1,9})?$", NULL);
    g_auto(NasPages) pages = { client, config->parent, filter_on("id", "~", pattern) };
    g_autoptr(GHashTable) deleted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    bool going = false;
    int more;

    while ((more = nas_pages_next(&pages, error)) > 0)
        json_each (row, pages.page.zvols) {
            g_auto(Zvol) zvol = { 0 };

            if (!g_regex_match_simple(pattern, json_text(row, "id"), G_REGEX_RAW, 0))
                continue;
            if (zvol_find(client, &pages.page, json_text(row, "id"), &zvol, error) < 0)
                return NULL;
            if (!zvol_is_deleted(&zvol))
                return g_strdup(zvol.name);
            g_hash_table_add(deleted, g_strdup(zvol.name));
            going |= text_equal(zvol.name, id) && zvol_was_deleted_lately(&zvol) &&
                     zvol_count_snapshots(&zvol, NULL) == 0;
        }
    /* The id is free in a moment, and the number would be for good. */
    if (going && more == 0) {
        (void)being_deleted(dataset, error);
        return NULL;
    }
    g_autofree char *handle = g_strdup(id);

    for (unsigned number = 2; g_hash_table_contains(deleted, handle); number++) {
        g_free(handle);
        handle = g_strdup_printf("%s:%u", id, number);
    }
    /* An id that leaves no room for the number has to wait for the deleted volume to go. */
    return more < 0 ? NULL : name_is_plain(handle) ? g_steal_pointer(&handle) : g_steal_pointer(&id);
}

bool zvol_is_only_for(const Zvol *zvol, const char *name)
{
    return text_equal(zvol_get(zvol, VOLUME_NAME), name) && !zvol_get(zvol, TAKEN_BY);
}

/* Each release shows a dataset's comment in another place. */
static const char *stored_text(const Zvol *zvol, const char *property)
{
    if (zvol_get(zvol, property) || !text_equal(property, DESCRIPTION))
        return zvol_get(zvol, property);
    return zvol_get(zvol, "comments") ?: json_text(zvol->row, "comments", "rawvalue");
}

/* democratic-csi does not record the claim, but its templates may have left a text that fits no other. A
 * tenant can work out a name that has any CRC. */
static bool texts_prove_claim(const Zvol *zvol, const CreateRequest *request, const VolumeTexts *texts)
{
    const TruenasConfig *config = zvol->config;
    const TemplateValues values = { request->name, request->parameters, zvol->dataset };

    for (char **pair = config->property_templates; pair && *pair; pair += 2)
        if (naming_fits_one_claim(pair[1], &values) &&
            text_equal(stored_text(zvol, pair[0]), json_text(texts->properties, pair[0])))
            return true;
    return ((config->id_hash == ID_HASH_NONE || config->id_hash == ID_HASH_MD5) &&
            naming_fits_one_claim(config->id_template, &values)) ||
           (naming_fits_one_claim(config->name_template, &values) &&
            text_equal(zvol_get(zvol, EXPORT_NAME), texts->export_name)) ||
           (naming_fits_one_claim(config->comment_template, &values) &&
            text_equal(json_text(zvol->extent, "comment"), texts->extent_comment));
}

int reuse_check(const Zvol *zvol, const CreateRequest *request, const VolumeTexts *texts, GError **error)
{
    const char *name = request->name, *pvc = texts->pvc;
    const TruenasConfig *config = zvol->config;
    const char *maker = zvol_get(zvol, VOLUME_NAME), *owner = zvol_get(zvol, PVC);

    if (text_equal(zvol_get(zvol, TAKEN_BY), name))
        return 0;
    /* guard: nas-csi-same-order */
    if (!pvc || !template_has_parameter(config->id_template, PVC_NAME) || text_equal(maker, name))
        return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s exists with another name: it is the volume of %s",
                         zvol->dataset, zvol_get(zvol, TAKEN_BY) ?: maker);
    int had = request->claim_had ? request->claim_had(request->claim_data, zvol->name, error) : 0;

    if (had < 0)
        return -1;
    /* guard: nas-csi-reuse-same-claim */
    if (owner ? !text_equal(owner, pvc) : !had && !texts_prove_claim(zvol, request, texts))
        return grpc_fail(
            error, GRPC_ALREADY_EXISTS,
            "idTemplate leads the claim %s to %s, which is the volume of %s%s: give the claim another "
            "name or, if it is to have that data, run on TrueNAS: zfs set " PVC "=%s '%s'",
            pvc, zvol->dataset, owner ?: maker, owner ? "" : ", whose claim may have been another", pvc,
            zvol->dataset);
    return 0;
}

static int check_not_going(const Zvol *zvol, GError **error)
{
    if (!zvol->row || zvol_is_deleted(zvol) || holder_is_deleting(zvol))
        return being_deleted(zvol->dataset, error);
    return 0;
}

/* As with a holder, it writes and then reads again. A delete does the same, so one of the two sees the other.
 */
int reuse_take(Zvol *zvol, const char *name, const char *pvc, GError **error)
{
    g_auto(Zvol) now = { 0 };

    if (text_equal(zvol_get(zvol, TAKEN_BY), name))
        return check_not_going(zvol, error);
    /* guard: nas-csi-reuse-unused */
    if (holder_check(zvol, NEW_CLAIM, error) < 0 || (zvol->target && zvol_check_no_logins(zvol, error) < 0)) {
        g_prefix_error(error, "idTemplate leads the claim %s to a volume that it cannot have yet: ", pvc);
        return -1;
    }
    if (zvol_set(zvol, map_of({ HANDLE, zvol->name }, { PVC, pvc }, { TAKEN_BY, name }), error) < 0 ||
        zvol_read(zvol->client, zvol->dataset, &now, error) < 0 || check_not_going(&now, error) < 0)
        return -1;
    log_warning("the claim %s gets %s, with the data that %s left there, since idTemplate leads to it", pvc,
                zvol->dataset, zvol_get(zvol, VOLUME_NAME));
    return 0;
}
