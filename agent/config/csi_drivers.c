/* csiDrivers. A name that got lost would leave the existing volumes without a driver, so nothing unknown is
 * only a warning. */
#include "agent/config/keys.h"
#include "agent/config/values.h"
#include "lib/base/text.h"
#include "provisioner/csi/node/node.h"

#include <string.h>
#include <sys/un.h>

#define MAX_DRIVERS 16

static void read_backend(Reader *reader, const YamlNode *node, void *field)
{
    const char *names[MAX_DRIVERS + 1] = { 0 };

    for (size_t i = 0; i < MAX_DRIVERS && all_drivers[i]; i++)
        names[i] = all_drivers[i]->name;
    int choice = value_choice(reader, node, names);

    if (choice >= 0)
        *(const Driver **)field = all_drivers[choice];
}

static void read_name(Reader *reader, const YamlNode *node, void *field)
{
    g_autofree char *name = value_word(reader, node);
    g_autoptr(GError) error = NULL;

    if (name && csi_check_driver_name(name, &error) < 0)
        reader_error(reader, node, "%s", error->message);
    else
        *(char **)field = g_steal_pointer(&name);
}

static const KeyTable driver_keys = {
    (const ConfigKey[]){
        { "backend", read_backend, offsetof(CsiDriver, driver), .kind = KEY_REQUIRED },
        { "name", read_name, offsetof(CsiDriver, name), .kind = KEY_GUARDED },
        { NULL },
    },
    .closed = true,
    .neighbours = { &top_keys },
    .place = "in an item of csiDrivers",
};

static void read_driver(Reader *reader, const YamlNode *node, void *data)
{
    Settings *settings = data;
    CsiDriver *driver = csi_driver_add(settings);

    if (!read_mapping(reader, node, &driver_keys, driver) || !settings->kubelet_dir)
        return;
    if (!driver->name)
        driver->name = g_strdup(driver->driver->csi_name);
    g_autofree char *longest = csi_driver_registration(settings->kubelet_dir, driver->name);
    size_t most = sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1;

    if (strlen(longest) > most)
        reader_error(reader, node, "the path of its socket, %s, is over %zu bytes", longest, most);
    for (guint i = 0; i + 1 < settings->csi_drivers->len; i++)
        if (g_ascii_strcasecmp(((CsiDriver *)settings->csi_drivers->pdata[i])->name ?: "", driver->name) == 0)
            reader_error(reader, node, "the name %s is given twice", driver->name);
}

void read_csi_drivers(Reader *reader, const YamlNode *node, void *settings)
{
    if (node->type == YAML_LIST && node->count > MAX_DRIVERS)
        reader_error(reader, node, "expected at most %d drivers", MAX_DRIVERS);
    else
        (void)read_list(reader, node, read_driver, settings);
}
