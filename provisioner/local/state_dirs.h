/* Where the agent keeps its records, receipts, lock and socket, and whether they last there.
 *
 * Each discovery directory has a state directory. That is inside it, unless the node has a state home: then
 * it is a directory there, named after the hostDir. */
#pragma once

#include "provisioner/local/settings.h"

#define STATE_DIR_NAME ".diskwarden"

/* The volume records in a state directory. */
#define RECORDS_DIR "volumes"
#define RECORD_SUFFIX ".json"
/* In its place, for a disk that an admin had forgotten: it is no volume any more, but is not clean. */
#define FORGOTTEN_SUFFIX ".forgotten"
/* Beside them; see state_files.h. */
#define SPARES_DIR "spare"

/* The chart and the unit give the agent a state home with this variable. */
#define STATE_HOME_VARIABLE "DISKWARDEN_STATE_HOME"
/* Where a process without the variable looks for what such an agent keeps. */
#define STATE_HOME "/var/lib/diskwarden"
/* A directory in the state home counts once it has this file; see state_move(). */
#define STATE_MOVED_NAME "moved"

/* Holds the lock and socket when no state directory can be written. */
#define RUNTIME_DIR "/run/diskwarden"

/* NULL if what is written to `dir` outlasts a reboot, otherwise why not, as in "is read-only". A directory
 * that does not exist is judged by where it would be made. Blocks. */
const char *state_dir_flaw(const char *dir);

/* What such a flaw costs, and its remedy, for the log and for `doctor`. */
#define STATE_LOSS                                                                                           \
    "A disk that has data but neither a record nor a PV is held as unknown-data, until an admin decides"
#define STATE_REMEDY                                                                                         \
    "give the agent the host's " STATE_HOME " and set " STATE_HOME_VARIABLE                                  \
    " to it, as the chart and the unit do, or give it a --state-dir that lasts"

/* For the agent, before any of the following: if it was given a state home, a class has its state directory
 * there even before that has been made, unless the one in its discovery directory lasts longer. */
void state_home_take(void);

/* The one that was given, or else STATE_HOME. */
const char *state_home(void);

/* `chosen` (from --state-dir) if it is not NULL, otherwise the class's. A process always gets the same, but
 * for this: while the disk that decides does not answer, it is taken to be in the state home. Only the first
 * call for a class waits, and not for long. */
char *state_dir_of(const VolumeClass *class, const char *chosen);
/* The class's, however long that takes. */
char *state_dir_await(const VolumeClass *class);
/* The one inside the class's discovery directory. Once the state has moved, it has only a lock and a socket.
 */
char *state_dir_inside(const VolumeClass *class);

/* Where the pools keep their receipts: `chosen`, or in the state home if there is one, or under kubeletDir.
 */
char *state_dir_of_pools(const Settings *settings, const char *chosen);
/* Those of state_dirs(), and wherever the pools' receipts may be. */
char **state_dirs_with_receipts(const Settings *settings, const char *chosen);

/* Those of all classes, each once. A node with CSI drivers alone has one under kubeletDir, for the lock and
 * the socket. `settings` may be NULL if `chosen` is not. */
char **state_dirs(const Settings *settings, const char *chosen);
/* Those that exist where an agent with an unknown configuration usually has them: in the state home, in
 * /mnt/disks, and beside `entry`. */
char **state_dirs_likely(const char *entry);
/* The same as state_dirs(), and after them those in which an agent listens that does not see the state home.
 */
char **state_dirs_with_sockets(const Settings *settings, const char *chosen);

/* Moves the records, LUN records and receipts of one state directory to another, which it makes if need be,
 * and returns how many files it took. The caller keeps other agents out of both. The originals go only when
 * all copies are durable, so after a crash or a failure it can be repeated. Blocks.
 *
 * The file STATE_MOVED_NAME in the new directory lists a hash of each file that was ever taken, one to a
 * line. So a file is taken once, also if it cannot be removed or comes back from a backup. A file that is not
 * listed was written by an agent that did not see the new directory, and replaces an older one there. */
int state_move(const char *from, const char *to, GError **error);
