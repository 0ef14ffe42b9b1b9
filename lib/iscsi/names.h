/* Portals, iSCSI names and NAAs. No I/O. */
#pragma once

#include "lib/base/error.h"

#define NAA_SIZE 33 /* 16 or 32 hex digits in lower case, and a NUL */

/* From "nas", "nas:3261", "fd00::1" or "[fd00::1]:3261" to the one spelling that the rest of this library
 * takes: host:port in lower case, an IPv6 host shortened and in brackets. */
char *portal_parse(const char *text, GError **error);
/* The parts of such a portal; the host has no brackets. */
char *portal_host(const char *portal);
const char *portal_port(const char *portal);
/* NULL if the two make no portal. */
char *portal_join(const char *host, const char *port);

/* Safe as a file's name and as an argument. TrueNAS takes any base name, so its targets may be no IQNs. */
bool target_name_valid(const char *name);
/* Such a name that begins with iqn., eui. or naa. */
int iqn_check(const char *name, GError **error);

/* Accepts the digits alone or after "0x", "naa." or, as in a WWID, "3". */
bool naa_parse(const char *text, char ret_naa[static NAA_SIZE]);
/* The logical unit's NAA from VPD page 0x83. Of several it takes the one that Linux and udev take. */
bool naa_of_page(const uint8_t *page, size_t length, char ret_naa[static NAA_SIZE]);
