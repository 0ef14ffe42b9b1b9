#include "provisioner/drivers/proxmox/class.h"

#include "lib/base/grpc_status.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/drivers/proxmox/names.h"

#include <inttypes.h>

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

typedef enum {
    NAME,
    WORD,
    FLAG,
    NUMBER,
    POWER_OF_TWO
} ParameterType;

typedef struct {
    const char *key;
    ParameterType type;
    const char *const *words;
    uint64_t most;
} ClassParameter;

static const ClassParameter known[] = {
    { "storage", NAME, NULL, 0 },
    { "storageFormat", WORD, WORDS("raw", "qcow2"), 0 },
    { "cache", WORD, WORDS("none", "writethrough", "writeback", "directsync", "unsafe"), 0 },
    { "aio", WORD, WORDS("native", "threads", "io_uring"), 0 },
    { "ssd", FLAG, NULL, 0 },
    { "backup", FLAG, NULL, 0 },
    { "iothread", FLAG, NULL, 0 },
    { "replicate", FLAG, NULL, 0 },
    { "diskIOPS", NUMBER, NULL, G_MAXINT32 },
    { "diskMBps", NUMBER, NULL, G_MAXINT32 },
    { "blockSize", POWER_OF_TWO, NULL, 65536 },
    { "inodeSize", POWER_OF_TWO, NULL, 65536 },
    /* The old driver sets this on a copy that it has yet to grow. */
    { "resizeSizeBytes", NUMBER, NULL, UINT64_C(1) << 50 },
};

static const char *find_word(const char *const *words, const char *text)
{
    while (*words && g_ascii_strcasecmp(*words, text) != 0)
        words++;
    return *words;
}

static const char *spell_flag(const char *text, bool stored)
{
    if (find_word(WORDS("true", "t", "1"), text) || (!stored && find_word(WORDS("yes", "on"), text)))
        return "true";
    return stored || find_word(WORDS("false", "f", "0", "no", "off"), text) ? "false" : NULL;
}

/* NULL for a bad value. Only a name keeps any of the user's text, and it cannot hold a comma. */
static char *spell(const ClassParameter *parameter, const char *text, bool stored)
{
    uint64_t number;

    if (parameter->type == NAME)
        return proxmox_is_name(text) ? g_strdup(text) : NULL;
    if (parameter->type == WORD)
        return g_strdup(find_word(parameter->words, text));
    if (parameter->type == FLAG)
        return g_strdup(spell_flag(text, stored));
    if (!parse_number(text, 0, parameter->most, &number) ||
        (parameter->type == POWER_OF_TWO && (number & (number - 1))))
        return NULL;
    return g_strdup_printf("%" PRIu64, number);
}

static int refuse(const ClassParameter *parameter, GError **error)
{
    g_autofree char *words = parameter->words ? g_strjoinv(", ", (char **)parameter->words) : NULL;
    g_autofree char *rule =
        parameter->type == NAME   ? g_strdup("the id of a Proxmox storage")
        : parameter->type == FLAG ? g_strdup("true or false")
        : parameter->type == WORD
            ? g_strconcat("one of ", words, NULL)
            : g_strdup_printf("a %s up to %" PRIu64,
                              parameter->type == NUMBER ? "whole number" : "power of two", parameter->most);

    return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the parameter %s must be %s", parameter->key, rule);
}

static const ClassParameter *find_parameter(const char *key)
{
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
        if (g_ascii_strcasecmp(known[i].key, key) == 0)
            return &known[i];
    return NULL;
}

bool proxmox_class_reads(void *self G_GNUC_UNUSED, const char *key, bool of_snapshot G_GNUC_UNUSED)
{
    return find_parameter(key);
}

static int add(json_object *class, const char *key, const char *value, bool stored, GError **error)
{
    g_autofree char *text = g_strstrip(g_strdup(value ?: ""));
    const ClassParameter *parameter = find_parameter(key);

    if (!parameter || !*text)
        return 0;
    g_autofree char *spelt = spell(parameter, text, stored);

    if (!spelt)
        return refuse(parameter, error);
    if (json_at(class, parameter->key))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the parameter %s is given twice", parameter->key);
    json_set_text(class, parameter->key, text_equal(spelt, "0") && parameter->most ? NULL : spelt);
    return 0;
}

json_object *proxmox_class_read(json_object *parameters, bool stored, GError **error)
{
    g_autoptr(json_object) class = json_object_new_object();

    if (json_object_is_type(parameters, json_type_object)) {
        json_object_object_foreach (parameters, key, value)
            if (add(class, key, json_as_text(value), stored, error) < 0)
                return NULL;
    }
    return g_steal_pointer(&class);
}

bool proxmox_class_flag(json_object *class, const char *key)
{
    return text_equal(json_text(class, key), "true");
}

char *proxmox_class_drive(json_object *class, const char *volid, unsigned slot, bool read_only)
{
    static const char *const passed[][2] = {
        { "aio", "aio" },          { "cache", "cache" },      { "diskIOPS", "iops_rd" },
        { "diskIOPS", "iops_wr" }, { "diskMBps", "mbps_rd" }, { "diskMBps", "mbps_wr" },
    };
    g_autofree char *wwn = proxmox_slot_wwn(slot), *serial = proxmox_serial(volid);
    GString *drive = g_string_new(volid);

    g_string_append_printf(drive, ",wwn=0x%s,serial=%s,replicate=0,backup=%d,iothread=%d", wwn, serial,
                           proxmox_class_flag(class, "backup"),
                           !text_equal(json_text(class, "iothread"), "false"));
    for (size_t i = 0; i < G_N_ELEMENTS(passed); i++)
        if (json_text(class, passed[i][0]))
            g_string_append_printf(drive, ",%s=%s", passed[i][1], json_text(class, passed[i][0]));
    if (proxmox_class_flag(class, "ssd"))
        g_string_append(drive, ",ssd=1,discard=on");
    if (read_only)
        g_string_append(drive, ",ro=1");
    return g_string_free(drive, FALSE);
}

static void add_size(GPtrArray *mkfs, const char *flag, const char *size, bool xfs)
{
    if (!size)
        return;
    g_ptr_array_add(mkfs, g_strdup(flag));
    g_ptr_array_add(mkfs, g_strconcat(xfs ? "size=" : "", size, NULL));
}

void proxmox_class_tune(json_object *class, const char *fs_type, GPtrArray *mkfs, GPtrArray *mount)
{
    bool xfs = text_equal(fs_type, "xfs");

    add_size(mkfs, "-b", json_text(class, "blockSize"), xfs);
    add_size(mkfs, xfs ? "-i" : "-I", json_text(class, "inodeSize"), xfs);
    if (proxmox_class_flag(class, "ssd"))
        g_ptr_array_add(mount, g_strdup("noatime"));
}
