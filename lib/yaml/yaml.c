#include "lib/yaml/yaml.h"

#include <fcntl.h>
#include <unistd.h>

static json_object *collection_to_json(const YamlNode *node)
{
    json_object *json = node->type == YAML_MAP ? json_object_new_object() : json_object_new_array();

    for (size_t i = 0; i < node->count; i++) {
        const YamlItem *item = &node->items[i];

        if (item->key)
            (void)json_object_object_add(json, item->key->text, yaml_to_json(item->value));
        else
            (void)json_object_array_add(json, yaml_to_json(item->value));
    }
    return json;
}

json_object *yaml_to_json(const YamlNode *node)
{
    bool flag;
    int64_t integer;
    double real;

    if (node->type == YAML_NULL)
        return NULL;
    if (!node->text)
        return collection_to_json(node);
    if (node->type == YAML_FLAG && yaml_scalar_flag(node->text, &flag))
        return json_object_new_boolean(flag);
    if (node->type == YAML_INTEGER && yaml_scalar_integer(node->text, &integer))
        return json_object_new_int64(integer);
    if (node->type == YAML_REAL && yaml_scalar_real(node->text, &real))
        return json_object_new_double(real);
    return json_object_new_string(node->text);
}

static int read_all(int fd, const char *path, GByteArray *content, GError **error)
{
    for (;;) {
        guint8 buffer[4096];
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof(buffer)));

        if (count < 0)
            return dw_fail_errno(error, errno, "cannot read %s", path);
        if (count == 0)
            return 0;
        if (content->len + count > YAML_MAX_BYTES)
            return dw_fail(error, EFBIG, "%s is larger than %d MiB", path, YAML_MAX_BYTES >> 20);
        g_byte_array_append(content, buffer, count);
    }
}

GBytes *yaml_read_at(int dir_fd, const char *name, const char *path, GError **error)
{
    dw_autoclose int fd = openat(dir_fd, name, O_RDONLY | O_NOCTTY | O_CLOEXEC);

    if (fd < 0) {
        dw_fail_errno(error, errno, "cannot read %s", path);
        return NULL;
    }
    g_autoptr(GByteArray) content = g_byte_array_new();

    if (read_all(fd, path, content, error) < 0)
        return NULL;
    return g_byte_array_free_to_bytes(g_steal_pointer(&content));
}

json_object *yaml_load_file(const char *path, GError **error)
{
    g_autoptr(GBytes) content = yaml_read_at(AT_FDCWD, path, path, error);
    g_autoptr(YamlTree) tree = yaml_tree_new(true);
    const YamlNode *documents = content ? yaml_tree_parse(tree, path, content, error) : NULL;
    const YamlNode *document;

    if (!documents || yaml_only_document(documents, &document, error) < 0)
        return NULL;
    return document ? yaml_to_json(document) : json_object_new_object();
}
