/* The key `pools`. */
#include "agent/config/keys.h"

#include "lib/base/text.h"

#define MAX_POOLS 64
#define MAX_OVERCOMMIT 100
/* With a volume's name, a group's must fit in one of device-mapper. */
#define POOL_NAME "^[a-z0-9]([-a-z0-9]{0,30}[a-z0-9])?$"
#define GROUP_NAME "^[a-zA-Z0-9+_][-a-zA-Z0-9+_.]{0,59}$"

static bool is_like(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_DOLLAR_ENDONLY | G_REGEX_RAW, 0);
}

static void read_group(Field field, void *out)
{
    g_autofree char *name = field_word(field);

    if (name && !is_like(GROUP_NAME, name))
        field_error(field, "\"%s\" is not the name of a volume group, as `vgs` shows it", name);
    else
        *(char **)out = g_steal_pointer(&name);
}

static void read_overcommit(Field field, void *out)
{
    g_autofree char *word = field_word(field);
    double ratio = word && is_like("^[0-9]+(\\.[0-9]+)?$", word) ? g_ascii_strtod(word, NULL) : 0;

    if (ratio >= 1 && ratio <= MAX_OVERCOMMIT)
        *(double *)out = ratio;
    else if (word)
        field_error(field, "expected a ratio from 1 to %d, such as 1.5, and not \"%s\"", MAX_OVERCOMMIT,
                    word);
}

#define IN_POOL(member) offsetof(PoolConfig, member)

/* A key that got lost could make the wrong kind of group, which cannot be undone, so none is only a warning.
 */
static const KeyTable pool_keys = {
    (const ConfigKey[]){
        { "volumeGroup", read_group, IN_POOL(volume_group), .kind = KEY_GUARDED },
        { "deviceSelectors", read_selector, IN_POOL(device_selectors), .kind = KEY_GUARDED, .is_list = true },
        { "thin", read_flag, IN_POOL(thin), "false", KEY_GUARDED },
        { "overcommit", read_overcommit, IN_POOL(overcommit), .kind = KEY_GUARDED },
        { "wipeMethod", read_wipe_method, IN_POOL(wipe), "auto", KEY_GUARDED },
        { "wipeVerify", read_wipe_verify, IN_POOL(wipe.verify), .kind = KEY_GUARDED },
        { "wipeRateLimit", read_wipe_rate, IN_POOL(wipe.rate_limit) },
        { NULL },
    },
    .closed = true,
    .tries_outer = true,
    .inner = &selector_keys,
    .inner_key = "deviceSelectors",
    .place = "in a pool of pools",
};

static void check_pool(Field map, const PoolConfig *pool, const GPtrArray *earlier)
{
    Field method = field_at(map, yaml_find(map.value, "wipeMethod"));

    if (!pool->volume_group == (pool->device_selectors->len == 0))
        field_error(map,
                    "needs either deviceSelectors, to make a volume group of blank disks, or volumeGroup, "
                    "to use one that exists");
    else if (pool->overcommit > 1 && !pool->thin)
        field_error(field_at(map, yaml_find(map.value, "overcommit")), "overcommit needs thin: true");
    else if (pool->wipe.method == WIPE_QUICK || pool->wipe.method == WIPE_NVME_FORMAT)
        field_error(method, "the wipeMethod %s cannot erase a logical volume",
                    wipe_method_name(pool->wipe.method));
    else if (pool->thin && pool->wipe.method != WIPE_AUTO)
        field_error(method, "a thin volume is erased in one way only; remove wipeMethod, or thin");
    for (guint i = 0; pool->volume_group && earlier->pdata[i] != pool; i++) {
        const PoolConfig *other = earlier->pdata[i];

        if (text_equal(other->volume_group, pool->volume_group))
            field_error(map, "the pool %s has the volumeGroup %s too", other->name, pool->volume_group);
    }
}

static int compare_pools(const void *a, const void *b)
{
    return strcmp((*(PoolConfig *const *)a)->name, (*(PoolConfig *const *)b)->name);
}

void read_pools(Field field, Settings *settings, const WipeSpec *wipe)
{
    if (!field_is(field, YAML_MAP))
        return;
    if (field.value->count > MAX_POOLS) {
        field_error(field, "expected at most %d pools", MAX_POOLS);
        return;
    }
    for (size_t i = 0; i < field.value->count; i++) {
        Field item = field_item(&field, i);
        PoolConfig *pool = settings_add_pool(settings, item.name);

        pool->wipe = *wipe;
        if (!is_like(POOL_NAME, item.name))
            field_error(
                field_at(item, item.key),
                "a pool's name has up to 32 small letters, digits and dashes, and no dash at either end");
        if (field_read_keys(item, &pool_keys, pool))
            check_pool(item, pool, settings->pools);
    }
    g_ptr_array_sort(settings->pools, compare_pools);
}
