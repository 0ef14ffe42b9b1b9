/* Builds nodes from libyaml's events. Its own document loader has no limits, and would do all the work
 * before we could apply ours. */
#include "lib/yaml/yaml.h"

#include "lib/base/text.h"

#include <math.h>
#include <string.h>
#include <yaml.h>

#define STANDARD_TAG "tag:yaml.org,2002:"
#define MAX_DIRECTIVES 100

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_parser_t, yaml_parser_delete)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_event_t, yaml_event_delete)

/* What a node would take if every alias in it were written out. */
typedef struct {
    size_t nodes;
    size_t bytes;
} YamlSize;

typedef struct {
    YamlNode node;
    YamlSize size;
    unsigned height;
    bool merge_key;
} TreeNode;

struct YamlTree {
    bool secret;
    GPtrArray *nodes;
    GStringChunk *texts;
    GHashTable *anchors; /* name -> TreeNode, once it is complete, so that no node can contain itself */
    YamlSize size;
};

typedef struct {
    YamlTree *tree;
    yaml_parser_t *parser;
    const char *file;
    const char *content;
    size_t length;
    GError **error;
    size_t fed;
} YamlLoader;

bool yaml_scalar_flag(const char *text, bool *ret_flag)
{
    if (g_strv_contains(WORDS("true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON"), text))
        *ret_flag = true;
    else if (g_strv_contains(
                 WORDS("false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF"), text))
        *ret_flag = false;
    else
        return false;
    return true;
}

/* The text without the underscores that group digits, or NULL if it does not begin like a number. */
static char *bare_number(const char *text)
{
    if (!*text || !strchr("+-.0123456789", *text))
        return NULL;
    char *bare = g_malloc0(strlen(text) + 1);

    for (char *out = bare; *text; text++)
        if (*text != '_')
            *out++ = *text;
    return bare;
}

bool yaml_scalar_integer(const char *text, int64_t *ret_integer)
{
    g_autofree char *bare = bare_number(text);
    guint64 magnitude;
    unsigned base = 10;

    if (!bare)
        return false;
    bool negative = *bare == '-';
    const char *digits = bare + (negative || *bare == '+');

    if (digits[0] == '0' && digits[1]) {
        char prefix = g_ascii_tolower(digits[1]);

        base = prefix == 'x' ? 16 : prefix == 'b' ? 2 : 8;
        digits += base != 8 || prefix == 'o' ? 2 : 1;
    }
    if (!g_ascii_string_to_unsigned(digits, base, 0, (guint64)G_MAXINT64 + negative, &magnitude, NULL))
        return false;
    *ret_integer = (int64_t)(negative ? 0 - magnitude : magnitude);
    return true;
}

/* Infinity and NaN stay text, since JSON has neither. */
bool yaml_scalar_real(const char *text, double *ret_real)
{
    g_autofree char *bare = bare_number(text);
    char *end;

    if (!bare || bare[strspn(bare, "+-.0123456789eE")])
        return false;
    double real = g_ascii_strtod(bare, &end);

    if (*end || !isfinite(real))
        return false;
    *ret_real = real;
    return true;
}

YamlType yaml_scalar_type(const char *text)
{
    bool flag;
    int64_t integer;
    double real;

    if (g_strv_contains(WORDS("", "~", "null", "Null", "NULL"), text))
        return YAML_NULL;
    if (yaml_scalar_flag(text, &flag))
        return YAML_FLAG;
    if (yaml_scalar_integer(text, &integer))
        return YAML_INTEGER;
    return yaml_scalar_real(text, &real) ? YAML_REAL : YAML_TEXT;
}

static void node_free(void *data)
{
    TreeNode *node = data;

    g_free(node->node.items);
    g_free(node);
}

YamlTree *yaml_tree_new(bool secret)
{
    YamlTree *tree = g_new0(YamlTree, 1);

    tree->secret = secret;
    tree->nodes = g_ptr_array_new_with_free_func(node_free);
    tree->texts = g_string_chunk_new(1024);
    tree->anchors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return tree;
}

void yaml_tree_free(YamlTree *tree)
{
    if (!tree)
        return;
    g_ptr_array_unref(tree->nodes);
    g_string_chunk_free(tree->texts);
    g_hash_table_unref(tree->anchors);
    g_free(tree);
}

G_GNUC_PRINTF(3, 4) static int refuse(const YamlLoader *loader, unsigned line, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *cause = g_strdup_vprintf(format, args);
    va_end(args);
    return dw_fail(loader->error, EBADMSG, "%s:%u: %s", loader->file, line, cause);
}

