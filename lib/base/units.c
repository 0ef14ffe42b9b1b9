#include "lib/base/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *suffix;
    long double factor;
} Unit;

static const Unit time_units[] = {
    { "ns", 1e-3L }, { "us", 1 },   { "\u00b5s", 1 }, { "\u03bcs", 1 },
    { "ms", 1e3L },  { "s", 1e6L }, { "m", 6e7L },    { "h", 36e8L },
};

static const Unit size_units[] = {
    { "", 1 },         { "k", 1e3L },     { "K", 1e3L },     { "M", 1e6L },     { "G", 1e9L },
    { "T", 1e12L },    { "P", 1e15L },    { "E", 1e18L },    { "Ki", 0x1p10L }, { "Mi", 0x1p20L },
    { "Gi", 0x1p30L }, { "Ti", 0x1p40L }, { "Pi", 0x1p50L }, { "Ei", 0x1p60L },
};

/* By itself, GLib lets a vertical tab pass, and a sign after that. */
bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *ret_number)
{
    return g_ascii_isdigit(*text) && g_ascii_string_to_unsigned(text, 10, least, most, ret_number, NULL);
}

/* Reads digits with an optional fraction, and no sign, exponent or "inf". */
static bool take_decimal(const char **text, long double *ret_value)
{
    g_autofree char *digits = g_strndup(*text, strspn(*text, "0123456789."));
    char *end;

    *ret_value = strtold(digits, &end);
    *text += end - digits;
    return end != digits && *end == '\0';
}

static long double factor_of(const Unit *units, size_t count, const char *suffix, size_t length)
{
    for (size_t i = 0; i < count; i++)
        if (strlen(units[i].suffix) == length && strncmp(units[i].suffix, suffix, length) == 0)
            return units[i].factor;
    return 0;
}

int parse_duration(const char *text, uint64_t *ret_usec, GError **error)
{
    long double total = 0;
    const char *p = text + (*text == '+');

    if (strcmp(p, "0") == 0) {
        *ret_usec = 0;
        return 0;
    }
    do {
        long double value;
        bool valid = take_decimal(&p, &value);
        size_t length = strcspn(p, "0123456789.");
        long double factor = factor_of(time_units, G_N_ELEMENTS(time_units), p, length);

        if (!valid || factor == 0)
            return dw_fail(error, EINVAL, "\"%s\" is not a duration such as 90s, 5m or 1h30m", text);
        total += value * factor;
        p += length;
    } while (*p);
    if (total * 1000 > G_MAXINT64)
        return dw_fail(error, ERANGE, "the duration \"%s\" is too long", text);
    *ret_usec = (uint64_t)roundl(total);
    return 0;
}

int parse_quantity(const char *text, uint64_t *ret_bytes, GError **error)
{
    const char *p = text;
    long double value;
    guint64 exponent;
    bool valid = take_decimal(&p, &value);
    long double factor = factor_of(size_units, G_N_ELEMENTS(size_units), p, strlen(p));

    if (g_ascii_tolower(*p) == 'e' && parse_number(p + 1, 0, 18, &exponent))
        factor = powl(10, exponent);
    if (!valid || factor == 0)
        return dw_fail(error, EINVAL, "\"%s\" is not a size such as 4096, 500Mi or 2T", text);
    /* 0.1 has no exact binary form: without the allowance 0.1k could come out as 101. */
    value = ceill(value * factor - 1e-4L);
    if (value > G_MAXINT64)
        return dw_fail(error, ERANGE, "the size \"%s\" is too large", text);
    *ret_bytes = (uint64_t)value;
    return 0;
}

char *format_quantity(uint64_t bytes)
{
    static const char *const suffixes[] = { "", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei" };
    size_t i = 0;

    for (; bytes > 0 && bytes % 1024 == 0; i++)
        bytes /= 1024;
    return g_strdup_printf("%" PRIu64 "%s", bytes, suffixes[i]);
}
