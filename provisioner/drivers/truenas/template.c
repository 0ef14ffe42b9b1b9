#include "provisioner/drivers/truenas/template.h"

#include "lib/base/text.h"

#include <string.h>

/* 1: the third brace, 2: name or zfs.datasetName, 3 and 4: a parameter's key, bare or in brackets. */
#define EXPRESSION                                                                                           \
    "\\{\\{(\\{)?\\s*(?:(name|zfs\\.datasetName)|parameters\\.(?:([A-Za-z_][-A-Za-z0-9_]*)|\\[([^]\\\\]+)"   \
    "\\]))"                                                                                                  \
    "\\s*\\}\\}(?(1)\\})(?!\\})"

typedef struct {
    const char *text; /* the literal text before the value */
    size_t length;
    char *variable, *parameter; /* one of them, or none at the end */
    bool raw;
} Piece;

static void piece_clear(Piece *piece)
{
    g_free(piece->variable);
    g_free(piece->parameter);
    *piece = (Piece){ 0 };
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Piece, piece_clear)

static char *fetch(const GMatchInfo *match, int group)
{
    g_autofree char *text = g_match_info_fetch(match, group);

    return text && *text ? g_steal_pointer(&text) : NULL;
}

/* Moves *at past the next piece. At the end, and at an expression that we lack, it returns false. */
static bool next_piece(const char **at, Piece *piece)
{
    const char *open = strstr(*at, "{{") ?: *at + strlen(*at);

    piece_clear(piece);
    *piece = (Piece){ *at, (size_t)(open - *at) };
    *at = open;
    if (!*open || (piece->length > 0 && open[-1] == '\\'))
        return false;
    g_autoptr(GRegex) expression = g_regex_new(EXPRESSION, G_REGEX_RAW | G_REGEX_ANCHORED, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    int end;

    if (!g_regex_match(expression, open, 0, &match) || !g_match_info_fetch_pos(match, 0, NULL, &end))
        return false;
    piece->raw = open[2] == '{';
    piece->variable = fetch(match, 2);
    piece->parameter = fetch(match, 3) ?: fetch(match, 4);
    *at += end;
    return true;
}

char *template_fault(const char *text, bool has_dataset)
{
    g_auto(Piece) piece = { 0 };
    const char *at = text;

    if (strlen(text) > MAX_TEMPLATE)
        return g_strdup_printf("is longer than %d bytes", MAX_TEMPLATE);
    while (next_piece(&at, &piece))
        if (!has_dataset && text_equal(piece.variable, "zfs.datasetName"))
            return g_strdup("cannot use zfs.datasetName, which only iscsi.extentCommentTemplate has");
    if (!*at)
        return NULL;
    return g_strdup_printf(
        "has an expression at character %td that is not supported: of Handlebars, only "
        "{{ name }}, {{ parameters.KEY }} and {{ parameters.[KEY] }}%s are, without helpers",
        at - text + 1, has_dataset ? " and {{ zfs.datasetName }}" : "");
}

static void append_escaped(GString *out, const char *value)
{
    static const char special[] = "&<>\"'`=";
    static const char *const entities[] = { "&amp;", "&lt;", "&gt;", "&quot;", "&#x27;", "&#x60;", "&#x3D;" };

    for (; *value; value++) {
        const char *found = strchr(special, *value);

        if (found)
            g_string_append(out, entities[found - special]);
        else
            g_string_append_c(out, *value);
    }
}

char *template_render(const char *text, const TemplateValues *values, char **ret_missing)
{
    GString *out = g_string_new(NULL);
    g_auto(Piece) piece = { 0 };

    while (next_piece(&text, &piece)) {
        const char *value = piece.parameter ? json_text(values->parameters, piece.parameter)
                            : text_equal(piece.variable, "name") ? values->name
                                                                 : values->dataset;

        g_string_append_len(out, piece.text, (gssize)piece.length);
        if (!value || !*value) {
            if (ret_missing && !*ret_missing)
                *ret_missing = g_steal_pointer(&piece.parameter);
        } else if (piece.raw)
            g_string_append(out, value);
        else
            append_escaped(out, value);
    }
    g_string_append_len(out, piece.text, (gssize)piece.length);
    return g_string_free(out, FALSE);
}

bool template_has_parameter(const char *text, const char *key)
{
    g_auto(Piece) piece = { 0 };

    while (text && next_piece(&text, &piece))
        if (text_equal(piece.parameter, key))
            return true;
    return false;
}

/* The variants of the npm package crc: CRC-8/SMBUS, CRC-16/ARC and the CRC-32 of zlib. */

static uint32_t crc8(const char *text)
{
    uint8_t crc = 0;

    for (; *text; text++) {
        crc ^= (uint8_t)*text;
        for (int bit = 0; bit < 8; bit++)
            crc = (uint8_t)(crc << 1 ^ (crc & 0x80 ? 0x07 : 0));
    }
    return crc;
}

static uint32_t crc_reflected(const char *text, uint32_t polynomial, uint32_t mask)
{
    uint32_t crc = mask;

    for (; *text; text++) {
        crc ^= (uint8_t)*text;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? polynomial : 0);
    }
    return crc ^ mask;
}

char *id_hash(IdHash strategy, const char *text)
{
    switch (strategy) {
    case ID_HASH_MD5:
        return g_compute_checksum_for_string(G_CHECKSUM_MD5, text, -1);
    case ID_HASH_CRC8:
        return g_strdup_printf("%u", crc8(text));
    case ID_HASH_CRC16:
        return g_strdup_printf("%u", crc_reflected(text, 0xa001, 0));
    case ID_HASH_CRC32:
        return g_strdup_printf("%u", crc_reflected(text, 0xedb88320, UINT32_MAX));
    default:
        return g_strdup(text);
    }
}