/* A word of the file as it goes into a message, with a space before it. */
static char *mention(const YamlLoader *loader, const char *word)
{
    return loader->tree->secret ? g_strdup("") : g_strdup_printf(" \"%.100s\"", word);
}

static unsigned line_of(const yaml_event_t *event)
{
    return event->start_mark.line + 1;
}

/* What an editor or a web page has done to the line of a mark, which libyaml's words do not reveal. */
static const char *hidden_cause(const YamlLoader *loader, yaml_mark_t mark)
{
    size_t at = 0;

    for (size_t passed = 0; passed < mark.line && at < loader->length; at++)
        passed += loader->content[at] == '\n';
    g_autofree char *line = g_strndup(loader->content + at, MIN(loader->length - at, 1024));

    line[strcspn(line, "\n")] = '\0';
    if (line[strspn(line, " ")] == '\t')
        return "the line is indented with a tab; use spaces";
    if (g_str_has_prefix(line, "```"))
        return "the line is a Markdown code fence; remove it";
    return strstr(line, "\u00a0") ? "the line has a no-break space (U+00A0); use a plain one" : NULL;
}

/* libyaml compares each %TAG with all before it, and gives no event until it has read the last. */
static bool has_too_many_directives(const yaml_parser_t *parser)
{
    return parser->tag_directives.top - parser->tag_directives.start > MAX_DIRECTIVES;
}

static int feed(void *data, unsigned char *buffer, size_t size, size_t *ret_size)
{
    YamlLoader *loader = data;

    *ret_size = MIN(size, loader->length - loader->fed);
    memcpy(buffer, loader->content + loader->fed, *ret_size);
    loader->fed += *ret_size;
    return !has_too_many_directives(loader->parser);
}

static int refuse_syntax(const YamlLoader *loader)
{
    const yaml_parser_t *parser = loader->parser;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    unsigned line = parser->problem_mark.line + 1;

    if (has_too_many_directives(parser))
        return refuse(loader, parser->mark.line + 1, "more than %d %%TAG directives", MAX_DIRECTIVES);
    if (parser->error == YAML_READER_ERROR) {
        line = 1;
        for (size_t i = 0; i < MIN(parser->problem_offset, loader->length); i++)
            line += loader->content[i] == '\n';
        return refuse(loader, line, "this is not UTF-8 text: %s", problem);
    }
    /* A line that only looks like "key: value" is read as text, and the error comes at the next one. */
    const yaml_mark_t before = { .line = MAX(parser->problem_mark.line, 1) - 1 };
    const yaml_mark_t marks[] = { parser->problem_mark, parser->context ? parser->context_mark : before };

    for (size_t i = 0; i < G_N_ELEMENTS(marks); i++) {
        const char *cause = hidden_cause(loader, marks[i]);

        if (cause)
            return refuse(loader, marks[i].line + 1, "invalid YAML: %s", cause);
    }
    if (text_equal(parser->context, "while scanning an alias"))
        return refuse(loader, line, "invalid YAML: a value that begins with * needs quotes");
    if (parser->context && parser->context_mark.line != parser->problem_mark.line)
        return refuse(loader, line, "invalid YAML: %s %s that begins on line %zu", problem, parser->context,
                      parser->context_mark.line + 1);
    return refuse(loader, line, "invalid YAML at column %zu: %s", parser->problem_mark.column + 1, problem);
}

static int next_event(const YamlLoader *loader, yaml_event_t *event)
{
    yaml_event_delete(event);
    return yaml_parser_parse(loader->parser, event) ? 0 : refuse_syntax(loader);
}

/* Counts a node, or an alias of one, against the limits. */
static int charge(const YamlLoader *loader, unsigned line, YamlSize size, unsigned depth)
{
    YamlSize *total = &loader->tree->size;

    total->nodes += size.nodes;
    total->bytes += size.bytes;
    if (depth > YAML_MAX_DEPTH)
        return refuse(loader, line, "lists and mappings are nested more than %d deep", YAML_MAX_DEPTH);
    if (total->nodes > YAML_MAX_NODES)
        return refuse(loader, line, "more than %d keys and values, with aliases expanded", YAML_MAX_NODES);
    if (total->bytes > YAML_MAX_BYTES)
        return refuse(loader, line, "more than %d MiB of text, with aliases expanded", YAML_MAX_BYTES >> 20);
    return 0;
}

