#include "lib/block/stack.h"

#include "lib/base/text.h"
#include "lib/block/mapper.h"
#include "lib/block/usage.h"

#include <linux/major.h>
#include <linux/raid/md_u.h>
#include <string.h>
#include <sys/ioctl.h>

#define LVM_GROUP_LENGTH (strlen(LVM_PREFIX) + 32)

/* udev opens a device for a moment after each event. */
#define BUSY_PATIENCE (5 * G_TIME_SPAN_SECOND)
#define BUSY_PAUSE_USEC 50000

typedef enum {
    KIND_PLAIN, /* the volume, or a partition that the kernel made */
    KIND_PARTITION_MAP,
    KIND_LVM,
    KIND_ARRAY,
    KIND_MAPPING, /* no host makes one unasked, so somebody wants it: LUKS, or a table written by hand */
    KIND_FOREIGN, /* multipath, bcache and the like, which have tools of their own */
} LayerKind;

static const char *const kind_names[] = {
    [KIND_PLAIN] = "the device",   [KIND_PARTITION_MAP] = "the partition map",  [KIND_LVM] = "the LVM volume",
    [KIND_ARRAY] = "the md array", [KIND_MAPPING] = "the device-mapper device", [KIND_FOREIGN] = "the device",
};

typedef struct {
    BlockDevice *device;
    LayerKind kind;
    char *name, *uuid; /* device-mapper's; NULL for other devices, and the second may be for those too */
    bool stacked;      /* it is of the stack, and not merely below it */
    unsigned holders, partitions;
    GPtrArray *below; /* borrowed Layer: what it is made of; NULL until that is read, and for the volume */
} Layer;

struct Stack {
    Layer *volume;
    GHashTable *by_devno; /* owns every Layer */
    GPtrArray *layers;    /* each before all that it lies on; up to the volume, those that lie on it */
    GString *shape;       /* equal for two readings of one stack */
    char *use;            /* a sentence on the first use that was found, or NULL */
    char *use_remedy;     /* may be NULL even then */
};

static void layer_free(void *data)
{
    Layer *layer = data;

    block_device_free(layer->device);
    g_free(layer->name);
    g_free(layer->uuid);
    g_clear_pointer(&layer->below, g_ptr_array_unref);
    g_free(layer);
}

static char *layer_describe(const Layer *layer)
{
    return g_strdup_printf("%s %s", kind_names[layer->kind], layer->name ?: layer->device->node);
}

static LayerKind kind_of(const Layer *layer)
{
    const char *uuid = layer->uuid ?: "";

    if (layer->device->partition)
        return KIND_PLAIN;
    if (!layer->name)
        return sysfs_has(layer->device->dir, "md") ? KIND_ARRAY : KIND_FOREIGN;
    if (g_str_has_prefix(uuid, LVM_PREFIX) && strlen(uuid) > LVM_GROUP_LENGTH)
        return KIND_LVM;
    if (g_str_has_prefix(uuid, "part") && g_ascii_isdigit(uuid[strlen("part")]))
        return KIND_PARTITION_MAP;
    return g_str_has_prefix(uuid, "mpath-") ? KIND_FOREIGN : KIND_MAPPING;
}

/* Takes over the device. */
static Layer *layer_for(Stack *stack, BlockDevice *device, GError **error)
{
    Layer *layer = g_hash_table_lookup(stack->by_devno, &device->devno);

    if (layer) {
        block_device_free(device);
        return layer;
    }
    layer = g_new0(Layer, 1);
    layer->device = device;
    g_hash_table_insert(stack->by_devno, &device->devno, layer);
    if (sysfs_text(device->dir, "dm/name", &layer->name, error) < 0 ||
        sysfs_text(device->dir, "dm/uuid", &layer->uuid, error) < 0)
        return NULL;
    layer->kind = kind_of(layer);
    return layer;
}

static int climb(Stack *stack, Layer *layer, GError **error)
{
    if (layer->stacked)
        return 0;
    layer->stacked = true;
    g_autoptr(GPtrArray) above = block_devices_in(layer->device->dir, "holders", error);
    GPtrArray *partitions = above ? block_device_partitions(layer->device, error) : NULL;

    if (!partitions)
        return -1;
    layer->holders = above->len;
    layer->partitions = partitions->len;
    g_ptr_array_extend_and_steal(above, partitions);
    while (above->len > 0) {
        Layer *next = layer_for(stack, g_ptr_array_steal_index_fast(above, 0), error);

        if (!next || climb(stack, next, error) < 0)
            return -1;
    }
    g_ptr_array_add(stack->layers, layer);
    return 0;
}

