/* lunLists. A key that got lost could give a node another's LUN, or drop mutual CHAP, so nothing unknown is
 * only a warning. */
#include "agent/config/keys.h"
#include "agent/config/kubernetes.h"
#include "agent/config/values.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/iscsi/check.h"
#include "provisioner/local/sources/luns/lists.h"

#include <string.h>

#define SAMPLE_NODE "node"
#define MAX_PORTALS 16
#define MAX_LUNS 1000 /* in one list */
#define LONGEST_CLASS_NAME 253
#define LEAST_RECOVERY_S 5
#define MOST_RECOVERY_S (24 * 3600)

/* A list or a LUN, with what it is read against. */
typedef struct {
    const Settings *settings;
    LunList *list;
    LunSpec *spec;
} Item;

static void read_word(Reader *reader, const YamlNode *node, void *field)
{
    *(char **)field = value_word(reader, node);
}

static void read_path(Reader *reader, const YamlNode *node, void *field)
{
    g_autofree char *word = value_word(reader, node);

    /* Not quoted: someone may have put the secret itself here. */
    if (word && *word != '/')
        reader_error(reader, node, "expected the absolute path of a file");
    else
        *(char **)field = g_steal_pointer(&word);
}

static void read_user(Reader *reader, const YamlNode *node, void *field)
{
    read_word(reader, node, field);
    if (*(char **)field && !chap_word_valid(*(char **)field))
        reader_error(reader, node, "expected one line of 1 to %d bytes", CHAP_MAX_BYTES);
}

