/* Each addition is listed under its keys, and a search looks under the partners of its own. A key is only a
 * hash: identity_overlaps() has the last word, so a collision costs no more than a comparison. */
#include "lib/block/overlaps.h"

#include <string.h>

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

static guint hash_of(char kind, const char *name)
{
    return mix(mix(2166136261, &kind, 1), name, strlen(name));
}

static void add_key(GArray *keys, guint hash, KeySide side)
{
    guint key = (hash & ~3U) | side;

    g_array_append_val(keys, key);
}

void overlap_keys_of_name(GArray *keys, const char *name)
{
    if (name)
        add_key(keys, hash_of('n', name), KEY_SAME);
}

/* The root directory counts as the empty path, which is what comes before the first slash of any other. */
static void add_tree_keys(GArray *keys, const char *filesystem, const char *root)
{
    guint hash = hash_of('t', filesystem);

    for (const char *next = strcmp(root, "/") ? root : ""; *next; next++) {
        if (*next == '/')
            add_key(keys, hash, KEY_PART);
        hash = mix(hash, next, 1);
    }
    add_key(keys, hash, KEY_SAME);
    add_key(keys, hash, KEY_WHOLE);
}

static void add_keys_as_named(GArray *keys, const Identity *named)
{
    add_key(keys, hash_of('i', named->id), KEY_SAME);
    if (named->disk)
        add_key(keys, hash_of('d', named->disk), named->filesystem ? KEY_PART : KEY_WHOLE);
    if (named->filesystem)
        add_tree_keys(keys, named->filesystem, named->root);
    else if (named->disk)
        add_key(keys, hash_of('d', named->disk), KEY_SAME);
}

void overlap_keys(GArray *keys, const Identity *identity)
{
    g_autoptr(Identity) renamed = identity_under_alias(identity);

    if (identity)
        add_keys_as_named(keys, identity);
    if (renamed)
        add_keys_as_named(keys, renamed);
}

void overlaps_add(Overlaps *overlaps, const Identity *identity)
{
    g_autoptr(GArray) keys = g_array_new(FALSE, FALSE, sizeof(guint));

    overlap_keys(keys, identity);
    for (guint i = 0; i < keys->len; i++) {
        void *key = GUINT_TO_POINTER(g_array_index(keys, guint, i));
        Posting posting = { identity, overlaps->count,
                            GPOINTER_TO_UINT(g_hash_table_lookup(overlaps->latest, key)) };

        g_array_append_val(overlaps->postings, posting);
        g_hash_table_insert(overlaps->latest, key, GUINT_TO_POINTER(overlaps->postings->len));
    }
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

const GArray *overlaps_find(Overlaps *overlaps, const Identity *identity)
{
    g_autoptr(GArray) keys = g_array_new(FALSE, FALSE, sizeof(guint));

    g_array_set_size(overlaps->found, 0);
    overlap_keys(keys, identity);
    for (guint i = 0; i < keys->len; i++)
        search(overlaps, overlap_key_partner(g_array_index(keys, guint, i)), identity);
    if (overlaps->found->len > 1)
        sort_uniquely(overlaps->found);
    return overlaps->found;
}
