#include "cleaner/checkpoint.h"

#include "lib/block/content.h"

#define CHECKPOINT_VERSION 1
#define LAST_STEP (WIPE_MAX_PASSES + 3) /* shred's zero pass, its confirmation, a trim and its read */

/* The rate limit is left out: changing it need not cost the work done. */
static json_object *describe_wipe(const EraseRequest *request, const char *volume_id)
{
    json_object *wipe = json_object_new_object();

    json_set_text(wipe, "volume", volume_id);
    json_set_number(wipe, "size", request->size);
    json_set_number(wipe, "sector", request->sector);
    json_set_text(wipe, "method", wipe_method_name(request->method));
    json_set_number(wipe, "passes", request->passes);
    json_set_text(wipe, "verify", wipe_verify_name(request->verify));
    return wipe;
}

json_object *checkpoint_to_json(const EraseRequest *request, const char *volume_id, ErasePosition position,
                                int64_t started)
{
    json_object *checkpoint = json_object_new_object();
    g_autofree char *seed = g_base64_encode(request->seed, SEED_BYTES);

    json_set_number(checkpoint, "version", CHECKPOINT_VERSION);
    json_set(checkpoint, "wipe", describe_wipe(request, volume_id));
    json_set_text(checkpoint, "seed", seed);
    json_set_number(checkpoint, "startedUsec", started);
    json_set_number(checkpoint, "pass", position.pass);
    json_set_number(checkpoint, "offset", position.offset);
    json_set_number(checkpoint, "unsupported", position.unsupported);
    json_set_number(checkpoint, "leftData", position.left_data);
    for (int mechanism = 0; mechanism < ZERO_BY_COUNT; mechanism++)
        if (position.errors[mechanism])
            json_set_number(json_child(checkpoint, "errors"), zero_mechanism_name(mechanism),
                            position.errors[mechanism]);
    return checkpoint;
}

bool checkpoint_apply(json_object *checkpoint, const char *volume_id, EraseRequest *request,
                      int64_t *ret_started)
{
    g_autoptr(json_object) wipe = describe_wipe(request, volume_id);
    const char *seed_text = json_text(checkpoint, "seed");
    uint64_t pass = json_number(checkpoint, "pass"), offset = json_number(checkpoint, "offset");
    uint64_t unsupported = json_number(checkpoint, "unsupported");
    uint64_t left_data = json_number(checkpoint, "leftData");
    uint64_t started = json_number(checkpoint, "startedUsec");
    gsize length = 0;

    if (json_number(checkpoint, "version") != CHECKPOINT_VERSION || !seed_text ||
        !json_object_equal(json_at(checkpoint, "wipe"), wipe))
        return false;
    g_autofree guchar *seed = g_base64_decode(seed_text, &length);

    if (length != SEED_BYTES || (pass == 0 && offset == 0) || pass > LAST_STEP || offset > request->size ||
        offset % request->sector != 0 || (unsupported | left_data) >> ZERO_BY_COUNT)
        return false;
    memcpy(request->seed, seed, SEED_BYTES);
    request->start = (ErasePosition){ offset, pass, unsupported, left_data };
    for (int mechanism = ZERO_BY_WRITE + 1; mechanism < ZERO_BY_COUNT; mechanism++)
        request->start.errors[mechanism] = json_number(checkpoint, "errors", zero_mechanism_name(mechanism));
    *ret_started = (int64_t)MIN(started, (uint64_t)g_get_real_time());
    return true;
}

void checkpoint_rename(json_object *checkpoint, const char *from, const char *to)
{
    if (g_strcmp0(json_text(checkpoint, "wipe", "volume"), from) == 0)
        json_set_text(json_at(checkpoint, "wipe"), "volume", to);
}

void checkpoint_seal(json_object *checkpoint, int fd)
{
    g_autofree char *fingerprint = content_fingerprint(fd, NULL);

    json_set_text(checkpoint, "fingerprint", fingerprint);
}

bool checkpoint_is_sealed(json_object *checkpoint, int fd)
{
    const char *seal = json_text(checkpoint, "fingerprint");
    g_autofree char *now = content_is_counted(seal) ? content_fingerprint(fd, NULL) : NULL;

    return now && strcmp(now, seal) == 0;
}
