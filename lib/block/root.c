#include "lib/block/root.h"

#include "lib/base/text.h"

#include <linux/fs.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* The other flags tell how the filesystem stores the directory, and are its own business. */
#define SETTABLE_FLAGS                                                                                       \
    (FS_SECRM_FL | FS_UNRM_FL | FS_COMPR_FL | FS_SYNC_FL | FS_IMMUTABLE_FL | FS_APPEND_FL | FS_NODUMP_FL |   \
     FS_NOATIME_FL | FS_NOCOMP_FL | FS_JOURNAL_DATA_FL | FS_NOTAIL_FL | FS_DIRSYNC_FL | FS_TOPDIR_FL |       \
     FS_NOCOW_FL | FS_DAX_FL | FS_PROJINHERIT_FL | FS_CASEFOLD_FL)
/* Those of XFS that are no inode flags too. */
#define SETTABLE_XFLAGS                                                                                      \
    (FS_XFLAG_RTINHERIT | FS_XFLAG_NOSYMLINKS | FS_XFLAG_EXTSZINHERIT | FS_XFLAG_NODEFRAG |                  \
     FS_XFLAG_FILESTREAM | FS_XFLAG_COWEXTSIZE)

static const char *const numbers[] = { "uid",    "gid",     "mode",       "flags",
                                       "xflags", "project", "extentSize", "cowExtentSize" };
static const char *const labels[] = { "security.selinux", "security.SMACK64", NULL };

static int describe_attributes(int fd, json_object *attributes, GError **error)
{
    g_autofree char *names = g_malloc(XATTR_LIST_MAX);
    g_autofree guchar *value = g_malloc(XATTR_SIZE_MAX);
    ssize_t length = flistxattr(fd, names, XATTR_LIST_MAX);

    if (length < 0 && errno != ENOTSUP)
        return dw_fail_errno(error, errno, "cannot list the extended attributes of its root");
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        g_autofree char *name = g_uri_escape_string(names + at, NULL, FALSE);
        ssize_t size = fgetxattr(fd, names + at, value, XATTR_SIZE_MAX);

        if (size < 0 && errno != ENODATA && errno != ENOTSUP)
            return dw_fail_errno(error, errno, "cannot read the attribute %s of its root", name);
        g_autofree char *text = size < 0 ? NULL : g_base64_encode(value, size);

        /* XFS shows root its ACLs a second time, under these names. */
        if (!g_str_has_prefix(name, "trusted.SGI_ACL_"))
            json_set_text(attributes, name, text);
    }
    return 0;
}

