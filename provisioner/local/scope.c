/* Members stand for their volume, PV or record by name, so one that has been freed leaves nothing dangling.
 * Each is listed under the keys of lib/block/overlaps.h; a collision only makes a scope larger. */
#include "provisioner/local/scope.h"

#include "lib/block/overlaps.h"
#include "provisioner/local/context.h"

#include <string.h>

typedef enum {
    MEMBER_VOLUME,
    MEMBER_PV,
    MEMBER_RECORD,
    MEMBER_KINDS,
} MemberKind;

typedef struct {
    MemberKind kind;
    bool inside; /* of the open scope */
    guint key_count;
    guint *keys; /* as they were when it was last inside */
    char name[];
} Member;

struct Scope {
    Provisioner *owner;
    GHashTable *members[MEMBER_KINDS]; /* name -> Member */
    GHashTable *bearers;               /* key -> GSList of Member */
    GHashTable *touched;               /* of Member */
    bool everything;
    GPtrArray *inside; /* Member; NULL between passes */
    GTree *paths;      /* the names of the volumes among them */
};

static void member_free(void *data)
{
    g_free(((Member *)data)->keys);
    g_free(data);
}

Scope *scope_new(Provisioner *owner)
{
    Scope *scope = g_new(Scope, 1);

    *scope = (Scope){
        .owner = owner,
        .bearers = g_hash_table_new(NULL, NULL),
        .touched = g_hash_table_new(NULL, NULL),
        .everything = true,
        .paths = g_tree_new((GCompareFunc)g_strcmp0),
    };
    for (MemberKind kind = 0; kind < MEMBER_KINDS; kind++)
        scope->members[kind] = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, member_free);
    return scope;
}

static void free_bearers(void *key G_GNUC_UNUSED, void *list, void *data G_GNUC_UNUSED)
{
    g_slist_free(list);
}

void scope_free(Scope *scope)
{
    g_hash_table_foreach(scope->bearers, free_bearers, NULL);
    g_hash_table_unref(scope->bearers);
    g_hash_table_unref(scope->touched);
    g_tree_unref(scope->paths);
    for (MemberKind kind = 0; kind < MEMBER_KINDS; kind++)
        g_hash_table_unref(scope->members[kind]);
    g_free(scope);
}

static void take_in(Scope *scope, Member *member)
{
    if (member->inside)
        return;
    member->inside = true;
    g_ptr_array_add(scope->inside, member);
    if (member->kind == MEMBER_VOLUME)
        g_tree_insert(scope->paths, member->name, member);
}

/* What a pass makes is made for something inside it, and so has no tie to anything outside. */
static void touch(Scope *scope, MemberKind kind, const char *name)
{
    Member *member = g_hash_table_lookup(scope->members[kind], name);

    if (!member) {
        size_t size = strlen(name) + 1;

        member = g_malloc0(sizeof(Member) + size);
        member->kind = kind;
        memcpy(member->name, name, size);
        g_hash_table_insert(scope->members[kind], member->name, member);
        if (scope->inside)
            take_in(scope, member);
    }
    g_hash_table_add(scope->touched, member);
}

void scope_touch_volume(const Volume *volume)
{
    touch(volume->owner->scope, MEMBER_VOLUME, volume->path);
}

void scope_touch_pv(Scope *scope, const char *name)
{
    touch(scope, MEMBER_PV, name);
}

void scope_touch_record(Scope *scope, const char *key)
{
    touch(scope, MEMBER_RECORD, key);
}

void scope_touch_all(Scope *scope)
{
    scope->everything = true;
}

void volumes_unlink_records(const Provisioner *provisioner)
{
    for (Volume *volume = volume_first(provisioner); volume; volume = volume_next(volume))
        volume->record = volume->former = NULL;
    scope_touch_all(provisioner->scope);
}

/* A damaged record has nothing but the name of its file to be found by. */
static void add_record_name(GArray *keys, const Identity *identity, const char *path)
{
    g_autofree char *name = identity || path ? record_key(identity, path) : NULL;

    overlap_keys_of_name(keys, name);
}

static void add_identity(GArray *keys, const Identity *identity)
{
    g_autoptr(Identity) formerly = identity_under_alias(identity);

    overlap_keys(keys, identity);
    add_record_name(keys, identity, NULL);
    add_record_name(keys, formerly, NULL);
}

static void add_volume_keys(GArray *keys, const Volume *volume)
{
    overlap_keys_of_name(keys, volume->path);
    add_record_name(keys, NULL, volume->path);
    add_identity(keys, volume_reach(volume));
    overlap_keys_of_name(keys, volume->record ? volume->record->key : NULL);
    overlap_keys_of_name(keys, volume->former ? volume->former->key : NULL);
    for (guint i = 0; i < volume->pvs->len; i++)
        overlap_keys_of_name(keys, ((const Pv *)volume->pvs->pdata[i])->name);
}

static void add_pv_keys(GArray *keys, const Pv *pv, const Settings *settings)
{
    for (guint i = 0; !pv->owned && i < settings->classes->len; i++) {
        g_autofree char *entry = volume_class_entry_of(settings->classes->pdata[i], pv->path);

        overlap_keys_of_name(keys, entry);
    }
    overlap_keys_of_name(keys, pv->path);
    add_identity(keys, pv->identity);
    overlap_keys_of_name(keys, pv->name);
    overlap_keys_of_name(keys, pv->uid);
    overlap_keys_of_name(keys, pv->nonce);
}

