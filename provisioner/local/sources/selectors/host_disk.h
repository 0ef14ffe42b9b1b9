/* What can be known about the host's whole disks without opening them: from sysfs, /dev/disk and, where there
 * is one, udev's database. */
#pragma once

#include "lib/block/identity.h"

#include <sys/types.h>

typedef enum {
    UDEV_ABSENT,  /* there is no udev database to read */
    UDEV_PENDING, /* there is one, and the disk is not in it yet */
    UDEV_DONE,
} UdevState;

/* Text that the disk does not have is NULL, never empty. */
typedef struct {
    char *node; /* "/dev/sdb" */
    dev_t devno;
    bool has_node;     /* the node exists here and is this device */
    uint64_t sequence; /* the kernel's count of attachments, or 0 */
    uint64_t written;  /* sectors written or discarded since it was attached */
    uint64_t size;

    char *model;
    bool model_cut; /* only the start of the model is known */
    char *vendor;
    char *serial;
    char *wwid;
    unsigned nsid;         /* NVMe only */
    const char *transport; /* static; as lsblk names it */
    char *fabric;          /* NVMe only: the controller's transport, unless that is PCIe */
    bool rotational;
    bool read_only;
    bool removable;
    bool partitioned;
    char *holder;    /* a device that is built on it */
    GError *problem; /* a fact could not be read, so the others prove nothing */

    Identity *identity;     /* may be NULL */
    const char *same_wwid;  /* the node of another disk with this WWID, */
    const char *same_label; /* and of one with this model, serial and namespace */
    bool wwid_shared;       /* another disk has its WWID, even if their serials tell them apart */
    bool has_siblings;      /* its NVMe drive has other namespaces */

    GPtrArray *links; /* its paths under /dev/disk, sorted */
    UdevState udev;
    char **properties; /* "KEY=value"; never NULL with UDEV_DONE */
} HostDisk;

HostDisk *host_disk_new(const char *node);
void host_disk_free(HostDisk *disk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HostDisk, host_disk_free)

/* An array of HostDisk in the order of their names. Opens no device, but may block. */
GPtrArray *host_disks_read(GError **error);

/* The same in parts. One disk, by its name in /sys/block, without its links and twins. NULL with no error for
 * one that has gone or is no disk to anyone, such as an unused loop device. */
HostDisk *host_disk_read(const char *name, GError **error);
/* The links of all disks: dev_t * -> a sorted array of paths. */
GHashTable *host_disk_links_read(GError **error);
/* Takes its own from those, or none from NULL. Returns whether they have changed. */
bool host_disk_take_links(HostDisk *disk, GHashTable *links);
/* Sets same_wwid and same_label, which are interned, and the two flags. */
void host_disks_find_twins(GPtrArray *disks);

/* Whether the disk is known by a WWID that is its own and not derived from its serial. */
bool host_disk_has_wwid(const HostDisk *disk);

/* Whether udev has made the disk's links, as far as can be told. */
bool host_disk_links_ready(const HostDisk *disk);

/* The /dev/disk/by-id link that can mean no other disk, or NULL. */
const char *host_disk_stable_link(const HostDisk *disk);

/* Whether `link` is made from the disk's WWID and so can pass to another disk or go, while the stable one is
 * made from its serial. */
bool host_disk_link_can_pass(const HostDisk *disk, const char *link);

/* Text that differs once the disk has been replaced, resized, written, linked or put to use. */
char *host_disk_stamp(const HostDisk *disk);
