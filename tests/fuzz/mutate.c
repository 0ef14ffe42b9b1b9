#include "tests/fuzz/seeds.h"

typedef struct {
    size_t from, length;
} Span;

static const char *const odd_values[] = {
    "null",
    "true",
    "false",
    "0",
    "1",
    "-1",
    "0.5",
    "1e999",
    "255",
    "65536",
    "2147483648",
    "4294967296",
    "9223372036854775807",
    "9223372036854775808",
    "18446744073709551615",
    "-9223372036854775808",
    "\"\"",
    "\" \"",
    "\"0\"",
    "\"-1\"",
    "\"/\"",
    "\"..\"",
    "\"%s%n\"",
    "\"a\\u0000b\"",
    "\"a\\nb\"",
    "\"\\u00e9\"",
    "\"\xff\"",
    "\"18446744073709551616\"",
    "[]",
    "{}",
    "[null]",
    "[{}]",
    "[[]]",
    "[\"\"]",
    "{\"\":null}",
};

static size_t below(GRand *random, size_t limit)
{
    return limit ? g_rand_int(random) % limit : 0;
}

static bool ends_word(char c)
{
    return strchr(" \n\f,:\"[]{}", c) != NULL;
}

/* The string, word or bracketed group that starts here. */
static size_t value_length(const char *text, size_t length)
{
    unsigned depth = 0;
    size_t at = 0;

    while (at < length && !ends_word(text[at]))
        at++;
    if (at > 0)
        return at;
    for (bool quoted = false; at < length && (at == 0 || quoted || depth > 0); at++) {
        if (text[at] == '"')
            quoted = !quoted;
        else if (quoted)
            at += text[at] == '\\';
        else if (text[at] == '[' || text[at] == '{')
            depth++;
        else if ((text[at] == ']' || text[at] == '}') && depth > 0)
            depth--;
    }
    return MIN(at, length);
}

/* Every value and key is as likely as any other. */
static Span pick_value(const GString *input, size_t start, GRand *random)
{
    size_t chosen = start, count = 0;

    for (size_t at = start; at < input->len;) {
        char c = input->str[at];
        bool opens = c == '[' || c == '{';
        bool starts = opens || c == '"' || !ends_word(c);

        if (starts && below(random, ++count) == 0)
            chosen = at;
        at += starts && !opens ? value_length(input->str + at, input->len - at) : 1;
    }
    return (Span){ chosen, value_length(input->str + chosen, input->len - chosen) };
}

static void replace(GString *input, Span span, const char *bytes, size_t length)
{
    g_autofree char *copy = fuzz_exact(bytes, length);

    g_string_erase(input, (gssize)span.from, (gssize)span.length);
    g_string_insert_len(input, (gssize)span.from, copy, (gssize)length);
}

void seed_mutate(GString *input, GRand *random)
{
    size_t start = MIN(strcspn(input->str, "\n") + 1, input->len);
    Span value = pick_value(input, start, random);
    size_t at = value.from + below(random, value.length), left = input->len - at;
    const char *odd = odd_values[below(random, G_N_ELEMENTS(odd_values))];
    char byte = (char)g_rand_int(random);

    switch (below(random, 10)) {
    case 0:
    case 1: {
        Span other = pick_value(input, start, random);

        replace(input, value, input->str + other.from, other.length);
        break;
    }
    case 2:
        g_string_insert_c(input, (gssize)(value.from + value.length), ',');
        replace(input, (Span){ value.from + value.length + 1, 0 }, input->str + value.from, value.length);
        break;
    case 3:
        replace(input, (Span){ at, MIN(left, 1) }, &byte, 1);
        break;
    case 4:
        replace(input, (Span){ at, below(random, MIN(left, 16) + 1) }, "", 0);
        break;
    case 5:
        replace(input, (Span){ at, 0 }, input->str + at, below(random, MIN(left, 64) + 1));
        break;
    default:
        replace(input, value, odd, strlen(odd));
    }
}