static void read_variable(Reader *reader, const YamlNode *node, void *field)
{
    read_word(reader, node, field);
    const char *name = *(char **)field;

    if (name && (!*name || name[strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_")]))
        reader_error(reader, node, "expected the name of an environment variable, without a $");
}

static void refuse_secret(Reader *reader, const YamlNode *node, void *field G_GNUC_UNUSED)
{
    reader_error(reader, node, "a secret does not belong in this file; use secretFile or secretEnv");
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

static void read_account(Reader *reader, const YamlNode *node, void *field)
{
    ChapAccount *account = field;

    if (node->type != YAML_MAP)
        reader_error(reader, node, "expected a mapping with username, and secretFile or secretEnv");
    else if (read_mapping(reader, node, &account_keys, account) &&
             !account->secret_file == !account->secret_variable)
        reader_error(reader, node, "needs either secretFile or secretEnv");
}

static void read_class_name(Reader *reader, const YamlNode *node, void *target)
{
    const Item *item = target;
    char **field = item->spec ? &item->spec->class : &item->list->class;

    read_word(reader, node, field);
    if (*field && !settings_class(item->settings, *field))
        reader_error(reader, node, "storageClassMap has no class \"%s\"", *field);
    /* Each LUN gets a copy. A class with a longer name has been refused. */
    if (*field && strlen(*field) > LONGEST_CLASS_NAME)
        (*field)[LONGEST_CLASS_NAME] = '\0';
}

static void read_checked(Reader *reader, const YamlNode *node, char **field,
                         int (*check)(const char *, GError **))
{
    g_autoptr(GError) error = NULL;

    read_word(reader, node, field);
    g_autofree char *sample = *field ? lun_expand(*field, SAMPLE_NODE) : NULL;

    if (sample && check(sample, &error) < 0)
        reader_error(reader, node, "%s", error->message);
}

static void read_lun_name(Reader *reader, const YamlNode *node, void *item)
{
    read_checked(reader, node, &((Item *)item)->spec->name, lun_name_check);
}

static void read_target(Reader *reader, const YamlNode *node, void *item)
{
    read_checked(reader, node, &((Item *)item)->spec->target, iqn_check);
}

static void read_size(Reader *reader, const YamlNode *node, void *item)
{
    uint64_t *size = &((Item *)item)->spec->size;

    if (value_bytes(reader, node, "", size) && *size == 0)
        reader_error(reader, node, "cannot be 0");
}

static void read_number(Reader *reader, const YamlNode *node, void *item)
{
    int64_t number;

    if (value_integer(reader, node, 0, LUN_HIGHEST, &number))
        ((Item *)item)->spec->number = (int)number;
}

static void read_naa(Reader *reader, const YamlNode *node, void *item)
{
    g_autofree char *word = value_word(reader, node);

    if (word && !naa_parse(word, ((Item *)item)->spec->naa))
        reader_error(reader, node, "\"%s\" is not an NAA: 16 or 32 hex digits, alone or after 0x or naa.",
                     word);
}

static const KeyTable list_keys;

static const KeyTable lun_keys = {
    (const ConfigKey[]){
        { "name", read_lun_name, .kind = KEY_REQUIRED },
        { "size", read_size, .kind = KEY_GUARDED },
        { "storageClass", read_class_name, .kind = KEY_GUARDED },
        { "target", read_target, .kind = KEY_GUARDED },
        { "lun", read_number, .kind = KEY_GUARDED },
        { "naa", read_naa, .kind = KEY_GUARDED },
        { NULL },
    },
    .closed = true,
    .neighbours = { &list_keys },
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

static void check_against_others(Reader *reader, const YamlNode *node, const LunList *list,
                                 const LunSpec *spec)
{
    for (guint i = 0; list->luns->pdata[i] != spec; i++) {
        const LunSpec *other = list->luns->pdata[i];

        if (other->name && g_ascii_strcasecmp(other->name, spec->name) == 0)
            reader_error(reader, node, "the name \"%s\" is given twice", spec->name);
        else if (other->name && spec->target && text_equal(other->target, spec->target) &&
                 (other->number == spec->number || other->number == LUN_ANY || spec->number == LUN_ANY))
            reader_error(reader, node, "has the same target as \"%s\"; give each a \"lun\" of its own",
                         other->name);
        else
            continue;
        return;
    }
}

static void read_lun(Reader *reader, const YamlNode *node, void *target)
{
    Item item = *(Item *)target;
    LunSpec *spec = item.spec = lun_spec_add(item.list);

    if (!read_mapping(reader, node, &lun_keys, &item))
        return;
    spec->class = spec->class ?: g_strdup(item.list->class);
    const VolumeClass *class = settings_class(item.settings, spec->class);
    g_autofree char *entry = g_strconcat(LUN_ENTRY_PREFIX, spec->name, NULL);

    if (lun_lacks(item.list, spec))
        reader_error(reader, node, "%s", lun_lacks(item.list, spec));
    else if (class && class->name_pattern && !strstr(entry, LUN_NODE_VARIABLE) &&
             !volume_class_matches(class, entry))
        reader_error(reader, node, "the namePattern of class %s does not take its entry, %s", class->name,
                     entry);
    else if (selects_many(item.list) && !strstr(spec->target ?: spec->name, LUN_NODE_VARIABLE))
        reader_warning(
            reader, node,
            "every node of this list gets the same LUN, and only one can publish it; put " LUN_NODE_VARIABLE
            " in its %s",
            spec->target ? "target" : "name");
    check_against_others(reader, node, item.list, spec);
}

static void read_luns(Reader *reader, const YamlNode *node, void *target)
{
    const LunList *list = ((Item *)target)->list;

    if (node->count > MAX_LUNS)
        reader_error(reader, node, "a list has at most %d LUNs", MAX_LUNS);
    else if (list->backend || list->portals)
        (void)read_list(reader, node, read_lun, target);
}

static void check_node(Reader *reader, const YamlNode *node)
{
    if (node->type == YAML_NULL || !*node->text || strpbrk(node->text, " ,"))
        reader_error(reader, node, "\"%s\" is neither a node's name nor a pattern", node->text);
}

static void read_nodes(Reader *reader, const YamlNode *node, void *item)
{
    if (node->type == YAML_LIST && node->count == 0)
        reader_error(reader, node, "the list is empty; for every node, remove the key");
    else
        ((Item *)item)->list->nodes = value_texts(reader, node, check_node);
}

static void read_label_selector(Reader *reader, const YamlNode *node, void *item)
{
    LunList *list = ((Item *)item)->list;

    if (node->type == YAML_MAP && node->count == 0)
        reader_error(reader, node, "the mapping is empty; for every node, remove the key");
    list->labels = json_object_new_object();
    read_labels(reader, node, &list->labels);
}

static void read_portals(Reader *reader, const YamlNode *node, void *item)
{
    g_auto(GStrv) texts = value_texts(reader, node, NULL);
    guint count = texts ? g_strv_length(texts) : 0;
    char **portals = ((Item *)item)->list->portals = g_new0(char *, count + 1);

    if (texts && (count == 0 || count > MAX_PORTALS))
        reader_error(reader, node, "expected 1 to %d portals", MAX_PORTALS);
    for (guint i = 0, kept = 0; count <= MAX_PORTALS && i < count; i++) {
        g_autoptr(GError) error = NULL;
        g_autofree char *portal = portal_parse(texts[i], &error);

        if (!portal)
            reader_error(reader, node, "%s", error->message);
        else if (g_strv_contains((const char *const *)portals, portal))
            reader_error(reader, node, "%s is given twice", portal);
        else
            portals[kept++] = g_steal_pointer(&portal);
    }
}

static void read_recovery(Reader *reader, const YamlNode *node, void *item)
{
    g_autofree char *word = value_word(reader, node);
    g_autoptr(GError) error = NULL;
    uint64_t usec = 0;

    if (word && parse_duration(word, &usec, &error) < 0)
        reader_error(reader, node, "%s", error->message);
    else if (word && (usec / G_USEC_PER_SEC < LEAST_RECOVERY_S || usec / G_USEC_PER_SEC > MOST_RECOVERY_S))
        reader_error(reader, node, "\"%s\" is not between 5s and 24h", word);
    ((Item *)item)->list->recovery_s = usec / G_USEC_PER_SEC;
}

static void read_backend(Reader *reader, const YamlNode *node, void *item)
{
    read_path(reader, node, &((Item *)item)->list->backend);
}

static void read_chap(Reader *reader, const YamlNode *node, void *item)
{
    read_account(reader, node, &((Item *)item)->list->chap);
}

static void read_mutual_chap(Reader *reader, const YamlNode *node, void *item)
{
    read_account(reader, node, &((Item *)item)->list->mutual);
}

static const KeyTable list_keys = {
    (const ConfigKey[]){
        { "nodes", read_nodes, .kind = KEY_GUARDED },
        { "nodeLabels", read_label_selector, .kind = KEY_GUARDED },
        { "storageClass", read_class_name, .kind = KEY_GUARDED },
        { "backendConfig", read_backend, .kind = KEY_GUARDED },
        { "portals", read_portals, .kind = KEY_GUARDED },
        { "chap", read_chap, .kind = KEY_GUARDED },
        { "mutualChap", read_mutual_chap, .kind = KEY_GUARDED },
        { "recoveryTimeout", read_recovery, 0, "15m", KEY_GUARDED },
        { "luns", read_luns, .kind = KEY_REQUIRED },
        { NULL },
    },
    .closed = true,
    .neighbours = { &lun_keys },
    .place = "in an item of lunLists",
};

static void read_one_list(Reader *reader, const YamlNode *node, void *settings)
{
    Item item = { settings, lun_list_add(settings) };

    if (!read_mapping(reader, node, &list_keys, &item))
        return;
    if (!item.list->backend && !item.list->portals)
        reader_error(reader, node,
                     "needs backendConfig for LUNs on TrueNAS, or portals for those that exist");
    if (item.list->mutual.user && !item.list->chap.user)
        reader_error(reader, node, "mutualChap needs chap");
}

void read_lun_lists(Reader *reader, const YamlNode *node, void *settings)
{
    (void)read_list(reader, node, read_one_list, settings);
}