static void add_record_keys(GArray *keys, const Record *record)
{
    overlap_keys_of_name(keys, record->path);
    add_identity(keys, record->identity);
    overlap_keys_of_name(keys, record->key);
    overlap_keys_of_name(keys, record->pv_name);
    overlap_keys_of_name(keys, record->pv_uid);
    overlap_keys_of_name(keys, record->nonce);
    if (record_has_rivals(record)) {
        json_object_object_foreach (record->rivals, uid, name) {
            overlap_keys_of_name(keys, uid);
            overlap_keys_of_name(keys, json_as_text(name));
        }
    }
}

/* What the member stands for, or NULL if that has gone. */
static void *resolve(const Provisioner *provisioner, const Member *member)
{
    if (member->kind == MEMBER_VOLUME)
        return g_tree_lookup(provisioner->volumes, member->name);
    if (member->kind == MEMBER_RECORD)
        return store_get(provisioner->store, member->name);
    return provisioner->index ? (void *)pv_index_find(provisioner->index, member->name) : NULL;
}

static void list_under_keys(Scope *scope, Member *member, bool listed)
{
    for (guint i = 0; i < member->key_count; i++) {
        void *key = GUINT_TO_POINTER(member->keys[i]);
        GSList *list = g_hash_table_lookup(scope->bearers, key);

        list = listed ? g_slist_prepend(list, member) : g_slist_remove(list, member);
        if (list)
            g_hash_table_insert(scope->bearers, key, list);
        else
            g_hash_table_remove(scope->bearers, key);
    }
}

/* Lists the member under the keys that it has now. What has gone has none. */
static void refresh(Scope *scope, Member *member)
{
    g_autoptr(GArray) keys = g_array_sized_new(FALSE, FALSE, sizeof(guint), 32);
    const void *thing = resolve(scope->owner, member);

    if (thing && member->kind == MEMBER_VOLUME)
        add_volume_keys(keys, thing);
    else if (thing && member->kind == MEMBER_PV)
        add_pv_keys(keys, thing, scope->owner->settings);
    else if (thing)
        add_record_keys(keys, thing);
    size_t size = keys->len * sizeof(guint);

    if (keys->len == member->key_count && (size == 0 || memcmp(keys->data, member->keys, size) == 0))
        return;
    list_under_keys(scope, member, false);
    g_free(member->keys);
    member->keys = g_memdup2(keys->data, size);
    member->key_count = keys->len;
    list_under_keys(scope, member, true);
}

static void follow_ties(Scope *scope, const Member *member, GHashTable *followed)
{
    for (guint i = 0; i < member->key_count; i++) {
        void *partner = GUINT_TO_POINTER(overlap_key_partner(member->keys[i]));

        if (g_hash_table_add(followed, partner))
            for (GSList *link = g_hash_table_lookup(scope->bearers, partner); link; link = link->next)
                take_in(scope, link->data);
    }
}

static void take_in_set(Scope *scope, GHashTable *set)
{
    GHashTableIter iter;
    void *member;

    for (g_hash_table_iter_init(&iter, set); g_hash_table_iter_next(&iter, NULL, &member);)
        take_in(scope, member);
}

void scope_open(Scope *scope)
{
    g_autoptr(GHashTable) followed = g_hash_table_new(NULL, NULL);

    scope->inside = g_ptr_array_new();
    take_in_set(scope, scope->touched);
    g_hash_table_remove_all(scope->touched);
    for (MemberKind kind = 0; scope->everything && kind < MEMBER_KINDS; kind++)
        take_in_set(scope, scope->members[kind]);
    /* A change matters to what a member was tied to, as well as to what it is tied to now. */
    for (guint i = 0; !scope->everything && i < scope->inside->len; i++) {
        Member *member = scope->inside->pdata[i];

        follow_ties(scope, member, followed);
        refresh(scope, member);
        /* guard: scope-follows-ties */
        if (member->key_count > 0)
            follow_ties(scope, member, followed);
    }
    scope->everything = false;
}

void scope_close(Scope *scope, bool planned)
{
    g_autoptr(GPtrArray) inside = g_steal_pointer(&scope->inside);

    g_tree_remove_all(scope->paths);
    for (guint i = 0; i < inside->len; i++) {
        Member *member = inside->pdata[i];

        member->inside = false;
        refresh(scope, member);
        if (!planned) {
            g_hash_table_add(scope->touched, member);
        } else if (member->key_count == 0) {
            g_hash_table_remove(scope->touched, member);
            g_hash_table_remove(scope->members[member->kind], member->name);
        }
    }
}

static Volume *first_from(const Provisioner *provisioner, GTreeNode *node)
{
    for (; node; node = g_tree_node_next(node)) {
        Volume *volume = g_tree_lookup(provisioner->volumes, g_tree_node_key(node));

        if (volume)
            return volume;
    }
    return NULL;
}

Volume *scope_first(const Provisioner *provisioner)
{
    return first_from(provisioner, g_tree_node_first(provisioner->scope->paths));
}

Volume *scope_next(const Volume *volume)
{
    return first_from(volume->owner, g_tree_upper_bound(volume->owner->scope->paths, volume->path));
}

static GPtrArray *list_kind(const Provisioner *provisioner, MemberKind kind)
{
    const GPtrArray *inside = provisioner->scope->inside;
    GPtrArray *things = g_ptr_array_new();

    for (guint i = 0; i < inside->len; i++) {
        const Member *member = inside->pdata[i];
        void *thing = member->kind == kind ? resolve(provisioner, member) : NULL;

        if (thing)
            g_ptr_array_add(things, thing);
    }
    return things;
}

GPtrArray *scope_pvs(const Provisioner *provisioner)
{
    return pv_index_ready(provisioner->index) ? list_kind(provisioner, MEMBER_PV) : g_ptr_array_new();
}

GPtrArray *scope_records(const Provisioner *provisioner)
{
    return list_kind(provisioner, MEMBER_RECORD);
}
