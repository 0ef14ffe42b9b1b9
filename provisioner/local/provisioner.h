/* Turns the entries of the discovery directories into PVs, and wipes them between tenants.
 * orders.h takes an admin's orders, and pass.h says whether it is ready. */
#pragma once

#include "lib/kube/client.h"
#include "provisioner/local/orders.h"

typedef struct {
    const Volume *volume;
    VolumeMode mode; /* of what was wiped: a device is Block whatever its PV says */
    bool job;
    const char *method;
    double seconds;
    uint64_t bytes;
    bool failed;
} WipeOutcome;

/* The strings and the client are borrowed. Any handler may be NULL. */
typedef struct {
    KubeClient *client; /* NULL outside a cluster: then it only keeps the inventory */
    bool read_only;     /* for a look at the node while no agent runs */
    const char *node_name;
    const char *state_dir;
    char *const *state_dirs; /* for a look with no configuration: where records may be; or NULL */
    const char *job_namespace;
    const char *job_image;

    /* This state directory is ours, or ours again. After a failure each scan calls it anew. */
    int (*locked)(const char *dir, void *data, GError **error);
    void (*published)(const Volume *volume, double seconds, void *data);
    void (*wiped)(const WipeOutcome *outcome, void *data);
    /* A sentence if the device belongs to another part of the agent, else NULL. */
    char *(*reserved)(const Volume *volume, void *data);
    void (*settled)(void *data); /* after each pass that leaves nothing to look at */
    void *data;
} ProvisionerOptions;

/* Fails with EBUSY if another agent runs. */
Provisioner *provisioner_new(const ProvisionerOptions *options, Settings *settings, GError **error);
void provisioner_configure(Provisioner *provisioner, Settings *settings);

/* Reasons to look again: at everything, at one entry (or all, if `name` is NULL), at a device, at mounts. */
void provisioner_scan(Provisioner *provisioner);
void provisioner_entry_changed(Provisioner *provisioner, const char *directory, const char *name);
void provisioner_device_changed(Provisioner *provisioner, dev_t devno);
void provisioner_mounts_changed(Provisioner *provisioner);

/* Cancels the wipes in this process and starts nothing more. Run the loop until provisioner_is_idle(), then
 * free the provisioner and, before the loop runs again, the client. */
void provisioner_stop(Provisioner *provisioner);
bool provisioner_is_idle(const Provisioner *provisioner);
void provisioner_free(Provisioner *provisioner);
/* All three, for one that only looks. It is not freed while the probe of a disk that hangs refers to it. */
void provisioner_close(Provisioner *provisioner);

/* A new array of the listed volumes, in order of path; they are borrowed until the loop runs again. */
GPtrArray *provisioner_volumes(const Provisioner *provisioner);
/* A new array with the Identity of every entry, PV and dirty record; NULL until all have been seen. */
GPtrArray *provisioner_identities(const Provisioner *provisioner);
/* The same without the entries that have neither: the volumes to which a tenant may have written. */
GPtrArray *provisioner_tenanted(const Provisioner *provisioner);
