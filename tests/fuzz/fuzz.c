#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char *scratch;

static int remove_entry(const char *path, const struct stat *st G_GNUC_UNUSED, int type G_GNUC_UNUSED,
                        struct FTW *place G_GNUC_UNUSED)
{
    return remove(path);
}

static void remove_scratch(void)
{
    (void)nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void fuzz_start(void)
{
    /* GLib only warns when an error is set twice. */
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING);
    log_configure(LOG_LEVEL_ERROR, false);
    scratch = g_dir_make_tmp("dw-fuzz-XXXXXX", NULL);
    require(scratch && chdir(scratch) == 0 && atexit(remove_scratch) == 0);
}

bool fuzz_run(const void *input, size_t length)
{
    g_autofree char *copy = g_malloc0(length + 1);
    char *end = memchr(memcpy(copy, input, length), '\n', length);

    if (!end)
        return false;
    *end++ = '\0';
    for (const FuzzPart *part = fuzz_parts; part->name; part++)
        if (g_str_equal(copy, part->name))
            return part->run(end, length - (size_t)(end - copy));
    return false;
}

void fuzz_fail(const char *place, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_printerr("%s: %s\n", place, g_strdup_vprintf(format, arguments));
    va_end(arguments);
    abort();
}

void fuzz_require_text(const char *place, const char *a, const char *b)
{
    if (!text_equal(a, b))
        fuzz_fail(place, "these differ:\n%s\n%s", a ?: "(null)", b ?: "(null)");
}

void *fuzz_exact(const void *bytes, size_t length)
{
    return length ? g_memdup2(bytes, length) : g_malloc(1);
}

size_t fuzz_piece(unsigned *state, size_t left)
{
    if (*state < 2)
        return *state == 0 ? left : MIN(left, 1);
    *state = (*state * 1103515245 + 12345) | 2;
    return MIN(left, 1 + (*state >> 16) % 61);
}

char **fuzz_lines(const char *text, unsigned count)
{
    char **lines = g_strsplit(text, "\n", (int)count);
    unsigned found = g_strv_length(lines);

    lines = g_renew(char *, lines, count + 1);
    while (found < count)
        lines[found++] = g_strdup("");
    lines[count] = NULL;
    return lines;
}

void fuzz_write(const char *path, const void *bytes, size_t length)
{
    g_autofree char *parent = g_path_get_dirname(path);

    require(g_mkdir_with_parents(parent, 0700) == 0);
    /* Truncating to nothing would make ext4 write the file out. */
    dw_autoclose int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    require(fd >= 0 && write(fd, bytes, length) == (ssize_t)length && ftruncate(fd, (off_t)length) == 0);
}
