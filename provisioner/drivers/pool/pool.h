/* What the files of this folder share: the state of the pools, and turns at changing one. */
#pragma once

#include "lib/base/locks.h"
#include "lib/kube/queue.h"
#include "provisioner/drivers/pool/devices.h"
#include "provisioner/drivers/pool/lvm.h"
#include "provisioner/drivers/pool/pools.h"
#include "provisioner/drivers/pool/room.h"

/* A pool that leaves the config stays as one without groups. */
typedef struct {
    char *name;
    /* Only the holder of its turn changes these, under the mutex. */
    GPtrArray *groups; /* Group; NULL until it has been read */
    PoolDevices devices;
    bool stale;     /* LVM may know better than `groups` */
    char *problem;  /* why it could not be read or kept up, or NULL */
    gint64 entered; /* when the present turn began, or 0 */
    gint64 left;    /* when the last one ended */
    /* The main loop's, by handle. New volumes wait neither behind erasures nor behind another pool. */
    KubeQueue *zeroings, *erasures;
    /* These are atomic. */
    int suspect; /* someone has written to one of its disks */
    int repair;  /* a command may have been killed */
} Pool;

/* A volume that is being zeroed or erased, or for which that has failed. */
typedef struct {
    bool erases;
    dev_t devno; /* while the cleaner has it, and otherwise 0 */
    uint64_t done, total;
    gint64 alive;  /* when the cleaner last reported, or 0 if it is not running */
    char *problem; /* why the last try failed, or NULL */
} Scrub;

struct Pools {
    PoolsOptions options;
    Call *life; /* ends with pools_stop() */
    Locks locks;
    KubeQueue *upkeep; /* by pool */

    GMutex mutex; /* for the rest; it is never held over I/O */
    Settings *settings;
    GPtrArray *tenanted; /* NULL until it is known */
    GPtrArray *all;      /* Pool */
    GHashTable *scrubs;  /* handle -> Scrub */
    GPtrArray *due;      /* the handles that the main loop is to queue */
    guint news;          /* the source that does so, or 0 */
    int node_lock;       /* a descriptor, or -1 */
};

#define POOLS_LOCKED(pools) G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&(pools)->mutex)

/* For NodeOps, which have no `self`. NULL outside the agent. */
Pools *pools_of_process(void);
/* Under the mutex. NULL if there is none. */
Pool *pools_find(const Pools *pools, const char *name);
Pool *pools_find_group(const Pools *pools, const char *uuid, Group **ret_group);
/* Under the mutex: whether its turn has lasted too long. */
bool pool_hangs(const Pool *pool);
/* Under the mutex: tells the main loop of a change, and has that volume's chore done unless it is NULL. */
void pools_announce(Pools *pools, const char *handle);

/* As call_check() and lock_acquire(), but the end of the pools ends the call too. */
int pools_check(Pools *pools, Call *call, GError **error);
Lock *pools_lock(Pools *pools, Call *call, const char *key, unsigned holders, gint64 patience_usec,
                 GError **error);

/* The sole right to run lvm for one pool. Start from zeroes. */
typedef struct {
    Pools *pools;
    Pool *pool;
    Lock *lock;
    Settings *settings;
    const PoolConfig *config;
    /* What was last selected. Each is NULL if it is not there, and is replaced when LVM is asked again. */
    VolumeHandle selected;
    Group *group;
    LogicalVolume *volume;
} PoolTurn;

void turn_leave(PoolTurn *turn);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PoolTurn, turn_leave)

/* Waits for the turn, and asks LVM if the pool is stale or if `fresh`. NOT_FOUND if the config has no such
 * pool. */
int turn_enter(PoolTurn *turn, Pools *pools, Call *call, const char *name, bool fresh, GError **error);
/* The same for the pool that has the handle's group, and selects the volume. It fails if that group is not
 * here, which does not mean that the volume is gone. */
int turn_enter_at(PoolTurn *turn, Pools *pools, Call *call, const VolumeHandle *handle, bool fresh,
                  GError **error);
/* The same, and NOT_FOUND unless there is a volume of that kind that no erasure has begun on. */
int turn_enter_volume(PoolTurn *turn, Pools *pools, Call *call, const char *text, const char *kind,
                      GError **error);
/* `volume` may be NULL. */
void turn_select(PoolTurn *turn, const Group *group, const char *volume);
/* The devices that LVM should see now. `also` names one that udev may not know as a member yet, or is NULL.
 */
PoolDevices turn_find_devices(const PoolTurn *turn, const char *also);
/* Asks LVM. It fails if the selected group has gone. */
int turn_read(PoolTurn *turn, const char *also, GError **error);
/* Reads the state of the selected group's thin pool. */
void turn_read_usage(PoolTurn *turn);

/* These take over the command, which gets "GROUP/VOLUME" as its last word unless `volume` is NULL. The first
 * is for one that changes nothing on the disks. The second refuses a group that lacks a disk, since LVM would
 * then give that disk up for good; afterwards the caller brings the pool up to date, or else calls
 * turn_read(). */
int turn_run(PoolTurn *turn, GPtrArray *command, const char *volume, GError **error);
int turn_change(PoolTurn *turn, GPtrArray *command, const char *volume, GError **error);

/* Of the selected volume. */
int turn_activate(PoolTurn *turn, dev_t *ret_device, GError **error);
/* Takes over the tags. */
int turn_retag(PoolTurn *turn, char **tags, GError **error);
int turn_set_tag(PoolTurn *turn, const char *key, const char *value, GError **error);
int turn_remove(PoolTurn *turn, GError **error);
/* Makes and selects a volume in the selected group: a thin copy of `source`, or with NULL an empty one. It is
 * not active, and no host activates it unasked. It takes over the tags. */
int turn_create(PoolTurn *turn, const char *name, uint64_t size, bool thin, const char *source, char **tags,
                GError **error);

/* The tags that each new volume has. */
char **tags_new(const char *kind);
