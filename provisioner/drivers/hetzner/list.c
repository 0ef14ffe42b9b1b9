/* Reading volumes. Labels prove nothing about who owns one, so a list has all of the project's. */
#include "provisioner/drivers/hetzner/operations.h"

#define PER_PAGE 50
#define MAX_PAGES 200
/* The attacher lists every minute. A list is used again for this long for each page after its first, which
 * holds a quiet cluster of any size to about two requests a minute. */
#define REUSE_USEC (30 * G_TIME_SPAN_SECOND)

uint64_t hetzner_volume_id(const char *handle, GError **error)
{
    uint64_t id = hetzner_parse_id(handle);

    if (!id)
        (void)grpc_fail(error, GRPC_NOT_FOUND, "the handle \"%s\" is not a volume's number", handle);
    return id;
}

RemoteVolume *hetzner_describe(const Hetzner *hetzner, const HetznerVolume *volume)
{
    RemoteVolume *remote = g_new0(RemoteVolume, 1);

    remote->handle = hetzner_format_id(volume->id);
    remote->size = volume->size;
    remote->topologies = json_object_new_array();
    json_object_array_add(remote->topologies,
                          hetzner_topology(volume->location, hetzner->config->provided_by));
    remote->nodes = g_new0(char *, 2);
    remote->nodes[0] = volume->server ? hetzner_format_id(volume->server) : NULL;
    remote->trouble = volume->creating ? g_strdup("Hetzner has not finished creating the volume") : NULL;
    return remote;
}

/* Nobody waits for a read, so it is not repeated. */
static void give_up(GError **error)
{
    if (error && (*error)->code == HETZNER_TRY_AGAIN)
        hetzner_uncertain(error);
}

RemoteVolume *hetzner_get(void *self, Call *call, const char *handle, GError **error)
{
    uint64_t id = hetzner_volume_id(handle, error);
    HetznerVolume volume;

    if (id && hetzner_read_volume(self, call, id, &volume, error) == 0)
        return hetzner_describe(self, &volume);
    give_up(error);
    return NULL;
}

/* Returns whether another page follows, or -1. */
static int read_page(Hetzner *hetzner, Call *call, unsigned page, GArray *volumes, GError **error)
{
    g_autoptr(json_object) reply = hetzner_call(hetzner, call, error, "list_volumes", "GET", NULL,
                                                "/volumes?sort=id:asc&per_page=%d&page=%u", PER_PAGE, page);
    json_object *list = json_at(reply, "volumes");

    if (!json_object_is_type(list, json_type_array))
        return reply ? grpc_fail(error, GRPC_UNAVAILABLE, "Hetzner's API sent no list of volumes") : -1;
    json_each (item, list) {
        HetznerVolume volume;

        if (hetzner_parse_volume(item, &volume, error) < 0)
            return -1;
        g_array_append_val(volumes, volume);
    }
    return json_number(reply, "meta", "pagination", "next_page") > page;
}

static GArray *read_all(Hetzner *hetzner, Call *call, unsigned *ret_pages, GError **error)
{
    g_autoptr(GArray) volumes = g_array_new(FALSE, FALSE, sizeof(HetznerVolume));

    for (unsigned page = 1; page <= MAX_PAGES; page++) {
        int more = read_page(hetzner, call, page, volumes, error);

        if (more < 0)
            return NULL;
        if (!more) {
            *ret_pages = page;
            return g_steal_pointer(&volumes);
        }
    }
    (void)grpc_fail(error, GRPC_UNAVAILABLE, "the project has more than %d volumes", PER_PAGE * MAX_PAGES);
    return NULL;
}

static GArray *recent_listing(Hetzner *hetzner, Call *call, GError **error)
{
    g_mutex_lock(&hetzner->lock);
    GArray *volumes = g_get_monotonic_time() < hetzner->listing_until ? g_array_ref(hetzner->listing) : NULL;
    unsigned changes = hetzner->changes, pages = 0;

    g_mutex_unlock(&hetzner->lock);
    if (volumes || !(volumes = read_all(hetzner, call, &pages, error)))
        return volumes;
    g_mutex_lock(&hetzner->lock);
    if (changes == hetzner->changes) {
        g_clear_pointer(&hetzner->listing, g_array_unref);
        hetzner->listing = g_array_ref(volumes);
        hetzner->listing_until = g_get_monotonic_time() + (pages - 1) * REUSE_USEC;
    }
    g_mutex_unlock(&hetzner->lock);
    return volumes;
}

GPtrArray *hetzner_list(void *self, Call *call, GError **error)
{
    g_autoptr(GArray) volumes = recent_listing(self, call, error);

    if (!volumes) {
        give_up(error);
        return NULL;
    }
    GPtrArray *remotes = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);

    for (guint i = 0; i < volumes->len; i++)
        g_ptr_array_add(remotes, hetzner_describe(self, &g_array_index(volumes, HetznerVolume, i)));
    return remotes;
}
