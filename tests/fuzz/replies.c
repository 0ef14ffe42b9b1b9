/* What TrueNAS, Proxmox and Hetzner answer, read by the back ends' own operations. After the part, a line
 * names the operation, and a script for server.h follows. */
#include "provisioner/drivers/driver.h"
#include "provisioner/drivers/truenas/truenas.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/server.h"
#include "tests/fuzz/websocket.h"

#include <stdlib.h>

#define GIB (UINT64_C(1) << 30)

typedef struct {
    const char *driver, *file, *config;
    const char *handle, *node_id, *topology;
    bool written;
} Site;

#define NAS                                                                                                  \
    "httpConnection: {host: nas.invalid, apiKey: 1-key, api: websocket}\n"                                   \
    "zfs: {datasetParentName: t/v, detachedSnapshotsDatasetParentName: t/s}\n"                               \
    "iscsi: {targetPortal: nas.invalid, targetGroups: [{targetGroupPortalGroup: 1}]}"
#define PVE(credentials) "clusters: [{url: 'https://pve.invalid', region: r, " credentials "}]"
#define PVE_VOLUME "r/p1/lvm/vm-9999-a", "n1", "{\"topology.kubernetes.io/region\":\"r\"}"
/* One object that is both a Node and a class. */
#define CHECKED                                                                                              \
    "[{\"metadata\":{\"name\":\"n1\",\"labels\":{\"topology.kubernetes.io/region\":\"r\","                   \
    "\"topology.kubernetes.io/zone\":\"p1\"}},\"parameters\":{\"storage\":\"lvm\"}}]"

static Site truenas = { "truenas", "truenas", NAS, "a", "n1/iqn.n1" };
static Site proxmox = { "proxmox", "proxmox", PVE("token_id: u@pve!t, token_secret: s"), PVE_VOLUME };
static Site proxmox_login = { "proxmox", "login", PVE("username: u, password: p"), PVE_VOLUME };
static Site hetzner = { "hetzner", "hetzner", "token", "7", "42" };

static json_object *literal(const char *text)
{
    return json_parse(text, strlen(text), NULL);
}

/* CSI's sizes are signed, and its maps hold only strings. */

static bool take_size(int result, const uint64_t *size)
{
    require(result < 0 || *size <= INT64_MAX);
    return result == 0;
}

static void check_map(json_object *map)
{
    if (map) {
        json_object_object_foreach (map, key, value)
            require(*key && json_as_text(value));
    }
}

static void check_volume(void *data, void *unused G_GNUC_UNUSED)
{
    const RemoteVolume *volume = data;

    require(*volume->handle && volume->size <= INT64_MAX);
    check_map(volume->context);
    for (size_t i = 0; i < json_length(volume->topologies); i++)
        check_map(json_object_array_get_idx(volume->topologies, i));
}

static void check_snapshot(void *data, void *unused G_GNUC_UNUSED)
{
    const RemoteSnapshot *snapshot = data;

    require(*snapshot->handle && *snapshot->volume && snapshot->size <= INT64_MAX && snapshot->created >= 0);
}

static bool take_volume(RemoteVolume *volume)
{
    bool given = volume;

    if (volume)
        check_volume(volume, NULL);
    remote_volume_free(volume);
    return given;
}

static bool take_list(GPtrArray *list, GFunc check)
{
    if (!list)
        return false;
    g_ptr_array_foreach(list, check, NULL);
    g_ptr_array_unref(list);
    return true;
}

static bool use_snapshots(const VolumeOps *ops, void *self, Call *call, const char *name, GError **error)
{
    g_autoptr(json_object) detached = literal("{\"detachedSnapshots\":\"true\"}");

    if (g_str_equal(name, "snapshots"))
        return take_list(ops->list_snapshots(self, call, NULL, NULL, error), check_snapshot);
    if (g_str_has_prefix(name, "drop "))
        return ops->destroy_snapshot(self, call, name + strlen("drop "), error) == 0;
    if (g_str_has_prefix(name, "restore ")) {
        CreateRequest request = { "b", { GIB }, .source_snapshot = name + strlen("restore ") };

        return take_volume(ops->create(self, call, &request, error));
    }
    if (g_str_equal(name, "clone"))
        return take_volume(
            ops->create(self, call, &(CreateRequest){ "b", { GIB }, .source_volume = "a" }, error));
    g_autoptr(RemoteSnapshot) snapshot =
        ops->snapshot(self, call, "s", "a", g_str_equal(name, "copy") ? detached : NULL, error);

    if (snapshot)
        check_snapshot(snapshot, NULL);
    return snapshot;
}

static bool use_node(const Site *site, void *self, Call *call, const char *name, GError **error)
{
    g_autoptr(json_object) node = literal("{\"status\":{\"nodeInfo\":{\"systemUUID\":"
                                          "\"00000000-0000-0000-0000-000000000001\"}}}");
    AttachRequest request = { site->handle, g_str_equal(name, "detach-all") ? NULL : site->node_id, node };

    if (!g_str_equal(name, "attach"))
        return driver_find(site->driver)->volumes->detach(self, call, &request, error) == 0;
    g_autoptr(json_object) context = driver_find(site->driver)->volumes->attach(self, call, &request, error);

    check_map(context);
    return !*error;
}

