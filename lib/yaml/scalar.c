#include "lib/yaml/scalar.h"

#include <math.h>
#include <string.h>

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

bool yaml_scalar_flag(const char *text, bool *ret_flag)
{
    if (g_strv_contains(WORDS("true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON"), text))
        *ret_flag = true;
    else if (g_strv_contains(
                 WORDS("false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF"), text))
        *ret_flag = false;
    else
        return false;
    return true;
}

/* The text without the underscores that group digits, or NULL if it does not begin like a number. */
static char *bare_number(const char *text)
{
    if (!*text || !strchr("+-.0123456789", *text))
        return NULL;
    char *bare = g_malloc0(strlen(text) + 1);

    for (char *out = bare; *text; text++)
        if (*text != '_')
            *out++ = *text;
    return bare;
}

bool yaml_scalar_integer(const char *text, int64_t *ret_integer)
{
    g_autofree char *bare = bare_number(text);
    guint64 magnitude;
    unsigned base = 10;

    if (!bare)
        return false;
    bool negative = *bare == '-';
    const char *digits = bare + (negative || *bare == '+');

    if (digits[0] == '0' && digits[1]) {
        char prefix = g_ascii_tolower(digits[1]);

        base = prefix == 'x' ? 16 : prefix == 'b' ? 2 : 8;
        digits += base != 8 || prefix == 'o' ? 2 : 1;
    }
    if (!g_ascii_string_to_unsigned(digits, base, 0, (guint64)G_MAXINT64 + negative, &magnitude, NULL))
        return false;
    *ret_integer = (int64_t)(negative ? 0 - magnitude : magnitude);
    return true;
}

/* Infinity and NaN stay text, since JSON has neither. */
bool yaml_scalar_real(const char *text, double *ret_real)
{
    g_autofree char *bare = bare_number(text);
    char *end;

    if (!bare || bare[strspn(bare, "+-.0123456789eE")])
        return false;
    double real = g_ascii_strtod(bare, &end);

    if (*end || !isfinite(real))
        return false;
    *ret_real = real;
    return true;
}

YamlType yaml_scalar_type(const char *text)
{
    bool flag;
    int64_t integer;
    double real;

    if (g_strv_contains(WORDS("", "~", "null", "Null", "NULL"), text))
        return YAML_NULL;
    if (yaml_scalar_flag(text, &flag))
        return YAML_FLAG;
    if (yaml_scalar_integer(text, &integer))
        return YAML_INTEGER;
    return yaml_scalar_real(text, &real) ? YAML_REAL : YAML_TEXT;
}
