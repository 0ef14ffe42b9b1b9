/* The configuration, once parsed. Immutable, and shared between threads by reference count. */
#pragma once

#include "cleaner/spec.h"

typedef enum {
    VOLUME_FILESYSTEM,
    VOLUME_BLOCK,
} VolumeMode;

/* What becomes of data that no release covers. */
typedef enum {
    ORPHAN_HOLD,
    ORPHAN_WIPE,
    ORPHAN_PUBLISH,
} OrphanPolicy;

/* Matches a disk when every condition that is set holds and no exclusion matches. A condition is a list
 * of globs, one of which must match; NULL is not set. */
typedef struct {
    char **paths;
    char **models;
    char **vendors;
    char **serials;
    char **transports;
    bool has_rotational;
    bool rotational;
    uint64_t min_size;
    uint64_t max_size;      /* 0 is not set */
    GHashTable *properties; /* udev property -> char ** of globs; never NULL */
    GPtrArray *exclusions;  /* DeviceSelector; never NULL */
} DeviceSelector;

typedef struct {
    char *name;
    char *host_dir; /* both are absolute and clean, with no trailing slash */
    char *mount_dir;
    VolumeMode mode;
    char *fs_type; /* may be NULL */
    char *access_mode;
    char *name_pattern;
    json_object *selector_terms; /* array of NodeSelectorTerm, or NULL; main loop only */
    WipeSpec wipe;
    char *cleaner_label; /* blockCleanerCommand[0] as written, otherwise the method's name */
    bool erases_blocks;  /* the config asks in so many words for more than a directory can get */
    OrphanPolicy orphan_policy;
    OrphanPolicy unknown_data;
    bool ephemeral;         /* its disks do not last */
    bool wipes_new_devices; /* and so what a cloud leaves on a device is wiped, since unknownData does not
                               object */
    uint64_t pod_grace_usec;
    GPtrArray *device_selectors; /* DeviceSelector; never NULL */
} VolumeClass;

typedef struct {
    char *name;
    char *volume_group;          /* one that exists; NULL if the agent makes its own */
    GPtrArray *device_selectors; /* DeviceSelector; never NULL */
    bool thin;
    double overcommit; /* at least 1 */
    WipeSpec wipe;
} PoolConfig;

typedef struct {
    GPtrArray *classes;  /* VolumeClass, sorted by name */
    char **node_labels;  /* never NULL */
    json_object *labels; /* an object of strings, never NULL; main loop only */
    bool set_owner_ref;
    bool use_node_name_only;
    bool use_alpha_api; /* accepted and shown, and has no effect */
    bool use_jobs;
    json_object *job_tolerations; /* array, or NULL; main loop only */
    uint64_t resync_usec;
    bool remove_taint;
    char *taint_key;               /* may be NULL */
    unsigned max_concurrent_wipes; /* at least 1 */
    GPtrArray *lun_lists;          /* for the agent, which defines them; never NULL */
    GPtrArray *csi_drivers;        /* CsiDriver; never NULL */
    GPtrArray *pools;              /* PoolConfig, sorted by name; never NULL */
    char *kubelet_dir;
    uint32_t agent; /* tells the agents of one node apart, whatever their classes; 0 if it is not known */
} Settings;

/* Empty, for whoever reads the configuration to fill in. */
Settings *settings_new(void);
Settings *settings_ref(Settings *settings);
void settings_unref(Settings *settings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Settings, settings_unref)

/* NULL if there is no such class or pool. */
const VolumeClass *settings_class(const Settings *settings, const char *name);
const PoolConfig *settings_pool(const Settings *settings, const char *name);

/* Whether namePattern takes an entry of this name. */
bool volume_class_matches(const VolumeClass *class, const char *entry);

/* The host path of the entry of the class's directory that `path` is or lies in, or NULL. */
char *volume_class_entry_of(const VolumeClass *class, const char *path);

/* "Block" or "Filesystem". */
const char *volume_mode_name(VolumeMode mode);

/* "hold", "wipe" or "publish". */
const char *orphan_policy_name(OrphanPolicy policy);

/* Each appends an empty one to an array of its kind, which owns it. */
VolumeClass *settings_add_class(Settings *settings, const char *name);
PoolConfig *settings_add_pool(Settings *settings, const char *name);
DeviceSelector *device_selector_add(GPtrArray *selectors);

/* Whether a comma-separated list of globs is well formed, as Go's filepath.Match would have them. */
bool name_pattern_valid(const char *patterns);
