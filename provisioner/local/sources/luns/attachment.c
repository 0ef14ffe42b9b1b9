#include "provisioner/local/sources/luns/attachment.h"

#include "lib/base/knock.h"
#include "lib/base/log.h"
#include "lib/base/record_dir.h"
#include "lib/base/text.h"
#include "provisioner/transports/iscsi/paths.h"

#include <string.h>
#include <unistd.h>

#define SUBDIR "luns"
#define SUFFIX ".json"
#define FORMAT_VERSION 1
#define MAX_FILE_BYTES (64 << 10)

LunAttachment *attachment_copy(const LunAttachment *a)
{
    if (!a)
        return NULL;
    LunAttachment *copy = g_new(LunAttachment, 1);

    *copy = (LunAttachment){ iscsi_lun_copy(&a->iscsi), g_strdup(a->dir), g_strdup(a->class),
                             g_strdup(a->path), g_strdup(a->host_path) };
    return copy;
}

void attachment_free(LunAttachment *attachment)
{
    if (!attachment)
        return;
    iscsi_lun_clear(&attachment->iscsi);
    g_free(attachment->dir);
    g_free(attachment->class);
    g_free(attachment->path);
    g_free(attachment->host_path);
    g_free(attachment);
}

static json_object *to_json(const LunAttachment *attachment)
{
    const IscsiLun *lun = &attachment->iscsi;
    json_object *object = json_object_new_object();

    json_set_number(object, "version", FORMAT_VERSION);
    json_set_text(object, "class", attachment->class);
    json_set_text(object, "path", attachment->path);
    json_set_text(object, "hostPath", attachment->host_path);
    json_set_text(object, "target", lun->target);
    for (char **portal = lun->portals; *portal; portal++)
        json_append_text(json_list(object, "portals"), *portal);
    json_set_number(object, "lun", lun->number);
    json_set_text(object, "naa", lun->naa);
    json_set_flag(object, "multipath", lun->multipath);
    for (size_t i = 0; i < lun->login_count; i++) {
        json_object *row = json_append(json_list(object, "logins"));

        json_set_text(row, "portal", lun->logins[i].portal);
        json_set_flag(row, "record", lun->logins[i].record);
        json_set_text(row, "boot", lun->logins[i].boot);
        json_set_number(row, "session", lun->logins[i].session);
    }
    return object;
}

static bool read_lun(json_object *object, IscsiLun *lun)
{
    json_object *portals = json_at(object, "portals");
    char **next = lun->portals = g_new0(char *, json_length(portals) + 1);

    lun->target = g_strdup(json_text(object, "target"));
    lun->number = (int)(json_number(object, "lun") & LUN_HIGHEST);
    lun->multipath = json_flag(object, "multipath");
    json_each (portal, portals)
        if (!(*next++ = portal_parse(json_as_text(portal) ?: "", NULL)))
            return false;
    json_each (row, json_at(object, "logins")) {
        g_autofree char *portal = portal_parse(json_text(row, "portal") ?: "", NULL);

        if (!portal)
            return false;
        IscsiLogin *login = iscsi_login_at(lun, portal);

        login->record = json_flag(row, "record");
        login->session = json_number(row, "session");
        (void)text_set(&login->boot, json_text(row, "boot"));
    }
    return *lun->portals && target_name_valid(lun->target ?: "") &&
           naa_parse(json_text(object, "naa") ?: "", lun->naa);
}

static char *file_of(const char *dir, const char *name)
{
    return g_strconcat(dir, "/" SUBDIR "/", name, SUFFIX, NULL);
}

