#include "lib/iscsi/sessions.h"

#include "lib/base/text.h"

#include <stdlib.h>
#include <string.h>

#define SESSION_PREFIX "session"

static void session_free(void *data)
{
    Session *session = data;

    g_free(session->target);
    g_free(session->portal);
    g_free(session);
}

static Session *session_read(const char *class, const char *name)
{
    Session *session = g_new0(Session, 1);

    session->id = strtoul(name + strlen(SESSION_PREFIX), NULL, 10);
    g_autofree char *dir = g_build_filename(class, name, NULL);
    g_autofree char *connection =
        g_strdup_printf("%s/class/iscsi_connection/connection%u:0", sysfs_root(), session->id);
    g_autofree char *state = sysfs_label(dir, "state");
    g_autofree char *host = sysfs_label(connection, "persistent_address");
    g_autofree char *port = sysfs_label(connection, "persistent_port");

    session->target = sysfs_label(dir, "targetname");
    session->portal = portal_join(host, port);
    session->up = text_equal(state, "LOGGED_IN");
    return session;
}

GPtrArray *sessions_read(GError **error)
{
    g_autofree char *class = g_build_filename(sysfs_root(), "class/iscsi_session", NULL);
    g_autoptr(GError) failure = NULL;
    g_autoptr(GDir) dir = g_dir_open(class, 0, &failure);

    if (!dir && failure->code != G_FILE_ERROR_NOENT) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    GPtrArray *sessions = g_ptr_array_new_with_free_func(session_free);

    for (const char *name; dir && (name = g_dir_read_name(dir));)
        if (g_str_has_prefix(name, SESSION_PREFIX))
            g_ptr_array_add(sessions, session_read(class, name));
    return sessions;
}

/* A new session has a higher number than any before it. */
bool sessions_are_all(const GPtrArray *sessions)
{
    g_autofree char *class = g_build_filename(sysfs_root(), "class/iscsi_session", NULL);
    g_autoptr(GDir) dir = g_dir_open(class, 0, NULL);
    uint64_t count = 0, sum = 0;

    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        if (!g_str_has_prefix(name, SESSION_PREFIX))
            continue;
        count++;
        sum += strtoul(name + strlen(SESSION_PREFIX), NULL, 10);
    }
    for (guint i = 0; i < sessions->len; i++)
        sum -= ((const Session *)sessions->pdata[i])->id;
    return count == sessions->len && sum == 0;
}

bool sessions_have_states(const GPtrArray *sessions, unsigned first, unsigned count)
{
    for (unsigned i = 0; i < MIN(count, sessions->len); i++) {
        const Session *session = sessions->pdata[(first + i) % sessions->len];
        g_autofree char *dir =
            g_strdup_printf("%s/class/iscsi_session/" SESSION_PREFIX "%u", sysfs_root(), session->id);
        g_autofree char *state = sysfs_label(dir, "state");

        if (!state || text_equal(state, "LOGGED_IN") != session->up)
            return false;
    }
    return true;
}

const Session *sessions_find(const GPtrArray *sessions, const char *target, const char *portal,
                             const char *address)
{
    for (guint i = 0; sessions && target && i < sessions->len; i++) {
        const Session *session = sessions->pdata[i];

        if (session->portal && text_equal(session->target, target) &&
            (text_equal(session->portal, portal) || text_equal(session->portal, address)))
            return session;
    }
    return NULL;
}

const Session *sessions_by_id(const GPtrArray *sessions, unsigned id)
{
    for (guint i = 0; sessions && i < sessions->len; i++)
        if (((const Session *)sessions->pdata[i])->id == id)
            return sessions->pdata[i];
    return NULL;
}

static void scsi_disk_free(void *data)
{
    ScsiDisk *disk = data;

    block_device_free(disk->device);
    g_free(disk);
}

/* Its directory is .../sessionN/targetH:C:T/H:C:T:LUN/block/sdX. Takes over the device. */
static ScsiDisk *scsi_disk_new(BlockDevice *device)
{
    ScsiDisk *disk = g_new0(ScsiDisk, 1);
    const char *session = g_strrstr(device->dir, "/" SESSION_PREFIX), *colon = strrchr(device->dir, ':');
    g_autofree char *page = NULL;
    size_t length = 0;

    disk->device = device;
    disk->session = session ? strtoul(session + strlen("/" SESSION_PREFIX), NULL, 10) : 0;
    disk->number = colon ? (int)(strtoul(colon + 1, NULL, 10) & 0x3fff) : 0;
    if (sysfs_read(device->dir, "device/vpd_pg83", &page, &length, NULL) == 0 && page)
        (void)naa_of_page((const uint8_t *)page, length, disk->naa);
    return disk;
}

GPtrArray *scsi_disks_read(GError **error)
{
    g_autofree char *block = g_build_filename(sysfs_root(), "block", NULL);
    g_autoptr(GDir) dir = g_dir_open(block, 0, error);
    GPtrArray *disks = dir ? g_ptr_array_new_with_free_func(scsi_disk_free) : NULL;

    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *path = g_build_filename(block, name, NULL);
        /* One that is just coming or going is not there. */
        BlockDevice *device = g_str_has_prefix(name, "sd") ? block_device_at(path, NULL) : NULL;

        if (device)
            g_ptr_array_add(disks, scsi_disk_new(device));
    }
    return disks;
}
