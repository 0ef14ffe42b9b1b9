/* What the CSI controller asks of a storage server.
 *
 * Every function but `cancel` blocks, and runs on a worker thread beside calls for other volumes. Each is
 * safe to repeat after a failure or a crash. Errors are GRPC_ERROR, with the code that CSI gives the case.
 * Where a change may have happened, the code is UNAVAILABLE: the provisioner takes most others as final, and
 * would leak the volume. `error` is not optional. A map is a JSON object of strings, and NULL is an empty
 * one.
 *
 * An operation does not begin once its Call has ended, and one that has begun goes on to its own end:
 * pool_take() sees to both. provisioner/csi/volumes.h checks the arguments and takes the locks. */
#pragma once

#include "lib/base/checks.h"
#include "lib/base/locks.h"
#include "lib/config/source.h"

/* In bytes; 0 is unset. */
typedef struct {
    uint64_t required;
    uint64_t limit;
} SizeRange;

typedef struct {
    const char *name;
    SizeRange size;
    bool block;
    const char *fs_type;       /* may be NULL */
    json_object *parameters;   /* a map */
    json_object *topologies;   /* an array of maps: the preferred ones, then the other allowed ones */
    const char *source_volume; /* a handle, or NULL */
    const char *source_snapshot;
    bool has_attributes_class; /* refused before a driver is asked */
    /* For a driver that would hand out an earlier claim's volume; NULL over gRPC. Returns 1 if a PV shows
     * that a claim of this namespace and name had it, and 0 if none tells. It fails if a PV shows another
     * claim. */
    int (*claim_had)(void *data, const char *handle, GError **error);
    void *claim_data;
    json_object *pv; /* what it will get, as far as that is known without the volume; NULL over gRPC */
} CreateRequest;

/* Members that do not apply are NULL. */
typedef struct {
    char *handle;
    uint64_t size;
    json_object *context;    /* a map */
    json_object *topologies; /* an array of maps */
    char **nodes;            /* ids of the nodes that have it attached, as they call themselves */
    char *trouble;           /* why it is unhealthy */
} RemoteVolume;

typedef struct {
    char *handle;
    char *volume; /* the source's handle */
    uint64_t size;
    int64_t created; /* Unix time */
    bool ready;
} RemoteSnapshot;

void remote_volume_free(RemoteVolume *volume);
void remote_snapshot_free(RemoteSnapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RemoteVolume, remote_volume_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RemoteSnapshot, remote_snapshot_free)

typedef struct {
    const char *handle;
    const char *node_id; /* when detaching, NULL is every node */
    json_object *node; /* with `needs_node`, the Node named by the id up to any '/'; NULL if there is none */
    json_object *context; /* the volume's; only when attaching */
    bool read_only;
    bool block; /* only when attaching */
} AttachRequest;

/* What `check` learns for a scratch volume and its report. The texts are static, except the first. */
typedef struct {
    char *version;           /* the server's, or NULL */
    json_object *topologies; /* an array, to which it adds those where the volume can be made */
    bool cannot_write;       /* a right is missing, so the volume might be made and not be removed */
    bool retains;            /* the config has `destroy` leave the volume */
    const char *growth;      /* what `expand` leaves undone while a volume is detached, or NULL */
} ServerFacts;

/* The arrays hold the cluster's objects, and are NULL if those could not be read. */
typedef struct {
    Checks *checks;
    ServerFacts *facts;
    json_object *nodes;    /* those with the driver's labels */
    json_object *node_ids; /* a map by Node, of those on which some driver of this name is registered */
    json_object *classes;  /* the driver's StorageClasses */
    json_object *snapshot_classes;
    json_object *pvs;
} CheckRequest;

typedef struct {
    const char *config; /* a path, or NULL */
    /* Called from any thread after each request to the server. `operation` is static and holds no id. */
    void (*observe)(const char *operation, bool failed, double seconds, void *data);
    void *data;
    ConfigSource *source; /* `open` reads its files through this, so that they can be followed; may be NULL */
} DriverOptions;

