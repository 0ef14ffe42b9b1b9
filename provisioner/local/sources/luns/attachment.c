#include "provisioner/local/sources/luns/attachment.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/iscsi/check.h"
#include "lib/iscsi/reserved.h"
#include "provisioner/local/sources/luns/lists.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUBDIR "luns"
#define SUFFIX ".json"
#define FORMAT_VERSION 1
#define MAX_FILE_BYTES (64 << 10)

static void login_free(void *data)
{
    Login *login = data;

    g_free(login->portal);
    g_free(login->boot);
    g_free(login);
}

Attachment *attachment_new(void)
{
    Attachment *attachment = g_new0(Attachment, 1);

    attachment->logins = g_ptr_array_new_with_free_func(login_free);
    return attachment;
}

void attachment_free(Attachment *attachment)
{
    if (!attachment)
        return;
    g_free(attachment->name);
    g_free(attachment->dir);
    g_free(attachment->class);
    g_free(attachment->path);
    g_free(attachment->host_path);
    g_free(attachment->target);
    g_strfreev(attachment->portals);
    g_ptr_array_unref(attachment->logins);
    g_free(attachment);
}

Login *attachment_login(Attachment *attachment, const char *portal, bool add)
{
    for (guint i = 0; i < attachment->logins->len; i++)
        if (text_equal(((Login *)attachment->logins->pdata[i])->portal, portal))
            return attachment->logins->pdata[i];
    if (!add)
        return NULL;
    Login *login = g_new(Login, 1);

    *login = (Login){ g_strdup(portal) };
    g_ptr_array_add(attachment->logins, login);
    return login;
}

const Session *login_session(const Login *login, const char *target, const GPtrArray *sessions,
                             const char *boot)
{
    if (!login || !login->boot || !text_equal(login->boot, boot))
        return NULL;
    if (login->session == 0)
        return sessions_find(sessions, target, login->portal, NULL);
    const Session *session = sessions_by_id(sessions, login->session);

    return session && text_equal(session->target, target) ? session : NULL;
}

static json_object *to_json(const Attachment *attachment)
{
    json_object *object = json_object_new_object();

    json_set_number(object, "version", FORMAT_VERSION);
    json_set_text(object, "class", attachment->class);
    json_set_text(object, "path", attachment->path);
    json_set_text(object, "hostPath", attachment->host_path);
    json_set_text(object, "target", attachment->target);
    for (char **portal = attachment->portals; *portal; portal++)
        json_append_text(json_list(object, "portals"), *portal);
    json_set_number(object, "lun", attachment->number);
    json_set_text(object, "naa", attachment->naa);
    json_set_flag(object, "multipath", attachment->multipath);
    for (guint i = 0; i < attachment->logins->len; i++) {
        const Login *login = attachment->logins->pdata[i];
        json_object *row = json_append(json_list(object, "logins"));

        json_set_text(row, "portal", login->portal);
        json_set_flag(row, "record", login->record);
        json_set_text(row, "boot", login->boot);
        json_set_number(row, "session", login->session);
    }
    return object;
}

static bool read_logins(Attachment *attachment, json_object *rows)
{
    json_each (row, rows) {
        g_autofree char *portal = portal_parse(json_text(row, "portal") ?: "", NULL);

        if (!portal)
            return false;
        Login *login = attachment_login(attachment, portal, true);

        login->record = json_flag(row, "record");
        login->session = json_number(row, "session");
        (void)text_set(&login->boot, json_text(row, "boot"));
    }
    return true;
}

