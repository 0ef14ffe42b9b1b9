#include "lib/config/source.h"

#include "lib/yaml/tree.h"
#include "lib/yaml/yaml.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_TRIES 20

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static void config_file_free(void *data)
{
    ConfigFile *file = data;

    g_free(file->key);
    g_free(file->path);
    g_bytes_unref(file->content);
    g_free(file);
}

void config_source_free(ConfigSource *source)
{
    if (!source)
        return;
    g_free(source->path);
    g_ptr_array_unref(source->files);
    g_free(source);
}

bool config_source_ignores(const char *name)
{
    return name[0] == '.' || name[0] == '#' || g_str_has_suffix(name, "~");
}

static int add_file(ConfigSource *source, int dir_fd, const char *key, const char *path, GError **error)
{
    GBytes *content = yaml_read_at(dir_fd, key ? key : path, path, error);

    if (!content)
        return -1;
    ConfigFile file = { g_strdup(key), g_strdup(path), content };
    size_t total = 0;

    g_ptr_array_add(source->files, g_memdup2(&file, sizeof(file)));
    if (source->files->len > CONFIG_MAX_FILES)
        return dw_fail(error, EFBIG, "%s holds more than %d files", source->path, CONFIG_MAX_FILES);
    for (guint i = 0; i < source->files->len; i++)
        total += g_bytes_get_size(((ConfigFile *)source->files->pdata[i])->content);
    if (total > YAML_MAX_BYTES)
        return dw_fail(error, EFBIG, "%s holds more than %d MiB", source->path, YAML_MAX_BYTES >> 20);
    return 0;
}

/* The kubelet adds and removes these links only after its swap, so they may lag behind the data. */
static bool links_into_configmap(int dir_fd, const char *name)
{
    char target[sizeof(CONFIGMAP_LINK "/")] = "";

    if (readlinkat(dir_fd, name, target, sizeof(target) - 1) < 0)
        return errno == ENOENT;
    return strcmp(target, CONFIGMAP_LINK "/") == 0;
}

static int add_entry(ConfigSource *source, int dir_fd, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(source->path, name, NULL);
    struct stat st;

    if (config_source_ignores(name) || (source->is_configmap && links_into_configmap(dir_fd, name)))
        return 0;
    if (fstatat(dir_fd, name, &st, 0) < 0)
        return dw_fail_errno(error, errno, "cannot read %s", path);
    if (S_ISDIR(st.st_mode))
        return 0;
    /* Someone will pass the discovery directory by mistake, and its entries are tenants' disks. */
    if (!S_ISREG(st.st_mode))
        return dw_fail(error, EINVAL, "%s is not a regular file", path);
    return add_file(source, dir_fd, name, path, error);
}

static int add_directory(ConfigSource *source, const char *path, GError **error)
{
    g_autoptr(DIR) dir = opendir(path);

    if (!dir)
        return dw_fail_errno(error, errno, "cannot read %s", path);
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(dir);

        if (!entry)
            return errno ? dw_fail_errno(error, errno, "cannot read %s", path) : 0;
        if (add_entry(source, dirfd(dir), entry->d_name, error) < 0)
            return -1;
    }
}

static int read_directory(ConfigSource *source, GError **error)
{
    g_autofree char *link = g_build_filename(source->path, CONFIGMAP_LINK, NULL);

    for (int try = 0; try < READ_TRIES; try++) {
        g_autofree char *before = g_file_read_link(link, NULL);
        g_autoptr(GError) failure = NULL;

        g_ptr_array_set_size(source->files, 0);
        source->is_configmap = g_file_test(link, G_FILE_TEST_IS_DIR);
        if (!source->is_configmap || add_directory(source, link, &failure) == 0)
            (void)add_directory(source, source->path, &failure);
        /* A version is deleted only after the link has left it: if the link stayed, we saw all of it. */
        g_autofree char *after = g_file_read_link(link, NULL);

        if (g_strcmp0(before, after) != 0)
            continue;
        if (!failure)
            return 0;
        g_propagate_error(error, g_steal_pointer(&failure));
        return -1;
    }
    return dw_fail(error, EAGAIN, "%s keeps changing while it is read", source->path);
}

static int compare_files(const void *a, const void *b)
{
    return strcmp((*(ConfigFile *const *)a)->key, (*(ConfigFile *const *)b)->key);
}

ConfigSource *config_source_read(const char *path, GError **error)
{
    g_autoptr(ConfigSource) source = g_new0(ConfigSource, 1);

    source->path = g_strdup(path);
    source->files = g_ptr_array_new_with_free_func(config_file_free);
    source->is_directory = g_file_test(path, G_FILE_TEST_IS_DIR);
    if ((source->is_directory ? read_directory(source, error)
                              : add_file(source, AT_FDCWD, NULL, path, error)) < 0)
        return NULL;
    g_ptr_array_sort(source->files, compare_files);
    return g_steal_pointer(&source);
}

char *config_source_digest(const ConfigSource *source)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);

    for (guint i = 0; i < source->files->len; i++) {
        const ConfigFile *file = source->files->pdata[i];
        size_t size;
        const guchar *bytes = g_bytes_get_data(file->content, &size);
        g_autofree char *header = g_strdup_printf("%s/%zu/", file->key ? file->key : "", size);

        g_checksum_update(sum, (const guchar *)header, -1);
        g_checksum_update(sum, bytes, (gssize)size);
    }
    return g_strdup(g_checksum_get_string(sum));
}
