/* What a target says about a LUN, asked from inside this process: no block device comes of it. Blocks. */
#pragma once

#include "lib/iscsi/names.h"
#include "lib/iscsi/wire.h"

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

/* With LUN_ANY, the target must have exactly one disk. Reads no data and writes none. */
int lun_check(const char *portal, const Credentials *credentials, int number, LunFacts *ret_facts,
              GError **error);

/* The names of the targets that the portal shows to this initiator. The credentials' target is ignored. */
char **portal_discover(const char *portal, const Credentials *credentials, GError **error);
