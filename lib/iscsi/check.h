/* What a target says about a LUN, asked from inside this process: no block device comes of it. Blocks. */
#pragma once

#include "lib/iscsi/chap.h"
#include "lib/iscsi/names.h"

#define LUN_ANY (-1)
#define LUN_HIGHEST 16383

typedef struct {
    int number;
    char naa[NAA_SIZE];
    uint64_t size;
    unsigned block_size;
    bool unmap;       /* a discard gives space back */
    char address[64]; /* the portal in numbers */
} LunFacts;

typedef struct {
    const char *initiator;
    const char *target; /* NULL for a discovery session */
    const Chap *chap;
    unsigned timeout_ms;
} IscsiCredentials;

/* libiscsi is loaded when first needed: with the RDMA and netlink libraries that it brings, it would cost
 * every agent a megabyte, whether or not it has a LUN. */
int libiscsi_load(GError **error);

/* With LUN_ANY, the target must have exactly one disk. Reads no data and writes none. */
int lun_check(const char *portal, const IscsiCredentials *credentials, int number, LunFacts *ret_facts,
              GError **error);

/* The names of the targets that the portal shows to this initiator. The credentials' target is ignored. */
char **portal_discover(const char *portal, const IscsiCredentials *credentials, GError **error);
