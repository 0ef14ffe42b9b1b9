/* PVs as the sig-storage local provisioner makes them, plus our label and annotation. */
#pragma once

#include "provisioner/local/pv.h"

typedef struct {
    char *policy;
    json_object *mount_options; /* may be NULL */
} StorageClass;

typedef struct {
    const char *name;
    const char *path;
    uint64_t size;
    const Identity *identity;
    const char *nonce;
    const char *policy;
    const Claim *claim; /* who it is reserved for, or NULL */
    const Node *node;
    const Settings *settings;
    const VolumeClass *class;
    const StorageClass *storage_class;
    json_object *root; /* of a directory, or NULL */
    bool blank;
} PvOffer;

char *pv_name(const char *entry, const char *node, const char *class);
/* The same on every node, so that the API server refuses a second PV for the LUN. */
char *pv_lun_name(const Identity *identity);
uint64_t pv_capacity(uint64_t size);
char *pv_provisioner_name(const Node *node, const Settings *settings);
json_object *pv_build(const PvOffer *offer);