json_object *root_describe(int fd, GError **error)
{
    g_autoptr(json_object) root = json_object_new_object();
    struct fsxattr more = { 0 };
    unsigned flags = 0;
    struct stat st;

    if (fstat(fd, &st) < 0) {
        dw_fail_errno(error, errno, "cannot inspect its root");
        return NULL;
    }
    /* A filesystem that has neither refuses in its own way. */
    (void)ioctl(fd, FS_IOC_GETFLAGS, &flags);
    (void)ioctl(fd, FS_IOC_FSGETXATTR, &more);
    const uint64_t values[G_N_ELEMENTS(numbers)] = {
        st.st_uid,
        st.st_gid,
        st.st_mode & ALLPERMS,
        flags & (SETTABLE_FLAGS | FS_ENCRYPT_FL),
        more.fsx_xflags & SETTABLE_XFLAGS,
        more.fsx_projid,
        more.fsx_extsize,
        more.fsx_cowextsize,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        json_set_number(root, numbers[i], values[i]);
    return describe_attributes(fd, json_child(root, "attributes"), error) < 0 ? NULL : g_steal_pointer(&root);
}

bool root_is_valid(json_object *description)
{
    json_object *attributes = json_at(description, "attributes");

    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        if (!json_object_is_type(json_at(description, numbers[i]), json_type_int))
            return false;
    if (!json_object_is_type(attributes, json_type_object))
        return false;
    json_object_object_foreach (attributes, key, value) {
        g_autofree char *name = g_uri_unescape_string(key, NULL);

        if (!name || !json_as_text(value))
            return false;
    }
    return true;
}

static json_object *describe_new(json_object *now)
{
    json_object *root = json_object_new_object();
    json_object *attributes = json_child(root, "attributes");
    uint64_t mode = json_number(now, "mode");

    json_set_number(root, "mode",
                    (mode & ACCESSPERMS) == ACCESSPERMS ? mode & (S_ISVTX | ACCESSPERMS) : 0755);
    json_set_number(root, "flags", json_number(now, "flags") & (FS_PROJINHERIT_FL | FS_ENCRYPT_FL));
    json_set_number(root, "project", json_number(now, "project"));
    for (const char *const *label = labels; *label; label++)
        json_set_text(attributes, *label, json_text(now, "attributes", *label));
    return root;
}

static bool differs(json_object *now, json_object *wanted, const char *key)
{
    return json_number(now, key) != json_number(wanted, key);
}

static int restore_attributes(int fd, json_object *now, json_object *wanted, GError **error)
{
    json_object_object_foreach (now, extra, unused) {
        g_autofree char *name = g_uri_unescape_string(extra, NULL);

        /* A label, and the ACL of NFS, can be replaced and never removed. */
        if (unused && !json_at(wanted, extra) && !g_strv_contains(labels, name) &&
            fremovexattr(fd, name) < 0 && errno != ENODATA && errno != ENOTSUP && errno != EINVAL)
            return dw_fail_errno(error, errno, "cannot remove the attribute %s of its root", extra);
    }
    json_object_object_foreach (wanted, key, text) {
        g_autofree char *name = g_uri_unescape_string(key, NULL);
        gsize size = 0;
        g_autofree guchar *value = g_base64_decode(json_as_text(text), &size);

        if (!text_equal(json_text(now, key), json_as_text(text)) && fsetxattr(fd, name, value, size, 0) < 0 &&
            errno != ENOTSUP)
            return dw_fail_errno(error, errno, "cannot restore the attribute %s of its root", key);
    }
    return 0;
}

static int restore_xflags(int fd, json_object *wanted)
{
    struct fsxattr more;

    if (ioctl(fd, FS_IOC_FSGETXATTR, &more) < 0)
        return -1;
    more.fsx_xflags =
        (more.fsx_xflags & ~SETTABLE_XFLAGS) | (json_number(wanted, "xflags") & SETTABLE_XFLAGS);
    more.fsx_projid = json_number(wanted, "project");
    more.fsx_extsize = json_number(wanted, "extentSize");
    more.fsx_cowextsize = json_number(wanted, "cowExtentSize");
    return ioctl(fd, FS_IOC_FSSETXATTR, &more);
}

static int set_flags(int fd, uint64_t wanted)
{
    unsigned flags = 0;

    if (ioctl(fd, FS_IOC_GETFLAGS, &flags) < 0)
        return -1;
    flags = (flags & ~SETTABLE_FLAGS) | (wanted & SETTABLE_FLAGS);
    return ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

int root_restore(int fd, json_object *description, GError **error)
{
    g_autoptr(json_object) now = root_describe(fd, error);

    if (!now)
        return -1;
    g_autoptr(json_object) wanted = description ? json_object_get(description) : describe_new(now);
    mode_t mode = json_number(wanted, "mode") & ALLPERMS;
    struct stat st;

    if (json_number(now, "flags") & ~json_number(wanted, "flags") & FS_ENCRYPT_FL)
        return dw_fail(error, EPERM, "a tenant encrypted its root, which must be made and mounted anew");
    uint64_t locked = json_number(now, "flags") & (FS_IMMUTABLE_FL | FS_APPEND_FL);

    if (locked && set_flags(fd, json_number(now, "flags") & ~locked) < 0)
        return dw_fail_errno(error, errno, "cannot unlock its root");
    /* Where root may not change owners, as on most NFS exports, no tenant has either. */
    if ((differs(now, wanted, "uid") || differs(now, wanted, "gid")) &&
        fchown(fd, json_number(wanted, "uid"), json_number(wanted, "gid")) < 0 &&
        (description || errno != EPERM))
        return dw_fail_errno(error, errno, "cannot restore the owner of its root");
    if (restore_attributes(fd, json_at(now, "attributes"), json_at(wanted, "attributes"), error) < 0)
        return -1;
    /* An ACL sets the mode too, so the mode is read again. */
    if (fstat(fd, &st) < 0 ||
        ((st.st_mode & ALLPERMS) != mode && fchmod(fd, mode) < 0 && (description || errno != EPERM)))
        return dw_fail_errno(error, errno, "cannot restore the mode of its root");
    bool xflags = differs(now, wanted, "xflags") || differs(now, wanted, "project") ||
                  differs(now, wanted, "extentSize") || differs(now, wanted, "cowExtentSize");

    if ((xflags && restore_xflags(fd, wanted) < 0) ||
        ((locked || differs(now, wanted, "flags")) && set_flags(fd, json_number(wanted, "flags")) < 0))
        return dw_fail_errno(error, errno, "cannot restore the flags of its root");
    return 0;
}
