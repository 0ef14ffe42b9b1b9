#include "lib/config/source.h"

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
    g_clear_error(&file->error);
    g_free(file);
}

ConfigSource *config_source_new(void)
{
    ConfigSource *source = g_rc_box_new0(ConfigSource);

    source->files = g_ptr_array_new_with_free_func(config_file_free);
    return source;
}

ConfigSource *config_source_ref(ConfigSource *source)
{
    return g_rc_box_acquire(source);
}

static void source_clear(void *data)
{
    ConfigSource *source = data;

    g_free(source->path);
    g_ptr_array_unref(source->files);
}

void config_source_unref(ConfigSource *source)
{
    if (source)
        g_rc_box_release_full(source, source_clear);
}

static ConfigFile *append_file(ConfigSource *source, const char *key, const char *path, GBytes *content)
{
    ConfigFile *file = g_new(ConfigFile, 1);

    *file = (ConfigFile){ g_strdup(key), g_strdup(path), content };
    g_ptr_array_add(source->files, file);
    return file;
}

void config_source_put(ConfigSource *source, const char *name, GBytes *content)
{
    source->is_closed = true;
    (void)append_file(source, name, name, content);
}

GBytes *config_source_file(ConfigSource *source, const char *path, const char *shown, GError **error)
{
    ConfigFile *file = NULL;

    if (!source)
        return yaml_read_at(AT_FDCWD, path, shown, error);
    if (source->is_closed && strchr(path, '/'))
        path = strrchr(path, '/') + 1;
    for (guint i = 0; !file && i < source->files->len; i++)
        if (strcmp(((ConfigFile *)source->files->pdata[i])->path, path) == 0)
            file = source->files->pdata[i];
    /* Whoever may write the config must not get this machine's files sent to a server of their choice. */
    /* guard: config-closed-source */
    if (!file && source->is_closed) {
        dw_fail(error, ENOENT, "%s is not in %s", shown, source->path);
        return NULL;
    }
    if (!file) {
        file = append_file(source, NULL, path, NULL);
        file->content = yaml_read_at(AT_FDCWD, path, shown, &file->error);
    }
    if (file->content)
        return g_bytes_ref(file->content);
    g_propagate_error(error, g_error_copy(file->error));
    return NULL;
}

/* A pipe gives its content only once. */
static void keep_if_pipe(ConfigSource *source, const ConfigFile *file)
{
    struct stat st;

    if (file->content && stat(file->path, &st) == 0 && !S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode))
        (void)append_file(source, NULL, file->path, g_bytes_ref(file->content));
}

ConfigSource *config_source_pipes(const ConfigSource *source)
{
    ConfigSource *pipes = config_source_new();

    for (guint i = 0; i < source->files->len; i++)
        keep_if_pipe(pipes, source->files->pdata[i]);
    return pipes;
}

ConfigSource *config_source_reread(const ConfigSource *source)
{
    ConfigSource *again = config_source_new();

    for (guint i = 0; i < source->files->len; i++) {
        const ConfigFile *file = source->files->pdata[i];

        keep_if_pipe(again, file);
        g_bytes_unref(config_source_file(again, file->path, file->path, NULL));
    }
    return again;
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
    size_t total = 0;

    (void)append_file(source, key, path, content);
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
    g_autoptr(ConfigSource) source = config_source_new();

    source->path = g_strdup(path);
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
        size_t size = 0;
        const guchar *bytes = file->content ? g_bytes_get_data(file->content, &size) : NULL;
        g_autofree char *header =
            g_strdup_printf("%s/%zu/%d/", file->key ?: "", size, file->error ? file->error->code : 0);

        g_checksum_update(sum, (const guchar *)header, -1);
        g_checksum_update(sum, bytes, (gssize)size);
    }
    return g_strdup(g_checksum_get_string(sum));
}
