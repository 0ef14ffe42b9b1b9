/* Everything that can be learnt about one entry of a discovery directory, without writing to it. */
#pragma once

#include "lib/block/health.h"
#include "lib/block/host.h"
#include "lib/block/identity.h"
#include "lib/block/stack.h"
#include "lib/block/stamp.h"
#include "lib/block/traits.h"

typedef enum {
    PROBE_ABSENT,      /* no such entry */
    PROBE_DANGLING,    /* a link or node with no device behind it, or one of size 0 */
    PROBE_UNMOUNTED,   /* a directory that is not a mount point, or a link to any directory */
    PROBE_UNSUPPORTED, /* anything else that cannot be a volume */
    PROBE_FAILED,      /* could not look */
    PROBE_DEVICE,
    PROBE_DIRECTORY,
} ProbeKind;

/* With none of these, a probe neither claims the device nor reads its content: it is safe on a volume that
 * a pod is using, and wakes no sleeping disk. */
typedef enum {
    PROBE_USE = 1 << 0,     /* takes the exclusive claim for a moment */
    PROBE_CONTENT = 1 << 1, /* signature and fingerprint; skipped if PROBE_USE finds a holder */
    PROBE_HEALTH = 1 << 2,  /* also asks the drive itself; the kernel's view is always filled in */
    PROBE_TREE = 1 << 3,    /* identifies a directory that is no mount point */
} ProbeFlags;

typedef struct {
    ProbeKind kind;
    char *problem; /* a sentence, for the kinds before PROBE_DEVICE */
    Stamp stamp;

    Identity *identity;
    char *device; /* "/dev/sdb", or the source of the mount */
    dev_t devno;
    uint64_t size;
    char *model; /* may be NULL */
    Health health;
    bool lun; /* a device on iSCSI, Fibre Channel or another fabric, which other hosts may reach too */
    DiskTraits traits; /* for a device */

    Identity *tree; /* PROBE_TREE, for PROBE_UNMOUNTED; may be NULL */

    char *holder;   /* PROBE_USE: a sentence that says who uses it, or NULL */
    Stack *stack;   /* with a holder: what lies on the device; NULL if that cannot be read */
    char *counters; /* PROBE_USE, for a device: for content_was_written() */

    char *signature;   /* PROBE_CONTENT: as in a Content; for a directory with files, "files" */
    char *found;       /* PROBE_CONTENT: a sentence that says why it is not blank, or NULL */
    char *fingerprint; /* PROBE_CONTENT: for content_compare(); a stored format */
    json_object *root; /* PROBE_CONTENT, for a directory: as root_describe() */
} Probe;

/* Never returns NULL. May block for as long as the disk does. */
Probe *probe_entry(Host *host, const char *path, ProbeFlags flags);
void probe_free(Probe *probe);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Probe, probe_free)
