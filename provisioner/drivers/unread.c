#include "provisioner/drivers/unread.h"

#include "lib/base/log.h"

#include <string.h>

/* A missing space, as in {apiKey:1-abc}, turns a secret into a key with no value. */
#define UNNAMED "(a key on this line)"

typedef struct {
    FieldReader *reader;
    const UnreadRule *rules;
    const char *path;  /* for the rules */
    const char *shown; /* the same, without what may be a secret */
    unsigned line;
    bool unread;
    bool remarked; /* a remark about a key above stands for this one */
} Place;

UnreadFate unread_fate(const char *name)
{
    return strcasestr(name, "crypt") || strcasestr(name, "luks") ? UNREAD_REFUSED : UNREAD_IGNORED;
}

static const UnreadRule *find_rule(const Place *place)
{
    g_autofree char *path = g_ascii_strdown(place->path, -1);

    for (const UnreadRule *rule = place->rules; rule && rule->pattern; rule++)
        if (g_pattern_match_simple(rule->pattern, path))
            return rule;
    return NULL;
}

static void report(const Place *place, UnreadFate fate, const char *why)
{
    FieldReader *reader = place->reader;
    g_autofree char *text = g_strdup_printf("%s:%u: %.200s %s", reader->file, place->line, place->shown,
                                            why ?: "is not a known key");

    /* guard: risky-key-refused */
    if (fate == UNREAD_REFUSED) {
        if (!reader->error)
            dw_fail(&reader->error, EINVAL, "%s%s", text,
                    why ? "" : ", and to ignore it could put data at risk");
        return;
    }
    if (place->remarked)
        return;
    if (fate == UNREAD_NEEDLESS)
        g_ptr_array_add(reader->remarks, g_steal_pointer(&text));
    else
        g_ptr_array_add(reader->warnings, g_strconcat(text, ", and is ignored", NULL));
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

static void walk(Place place, const YamlNode *node)
{
    const UnreadRule *rule = place.unread ? find_rule(&place) : NULL;

    if (rule && rule->why && is_empty(node))
        return;
    if (rule && rule->fate == UNREAD_NEEDLESS) {
        report(&place, rule->fate, rule->why);
        place.remarked = true;
    } else if (place.unread && (node->type != YAML_MAP || node->count == 0)) {
        if (rule || !place.remarked)
            report(&place, rule ? rule->fate : unread_fate(place.path), rule ? rule->why : NULL);
        return;
    }
    for (size_t i = 0; i < node->count; i++) {
        const YamlItem *item = &node->items[i];
        const char *dot = *place.path ? "." : "";
        g_autofree char *path = item->key ? g_strdup_printf("%s%s%.100s", place.path, dot, item->key->text)
                                          : g_strdup_printf("%s[%zu]", place.path, i);
        g_autofree char *shown = item->key
                                     ? g_strdup_printf("%s%s%.60s", place.shown, dot, name_to_show(item))
                                     : g_strdup_printf("%s[%zu]", place.shown, i);
        Place inner = place;

        if (item->value == place.reader->reported)
            continue;
        inner.path = path;
        inner.shown = shown;
        inner.line = (item->key ?: item->value)->line;
        inner.unread |= item->key && !g_hash_table_contains(place.reader->visited, item);
        walk(inner, item->value);
    }
}

void unread_report(const Section *section, const UnreadRule *rules)
{
    if (section->node)
        walk((Place){ section->reader, rules, "", "" }, section->node);
    section->reader->reported = section->node;
}

void unread_variables(const char *const *names, const char *advice)
{
    for (; *names; names++)
        if (*(g_getenv(*names) ?: ""))
            log_warning("the variable %s is not supported, and is ignored: %s", *names, advice);
}
