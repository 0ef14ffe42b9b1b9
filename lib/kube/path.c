#include "lib/kube/path.h"

#include <string.h>

/* Escaping is not enough: the server decodes a path before it routes it, and a DELETE with an empty name
 * would mean the whole collection. */
static bool is_segment(const char *name)
{
    return name && *name && !strchr(name, '/') && !g_str_equal(name, ".") && !g_str_equal(name, "..");
}

static void add_segment(GString *path, const char *name)
{
    g_string_append_c(path, '/');
    g_string_append_uri_escaped(path, name, NULL, FALSE);
}

GString *kube_path(const KubeTarget *target, bool named)
{
    if ((target->namespace && !is_segment(target->namespace)) || (named && !is_segment(target->name)))
        return NULL;
    GString *path = g_string_new(target->api);

    if (target->namespace) {
        add_segment(path, "namespaces");
        add_segment(path, target->namespace);
    }
    add_segment(path, target->resource);
    if (named)
        add_segment(path, target->name);
    if (named && target->subresource)
        add_segment(path, target->subresource);
    return path;
}

GString *kube_path_selected(const KubeTarget *target)
{
    GString *path = kube_path(target, false);

    kube_path_add(path, "labelSelector", target->labels);
    if (target->name) {
        g_autoptr(GString) selector = g_string_new("metadata.name=");

        for (const char *p = target->name; *p; p++) {
            if (strchr("\\,=", *p))
                g_string_append_c(selector, '\\');
            g_string_append_c(selector, *p);
        }
        kube_path_add(path, "fieldSelector", selector->str);
    } else {
        kube_path_add(path, "fieldSelector", target->fields);
    }
    return path;
}

void kube_path_add(GString *path, const char *key, const char *value)
{
    if (!path || !value)
        return;
    g_string_append_printf(path, "%c%s=", strchr(path->str, '?') ? '&' : '?', key);
    g_string_append_uri_escaped(path, value, NULL, FALSE);
}

void kube_path_add_number(GString *path, const char *key, uint64_t value)
{
    g_autofree char *text = g_strdup_printf("%" G_GUINT64_FORMAT, value);

    kube_path_add(path, key, text);
}

KubeTarget *kube_target_copy(const KubeTarget *target)
{
    KubeTarget fields = *target;
    const char **texts[] = { &fields.api,    &fields.resource, &fields.namespace,  &fields.name,
                             &fields.labels, &fields.fields,   &fields.subresource };
    size_t size = sizeof fields;

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        size += *texts[i] ? strlen(*texts[i]) + 1 : 0;
    KubeTarget *copy = g_malloc(size);
    char *next = (char *)(copy + 1);

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        if (!*texts[i])
            continue;
        char *start = next;

        next = g_stpcpy(start, *texts[i]) + 1;
        *texts[i] = start;
    }
    *copy = fields;
    return copy;
}
