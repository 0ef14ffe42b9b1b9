/* lunLists. A key that got lost could give a node another's LUN, or drop mutual CHAP, so nothing unknown is
 * only a warning. */
#include "agent/config/keys.h"

#include "lib/base/text.h"
#include "lib/iscsi/check.h"
#include "provisioner/local/sources/luns/lists.h"

#include <string.h>

#define SAMPLE_NODE "node"
#define MAX_PORTALS 16
#define MAX_LUNS 1000 /* in one list */
#define LONGEST_CLASS_NAME 253

static void read_path(Field field, void *out)
{
    g_autofree char *word = field_word(field);

    /* Not quoted: someone may have put the secret itself here. */
    if (word && *word != '/')
        field_error(field, "expected the absolute path of a file");
    else
        *(char **)out = g_steal_pointer(&word);
}

static void read_user(Field field, void *out)
{
    read_word(field, out);
    if (*(char **)out && !chap_word_valid(*(char **)out))
        field_error(field, "expected one line of 1 to %d bytes", CHAP_MAX_BYTES);
}

static void read_variable(Field field, void *out)
{
    read_word(field, out);
    const char *name = *(char **)out;

    if (name && (!*name || name[strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_")]))
        field_error(field, "expected the name of an environment variable, without a $");
}

static void refuse_secret(Field field, void *out G_GNUC_UNUSED)
{
    field_error(field, "a secret does not belong in this file; use secretFile or secretEnv");
}

static const KeyTable account_keys = {
    (const ConfigKey[]){
        { "username", read_user, offsetof(ChapAccount, user), .kind = KEY_REQUIRED },
        { "secretFile", read_path, offsetof(ChapAccount, secret_file), .kind = KEY_GUARDED },
        { "secretEnv", read_variable, offsetof(ChapAccount, secret_variable), .kind = KEY_GUARDED },
        { "secret", refuse_secret },
        { "password", refuse_secret },
        { NULL },
    },
    .closed = true,
};

static void read_account(Field field, void *out)
{
    ChapAccount *account = out;

    if (field.value->type != YAML_MAP)
        field_error(field, "expected a mapping with username, and secretFile or secretEnv");
    else if (field_read_keys(field, &account_keys, account) &&
             !account->secret_file == !account->secret_variable)
        field_error(field, "needs either secretFile or secretEnv");
}

static void read_class_name(Field field, void *out)
{
    char *name = *(char **)out = field_word(field);

    if (name && !settings_class(field.reader->context, name))
        field_error(field, "storageClassMap has no class \"%s\"", name);
    /* Each LUN gets a copy. A class with a longer name has been refused. */
    if (name && strlen(name) > LONGEST_CLASS_NAME)
        name[LONGEST_CLASS_NAME] = '\0';
}

static char *checked_word(Field field, int (*check)(const char *, GError **))
{
    g_autoptr(GError) error = NULL;
    char *word = field_word(field);
    g_autofree char *sample = word ? lun_expand(word, SAMPLE_NODE) : NULL;

    if (sample && check(sample, &error) < 0)
        field_error(field, "%s", error->message);
    return word;
}

static void read_lun_name(Field field, void *out)
{
    *(char **)out = checked_word(field, lun_name_check);
}

static void read_target(Field field, void *out)
{
    *(char **)out = checked_word(field, iqn_check);
}

static void read_size(Field field, void *out)
{
    if (field_bytes(field, "", out) && *(uint64_t *)out == 0)
        field_error(field, "cannot be 0");
}

static void read_naa(Field field, void *out)
{
    g_autofree char *word = field_word(field);

    if (word && !naa_parse(word, out))
        field_error(field, "\"%s\" is not an NAA: 16 or 32 hex digits, alone or after 0x or naa.", word);
}

static const KeyTable lun_keys = {
    (const ConfigKey[]){
        { "name", read_lun_name, offsetof(LunSpec, name), .kind = KEY_REQUIRED },
        { "size", read_size, offsetof(LunSpec, size), .kind = KEY_GUARDED },
        { "storageClass", read_class_name, offsetof(LunSpec, class), .kind = KEY_GUARDED },
        { "target", read_target, offsetof(LunSpec, target), .kind = KEY_GUARDED },
        { "lun", read_unsigned, offsetof(LunSpec, number), .kind = KEY_GUARDED, .most = LUN_HIGHEST },
        { "naa", read_naa, offsetof(LunSpec, naa), .kind = KEY_GUARDED },
        { NULL },
    },
    .closed = true,
    .tries_outer = true,
    .place = "in an item of luns",
};

/* What is wrong between a LUN and its list, or NULL. */
static const char *lun_lacks(const LunList *list, const LunSpec *spec)
{
    if (!spec->class)
        return "needs a storageClass, here or in its list";
    if (list->backend && !spec->size)
        return "a LUN on TrueNAS needs a size";
    if (list->backend && (spec->target || spec->number != LUN_ANY || *spec->naa))
        return "TrueNAS decides target, lun and naa; for a LUN that exists, use a list with portals and no "
               "backendConfig";
    return list->backend || spec->target ? NULL : "needs a target, since its list has no backendConfig";
}

static bool selects_many(const LunList *list)
{
    return list->nodes ? list->nodes[1] || strpbrk(list->nodes[0], "*?[") : list->labels != NULL;
}

static void check_against_others(Field field, const LunList *list, const LunSpec *spec)
{
    for (guint i = 0; list->luns->pdata[i] != spec; i++) {
        const LunSpec *other = list->luns->pdata[i];

        if (other->name && g_ascii_strcasecmp(other->name, spec->name) == 0)
            field_error(field, "the name \"%s\" is given twice", spec->name);
        else if (other->name && spec->target && text_equal(other->target, spec->target) &&
                 (other->number == spec->number || other->number == LUN_ANY || spec->number == LUN_ANY))
            field_error(field, "has the same target as \"%s\"; give each a \"lun\" of its own", other->name);
        else
            continue;
        return;
    }
}

static void read_lun(Field field, void *target)
{
    LunList *list = target;
    LunSpec *spec = lun_spec_add(list);

    if (!field_read_keys(field, &lun_keys, spec))
        return;
    spec->class = spec->class ?: g_strdup(list->class);
    const VolumeClass *class = settings_class(field.reader->context, spec->class);
    g_autofree char *entry = g_strconcat(LUN_ENTRY_PREFIX, spec->name, NULL);

    if (lun_lacks(list, spec))
        field_error(field, "%s", lun_lacks(list, spec));
    else if (class && class->name_pattern && !strstr(entry, LUN_NODE_VARIABLE) &&
             !volume_class_matches(class, entry))
        field_error(field, "the namePattern of class %s does not take its entry, %s", class->name, entry);
    else if (selects_many(list) && !strstr(spec->target ?: spec->name, LUN_NODE_VARIABLE))
        field_warning(
            field,
            "every node of this list gets the same LUN, and only one can publish it; put " LUN_NODE_VARIABLE
            " in its %s",
            spec->target ? "target" : "name");
    check_against_others(field, list, spec);
}

static void read_luns(Field field, void *target)
{
    const LunList *list = target;

    if (field.value->count > MAX_LUNS)
        field_error(field, "a list has at most %d LUNs", MAX_LUNS);
    else if (list->backend || list->portals)
        (void)field_read_items(field, read_lun, target);
}

static void check_node(Field field)
{
    if (field.value->type == YAML_NULL || !*field.value->text || strpbrk(field.value->text, " ,"))
        field_error(field, "\"%s\" is neither a node's name nor a pattern", field.value->text);
}

static void read_nodes(Field field, void *out)
{
    if (field.value->type == YAML_LIST && field.value->count == 0)
        field_error(field, "the list is empty; for every node, remove the key");
    else
        *(char ***)out = field_texts(field, check_node);
}

static void read_label_selector(Field field, void *out)
{
    if (field.value->type == YAML_MAP && field.value->count == 0)
        field_error(field, "the mapping is empty; for every node, remove the key");
    *(json_object **)out = json_object_new_object();
    read_labels(field, out);
}

static void read_portals(Field field, void *out)
{
    g_auto(GStrv) texts = field_texts(field, NULL);
    guint count = texts ? g_strv_length(texts) : 0;
    char **portals = *(char ***)out = g_new0(char *, count + 1);

    if (texts && (count == 0 || count > MAX_PORTALS))
        field_error(field, "expected 1 to %d portals", MAX_PORTALS);
    for (guint i = 0, kept = 0; count <= MAX_PORTALS && i < count; i++) {
        g_autoptr(GError) error = NULL;
        g_autofree char *portal = portal_parse(texts[i], &error);

        if (!portal)
            field_error(field, "%s", error->message);
        else if (g_strv_contains((const char *const *)portals, portal))
            field_error(field, "%s is given twice", portal);
        else
            portals[kept++] = g_steal_pointer(&portal);
    }
}

/* In whole seconds. */
static void read_recovery(Field field, void *out)
{
    uint64_t most = G_TIME_SPAN_DAY + G_TIME_SPAN_SECOND - 1;

    *(unsigned *)out =
        field_duration(field, 5 * G_TIME_SPAN_SECOND, most, "between 5s and 24h", 0) / G_USEC_PER_SEC;
}

static const KeyTable list_keys = {
    (const ConfigKey[]){
        { "nodes", read_nodes, offsetof(LunList, nodes), .kind = KEY_GUARDED },
        { "nodeLabels", read_label_selector, offsetof(LunList, labels), .kind = KEY_GUARDED },
        { "storageClass", read_class_name, offsetof(LunList, class), .kind = KEY_GUARDED },
        { "backendConfig", read_path, offsetof(LunList, backend), .kind = KEY_GUARDED },
        { "portals", read_portals, offsetof(LunList, portals), .kind = KEY_GUARDED },
        { "chap", read_account, offsetof(LunList, chap), .kind = KEY_GUARDED },
        { "mutualChap", read_account, offsetof(LunList, mutual), .kind = KEY_GUARDED },
        { "recoveryTimeout", read_recovery, offsetof(LunList, recovery_s), "15m", KEY_GUARDED },
        { "luns", read_luns, .kind = KEY_REQUIRED },
        { NULL },
    },
    .closed = true,
    .inner = &lun_keys,
    .place = "in an item of lunLists",
};

void read_lun_list(Field field, void *settings)
{
    LunList *list = lun_list_add(settings);

    if (!field_read_keys(field, &list_keys, list))
        return;
    if (!list->backend && !list->portals)
        field_error(field, "needs backendConfig for LUNs on TrueNAS, or portals for those that exist");
    if (list->mutual.user && !list->chap.user)
        field_error(field, "mutualChap needs chap");
}