/* A group's other volumes may lie on other disks alone, and only their UUIDs tie them to this one. */
static int add_group(Stack *stack, const char *group, GError **error)
{
    g_autofree char *path = g_build_filename(sysfs_root(), "block", NULL);
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);

    if (!listing)
        return dw_fail(error, EIO, "cannot list %s", path);
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *dir = g_build_filename(path, name, NULL);
        g_autofree char *uuid = NULL;

        if (g_str_has_prefix(name, "dm-") && sysfs_text(dir, "dm/uuid", &uuid, error) < 0)
            return -1;
        if (!uuid || !g_str_has_prefix(uuid, group))
            continue;
        BlockDevice *device = block_device_at(dir, error);
        Layer *layer = device ? layer_for(stack, device, error) : NULL;

        if (!layer || climb(stack, layer, error) < 0)
            return -1;
    }
    return 0;
}

static int descend(Stack *stack, Layer *layer, GError **error)
{
    if (layer->below || layer == stack->volume)
        return 0;
    layer->below = g_ptr_array_new();
    g_autoptr(GPtrArray) devices = block_devices_in(layer->device->dir, "slaves", error);

    if (devices && layer->device->partition) {
        BlockDevice *disk = block_device_at(layer->device->disk_dir, error);

        if (!disk)
            return -1;
        g_ptr_array_add(devices, disk);
    }
    g_string_append_printf(stack->shape, "%s %s (", layer->device->node, layer->uuid ?: "");
    while (devices && devices->len > 0) {
        Layer *next = layer_for(stack, g_ptr_array_steal_index_fast(devices, 0), error);

        if (!next || descend(stack, next, error) < 0)
            return -1;
        g_ptr_array_add(layer->below, next);
        g_string_append_printf(stack->shape, "%s ", next->device->node);
    }
    g_string_append_c(stack->shape, ')');
    return devices ? 0 : -1;
}

/* By UUID where there is one, since a name or a number may have passed to another device. */
static int ask_mapper(const Layer *layer, unsigned long request, MapperDevice *ret_device)
{
    return mapper_ask(layer->uuid, layer->name, request, 0, ret_device);
}

static bool is_on(const Loop *loop, const void *layer)
{
    return loop->backing == ((const Layer *)layer)->device->devno;
}

static int refuse_loop(Host *host, const Layer *layer, GError **error)
{
    LoopTable *table = host_loops(host, error);
    g_autoptr(GPtrArray) loops = table ? loop_table_select(table, is_on, layer, error) : NULL;

    for (guint i = 0; loops && i < loops->len; i++) {
        const Loop *loop = loops->pdata[i];

        if (is_on(loop, layer) || loop->unknown_device)
            return dw_fail(error, EBUSY, "%s %s held by the loop device %s", layer->device->node,
                           is_on(loop, layer) ? "is" : "may be", loop->node);
    }
    return loops ? 0 : -1;
}

/* Device-mapper counts who has a device open, in every namespace. Of other devices only a claim shows, and
 * none can be made beside that of the layer above. */
static int check_idle(Host *host, const Layer *layer, char **ret_remedy, GError **error)
{
    const char *node = layer->device->node;
    MapperDevice mapped = { 0 };
    int failure = layer->name && layer->kind != KIND_PLAIN ? ask_mapper(layer, DM_DEV_STATUS, &mapped) : 0;
    bool is_open = mapped.openers > (int)layer->holders;

    if (failure)
        return dw_fail_errno(error, failure, "cannot ask device-mapper about %s", layer->name);
    if (refuse_loop(host, layer, error) < 0)
        return -1;
    if (layer->holders == 0 && layer->partitions == 0 && (is_open || !layer->name)) {
        dw_autoclose int fd = block_device_open(layer->device, error);
        g_autofree char *path = descriptor_link(fd);

        if (fd < 0)
            return -1;
        if (usage_check_device(host, path, error) < 0) {
            if (device_is_swap(layer->device->devno))
                *ret_remedy = g_strdup_printf("run `swapoff %s` on the host", node);
            else if (strstr((*error)->message, "mounted"))
                *ret_remedy = g_strdup_printf("run `umount --all-targets %s` on the host", node);
            return -1;
        }
    }
    if (!is_open)
        return 0;
    *ret_remedy = g_strdup_printf("end the program that `fuser -v %s` shows on the host", node);
    return dw_fail(error, EBUSY, "%s is open", node);
}