/* Each `self` is what `open` returned. A function that is NULL is not offered. */
typedef struct {
    bool topology;
    bool clones; /* `create` takes a source volume */
    bool needs_node;

    /* A driver with a `node_label` has none of the next four: its `self` is the agent's. */

    /* Reads the config and asks the server nothing. Errors are DW_ERROR, with file, key and cause. */
    void *(*open)(const DriverOptions *options, GError **error);
    /* Never blocks. Running and later calls fail soon. */
    void (*cancel)(void *self);
    void (*close)(void *self);
    /* For `doctor`: changes nothing, and adds its findings on the server, on the credential's rights and on
     * whether the cluster's objects fit the server. Fails if the server cannot be asked. */
    int (*check)(void *self, Call *call, const CheckRequest *request, GError **error);

    /* Whether that parameter of a StorageClass, or of a VolumeSnapshotClass, is obeyed. Never blocks. */
    bool (*reads_parameter)(void *self, const char *key, bool of_snapshot);

    /* Asks call_check() just before the request that makes the volume: by then another replica may have made
     * and deleted it. */
    RemoteVolume *(*create)(void *self, Call *call, const CreateRequest *request, GError **error);
    /* The RemoteVolumes that a `create` of that name has finished, as it would give them. It changes nothing,
     * and fails if a place where one may be cannot be read. The parameters are the create's as far as they
     * are still known, which may be no more than those that name the claim. With `anywhere` they are those of
     * a later class: they describe what is found, but do not say where to look. */
    GPtrArray *(*find)(void *self, Call *call, const char *name, json_object *parameters, bool anywhere,
                       GError **error);
    /* Removes what such a `create` has left unfinished, and makes nothing. It leaves alone what was made
     * under another name. What `find` would give goes only with `whole`, for a caller that knows it holds no
     * data. */
    int (*discard)(void *self, Call *call, const char *name, json_object *parameters, bool whole,
                   GError **error);
    /* Refuses an attached volume. One that is gone, or a handle that can name none, is no error. */
    int (*destroy)(void *self, Call *call, const char *handle, GError **error);
    RemoteVolume *(*get)(void *self, Call *call, const char *handle, GError **error);
    /* RemoteVolumes, with the nodes that the server says have them. */
    GPtrArray *(*list)(void *self, Call *call, GError **error);
    /* `block` is false only for a volume that is known to be used as a filesystem. */
    int (*expand)(void *self, Call *call, const char *handle, SizeRange size, bool block, uint64_t *ret_size,
                  GError **error);
    /* Refuses a volume that another node has. Returns the publish context, a map. This and `detach` ask
     * call_check() between their last read and the change: a late one would undo its successor. */
    json_object *(*attach)(void *self, Call *call, const AttachRequest *request, GError **error);
    int (*detach)(void *self, Call *call, const AttachRequest *request, GError **error);
    /* In an agent it gets all of a class's parameters, and is NOT_FOUND if the node has no storage for them.
     */
    int (*capacity)(void *self, Call *call, json_object *parameters, json_object *topology,
                    uint64_t *ret_bytes, GError **error);

    /* Keeps what the PV now says with its volume, so that the PV can be made again if the cluster is lost. */
    int (*remember)(void *self, Call *call, json_object *pv, GError **error);

    RemoteSnapshot *(*snapshot)(void *self, Call *call, const char *name, const char *volume,
                                json_object *parameters, GError **error);
    int (*destroy_snapshot)(void *self, Call *call, const char *handle, GError **error);
    /* Removes what a `snapshot` of that name and volume has made, whole or in part. A snapshot's handle ends
     * with its name, if that is of letters, digits and dashes. */
    int (*discard_snapshot)(void *self, Call *call, const char *name, const char *volume, GError **error);
    /* RemoteSnapshots. Either filter may be NULL. */
    GPtrArray *(*list_snapshots)(void *self, Call *call, const char *handle, const char *volume,
                                 GError **error);
} VolumeOps;

/* The keys of a class's parameters that neither the back end nor the sidecars read. They are borrowed. */
GPtrArray *driver_unread_parameters(const VolumeOps *ops, void *self, json_object *parameters,
                                    bool of_snapshot);
/* Warns of those, and fails with INVALID_ARGUMENT if one asks for encryption. */
int driver_check_parameters(const VolumeOps *ops, void *self, json_object *parameters, bool of_snapshot,
                            GError **error);

/* The least multiple of `unit` that is at least `least` and what is required, or `usual` if that is unset.
 * OUT_OF_RANGE if it passes the limit or `most`. */
typedef struct {
    uint64_t unit, least, most, usual;
} SizeRules;
int driver_choose_size(SizeRange range, const SizeRules *rules, uint64_t *ret_size, GError **error);

/* A node id is the Node's name, and after any '/' the driver's own. */
char *node_id_name(const char *id);
/* The first hex digits of the text's SHA-256. */
char *short_hash(const char *text, size_t digits);
/* Hands on an error that was caught to be looked at. Returns -1, or 0 if there is none. */
int pass_on(GError **cause, GError **error);