static TreeNode *node_new(const YamlLoader *loader, YamlType type, unsigned line)
{
    TreeNode *node = g_new0(TreeNode, 1);

    node->node = (YamlNode){ .type = type, .line = line, .file = loader->file };
    node->size.nodes = 1;
    g_ptr_array_add(loader->tree->nodes, node);
    return node;
}

static void take_items(TreeNode *node, GArray *items)
{
    node->node.items = g_array_steal(items, &node->node.count);
}

/* To ignore a tag would read `model: !Samsung*` as if it were `model:`. */
static int check_tag(const YamlLoader *loader, unsigned line, const char *tag)
{
    static const char *const known[] = { "str", "int", "float", "bool", "null", "seq", "map", "merge", NULL };

    if (!tag || (g_str_has_prefix(tag, STANDARD_TAG) && g_strv_contains(known, tag + strlen(STANDARD_TAG))))
        return 0;
    return refuse(loader, line, "unknown YAML tag; a value that begins with ! needs quotes");
}

static int load_scalar(const YamlLoader *loader, const yaml_event_t *event, TreeNode *node)
{
    const char *text = (const char *)event->data.scalar.value;
    const char *tag = (const char *)event->data.scalar.tag;
    bool typed = tag ? !text_equal(tag, YAML_STR_TAG) : event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;

    if (strlen(text) != event->data.scalar.length)
        return refuse(loader, node->node.line, "a value contains a NUL character");
    node->node.type = typed ? yaml_scalar_type(text) : YAML_TEXT;
    node->node.text = g_string_chunk_insert(loader->tree->texts, text);
    node->merge_key = typed && text_equal(text, "<<");
    node->size.bytes = event->data.scalar.length;
    return charge(loader, node->node.line, node->size, 0);
}

static const TreeNode *load_alias(const YamlLoader *loader, const yaml_event_t *event, unsigned depth)
{
    const char *name = (const char *)event->data.alias.anchor;
    const TreeNode *node = g_hash_table_lookup(loader->tree->anchors, name);

    if (!node) {
        g_autofree char *shown = mention(loader, name);

        refuse(loader, line_of(event), "the alias%s has no anchor; a value that begins with * needs quotes",
               shown);
        return NULL;
    }
    return charge(loader, line_of(event), node->size, depth + node->height) < 0 ? NULL : node;
}

/* Appends the items of a mapping, or of a list of mappings, whose keys are not yet in `keys`. */
static int merge(const YamlLoader *loader, const YamlItem *source, GArray *items, GHashTable *keys)
{
    bool many = source->value->type == YAML_LIST;

    for (size_t i = 0; i < (many ? source->value->count : 1); i++) {
        const YamlNode *map = many ? source->value->items[i].value : source->value;

        if (map->type != YAML_MAP)
            return refuse(loader, source->key->line, "<< takes a mapping or a list of mappings");
        for (size_t k = 0; k < map->count; k++) {
            YamlItem item = { map->items[k].key, map->items[k].value, .merged = true };

            if (g_hash_table_insert(keys, (void *)item.key->text, (void *)item.key))
                g_array_append_val(items, item);
        }
    }
    return 0;
}

/* Turns the keys and values of a mapping, which were loaded as a list, into its items. */
static int pair_up(const YamlLoader *loader, TreeNode *node, const GArray *children)
{
    g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(YamlItem));
    g_autoptr(GArray) merges = g_array_new(FALSE, FALSE, sizeof(YamlItem));
    g_autoptr(GHashTable) keys = g_hash_table_new(g_str_hash, g_str_equal);

    for (guint i = 0; i + 1 < children->len; i += 2) {
        YamlItem item = { g_array_index(children, YamlItem, i).value,
                          g_array_index(children, YamlItem, i + 1).value };

        if (!item.key->text)
            return refuse(loader, item.key->line, "a key must be text, not a list or mapping");
        if (((const TreeNode *)item.key)->merge_key) {
            g_array_append_val(merges, item);
            continue;
        }
        const YamlNode *first = g_hash_table_lookup(keys, item.key->text);

        if (first) {
            g_autofree char *shown = mention(loader, item.key->text);

            return refuse(loader, item.key->line, "duplicate key%s, first given on line %u", shown,
                          first->line);
        }
        g_hash_table_insert(keys, (void *)item.key->text, (void *)item.key);
        g_array_append_val(items, item);
    }
    for (guint i = 0; i < merges->len; i++)
        if (merge(loader, &g_array_index(merges, YamlItem, i), items, keys) < 0)
            return -1;
    take_items(node, items);
    return 0;
}