/* The commands that free the volume, and touch nothing that does not lie on it. */
static char *describe_removal(const Stack *stack, const char *preface)
{
    g_autoptr(GString) text = g_string_new(NULL);
    const char *last = NULL;

    for (guint i = 0; stack->layers->pdata[i] != stack->volume; i++) {
        const Layer *layer = stack->layers->pdata[i];
        const char *command = layer->name ? "dmsetup remove --retry" : "mdadm --stop";
        g_autofree char *word = layer->name ? g_shell_quote(layer->name) : g_strdup(layer->device->node);

        if (layer->kind == KIND_FOREIGN)
            return NULL;
        if (layer->kind == KIND_PLAIN)
            continue;
        if (command != last)
            g_string_append_printf(text, "%s%s", last ? " && " : "", command);
        g_string_append_printf(text, " %s", word);
        last = command;
    }
    g_autofree char *commands = text_printable(text->str);

    return g_strdup_printf("%srun `%s` on the host", preface, commands);
}

static void find_use(Host *host, Stack *stack)
{
    for (guint i = 0; i < stack->layers->len; i++)
        if (((const Layer *)stack->layers->pdata[i])->kind == KIND_FOREIGN)
            return;
    for (guint i = 0; !stack->use && i < stack->layers->len; i++) {
        g_autoptr(GError) error = NULL;

        if (check_idle(host, stack->layers->pdata[i], &stack->use_remedy, &error) == 0)
            continue;
        stack->use = g_strdup(error->message);
        if (error->code != EBUSY && !stack->use_remedy)
            stack->use_remedy = describe_removal(stack, "if nothing needs it, ");
    }
}

Stack *stack_read(Host *host, dev_t volume, GError **error)
{
    g_autoptr(GHashTable) groups = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(Stack) stack = g_atomic_rc_box_new0(Stack);
    BlockDevice *device = block_device_new(volume, error);

    stack->by_devno = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, layer_free);
    stack->layers = g_ptr_array_new();
    stack->shape = g_string_new(NULL);
    stack->volume = device ? layer_for(stack, device, error) : NULL;
    if (!stack->volume)
        return NULL;
    stack->volume->kind = KIND_PLAIN;
    if (climb(stack, stack->volume, error) < 0)
        return NULL;
    for (guint i = 0; i < stack->layers->len; i++) {
        Layer *layer = stack->layers->pdata[i];
        char *group = layer->kind == KIND_LVM ? g_strndup(layer->uuid, LVM_GROUP_LENGTH) : NULL;

        if ((group && g_hash_table_add(groups, group) && add_group(stack, group, error) < 0) ||
            descend(stack, layer, error) < 0)
            return NULL;
    }
    if (!stack_is_empty(stack))
        find_use(host, stack);
    return g_steal_pointer(&stack);
}

Stack *stack_ref(Stack *stack)
{
    return g_atomic_rc_box_acquire(stack);
}

static void stack_finalize(void *data)
{
    Stack *stack = data;

    g_hash_table_unref(stack->by_devno);
    g_ptr_array_unref(stack->layers);
    g_string_free(stack->shape, TRUE);
    g_free(stack->use);
    g_free(stack->use_remedy);
}

void stack_unref(Stack *stack)
{
    if (stack)
        g_atomic_rc_box_release_full(stack, stack_finalize);
}

bool stack_is_empty(const Stack *stack)
{
    for (guint i = 0; stack && i < stack->layers->len; i++)
        if (((const Layer *)stack->layers->pdata[i])->kind != KIND_PLAIN)
            return false;
    return true;
}

/* The worst of what a device below the stack is made of. */
static StackRole role_below(const Layer *layer, StackJudge judge, void *data)
{
    StackRole role = judge(layer->device->devno, data);

    if (role != STACK_NO_VOLUME || !layer->below || layer->below->len == 0)
        return role;
    role = STACK_VOLUME_RELEASED;
    for (guint i = 0; i < layer->below->len; i++) {
        StackRole part = role_below(layer->below->pdata[i], judge, data);

        role = MIN(role, part);
    }
    return role;
}

static char *object_to(const Layer *layer, StackJudge judge, void *data, const char **ret_preface)
{
    g_autofree char *name = layer_describe(layer);

    *ret_preface = "if nothing needs it, ";
    /* guard: stack-is-unasked */
    if (layer->kind >= KIND_MAPPING)
        return g_strdup_printf("the agent does not remove %s", name);
    /* guard: stack-holds-no-volume */
    if (judge(layer->device->devno, data) != STACK_NO_VOLUME)
        return g_strdup_printf("%s is a volume itself", name);
    for (guint i = 0; i < layer->below->len; i++) {
        const Layer *below = layer->below->pdata[i];
        StackRole role = below->stacked ? STACK_VOLUME_RELEASED : role_below(below, judge, data);

        if (role == STACK_VOLUME_KEPT)
            *ret_preface = "release that volume too; or, if nothing needs what lies on this one, ";
        /* guard: stack-on-released-volumes */
        if (role != STACK_VOLUME_RELEASED)
            return g_strdup_printf("%s lies on %s, which is %s", name, below->device->node,
                                   role == STACK_VOLUME_KEPT ? "another volume that is in service or held"
                                                             : "not a volume that is being released");
    }
    return NULL;
}

