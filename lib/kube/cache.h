/* The objects of a watch, cut down to the fields that their user names. They are stored as text, which takes
 * a fraction of the memory of a json-c tree, so every read gives a copy. Main loop only.
 *
 * An object's key is "NAMESPACE/NAME", or "NAME" if it has no namespace. */
#pragma once

#include "lib/kube/client.h"

typedef struct KubeCache KubeCache;

/* The keys that lead to a member, as for json_at(): { "spec", "claimRef", "uid" }. All below it is kept. */
typedef struct {
    const char *keys[6]; /* the last stays NULL */
} KubeField;

/* Any handler may be NULL. They may read the cache, and must not free it. Objects are borrowed. */
typedef struct {
    /* Ends with { 0 }. The name and the namespace are always kept. */
    const KubeField *fields;
    /* Is shown the whole object. One that it turns down counts as absent. */
    bool (*wanted)(json_object *object, void *data);
    /* The kept fields of an object have changed. `before` is NULL for a new one, `after` for one that is
     * gone. */
    void (*changed)(const char *key, json_object *before, json_object *after, void *data);

    /* As in watch.h. The cache keeps its old content until a list is whole. It then takes all of the list at
     * once, reports each difference by `changed`, and calls `synced`. */
    void (*listing)(void *data);
    void (*synced)(void *data);
    void (*failed)(const GError *error, void *data);

    /* The new string under which kube_cache_find() is to find an object of the cache, or NULL for none. */
    char *(*index)(json_object *object);
} KubeCacheType;

/* Borrows `type`. */
KubeCache *kube_cache_new(KubeClient *client, const KubeTarget *target, const KubeCacheType *type,
                          void *data);
void kube_cache_free(KubeCache *cache);

/* Whether a list has ever been completed. Until then the cache is empty. */
bool kube_cache_has_synced(const KubeCache *cache);
/* Whether it follows the server now. */
bool kube_cache_is_current(const KubeCache *cache);
bool kube_cache_contains(const KubeCache *cache, const char *key);
/* A new object, or NULL. */
json_object *kube_cache_get(const KubeCache *cache, const char *key);
/* A new array of all objects, in no order. */
json_object *kube_cache_list(const KubeCache *cache);
/* The same for those with that index. It takes no longer in a large cache. */
json_object *kube_cache_find(const KubeCache *cache, const char *index);
/* Calls the function with each object in turn, which takes less memory than a list. */
void kube_cache_each(const KubeCache *cache, void (*visit)(json_object *object, void *data), void *data);

/* A new string. */
char *kube_cache_key(json_object *object);

/* What a cache keeps of an object. The result shares its values with that. No I/O. */
json_object *kube_cache_project(json_object *object, const KubeField *fields);
