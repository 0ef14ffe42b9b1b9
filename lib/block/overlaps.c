/* Each addition is listed under a few keys, and a search looks under those that an overlap would have. A key
 * is only a hash: identity_overlaps() has the last word, so a collision costs no more than a comparison. */
#include "lib/block/overlaps.h"

#include <string.h>

typedef enum {
    KEY_ID,
    KEY_DEVICE_ON_DISK,
    KEY_TREE_ON_DISK,
    KEY_TREE_AT,    /* a filesystem, and the tree's root */
    KEY_TREE_BELOW, /* a filesystem, and each directory above that root */
} OverlapKeyKind;

typedef struct {
    const Identity *identity;
    guint number;
    guint earlier; /* the previous posting under the same key, counted from 1 */
} Posting;

struct Overlaps {
    guint count;
    GArray *postings;
    GHashTable *latest; /* key -> its last posting, counted from 1 */
    GArray *found;
};

Overlaps *overlaps_new(void)
{
    Overlaps *overlaps = g_new(Overlaps, 1);

    *overlaps = (Overlaps){
        .postings = g_array_new(FALSE, FALSE, sizeof(Posting)),
        .latest = g_hash_table_new(NULL, NULL),
        .found = g_array_new(FALSE, FALSE, sizeof(guint)),
    };
    return overlaps;
}

void overlaps_free(Overlaps *overlaps)
{
    if (!overlaps)
        return;
    g_array_unref(overlaps->postings);
    g_hash_table_unref(overlaps->latest);
    g_array_unref(overlaps->found);
    g_free(overlaps);
}

/* FNV-1a. With g_str_hash(), names that differ in their digits would often collide. */
static guint mix(guint hash, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (guchar)text[i]) * 16777619;
    return hash;
}

static guint key_of(OverlapKeyKind kind, const char *name)
{
    return mix(2166136261 + kind, name, strlen(name));
}

/* The root directory counts as the empty path, which is what comes before the first slash of any other. */
static guint key_of_root(OverlapKeyKind kind, const Identity *tree)
{
    return mix(key_of(kind, tree->filesystem), tree->root, strcmp(tree->root, "/") ? strlen(tree->root) : 0);
}

typedef void (*KeyVisitor)(Overlaps *overlaps, guint key, const Identity *identity);

static void visit_tree(Overlaps *overlaps, const Identity *tree, OverlapKeyKind for_parents, KeyVisitor visit,
                       const Identity *identity)
{
    guint key = key_of(for_parents, tree->filesystem);

    for (const char *next = tree->root; *next; next++) {
        if (*next == '/')
            visit(overlaps, key, identity);
        key = mix(key, next, 1);
    }
    visit(overlaps, key_of_root(KEY_TREE_AT, tree), identity);
}

static void post(Overlaps *overlaps, guint key, const Identity *identity)
{
    void *earlier = g_hash_table_lookup(overlaps->latest, GUINT_TO_POINTER(key));
    Posting posting = { identity, overlaps->count, GPOINTER_TO_UINT(earlier) };

    g_array_append_val(overlaps->postings, posting);
    g_hash_table_insert(overlaps->latest, GUINT_TO_POINTER(key), GUINT_TO_POINTER(overlaps->postings->len));
}

/* `named` is the identity itself, or what it is called under its alias. */
static void post_as(Overlaps *overlaps, const Identity *named, const Identity *identity)
{
    post(overlaps, key_of(KEY_ID, named->id), identity);
    if (named->disk)
        post(overlaps, key_of(named->filesystem ? KEY_TREE_ON_DISK : KEY_DEVICE_ON_DISK, named->disk),
             identity);
    if (named->filesystem)
        visit_tree(overlaps, named, KEY_TREE_BELOW, post, identity);
}

void overlaps_add(Overlaps *overlaps, const Identity *identity)
{
    g_autoptr(Identity) renamed = identity_under_alias(identity);

    post_as(overlaps, identity, identity);
    if (renamed)
        post_as(overlaps, renamed, identity);
    overlaps->count++;
}

static void search(Overlaps *overlaps, guint key, const Identity *identity)
{
    guint place = GPOINTER_TO_UINT(g_hash_table_lookup(overlaps->latest, GUINT_TO_POINTER(key)));

    while (place) {
        const Posting *posting = &g_array_index(overlaps->postings, Posting, place - 1);

        if (identity_overlaps(identity, posting->identity))
            g_array_append_val(overlaps->found, posting->number);
        place = posting->earlier;
    }
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const guint *)a > *(const guint *)b) - (*(const guint *)a < *(const guint *)b);
}

static void sort_uniquely(GArray *numbers)
{
    guint *all = &g_array_index(numbers, guint, 0);
    guint kept = 0;

    g_array_sort(numbers, compare_numbers);
    for (guint i = 0; i < numbers->len; i++)
        if (kept == 0 || all[i] != all[kept - 1])
            all[kept++] = all[i];
    g_array_set_size(numbers, kept);
}

static void search_as(Overlaps *overlaps, const Identity *named, const Identity *identity)
{
    search(overlaps, key_of(KEY_ID, named->id), identity);
    if (named->disk)
        search(overlaps, key_of(KEY_DEVICE_ON_DISK, named->disk), identity);
    if (named->disk && !named->filesystem)
        search(overlaps, key_of(KEY_TREE_ON_DISK, named->disk), identity);
    if (named->filesystem) {
        visit_tree(overlaps, named, KEY_TREE_AT, search, identity);
        search(overlaps, key_of_root(KEY_TREE_BELOW, named), identity);
    }
}

const GArray *overlaps_find(Overlaps *overlaps, const Identity *identity)
{
    g_autoptr(Identity) renamed = identity_under_alias(identity);

    g_array_set_size(overlaps->found, 0);
    search_as(overlaps, identity, identity);
    if (renamed)
        search_as(overlaps, renamed, identity);
    if (overlaps->found->len > 1)
        sort_uniquely(overlaps->found);
    return overlaps->found;
}
