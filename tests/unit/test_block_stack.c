/* Random stacks on a made-up sysfs, under a kernel that refuses to remove what is open. No device is opened.
 */
#include "tests/unit/harness.h"

#include "lib/block/stack.h"

#include <fcntl.h>
#include <linux/dm-ioctl.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#define DISKS 3
#define DEVICES 7
#define MAJOR 240

typedef enum {
    DISK,
    ARRAY,
    PARTITION_MAP,
    GROUP_A,
    GROUP_B,
    LUKS,
    KINDS
} Kind;

/* Device 0 is the volume, and each lies only on earlier ones. */
static struct {
    Kind kind;
    unsigned below; /* a bit for each device */
    StackRole role;
    bool mounted, gone;
} devices[DEVICES];

static unsigned last_opened;

static char *dir_of(unsigned index)
{
    return g_strdup_printf("%s/block/%s%u", sysfs_root(), devices[index].kind > ARRAY ? "dm-" : "d", index);
}

static int openers(unsigned index)
{
    int count = devices[index].mounted;

    for (unsigned i = 0; i < DEVICES; i++)
        count += !devices[i].gone && (devices[i].below >> index & 1);
    return count;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
int __wrap_block_device_open(const BlockDevice *device, GError **error);
int __wrap_device_open_without_node(mode_t type, dev_t devno);
LoopTable *__wrap_host_loops(Host *host, GError **error);
const GArray *__wrap_loop_table_all(const LoopTable *table);
GPtrArray *__wrap_loop_table_select(LoopTable *table, LoopFilter wanted, const void *data, GError **error);
int __wrap_usage_check_device(Host *host, const char *path, GError **error);
int __wrap_ioctl(int fd, unsigned long request, struct dm_ioctl *message);

int __wrap_block_device_open(const BlockDevice *device, GError **error G_GNUC_UNUSED)
{
    last_opened = minor(device->devno);
    return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

int __wrap_device_open_without_node(mode_t type G_GNUC_UNUSED, dev_t devno G_GNUC_UNUSED)
{
    return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

LoopTable *__wrap_host_loops(Host *host, GError **error G_GNUC_UNUSED)
{
    return (LoopTable *)host;
}

const GArray *__wrap_loop_table_all(const LoopTable *table G_GNUC_UNUSED)
{
    static const GArray none;

    return &none;
}

GPtrArray *__wrap_loop_table_select(LoopTable *table G_GNUC_UNUSED, LoopFilter wanted G_GNUC_UNUSED,
                                    const void *data G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    return g_ptr_array_new();
}

int __wrap_usage_check_device(Host *host G_GNUC_UNUSED, const char *path G_GNUC_UNUSED, GError **error)
{
    return devices[last_opened].mounted ? dw_fail(error, EBUSY, "it is mounted") : 0;
}

int __wrap_ioctl(int fd G_GNUC_UNUSED, unsigned long request, struct dm_ioctl *message)
{
    unsigned index = message ? (unsigned)(message->uuid[strlen(message->uuid) - 1] - '0') : last_opened;

    if (message && request == DM_DEV_STATUS) {
        message->open_count = openers(index);
        return 0;
    }
    assert_int_equal(openers(index), 0);
    devices[index].gone = true;
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

/* Makes a file, or with `is_link` a link. */
static void put(const char *dir, const char *name, const char *value, bool is_link)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);

    assert_int_equal(g_mkdir_with_parents(parent, 0700), 0);
    assert_true(is_link ? symlink(value, path) == 0
                        : g_file_set_contents_full(path, value, -1, 0, 0600, NULL));
}

static void publish(unsigned index)
{
    static const char *const prefixes[] = {
        [PARTITION_MAP] = "part1-mpath-",
        [GROUP_A] = "LVM-aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
        [GROUP_B] = "LVM-aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab",
        [LUKS] = "CRYPT-LUKS2-",
    };
    const char *prefix = prefixes[devices[index].kind];
    g_autofree char *dir = dir_of(index);
    g_autofree char *number = g_strdup_printf("%d:%u", MAJOR, index);
    g_autofree char *listed = g_strconcat("dev/block/", number, NULL);
    g_autofree char *uuid = g_strdup_printf("%s%u", prefix ?: "", index);

    put(dir, "dev", number, false);
    put(dir, "size", "2048", false);
    put(sysfs_root(), listed, dir, true);
    if (devices[index].kind != DISK)
        put(dir, prefix ? "dm/name" : "md/level", number, false);
    if (prefix)
        put(dir, "dm/uuid", uuid, false);
    for (unsigned i = 0; i < index; i++) {
        g_autofree char *other = dir_of(i);
        g_autofree char *slave = g_strdup_printf("slaves/%u", i);
        g_autofree char *holder = g_strdup_printf("holders/%u", index);

        if (devices[index].below >> i & 1) {
            put(dir, slave, other, true);
            put(other, holder, dir, true);
        }
    }
}

static StackRole judge(dev_t devno, void *data G_GNUC_UNUSED)
{
    return devices[minor(devno)].role;
}

static bool is_in_group_of(unsigned index, unsigned set)
{
    Kind kind = devices[index].kind;

    for (unsigned i = 0; (kind == GROUP_A || kind == GROUP_B) && i < DEVICES; i++)
        if ((set >> i & 1) && devices[i].kind == kind)
            return true;
    return false;
}

/* The model works on sets, where the code walks a graph. Returns the devices that have to go. */
static unsigned expected_removals(void)
{
    unsigned stack = 1, released = 0;

    for (unsigned round = 0; round < DEVICES; round++)
        for (unsigned i = 0; i < DEVICES; i++)
            if ((devices[i].below & stack) || is_in_group_of(i, stack))
                stack |= 1U << i;
    for (unsigned i = 0; i < DEVICES; i++) {
        bool on_released = devices[i].below && !(devices[i].below & ~released);

        if (devices[i].role == STACK_VOLUME_RELEASED || (!devices[i].role && on_released))
            released |= 1U << i;
        if (i > 0 && (stack >> i & 1) &&
            (devices[i].role || devices[i].mounted || devices[i].kind == LUKS ||
             (devices[i].below & ~stack & ~released)))
            return 0;
    }
    return stack & ~1U;
}

static void invent(GRand *random)
{
    for (unsigned i = 0; i < DEVICES; i++) {
        bool is_disk = i < DISKS;

        memset(&devices[i], 0, sizeof(devices[i]));
        if (is_disk)
            devices[i].role = i > 0 && g_rand_int_range(random, 0, 3) == 0 ? g_rand_int_range(random, 0, 2)
                                                                           : STACK_VOLUME_RELEASED;
        else if (g_rand_int_range(random, 0, 10) == 0)
            devices[i].role = g_rand_int_range(random, 1, 3);
        if (is_disk)
            continue;
        devices[i].kind = g_rand_int_range(random, 0, 10) ? g_rand_int_range(random, ARRAY, LUKS) : LUKS;
        for (int links = g_rand_int_range(random, 1, 3); links > 0; links--)
            devices[i].below |= 1U << g_rand_int_range(random, 0, (int)i);
    }
    for (unsigned i = DISKS; i < DEVICES; i++)
        devices[i].mounted = openers(i) == 0 && g_rand_int_range(random, 0, 8) == 0;
}

static unsigned removals(void)
{
    unsigned gone = 0;

    for (unsigned i = 0; i < DEVICES; i++)
        gone |= (unsigned)devices[i].gone << i;
    return gone;
}

static void test_a_stack_goes_whole_and_from_the_top_or_not_at_all(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    unsigned cleared = 0, refused = 0;

    for (int round = 0; round < 150; round++) {
        g_autofree char *name = g_strdup_printf("sys%d", round);
        g_autofree char *root = g_canonicalize_filename(name, NULL);
        g_autoptr(GString) removed = g_string_new(NULL);
        g_autoptr(GError) error = NULL;

        sysfs_set_root(root);
        invent(random);
        for (unsigned i = 0; i < DEVICES; i++)
            publish(i);
        int result = stack_clear(makedev(MAJOR, 0), judge, NULL, removed, &error);

        assert_int_equal(removals(), expected_removals());
        assert_int_equal(result, openers(0) ? -1 : 0);
        assert_int_equal(removed->len > 0, removals() != 0);
        assert_true(result == 0 || (error->code == EBUSY && strstr(error->message, "` on the host")));
        cleared += removals() != 0;
        refused += result < 0;
        sysfs_set_root("/sys");
    }
    assert_true(cleared >= 5 && refused >= 5);
}

static void test_a_stack_that_has_changed_since_it_was_judged_stays(void **state G_GNUC_UNUSED)
{
    g_autofree char *root = g_canonicalize_filename("sys", NULL);
    g_autoptr(GString) removed = g_string_new(NULL);
    g_autoptr(Host) host = host_new();
    GError *error = NULL;

    sysfs_set_root(root);
    memset(devices, 0, sizeof(devices));
    devices[2].kind = GROUP_A;
    devices[2].below = 1;
    for (unsigned i = 0; i < 3; i++)
        publish(i);
    g_autoptr(Stack) stack = stack_read(host, makedev(MAJOR, 0), NULL);

    assert_null(stack_objection(stack, judge, NULL, NULL));
    devices[2].mounted = true;
    assert_int_equal(stack_remove(stack, removed, &error), -1);
    assert_error(&error, EBUSY, "mounted");

    devices[2].mounted = false;
    devices[3].kind = GROUP_A;
    devices[3].below = 2;
    publish(3);
    assert_int_equal(stack_remove(stack, removed, &error), -1);
    assert_error(&error, ESTALE, "changed");
    assert_int_equal(removals(), 0);
    sysfs_set_root("/sys");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_stack_goes_whole_and_from_the_top_or_not_at_all, scratch_enter,
                                        scratch_leave),
        cmocka_unit_test_setup_teardown(test_a_stack_that_has_changed_since_it_was_judged_stays,
                                        scratch_enter, scratch_leave),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