char *stack_objection(const Stack *stack, StackJudge judge, void *data, char **ret_remedy)
{
    g_autofree char *objection = NULL;
    const char *preface = "";

    for (guint i = 0; !objection && i < stack->layers->len; i++)
        if (stack->layers->pdata[i] != stack->volume)
            objection = object_to(stack->layers->pdata[i], judge, data, &preface);
    /* guard: stack-is-idle */
    if (!objection && stack->use) {
        if (ret_remedy)
            *ret_remedy = g_strdup(stack->use_remedy);
        return text_printable(stack->use);
    }
    if (ret_remedy)
        *ret_remedy = describe_removal(stack, objection ? preface : "");
    return objection ? text_printable(objection) : NULL;
}

/* The kernel refuses both requests while anybody else has the device open. Returns an errno. */
static int remove_layer(const Layer *layer)
{
    if (layer->name)
        return ask_mapper(layer, DM_DEV_REMOVE, NULL);
    g_autoptr(GError) error = NULL;
    dw_autoclose int fd = block_device_open(layer->device, &error);

    return fd < 0 ? error->code : ioctl(fd, STOP_ARRAY, NULL) < 0 ? errno : 0;
}

static int remove_layers(const Stack *stack, GString *removed, GError **error)
{
    gint64 end = g_get_monotonic_time() + BUSY_PATIENCE;

    for (guint i = 0; i < stack->layers->len; i++) {
        const Layer *layer = stack->layers->pdata[i];
        g_autofree char *raw = layer_describe(layer);
        g_autofree char *name = text_printable(raw);
        int failure;

        if (layer->kind == KIND_PLAIN)
            continue;
        while ((failure = remove_layer(layer)) == EBUSY && g_get_monotonic_time() < end)
            g_usleep(BUSY_PAUSE_USEC);
        if (failure == EBUSY)
            return dw_fail(error, EBUSY, "%s is open in a program that `fuser -v %s` shows on the host", name,
                           layer->device->node);
        if (failure && failure != ENXIO)
            return dw_fail_errno(error, failure, "cannot remove %s", name);
        if (!failure)
            g_string_append_printf(removed, "%s%s", removed->len ? ", " : "", name);
    }
    return 0;
}

int stack_remove(const Stack *stack, GString *removed, GError **error)
{
    g_autoptr(Host) host = host_new();
    g_autoptr(Stack) present = stack_read(host, stack->volume->device->devno, error);

    if (!present)
        return -1;
    /* guard: stack-is-unchanged */
    if (!g_string_equal(present->shape, stack->shape))
        return dw_fail(error, ESTALE, "what lies on %s has just changed", stack->volume->device->node);
    return present->use ? dw_fail(error, EBUSY, "%s", present->use) : remove_layers(present, removed, error);
}

typedef struct {
    StackJudge judge;
    void *data;
    const GArray *loops;
} LoopJudge;

/* A loop device stands for the device that it is attached to. */
static StackRole judge_through_loops(dev_t devno, void *data)
{
    const LoopJudge *outer = data;

    for (guint i = 0; i < outer->loops->len; i++) {
        const Loop *loop = &g_array_index(outer->loops, Loop, i);

        if (loop->devno == devno && loop->backing)
            return outer->judge(loop->backing, outer->data);
    }
    return outer->judge(devno, outer->data);
}

static int clear_device(Host *host, dev_t volume, StackJudge judge, void *data, GString *removed,
                        GError **error)
{
    g_autoptr(Stack) stack = stack_read(host, volume, error);
    g_autofree char *remedy = NULL;

    if (stack_is_empty(stack))
        return stack ? 0 : -1;
    g_autofree char *objection = stack_objection(stack, judge, data, &remedy);

    if (objection)
        return dw_fail(error, EBUSY, "%s%s%s", objection, remedy ? "; " : "", remedy ?: "");
    return remove_layers(stack, removed, error);
}

int stack_clear(dev_t volume, StackJudge judge, void *data, GString *removed, GError **error)
{
    g_autoptr(Host) host = host_new();
    LoopTable *table = host_loops(host, error);

    if (!table)
        return -1;
    LoopJudge through = { judge, data, loop_table_all(table) };
    bool had_loop = false;

    for (guint i = 0; i < through.loops->len; i++) {
        const Loop *loop = &g_array_index(through.loops, Loop, i);

        had_loop |= loop->backing == volume;
        if (loop->backing == volume &&
            clear_device(host, loop->devno, judge_through_loops, &through, removed, error) < 0)
            return -1;
    }
    g_autoptr(Host) now = had_loop ? host_new() : host_ref(host);

    return clear_device(now, volume, judge, data, removed, error);
}
