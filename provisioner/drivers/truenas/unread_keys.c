#include "provisioner/drivers/truenas/unread_keys.h"

#define UNSUPPORTED "is not supported"
#define NO_SSH "is not needed, since everything goes through the API"
#define MISPLACED                                                                                            \
    "counts only in the driver's config, nested as _private: {csi: {volume: {deleteStrategy: }}}"
#define NO_IDS                                                                                               \
    "is not supported, and a claim that is made again would get an empty volume in place of its old one: "   \
    "remove the key to have new volumes named after their PVs; those that exist keep working"

/* Of ZFS's own properties, the few that only tune pass. A misspelt key in a target group could leave the
 * target open to everyone. */
/* clang-format off */
#define SHARED_RULES \
    { "sshconnection", UNREAD_NEEDLESS, NO_SSH }, \
    { "zfs.cli", UNREAD_NEEDLESS, NO_SSH }, \
    { "httpconnection.apiversion", UNREAD_NEEDLESS, "is not needed, since the server is asked" }, \
    { "zfs.datasetproperties.*:*", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.*cache", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.*reservation", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.compression", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.dedup", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.logbias", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties.volblocksize", UNREAD_IGNORED, UNSUPPORTED }, \
    { "zfs.datasetproperties*", UNREAD_REFUSED, \
      "is not supported, and new volumes would lack it: set it on the parent dataset, from which they " \
      "inherit it, and remove the key" }, \
    { "iscsi.targetgroups[*", UNREAD_REFUSED, NULL }, \
    { "iscsi.interface", UNREAD_IGNORED, UNSUPPORTED }, \
    { "iscsi.nametemplate", UNREAD_IGNORED, UNSUPPORTED }, \
    { "iscsi.extentcommenttemplate", UNREAD_IGNORED, UNSUPPORTED }
/* clang-format on */

const UnreadRule truenas_csi_rules[] = {
    SHARED_RULES,
    { "*deletestrategy", UNREAD_REFUSED, MISPLACED },
    { "_private.csi.volume.idtemplate", UNREAD_REFUSED, NO_IDS },
    { "_private.csi.volume.idhash*", UNREAD_REFUSED, NO_IDS },
    { "_private.csi.volume.volumecontext*", UNREAD_IGNORED, UNSUPPORTED },
    { "_private.*", UNREAD_REFUSED, NULL }, /* it may be a misspelt deleteStrategy */
    { "node.mount.mount_flags", UNREAD_REFUSED,
      "is not supported, and volumes would be mounted without it: put the options in mountOptions of the "
      "StorageClass and of its PVs, and remove the key" },
    { "node.format*", UNREAD_REFUSED,
      "is not supported, and new volumes would be formatted without it: remove the key to accept that" },
    { "node.*", UNREAD_IGNORED, UNSUPPORTED },
    { "node", UNREAD_IGNORED, UNSUPPORTED },
    { "csi.*", UNREAD_IGNORED, UNSUPPORTED },
    { "service.*", UNREAD_IGNORED, UNSUPPORTED },
    { 0 },
};

const UnreadRule truenas_lun_rules[] = {
    SHARED_RULES,
    { "_private.*", UNREAD_IGNORED, "applies only to CSI volumes" },
    { "node.*", UNREAD_IGNORED, "applies only to CSI volumes" },
    { "node", UNREAD_IGNORED, "applies only to CSI volumes" },
    { "csi.*", UNREAD_IGNORED, "applies only to CSI volumes" },
    { "service.*", UNREAD_IGNORED, "applies only to CSI volumes" },
    { 0 },
};

const UnreadRule truenas_chart_rules[] = {
    { "*deletestrategy", UNREAD_REFUSED, MISPLACED },
    { "*", UNREAD_NEEDLESS, "is a value of democratic-csi's chart, of which only driver.config is read" },
    { 0 },
};
