#include "lib/iscsi/names.h"

#include "lib/base/units.h"

#include <arpa/inet.h>
#include <string.h>

#define DEFAULT_PORT "3260"
#define LONGEST_HOST 240 /* libiscsi keeps a portal in 255 bytes */
#define LONGEST_IQN 223
#define LETTERS_AND_DIGITS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS

/* Page 0x83 and each of its designators begin with four bytes that end in the length of the rest. */
#define HEADER 4
#define CODE_SET_BINARY 1
#define UNIT_NAA 0x03 /* association "logical unit", type NAA */

char *portal_join(const char *host, const char *port)
{
    struct in6_addr address;
    char shortened[INET6_ADDRSTRLEN];
    guint64 number;

    if (!host || !port || !parse_number(port, 1, G_MAXUINT16, &number))
        return NULL;
    if (inet_pton(AF_INET6, host, &address) == 1 &&
        inet_ntop(AF_INET6, &address, shortened, sizeof(shortened)))
        return g_strdup_printf("[%s]:%u", shortened, (unsigned)number);
    if (!g_ascii_isalnum(host[0]) || strlen(host) > LONGEST_HOST ||
        host[strspn(host, LETTERS_AND_DIGITS "-._")])
        return NULL;
    g_autofree char *lower = g_ascii_strdown(host, -1);

    return g_strdup_printf("%s:%u", lower, (unsigned)number);
}

char *portal_parse(const char *text, GError **error)
{
    g_autofree char *copy = g_strstrip(g_strdup(text));
    char *host = copy, *colon = strchr(copy, ':'), *bracket = strchr(copy, ']');
    const char *port = DEFAULT_PORT;

    if (*host == '[' && bracket && colon && colon < bracket && (!bracket[1] || bracket[1] == ':')) {
        port = bracket[1] ? bracket + 2 : port;
        *bracket = '\0';
        host++;
    } else if (colon && colon == strrchr(copy, ':')) {
        port = colon + 1;
        *colon = '\0';
    }
    char *portal = portal_join(host, port);

    if (!portal)
        dw_fail(error, EINVAL, "\"%s\" is not a portal: write HOST, HOST:PORT or [IPV6]:PORT", text);
    return portal;
}

const char *portal_port(const char *portal)
{
    return strrchr(portal, ':') + 1;
}

char *portal_host(const char *portal)
{
    size_t length = portal_port(portal) - 1 - portal;

    return *portal == '[' ? g_strndup(portal + 1, length - 2) : g_strndup(portal, length);
}

bool target_name_valid(const char *name)
{
    return g_ascii_isalnum(*name) && strlen(name) <= LONGEST_IQN &&
           !name[strspn(name, LETTERS_AND_DIGITS "-._:")];
}

int iqn_check(const char *name, GError **error)
{
    bool typed = g_ascii_strncasecmp(name, "iqn.", 4) == 0 || g_ascii_strncasecmp(name, "eui.", 4) == 0 ||
                 g_ascii_strncasecmp(name, "naa.", 4) == 0;

    if (typed && name[4] && target_name_valid(name))
        return 0;
    return dw_fail(error, EINVAL,
                   "\"%s\" is not an iSCSI name: iqn., eui. or naa., then letters, digits, '-', '.', '_' and "
                   "':', up to %d in all",
                   name, LONGEST_IQN);
}

bool naa_parse(const char *text, char ret_naa[static NAA_SIZE])
{
    if (g_ascii_strncasecmp(text, "naa.", 4) == 0)
        text += 4;
    else if (g_ascii_strncasecmp(text, "0x", 2) == 0)
        text += 2;
    else if (text[0] == '3' && strlen(text) % 2 == 1)
        text++;
    size_t length = strlen(text);

    if ((length != 16 && length != 32) || text[strspn(text, G_CSET_DIGITS "abcdefABCDEF")])
        return false;
    for (size_t i = 0; i <= length; i++)
        ret_naa[i] = g_ascii_tolower(text[i]);
    return true;
}

/* By the first digit: registered extended, registered, IEEE extended, local. 0 for what is none of them. */
static unsigned naa_rank(const uint8_t *naa, size_t length)
{
    static const unsigned ranks[16] = { [6] = 4, [5] = 3, [2] = 2, [3] = 1 };

    return length >= 8 && length == (naa[0] >> 4 == 6 ? 16 : 8) ? ranks[naa[0] >> 4] : 0;
}

bool naa_of_page(const uint8_t *page, size_t length, char ret_naa[static NAA_SIZE])
{
    size_t end = length < HEADER ? 0 : MIN(length, HEADER + ((size_t)page[2] << 8 | page[3]));
    unsigned best = 0;

    for (size_t at = HEADER; at + HEADER <= end && at + HEADER + page[at + 3] <= end;
         at += HEADER + page[at + 3]) {
        const uint8_t *naa = page + at + HEADER;
        size_t size = page[at + 3];

        if ((page[at] & 0x0f) != CODE_SET_BINARY || (page[at + 1] & 0x3f) != UNIT_NAA ||
            naa_rank(naa, size) <= best)
            continue;
        best = naa_rank(naa, size);
        for (size_t i = 0; i < size; i++)
            (void)g_snprintf(ret_naa + 2 * i, 3, "%02x", naa[i]);
    }
    return best > 0;
}
