/* The real node service over loop devices, until SIGTERM: csi_node KUBELET_DIR DIR
 *
 * The driver "staged" stages and "direct" does not. The volume HANDLE is the file that DIR/HANDLE.file leads
 * to, and connecting finds the device that DIR/HANDLE leads to. Each step of the driver is noted in
 * DIR/steps, and waits for as long as DIR/HANDLE.STEP exists. The publish context and the secrets may have
 * the options of a TrueNAS volume. */
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/loop.h"
#include "provisioner/csi/node/plugins.h"
#include "provisioner/drivers/truenas/csi/context.h"

#include <glib-unix.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *dir;

static void step(const char *name, const NodeVolume *volume)
{
    g_autofree char *log = g_build_filename(dir, "steps", NULL);
    g_autofree char *gate = g_strdup_printf("%s/%s.%s", dir, volume->handle, name);
    FILE *file = fopen(log, "ae");

    if (file) {
        (void)fprintf(file, "%s %s %s\n", name, volume->handle, json_text(volume->context, "note") ?: "-");
        (void)fclose(file);
    }
    while (access(gate, F_OK) == 0)
        g_usleep(10000);
}

static int describe(const char *node_name, json_object *node G_GNUC_UNUSED, NodeInfo *ret_info,
                    GError **error G_GNUC_UNUSED)
{
    *ret_info = (NodeInfo){ g_strdup(node_name) };
    return 0;
}

static int connect_loop(const NodeVolume *volume, dev_t *ret_device, GError **error)
{
    g_autofree char *link = g_build_filename(dir, volume->handle, NULL);
    struct stat st;

    step("connect", volume);
    if (stat(link, &st) < 0)
        return grpc_fail(error, GRPC_NOT_FOUND, "no such volume");
    *ret_device = st.st_rdev;
    return 0;
}

static int verify(const NodeVolume *volume, dev_t devno, GError **error)
{
    g_autofree char *file = g_strdup_printf("%s/%s.file", dir, volume->handle);
    struct stat st;

    step("verify", volume);
    g_autoptr(BlockDevice) device = block_device_new(devno, NULL);
    g_autoptr(Loop) loop = device && loop_is(device) ? loop_new(device, NULL) : NULL;

    if (!loop || stat(file, &st) < 0 || st.st_ino != loop->inode)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the device is another volume");
    return 0;
}

static int rescan(const NodeVolume *volume, dev_t device G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    step("rescan", volume);
    return 0;
}

static int disconnect(const NodeVolume *volume, dev_t device, GError **error G_GNUC_UNUSED)
{
    step(device ? "disconnect" : "disconnect-unknown", volume);
    return 0;
}

static int tune(const NodeVolume *volume, const char *fs_type, GPtrArray *mkfs, GPtrArray *mount,
                GError **error)
{
    if (json_text(volume->context, "mkfs"))
        g_ptr_array_add(mkfs, g_strdup(json_text(volume->context, "mkfs")));
    if (json_text(volume->context, "mount"))
        g_ptr_array_add(mount, g_strdup(json_text(volume->context, "mount")));
    step("tune", volume);
    return context_tune(volume, fs_type, mkfs, mount, error);
}

static int check_options(const NodeVolume *volume, const char *fs_type, CheckMode *mode, GPtrArray *options,
                         GError **error)
{
    step("check", volume);
    return context_check_options(volume, fs_type, mode, options, error);
}

static char *mapper_name(const NodeVolume *volume, dev_t device G_GNUC_UNUSED)
{
    return g_strdup(volume->handle);
}

static gboolean set_flag(void *flag)
{
    *(bool *)flag = true;
    return G_SOURCE_CONTINUE;
}

int main(int argc, char **argv)
{
    const NodeOps direct = { .describe = describe,
                             .connect = connect_loop,
                             .verify = verify,
                             .rescan = rescan,
                             .disconnect = disconnect,
                             .tune = tune,
                             .mount_flags = context_mount_flags,
                             .check_options = check_options };
    NodeOps staged = direct, encrypting = direct;
    const Driver loops[] = {
        { "staged", .replaces.block_file = "block_device", .node = &staged },
        { "direct", .node = &direct },
        { "encrypting", .node = &encrypting },
    };
    g_autoptr(Settings) settings = settings_new();
    bool stopping = false;

    if (argc != 3)
        return 2;
    dir = argv[2];
    staged.stages = true;
    encrypting.mapper_name = mapper_name;
    settings->kubelet_dir = g_strdup(argv[1]);
    for (size_t i = 0; i < G_N_ELEMENTS(loops); i++)
        *csi_driver_add(settings) = (CsiDriver){ &loops[i], g_strdup(loops[i].name) };
    (void)signal(SIGPIPE, SIG_IGN);
    log_configure(LOG_LEVEL_DEBUG, false);
    g_unix_signal_add(SIGTERM, set_flag, &stopping);

    CsiNode *node = csi_node_new(&(CsiNodeOptions){ .node_name = "loops" }, settings);

    while (!stopping)
        g_main_context_iteration(NULL, TRUE);
    csi_node_stop(node);
    while (!csi_node_is_idle(node))
        g_main_context_iteration(NULL, TRUE);
    csi_node_free(node);
    return 0;
}