static Attachment *from_json(json_object *object, const char *name, const char *dir)
{
    g_autoptr(Attachment) a = attachment_new();
    json_object *portals = json_at(object, "portals");

    a->name = g_strdup(name);
    a->dir = g_strdup(dir);
    a->class = g_strdup(json_text(object, "class"));
    a->path = g_strdup(json_text(object, "path"));
    a->host_path = g_strdup(json_text(object, "hostPath"));
    a->target = g_strdup(json_text(object, "target"));
    a->number = (int)(json_number(object, "lun") & LUN_HIGHEST);
    a->multipath = json_flag(object, "multipath");
    a->portals = g_new0(char *, json_length(portals) + 1);
    for (size_t i = 0; i < json_length(portals); i++)
        if (!(a->portals[i] = portal_parse(json_as_text(json_object_array_get_idx(portals, i)) ?: "", NULL)))
            return NULL;
    if (json_number(object, "version") != FORMAT_VERSION || !a->class || !a->path || !a->host_path ||
        !a->portals[0] || !target_name_valid(a->target ?: "") ||
        !naa_parse(json_text(object, "naa") ?: "", a->naa) || !read_logins(a, json_at(object, "logins")))
        return NULL;
    return g_steal_pointer(&a);
}

Attachment *attachment_copy(const Attachment *attachment)
{
    g_autoptr(json_object) object = attachment ? to_json(attachment) : NULL;

    return object ? from_json(object, attachment->name, attachment->dir) : NULL;
}

static Attachment *load_file(const char *dir, const char *file)
{
    g_autofree char *path = g_build_filename(dir, SUBDIR, file, NULL);
    g_autofree char *name = g_strndup(file, strlen(file) - strlen(SUFFIX));
    g_autofree char *text = NULL;
    g_autoptr(json_object) object = NULL;
    gsize length;
    struct stat st;

    if (stat(path, &st) == 0 && S_ISREG(st.st_mode) && st.st_size <= MAX_FILE_BYTES &&
        g_file_get_contents(path, &text, &length, NULL))
        object = json_parse(text, length, NULL);
    Attachment *attachment = from_json(object, name, dir);

    if (!attachment)
        log_warning("%s is damaged or from a later version; the sessions that it names will be left open",
                    path);
    else
        target_reserve(name, attachment->target);
    return attachment;
}

GPtrArray *attachments_load(const char *dir, GError **error)
{
    g_autofree char *path = g_build_filename(dir, SUBDIR, NULL);
    g_autoptr(GError) failure = NULL;
    g_autoptr(GDir) listing = g_dir_open(path, 0, &failure);

    if (failure && failure->code != G_FILE_ERROR_NOENT && failure->code != G_FILE_ERROR_NOTDIR) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    GPtrArray *attachments = g_ptr_array_new_with_free_func((GDestroyNotify)attachment_free);

    for (const char *file; listing && (file = g_dir_read_name(listing));) {
        Attachment *attachment = g_str_has_suffix(file, SUFFIX) ? load_file(dir, file) : NULL;

        if (attachment)
            g_ptr_array_add(attachments, attachment);
    }
    return attachments;
}

static char *file_of(const Attachment *attachment)
{
    return g_strconcat(attachment->dir, "/" SUBDIR "/", attachment->name, SUFFIX, NULL);
}

static int sync_directory(const char *path, GError **error)
{
    dw_autoclose int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 || fsync(fd) < 0 ? dw_fail_errno(error, errno, "cannot sync %s", path) : 0;
}

int attachment_save(const Attachment *attachment, GError **error)
{
    g_autoptr(json_object) object = to_json(attachment);
    g_autofree char *file = file_of(attachment);
    g_autofree char *dir = g_path_get_dirname(file);
    g_autofree char *before = NULL;
    const char *text = json_format_pretty(object);

    target_reserve(attachment->name, attachment->target);
    if (g_file_get_contents(file, &before, NULL, NULL) && text_equal(before, text))
        return 0;
    if (mkdir(dir, 0700) == 0 ? sync_directory(attachment->dir, error) < 0
                              : errno != EEXIST && dw_fail_errno(error, errno, "cannot make %s", dir) < 0)
        return -1;
    if (!g_file_set_contents_full(file, text, -1,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600, error))
        return -1;
    return 0;
}

int attachment_remove(const Attachment *attachment, GError **error)
{
    g_autofree char *file = file_of(attachment);

    target_reserve(attachment->name, NULL);
    return unlink(file) < 0 && errno != ENOENT ? dw_fail_errno(error, errno, "cannot remove %s", file) : 0;
}
