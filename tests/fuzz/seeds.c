#include "tests/fuzz/seeds.h"

#define MARK_LENGTH 4

static char *read_source(const char *name)
{
    g_autofree char *path = g_build_filename(g_getenv("srcdir") ?: ".", name, NULL);
    g_autoptr(GError) error = NULL;
    char *text = NULL;

    if (!g_file_get_contents(path, &text, NULL, &error))
        fuzz_fail(G_STRLOC, "%s", error->message);
    return text;
}

static void seed_free(void *data)
{
    Seed *seed = data;

    g_string_free(seed->input, TRUE);
    g_free(seed->place);
    g_free(seed);
}

/* Returns whether a line end follows. */
static bool add_line(Seed *seed, const char *line)
{
    if (g_str_has_prefix(line, "<<< ")) {
        g_autofree char *text = read_source(line + MARK_LENGTH);

        g_string_append(seed->input, text);
        return false;
    }
    bool joined = g_str_has_suffix(line, "%");
    g_autoptr(GBytes) bytes = g_uri_unescape_bytes(line, (gssize)strlen(line) - joined, NULL, NULL);

    if (!bytes)
        fuzz_fail(seed->place, "the seed has a bad %%-escape");
    g_string_append_len(seed->input, g_bytes_get_data(bytes, NULL), (gssize)g_bytes_get_size(bytes));
    return !joined;
}

GPtrArray *seeds_load(void)
{
    g_autofree char *name = g_strdup_printf("tests/fuzz/seeds/%s.txt", fuzz_target);
    g_autofree char *text = read_source(name);
    g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", -1);
    GPtrArray *seeds = g_ptr_array_new_with_free_func(seed_free);
    Seed *seed = NULL;
    bool line_ended = false;

    for (unsigned i = 0; lines[i]; i++) {
        if (g_str_has_prefix(lines[i], "+++ ") || g_str_has_prefix(lines[i], "--- ")) {
            const char *part = lines[i] + MARK_LENGTH;

            seed = g_new(Seed, 1);
            *seed = (Seed){ g_string_new_len(part, (gssize)strcspn(part, ":")), lines[i][0] == '+',
                            g_strdup_printf("%s:%u", name, i + 1) };
            g_ptr_array_add(seeds, seed);
            line_ended = true;
        } else if (seed) {
            g_string_append(seed->input, line_ended ? "\n" : "");
            line_ended = add_line(seed, lines[i]);
        }
    }
    return seeds;
}

char *seed_format(const GString *input)
{
    GString *text = g_string_new("--- ");

    for (size_t i = 0; i < input->len; i++) {
        unsigned char byte = input->str[i];

        if (byte == '\n' || (g_ascii_isprint(byte) && byte != '%'))
            g_string_append_c(text, (char)byte);
        else
            g_string_append_printf(text, "%%%02X", byte);
    }
    return g_string_free(text, FALSE);
}