static bool operate(const Site *site, void *self, Call *call, const char *name, GError **error)
{
    const VolumeOps *ops = driver_find(site->driver)->volumes;
    g_autoptr(json_object) parameters = literal("{\"storage\":\"lvm\"}"), places = json_object_new_array();
    uint64_t size = 0;

    if (site->topology)
        json_object_array_add(places, literal(site->topology));
    if (g_str_equal(name, "create"))
        return take_volume(ops->create(
            self, call, &(CreateRequest){ "a", { GIB }, false, NULL, parameters, places }, error));
    if (g_str_equal(name, "get"))
        return take_volume(ops->get(self, call, site->handle, error));
    if (g_str_equal(name, "list"))
        return take_list(ops->list(self, call, error), check_volume);
    if (g_str_equal(name, "destroy"))
        return ops->destroy(self, call, site->handle, error) == 0;
    if (g_str_equal(name, "expand")) {
        int result = ops->expand(self, call, site->handle, (SizeRange){ 20 * GIB }, false, &size, error);

        require(result < 0 || size >= 20 * GIB);
        return take_size(result, &size);
    }
    if (g_str_equal(name, "capacity") && ops->capacity)
        return take_size(ops->capacity(self, call, parameters, NULL, &size, error), &size);
    if (g_str_has_suffix(name, "tach") || g_str_equal(name, "detach-all"))
        return use_node(site, self, call, name, error);
    if (!g_str_equal(name, "check") && ops->snapshot)
        return use_snapshots(ops, self, call, name, error);
    g_autoptr(json_object) report = json_object_new_object();

    g_autoptr(json_object) objects = json_parse(CHECKED, strlen(CHECKED), NULL);
    ServerFacts facts = { .topologies = json_list(report, "topologies") };
    CheckRequest request = { &(Checks){ report, true }, &facts, .nodes = objects, .classes = objects };
    int result = ops->check(self, call, &request, error);

    g_free(facts.version);
    return result == 0;
}

static const char *config_of(Site *site)
{
    if (!site->written)
        fuzz_write(site->file, site->config, strlen(site->config));
    site->written = true;
    return site->file;
}

static bool run_backend(Site *site, const char *text)
{
    g_auto(GStrv) lines = fuzz_lines(text, 2);
    g_autoptr(GError) error = NULL;
    g_autoptr(Call) call = call_new(0);
    void *self = driver_find(site->driver)->volumes->open(&(DriverOptions){ config_of(site) }, NULL);

    require(self);
    server_start(lines[1]);
    bool done = operate(site, self, call, lines[0], &error);

    driver_find(site->driver)->volumes->close(self);
    server_stop();
    require(!error ||
            (error->domain == GRPC_ERROR && error->code > GRPC_OK && error->code <= GRPC_UNAUTHENTICATED));
    return succeeded(done, &error);
}

static bool fuzz_truenas(const char *text, size_t length G_GNUC_UNUSED)
{
    return run_backend(&truenas, text);
}

static bool fuzz_proxmox(const char *text, size_t length G_GNUC_UNUSED)
{
    return run_backend(&proxmox, text);
}

static bool fuzz_proxmox_login(const char *text, size_t length G_GNUC_UNUSED)
{
    return run_backend(&proxmox_login, text);
}

static bool fuzz_hetzner(const char *text, size_t length G_GNUC_UNUSED)
{
    if (!hetzner.written)
        require(clearenv() == 0 && g_setenv("HCLOUD_ENDPOINT", "https://hetzner.invalid/v1", TRUE) &&
                g_setenv("KUBE_NODE_NAME", "n1", TRUE));
    return run_backend(&hetzner, text);
}

/* A node logs in with what this says. */
static void check_lun(void *data, void *unused G_GNUC_UNUSED)
{
    const TruenasVolume *volume = data;

    require(volume->name && volume->drift && volume->size <= INT64_MAX);
    if (volume->state == ZVOL_READY)
        require(strlen(volume->naa) == 32 && volume->lun <= 16383 && !strpbrk(volume->iqn, " /\r\n"));
}

static bool operate_on_lun(TruenasClient *client, const char *name, GError **error)
{
    LunServerStatus status;

    if (g_str_equal(name, "list"))
        return take_list(truenas_list(client, error), check_lun);
    if (g_str_equal(name, "delete"))
        return truenas_delete(client, "l", NULL, error) == 0;
    if (g_str_equal(name, "status"))
        return truenas_status(client, &status, error) == 0;
    g_autoptr(TruenasVolume) volume =
        (g_str_equal(name, "resize") ? truenas_resize : truenas_ensure)(client, "l", 2 * GIB, NULL, error);

    if (volume)
        check_lun(volume, NULL);
    return volume;
}

/* The volumes of LUN lists and of `diskwarden truenas`. */
static bool fuzz_truenas_lun(const char *text, size_t length G_GNUC_UNUSED)
{
    static TruenasConfig *config;
    g_auto(GStrv) lines = fuzz_lines(text, 2);
    g_autoptr(GError) error = NULL;

    config = config ?: truenas_config_load(config_of(&truenas), NULL);
    require(config);
    g_autoptr(TruenasClient) client = truenas_client_new(config);

    server_start(lines[1]);
    bool done = operate_on_lun(client, lines[0], &error);

    server_stop();
    require(!error || error->domain == TRUENAS_ERROR);
    return succeeded(done, &error);
}

const char fuzz_target[] = "replies";
const FuzzPart fuzz_parts[] = {
    { "truenas", fuzz_truenas },
    { "truenas-lun", fuzz_truenas_lun },
    { "proxmox", fuzz_proxmox },
    { "proxmox-login", fuzz_proxmox_login },
    { "hetzner", fuzz_hetzner },
    { "websocket", fuzz_websocket },
    { 0 },
};
