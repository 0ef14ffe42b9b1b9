/* The configuration's lunLists, and what they ask of one node. No I/O. */
#pragma once

#include "lib/iscsi/chap.h"
#include "lib/iscsi/names.h"
#include "provisioner/local/settings.h"

#define LUN_ENTRY_PREFIX "lun-"
#define LUN_NODE_VARIABLE "$(NODE_NAME)"

typedef struct {
    char *name; /* this and the target may hold LUN_NODE_VARIABLE */
    char *class;
    uint64_t size;      /* 0 is not set */
    char *target;       /* NULL on TrueNAS */
    int number;         /* or LUN_ANY */
    char naa[NAA_SIZE]; /* empty is not set */
} LunSpec;

typedef struct {
    char **nodes;        /* globs; NULL for every node */
    json_object *labels; /* all of which the node must have; may be NULL; main loop only */
    char *class;         /* for LUNs that name none */
    char *backend;       /* the path of a TrueNAS config, or NULL */
    char **portals;      /* NULL for the backend's */
    ChapAccount chap;
    ChapAccount mutual;
    unsigned recovery_s;
    GPtrArray *luns; /* LunSpec */
} LunList;

/* Each appends an empty one, which its holder owns. */
LunList *lun_list_add(Settings *settings);
LunSpec *lun_spec_add(LunList *list);

bool lun_lists_use_labels(const Settings *settings);

char *lun_expand(const char *text, const char *node);
/* Whether an expanded name can be part of an entry's name and of a file's. */
int lun_name_check(const char *name, GError **error);

/* One LUN that a node is to have. The first three members are borrowed from the settings. */
typedef struct {
    const LunList *list;
    const LunSpec *spec;
    const VolumeClass *class;
    char *name;
    char *entry;
    char *target;
    char *flaw;  /* why it cannot be had as written, or NULL */
    bool unsure; /* it depends on labels that are not known */
} DesiredLun;

/* An array of DesiredLun with distinct names. `labels` is NULL while they are not known. */
GPtrArray *desired_luns_for_node(const Settings *settings, const char *node, json_object *labels);
