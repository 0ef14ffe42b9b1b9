#include "lib/kube/cache.h"

#include "lib/base/text.h"
#include "lib/kube/watch.h"

#include <string.h>

struct KubeCache {
    const KubeCacheType *type;
    void *data;
    KubeWatch *watch;
    GHashTable *objects; /* key -> JSON text */
    GHashTable *listed;  /* the same, for the list under way */
    GTree *index;        /* of "INDEX\nKEY"; no key holds a newline */
    bool synced;
};

static void copy_field(json_object *from, json_object *to, const char *const *keys)
{
    json_object *value = json_walk(from, keys);

    if (!value)
        return;
    for (; keys[1]; keys++)
        to = json_child(to, keys[0]);
    json_set(to, keys[0], json_object_get(value));
}

json_object *kube_cache_project(json_object *object, const KubeField *fields)
{
    json_object *kept = json_object_new_object();

    copy_field(object, kept, (const char *[]){ "metadata", "name", NULL });
    copy_field(object, kept, (const char *[]){ "metadata", "namespace", NULL });
    for (; fields->keys[0]; fields++)
        copy_field(object, kept, fields->keys);
    return kept;
}

char *kube_cache_key(json_object *object)
{
    const char *namespace = json_text(object, "metadata", "namespace");

    return namespace ? g_strconcat(namespace, "/", kube_name(object), NULL) : g_strdup(kube_name(object));
}

/* NULL if the object is not wanted. */
static char *pack(const KubeCache *cache, json_object *object)
{
    if (cache->type->wanted && !cache->type->wanted(object, cache->data))
        return NULL;
    g_autoptr(json_object) kept = kube_cache_project(object, cache->type->fields);

    return g_strdup(json_format(kept));
}

static json_object *unpack(const char *text)
{
    return text ? json_parse(text, strlen(text), NULL) : NULL;
}

static void index_object(const KubeCache *cache, const char *key, const char *text, bool present)
{
    g_autoptr(json_object) object = cache->type->index ? unpack(text) : NULL;
    g_autofree char *index = object ? cache->type->index(object) : NULL;
    g_autofree char *entry = index ? g_strconcat(index, "\n", key, NULL) : NULL;

    if (entry && present)
        g_tree_insert(cache->index, g_steal_pointer(&entry), NULL);
    else if (entry)
        g_tree_remove(cache->index, entry);
}

static int compare_entries(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return strcmp(a, b);
}

static void report(const KubeCache *cache, const char *key, const char *old_text, const char *new_text)
{
    if (!cache->type->changed || text_equal(old_text, new_text))
        return;
    g_autoptr(json_object) before = unpack(old_text), after = unpack(new_text);

    cache->type->changed(key, before, after, cache->data);
}

/* Takes over the text, which is NULL to remove the object. */
static void store(KubeCache *cache, json_object *object, char *text)
{
    g_autofree char *key = kube_cache_key(object);
    g_autofree char *old_text = g_strdup(g_hash_table_lookup(cache->objects, key));

    if (text)
        g_hash_table_insert(cache->objects, g_strdup(key), text);
    else
        g_hash_table_remove(cache->objects, key);
    index_object(cache, key, old_text, false);
    index_object(cache, key, text, true);
    report(cache, key, old_text, text);
}

static void on_changed(json_object *object, void *cache)
{
    store(cache, object, pack(cache, object));
}

static void on_deleted(json_object *object, void *cache)
{
    store(cache, object, NULL);
}

static void on_listing(void *data)
{
    KubeCache *cache = data;

    if (cache->type->listing)
        cache->type->listing(cache->data);
}

static void on_listed(json_object *object, void *data)
{
    KubeCache *cache = data;
    char *text = pack(cache, object);

    if (text)
        g_hash_table_insert(cache->listed, kube_cache_key(object), text);
}

static void on_synced(void *data)
{
    KubeCache *cache = data;
    GHashTable *old = cache->objects;
    GHashTableIter each;
    void *key = NULL, *text = NULL;

    cache->objects = cache->listed;
    cache->listed = old;
    cache->synced = true;
    g_tree_remove_all(cache->index);
    for (g_hash_table_iter_init(&each, cache->objects); g_hash_table_iter_next(&each, &key, &text);)
        index_object(cache, key, text, true);
    for (g_hash_table_iter_init(&each, old); g_hash_table_iter_next(&each, &key, &text);)
        if (!g_hash_table_contains(cache->objects, key))
            report(cache, key, text, NULL);
    for (g_hash_table_iter_init(&each, cache->objects); g_hash_table_iter_next(&each, &key, &text);)
        report(cache, key, g_hash_table_lookup(old, key), text);
    g_hash_table_remove_all(old);
    if (cache->type->synced)
        cache->type->synced(cache->data);
}

static void on_failed(const GError *error, void *data)
{
    KubeCache *cache = data;

    g_hash_table_remove_all(cache->listed);
    if (cache->type->failed)
        cache->type->failed(error, cache->data);
}

KubeCache *kube_cache_new(KubeClient *client, const KubeTarget *target, const KubeCacheType *type, void *data)
{
    static const KubeWatchHandlers handlers = { on_changed, on_deleted, on_listing,
                                                on_listed,  on_synced,  on_failed };
    KubeCache *cache = g_new(KubeCache, 1);

    *cache = (KubeCache){
        .type = type,
        .data = data,
        .watch = kube_watch_new(client, target, NULL, &handlers, cache),
        .objects = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .listed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .index = g_tree_new_full(compare_entries, NULL, g_free, NULL),
    };
    return cache;
}

void kube_cache_free(KubeCache *cache)
{
    if (!cache)
        return;
    kube_watch_free(cache->watch);
    g_hash_table_unref(cache->objects);
    g_hash_table_unref(cache->listed);
    g_tree_unref(cache->index);
    g_free(cache);
}

bool kube_cache_has_synced(const KubeCache *cache)
{
    return cache->synced;
}

bool kube_cache_is_current(const KubeCache *cache)
{
    return kube_watch_is_current(cache->watch);
}

bool kube_cache_contains(const KubeCache *cache, const char *key)
{
    return g_hash_table_contains(cache->objects, key);
}

json_object *kube_cache_get(const KubeCache *cache, const char *key)
{
    return unpack(g_hash_table_lookup(cache->objects, key));
}

void kube_cache_each(const KubeCache *cache, void (*visit)(json_object *object, void *data), void *data)
{
    GHashTableIter each;
    void *text = NULL;

    for (g_hash_table_iter_init(&each, cache->objects); g_hash_table_iter_next(&each, NULL, &text);) {
        g_autoptr(json_object) object = unpack(text);

        visit(object, data);
    }
}

static void append(json_object *object, void *array)
{
    (void)json_object_array_add(array, json_object_get(object));
}

json_object *kube_cache_list(const KubeCache *cache)
{
    json_object *all = json_object_new_array();

    kube_cache_each(cache, append, all);
    return all;
}

json_object *kube_cache_find(const KubeCache *cache, const char *index)
{
    json_object *found = json_object_new_array();
    g_autofree char *prefix = g_strconcat(index, "\n", NULL);

    for (GTreeNode *node = g_tree_lower_bound(cache->index, prefix);
         node && g_str_has_prefix(g_tree_node_key(node), prefix); node = g_tree_node_next(node)) {
        json_object *object = kube_cache_get(cache, (char *)g_tree_node_key(node) + strlen(prefix));

        if (object)
            (void)json_object_array_add(found, object);
    }
    return found;
}
