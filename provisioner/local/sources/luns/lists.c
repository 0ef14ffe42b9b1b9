#include "provisioner/local/sources/luns/lists.h"

#include "lib/base/text.h"
#include "lib/iscsi/check.h"

#include <fnmatch.h>
#include <string.h>

#define LONGEST_NAME 200

static void lun_spec_free(void *data)
{
    LunSpec *spec = data;

    g_free(spec->name);
    g_free(spec->class);
    g_free(spec->target);
    g_free(spec);
}

static void lun_list_free(void *data)
{
    LunList *list = data;

    g_strfreev(list->nodes);
    json_object_put(list->labels);
    g_free(list->class);
    g_free(list->backend);
    g_strfreev(list->portals);
    chap_account_clear(&list->chap);
    chap_account_clear(&list->mutual);
    g_ptr_array_unref(list->luns);
    g_free(list);
}

LunList *lun_list_add(Settings *settings)
{
    LunList *list = g_new0(LunList, 1);

    list->luns = g_ptr_array_new_with_free_func(lun_spec_free);
    g_ptr_array_set_free_func(settings->lun_lists, lun_list_free);
    g_ptr_array_add(settings->lun_lists, list);
    return list;
}

LunSpec *lun_spec_add(LunList *list)
{
    LunSpec *spec = g_new(LunSpec, 1);

    *spec = (LunSpec){ .number = LUN_ANY };
    g_ptr_array_add(list->luns, spec);
    return spec;
}

bool lun_lists_use_labels(const Settings *settings)
{
    for (guint i = 0; i < settings->lun_lists->len; i++)
        if (((const LunList *)settings->lun_lists->pdata[i])->labels)
            return true;
    return false;
}

char *lun_expand(const char *text, const char *node)
{
    GString *expanded = g_string_new(text);

    (void)g_string_replace(expanded, LUN_NODE_VARIABLE, node, 0);
    return g_string_free(expanded, FALSE);
}

int lun_name_check(const char *name, GError **error)
{
    if (g_ascii_isalnum(*name) && strlen(name) <= LONGEST_NAME &&
        !name[strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-._")])
        return 0;
    return dw_fail(error, EINVAL,
                   "\"%s\" is not a LUN's name: up to %d letters, digits, '-', '.' and '_', beginning with a "
                   "letter or digit; " LUN_NODE_VARIABLE " stands for the node's",
                   name, LONGEST_NAME);
}

static void desired_lun_free(void *data)
{
    DesiredLun *desired = data;

    g_free(desired->name);
    g_free(desired->entry);
    g_free(desired->target);
    g_free(desired->flaw);
    g_free(desired);
}

static DesiredLun *desired_lun_new(const Settings *settings, const LunList *list, const LunSpec *spec,
                                   const char *node)
{
    DesiredLun *desired = g_new(DesiredLun, 1);
    g_autoptr(GError) error = NULL;

    *desired =
        (DesiredLun){ list, spec, settings_class(settings, spec->class), .name = lun_expand(spec->name, node),
                      .target = spec->target ? lun_expand(spec->target, node) : NULL };
    desired->entry = g_strconcat(LUN_ENTRY_PREFIX, desired->name, NULL);
    /* The config was checked, but not with this node's name in it. */
    if (lun_name_check(desired->name, &error) < 0 ||
        (desired->target && iqn_check(desired->target, &error) < 0))
        desired->flaw = text_printable(error->message);
    else if (!volume_class_matches(desired->class, desired->entry))
        desired->flaw = g_strdup_printf("the namePattern of class %s does not take its entry, %s",
                                        desired->class->name, desired->entry);
    return desired;
}

static bool selects(const LunList *list, const char *node, json_object *labels)
{
    bool named = !list->nodes;

    for (char **glob = list->nodes; glob && *glob; glob++)
        named |= fnmatch(*glob, node, FNM_CASEFOLD) == 0;
    if (!named || !list->labels || !labels)
        return named;
    json_object_object_foreach (list->labels, key, value)
        if (!text_equal(json_text(labels, key), json_as_text(value)))
            return false;
    return true;
}

GPtrArray *desired_luns_for_node(const Settings *settings, const char *node, json_object *labels)
{
    GPtrArray *all = g_ptr_array_new_with_free_func(desired_lun_free);
    g_autoptr(GHashTable) named = g_hash_table_new(g_str_hash, g_str_equal);

    for (guint i = 0; i < settings->lun_lists->len; i++) {
        const LunList *list = settings->lun_lists->pdata[i];

        if (!selects(list, node, labels))
            continue;
        for (guint k = 0; k < list->luns->len; k++) {
            DesiredLun *desired = desired_lun_new(settings, list, list->luns->pdata[k], node);
            DesiredLun *first = g_hash_table_lookup(named, desired->name);

            desired->unsure = list->labels && !labels;
            if (!first) {
                g_hash_table_insert(named, desired->name, desired);
                g_ptr_array_add(all, desired);
                continue;
            }
            if (first->unsure || desired->unsure)
                first->unsure = true;
            else
                (void)text_set(&first->flaw, "two items of lunLists give this node a LUN of that name");
            desired_lun_free(desired);
        }
    }
    return all;
}
