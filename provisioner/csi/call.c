/* A call's locks, and the memory that its reply is built from. */
#include "provisioner/csi/call.h"

#define ALONE (-1)

typedef struct {
    void *pointer;
    GDestroyNotify release;
} Kept;

void csi_locks_init(CsiLocks *locks)
{
    g_mutex_init(&locks->mutex);
    locks->holders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

void csi_locks_clear(CsiLocks *locks)
{
    g_mutex_clear(&locks->mutex);
    g_hash_table_unref(locks->holders);
}

static int count_holders(const CsiLocks *locks, const char *name)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(locks->holders, name));
}

static void set_holders(CsiLocks *locks, const char *name, int count)
{
    if (count)
        g_hash_table_insert(locks->holders, g_strdup(name), GINT_TO_POINTER(count));
    else
        g_hash_table_remove(locks->holders, name);
}

static int lock(CsiCall *call, const char *kind, const char *key, bool shared, GError **error)
{
    g_autofree char *name = g_strconcat(kind, " ", key, NULL);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&call->locks->mutex);
    int holders = count_holders(call->locks, name);

    /* guard: csi-one-call-per-volume */
    if (holders == ALONE || (holders > 0 && !shared))
        return grpc_fail(error, GRPC_ABORTED, "another call for %s is still running", name);
    set_holders(call->locks, name, shared ? holders + 1 : ALONE);
    call->keys = g_slist_prepend(call->keys, g_steal_pointer(&name));
    return 0;
}

int csi_lock(CsiCall *call, const char *kind, const char *key, GError **error)
{
    return lock(call, kind, key, false, error);
}

int csi_lock_shared(CsiCall *call, const char *kind, const char *key, GError **error)
{
    return lock(call, kind, key, true, error);
}

void csi_call_clear(CsiCall *call)
{
    for (GSList *key = call->keys; key; key = key->next) {
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&call->locks->mutex);

        set_holders(call->locks, key->data, MAX(count_holders(call->locks, key->data) - 1, 0));
    }
    for (GSList *link = call->kept; link; link = link->next) {
        Kept *kept = link->data;

        kept->release(kept->pointer);
    }
    g_clear_slist(&call->keys, g_free);
    g_clear_slist(&call->kept, g_free);
}

void *csi_keep(CsiCall *call, void *pointer, GDestroyNotify release)
{
    if (pointer)
        call->kept = g_slist_prepend(call->kept, g_memdup2(&(Kept){ pointer, release }, sizeof(Kept)));
    return pointer;
}

char *csi_text(CsiCall *call, const char *text)
{
    return csi_keep(call, g_strdup(text ?: ""), g_free);
}

void *csi_new(CsiCall *call, const ProtobufCMessageDescriptor *type)
{
    void *message = csi_keep(call, g_malloc(type->sizeof_message), g_free);

    protobuf_c_message_init(type, message);
    return message;
}

void *csi_new_list(CsiCall *call, const ProtobufCMessageDescriptor *type, size_t count)
{
    void **list = csi_keep(call, g_new(void *, count), g_free);

    for (size_t i = 0; i < count; i++)
        list[i] = csi_new(call, type);
    return list;
}

json_object *csi_pairs_to_json(CsiCall *call, Csi__V1__Pair *const *pairs, size_t count)
{
    json_object *map = csi_keep(call, json_object_new_object(), json_release);

    for (size_t i = 0; i < count; i++)
        json_set_text(map, pairs[i]->key, pairs[i]->value);
    return map;
}

Csi__V1__Pair **csi_pairs_from_json(CsiCall *call, json_object *map, size_t *ret_count)
{
    *ret_count = 0;
    if (!json_object_is_type(map, json_type_object))
        return NULL;
    Csi__V1__Pair **pairs = csi_new_list(call, &csi__v1__pair__descriptor, json_object_object_length(map));

    json_object_object_foreach (map, key, value) {
        Csi__V1__Pair *pair = pairs[(*ret_count)++];

        pair->key = csi_text(call, key);
        pair->value = csi_text(call, json_object_get_string(value));
    }
    return pairs;
}

Csi__V1__Topology *csi_topology(CsiCall *call, json_object *map)
{
    Csi__V1__Topology *topology = csi_new(call, &csi__v1__topology__descriptor);

    csi_set_map(call, topology, segments, map);
    return topology->n_segments ? topology : NULL;
}