static const TreeNode *load_node(const YamlLoader *loader, const yaml_event_t *event, unsigned depth);

static int load_collection(const YamlLoader *loader, TreeNode *node, unsigned depth)
{
    g_autoptr(GArray) children = g_array_new(FALSE, FALSE, sizeof(YamlItem));
    g_auto(yaml_event_t) event = { 0 };

    node->height = 1;
    if (charge(loader, node->node.line, node->size, depth) < 0)
        return -1;
    for (;;) {
        if (next_event(loader, &event) < 0)
            return -1;
        if (event.type == YAML_SEQUENCE_END_EVENT || event.type == YAML_MAPPING_END_EVENT)
            break;
        const TreeNode *child = load_node(loader, &event, depth);

        if (!child)
            return -1;
        g_array_append_vals(children, &(YamlItem){ .value = &child->node }, 1);
        node->size.nodes += child->size.nodes;
        node->size.bytes += child->size.bytes;
        node->height = MAX(node->height, child->height + 1);
    }
    if (node->node.type == YAML_MAP)
        return pair_up(loader, node, children);
    take_items(node, children);
    return 0;
}

/* Loads the node that `event` begins, inside `depth` lists and mappings. */
static const TreeNode *load_node(const YamlLoader *loader, const yaml_event_t *event, unsigned depth)
{
    const yaml_char_t *anchor, *tag;
    YamlType type = YAML_TEXT;

    switch (event->type) {
    case YAML_ALIAS_EVENT:
        return load_alias(loader, event, depth);
    case YAML_SEQUENCE_START_EVENT:
        type = YAML_LIST;
        anchor = event->data.sequence_start.anchor;
        tag = event->data.sequence_start.tag;
        break;
    case YAML_MAPPING_START_EVENT:
        type = YAML_MAP;
        anchor = event->data.mapping_start.anchor;
        tag = event->data.mapping_start.tag;
        break;
    default:
        anchor = event->data.scalar.anchor;
        tag = event->data.scalar.tag;
    }
    TreeNode *node = node_new(loader, type, line_of(event));

    if (check_tag(loader, line_of(event), (const char *)tag) < 0)
        return NULL;
    if ((type == YAML_TEXT ? load_scalar(loader, event, node) : load_collection(loader, node, depth + 1)) < 0)
        return NULL;
    if (anchor)
        g_hash_table_insert(loader->tree->anchors, g_strdup((const char *)anchor), node);
    return node;
}

const YamlNode *yaml_tree_parse(YamlTree *tree, const char *file, GBytes *content, GError **error)
{
    g_autoptr(GArray) documents = g_array_new(FALSE, FALSE, sizeof(YamlItem));
    g_auto(yaml_parser_t) parser = { 0 };
    g_auto(yaml_event_t) event = { 0 };
    size_t length;
    const char *text = g_bytes_get_data(content, &length);
    YamlLoader loader = { tree,   &parser, g_string_chunk_insert(tree->texts, file), text ? text : "",
                          length, error };

    if (!yaml_parser_initialize(&parser)) {
        dw_fail_errno(error, ENOMEM, "cannot parse %s", file);
        return NULL;
    }
    yaml_parser_set_input(&parser, feed, &loader);
    while (event.type != YAML_STREAM_END_EVENT) {
        bool at_root = event.type == YAML_DOCUMENT_START_EVENT;

        if (next_event(&loader, &event) < 0)
            return NULL;
        if (!at_root)
            continue;
        const TreeNode *root = load_node(&loader, &event, 0);

        if (!root)
            return NULL;
        if (root->node.type != YAML_NULL)
            g_array_append_vals(documents, &(YamlItem){ .value = &root->node }, 1);
    }
    TreeNode *list = node_new(&loader, YAML_LIST, 1);

    take_items(list, documents);
    return &list->node;
}

int yaml_only_document(const YamlNode *documents, const YamlNode **ret_document, GError **error)
{
    if (documents->count > 1)
        return dw_fail(error, EBADMSG, "%s:%u: a second YAML document begins here; only one is allowed",
                       documents->file, documents->items[1].value->line);
    *ret_document = documents->count ? documents->items[0].value : NULL;
    return 0;
}

const YamlNode *yaml_find(const YamlNode *node, const char *key)
{
    for (size_t i = 0; node->type == YAML_MAP && i < node->count; i++)
        if (g_ascii_strcasecmp(node->items[i].key->text, key) == 0)
            return node->items[i].value->type == YAML_NULL ? NULL : node->items[i].value;
    return NULL;
}
