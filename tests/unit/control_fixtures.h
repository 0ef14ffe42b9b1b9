/* Objects for the tests of the controller. */
#pragma once

#include "lib/yaml/yaml.h"
#include "tests/unit/unit.h"

#include <string.h>

/* From YAML. NULL gives NULL. */
static inline json_object *parse(const char *text)
{
    if (!text)
        return NULL;
    g_autoptr(YamlTree) tree = yaml_tree_new(false);
    g_autoptr(GBytes) bytes = g_bytes_new(text, strlen(text));
    g_autoptr(GError) error = NULL;
    const YamlNode *documents = yaml_tree_parse(tree, "test", bytes, &error);

    g_assert_no_error(error);
    return yaml_to_json(documents->items[0].value);
}
