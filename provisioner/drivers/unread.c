#include "provisioner/drivers/unread.h"

#include "lib/base/log.h"

/* A missing space, as in {apiKey:1-abc}, turns a secret into a key with no value. */
#define UNNAMED "(a key on this line)"

typedef struct {
    const UnreadRule *rules;
    const YamlNode *except;
    const char *path; /* for the rules; that of the field leaves out what may be a secret */
    bool unread;
    bool remarked; /* a remark about a key above stands for this one */
} UnreadWalk;

UnreadFate unread_fate(const char *name)
{
    return strcasestr(name, "crypt") || strcasestr(name, "luks") ? UNREAD_REFUSED : UNREAD_IGNORED;
}

static const UnreadRule *find_rule(const UnreadWalk *walk)
{
    g_autofree char *path = g_ascii_strdown(walk->path, -1);

    for (const UnreadRule *rule = walk->rules; rule && rule->pattern; rule++)
        if (g_pattern_match_simple(rule->pattern, path))
            return rule;
    return NULL;
}

static void report(Field field, bool remarked, UnreadFate fate, const char *why)
{
    /* guard: risky-key-refused */
    if (fate == UNREAD_REFUSED)
        field_error(field, "%s", why ?: "is not a known key, and to ignore it could put data at risk");
    else if (!remarked && fate == UNREAD_NEEDLESS)
        field_report(field, FIELD_REMARK, "%s", why);
    else if (!remarked)
        field_warning(field, "%s, and is ignored", why ?: "is not a known key");
}

static const char *name_to_show(const YamlItem *item)
{
    const char *name = item->key->text, *rest = name + strspn(name, G_CSET_a_2_z G_CSET_A_2_Z "_-.");

    rest += rest > name && g_ascii_isdigit(*rest); /* ext4 */
    return item->value->type != YAML_NULL && !*rest ? name : UNNAMED;
}

static bool is_empty(const YamlNode *node)
{
    return node->type == YAML_NULL ||
           (node->text ? !node->text[strspn(node->text, " \t\r\n")] : !node->count);
}

static void visit(Field field, UnreadWalk walk)
{
    const YamlNode *node = field.value;
    const UnreadRule *rule = walk.unread ? find_rule(&walk) : NULL;

    if (rule && rule->why && is_empty(node))
        return;
    if (rule && rule->fate == UNREAD_NEEDLESS) {
        report(field, walk.remarked, rule->fate, rule->why);
        walk.remarked = true;
    } else if (walk.unread && (node->type != YAML_MAP || node->count == 0)) {
        if (rule || !walk.remarked)
            report(field, walk.remarked, rule ? rule->fate : unread_fate(walk.path), rule ? rule->why : NULL);
        return;
    }
    for (size_t i = 0; i < node->count; i++) {
        const YamlItem *item = &node->items[i];
        Field child = field_item(&field, i);
        g_autofree char *path =
            item->key ? g_strdup_printf("%s%s%.100s", walk.path, *walk.path ? "." : "", child.name)
                      : g_strdup_printf("%s[%zu]", walk.path, i);
        UnreadWalk inner = walk;

        child.name = item->key ? name_to_show(item) : NULL;
        inner.path = path;
        inner.unread |= item->key && !g_hash_table_contains(field.reader->visited, item);
        if (item->value != walk.except)
            visit(child, inner);
    }
}

void unread_report(Field top, const UnreadRule *rules, const YamlNode *except)
{
    if (top.value)
        visit(top, (UnreadWalk){ rules, except, "" });
}

void unread_variables(const char *const *names, const char *advice)
{
    for (; *names; names++)
        if (*(g_getenv(*names) ?: ""))
            log_warning("the variable %s is not supported, and is ignored: %s", *names, advice);
}