static LunAttachment *load_file(const char *dir, const char *name)
{
    g_autofree char *file = file_of(dir, name);
    g_autoptr(json_object) object = record_dir_read(file, MAX_FILE_BYTES, NULL);
    g_autoptr(LunAttachment) a = g_new(LunAttachment, 1);

    *a = (LunAttachment){ { g_strdup(name) },
                          g_strdup(dir),
                          g_strdup(json_text(object, "class")),
                          g_strdup(json_text(object, "path")),
                          g_strdup(json_text(object, "hostPath")) };
    if (json_number(object, "version") == FORMAT_VERSION && a->class && a->path && a->host_path &&
        read_lun(object, &a->iscsi))
        return g_steal_pointer(&a);
    log_warning("%s is damaged or from a later version; the sessions that it names will be left open", file);
    return NULL;
}

GPtrArray *attachments_load(const char *dir, GError **error)
{
    g_autofree char *path = g_build_filename(dir, SUBDIR, NULL);
    g_autoptr(GError) failure = NULL;
    g_auto(GStrv) names = record_dir_list(path, SUFFIX, &failure);

    if (failure && failure->code != G_FILE_ERROR_NOTDIR) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    GPtrArray *attachments = g_ptr_array_new_with_free_func((GDestroyNotify)attachment_free);

    for (char **name = names; name && *name; name++) {
        LunAttachment *attachment = load_file(dir, *name);

        if (attachment)
            g_ptr_array_add(attachments, attachment);
    }
    return attachments;
}

/* Waits for a frozen filesystem where that does not keep the process from ending. */
static void await_directory_of(const char *path)
{
    g_autofree char *dir = g_path_get_dirname(path);

    while (access(dir, F_OK) < 0 && errno == ENOENT && strrchr(dir, '/') > dir)
        *strrchr(dir, '/') = '\0';
    (void)knock(dir, KNOCK_WRITE, KNOCK_FOREVER);
}

int attachment_save(const LunAttachment *attachment, GError **error)
{
    g_autoptr(json_object) object = to_json(attachment);
    g_autofree char *file = file_of(attachment->dir, attachment->iscsi.name);
    g_autoptr(GString) before = record_dir_read_text(file, MAX_FILE_BYTES, NULL);
    const char *text = json_format_pretty(object);

    if (before && text_equal(before->str, text))
        return 0;
    await_directory_of(file);
    return record_dir_write(file, text, RECORD_DIR_DURABLE, error);
}

int attachment_remove(const LunAttachment *attachment, GError **error)
{
    g_autofree char *file = file_of(attachment->dir, attachment->iscsi.name);

    await_directory_of(file);
    return record_dir_remove(file, 0, error);
}

/* What the entry points at, if it is a link of ours. */
static char *read_own_link(const char *path, const char *naa)
{
    g_autofree char *target = g_file_read_link(path, NULL);

    return target && paths_is_link(target, naa) ? g_steal_pointer(&target) : NULL;
}

BlockDevice *attachment_device(const char *path, const char *naa)
{
    g_autofree char *target = read_own_link(path, naa);
    dev_t devno = target ? paths_device_behind(target) : 0;

    return devno ? block_device_new(devno, NULL) : NULL;
}

int attachment_unlink(const LunAttachment *attachment, GError **error)
{
    await_directory_of(attachment->path);
    g_autofree char *target = read_own_link(attachment->path, attachment->iscsi.naa);

    if (target && unlink(attachment->path) < 0)
        return dw_fail_errno(error, errno, "cannot remove the link %s", attachment->path);
    return target != NULL;
}

int attachment_link(const LunAttachment *attachment, const char *target, GError **error)
{
    g_autofree char *present = read_own_link(attachment->path, attachment->iscsi.naa);

    if (text_equal(present, target))
        return 0;
    if (attachment_unlink(attachment, error) < 0)
        return -1;
    if (symlink(target, attachment->path) == 0)
        return 0;
    if (errno == EEXIST)
        return lun_fail(error, LUN_ERROR_ENTRY_TAKEN,
                        "%s exists and is not a link to this LUN: move it away, or rename the LUN",
                        attachment->host_path);
    return dw_fail_errno(error, errno, "cannot make the link %s", attachment->path);
}
