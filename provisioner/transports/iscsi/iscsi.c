#include "provisioner/transports/iscsi/iscsi.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/iscsi/initiator.h"
#include "lib/iscsi/multipath.h"
#include "provisioner/transports/iscsi/paths.h"
#include "provisioner/transports/iscsi/target_lock.h"

#define UDEV_PATIENCE (5 * G_TIME_SPAN_SECOND)
#define UDEV_PAUSE (100 * G_TIME_SPAN_MILLISECOND)

/* A LUN whose target is locked. */
typedef struct {
    IscsiLun *lun;
    TargetLock *lock;
    LunPaths paths;
    IscsiLun siblings; /* holds only logins: those of the target's other listed LUNs, if this one is listed */
    bool has_listed;   /* a listed LUN has the target, in any letter case */
} LockedLun;

static GMutex listed_mutex;
static GHashTable *listed_luns; /* name -> the IscsiLun as it was last saved */

static void listed_lun_free(void *lun)
{
    iscsi_lun_clear(lun);
    g_free(lun);
}

/* Guards `listed_luns` until it is freed. */
static GMutexLocker *lock_listed(void)
{
    GMutexLocker *locker = g_mutex_locker_new(&listed_mutex);

    listed_luns = listed_luns ?: g_hash_table_new_full(g_str_hash, g_str_equal, NULL, listed_lun_free);
    return locker;
}

void iscsi_register(const IscsiLun *lun)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = lock_listed();
    IscsiLun copy = iscsi_lun_copy(lun);

    (void)g_hash_table_replace(listed_luns, copy.name, g_memdup2(&copy, sizeof(copy)));
}

static void note_listed(void *name, void *value, void *data)
{
    const IscsiLun *other = value;
    LockedLun *locked = data;
    const IscsiLun *lun = locked->lun;
    bool sibling = lun->name && !text_equal(name, lun->name) && text_equal(other->target, lun->target);

    locked->has_listed |= g_ascii_strcasecmp(other->target, lun->target) == 0;
    for (size_t i = 0; sibling && i < other->login_count; i++)
        (void)iscsi_login_add(&locked->siblings, &other->logins[i]);
}

static LunPaths paths_of(const IscsiLun *lun)
{
    return (LunPaths){ lun->target, lun->number, lun->name ? lun->naa : NULL };
}

static void read_listed(LockedLun *locked)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = lock_listed();

    iscsi_logins_forget(&locked->siblings);
    g_hash_table_foreach(listed_luns, note_listed, locked);
}

/* A listed LUN's portals under each of their spellings; all borrowed. `checked` may be NULL. */
static GPtrArray *portals_of(const IscsiLun *lun, const GPtrArray *checked)
{
    GPtrArray *names = g_ptr_array_new();

    for (char **portal = lun->portals; *portal; portal++)
        g_ptr_array_add(names, *portal);
    for (size_t i = 0; i < lun->login_count; i++)
        g_ptr_array_add(names, lun->logins[i].portal);
    for (guint i = 0; checked && i < checked->len; i++)
        if (*((IscsiPortal *)checked->pdata[i])->facts.address)
            g_ptr_array_add(names, ((IscsiPortal *)checked->pdata[i])->facts.address);
    return names;
}

/* Also reads the LUN's paths. `options` is NULL unless it is for an attach. Clear `locked` whether or not
 * this succeeds. */
static int lock_target(IscsiLun *lun, const IscsiAttachOptions *options, LockedLun *locked, GError **error)
{
    g_autoptr(GPtrArray) portals = lun->name ? portals_of(lun, options ? options->portals : NULL) : NULL;

    *locked = (LockedLun){ lun, .paths = paths_of(lun) };
    read_listed(locked);
    /* A CSI volume changes no session of a listed LUN's target, and need not wait to be told so. */
    if (lun->name || !locked->has_listed) {
        if (!(locked->lock = target_lock(lun->target, portals, error)))
            return -1;
        read_listed(locked);
    }
    if (paths_read(&locked->paths, error) < 0)
        return -1;
    if (!lun->name || !options || locked->paths.disks->len > 0)
        return 0;
    target_lock_await_turn(locked->lock);
    return paths_read(&locked->paths, error);
}

/* A listed LUN may have come with another's session, at a portal that is not among its own. */
static int lock_sessions(const LockedLun *locked, GError **error)
{
    for (guint i = 0; i < locked->paths.disks->len; i++) {
        const ScsiDisk *disk = locked->paths.disks->pdata[i];
        const Session *session = sessions_by_id(locked->paths.sessions, disk->session);

        if (session && session->portal && target_lock_extend(locked->lock, session->portal, error) < 0)
            return -1;
    }
    return 0;
}

static void locked_lun_clear(LockedLun *locked)
{
    target_unlock(locked->lock);
    paths_clear(&locked->paths);
    iscsi_lun_clear(&locked->siblings);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LockedLun, locked_lun_clear)

static const Session *own_session(const LockedLun *locked, const IscsiLogin *login)
{
    return iscsi_login_session(login, locked->lun->target, locked->paths.sessions, locked->paths.boot);
}

/* Whether another LUN counts on this login, and will undo it in its turn. */
static bool is_shared(const LockedLun *locked, const IscsiLogin *login)
{
    return iscsi_login_find(&locked->siblings, login->portal) != NULL;
}

/* Whether no path is of someone else's session. */
static bool owns_paths(const IscsiLun *lun, const LunPaths *paths)
{
    for (guint i = 0; i < paths->disks->len; i++) {
        const ScsiDisk *disk = paths->disks->pdata[i];
        bool ours = false;

        for (size_t k = 0; k < lun->login_count; k++) {
            const Session *session =
                iscsi_login_session(&lun->logins[k], lun->target, paths->sessions, paths->boot);

            ours |= session && session->id == disk->session;
        }
        if (!ours)
            return false;
    }
    return true;
}

static int release_map(const LockedLun *locked, GError **error)
{
    const IscsiLun *lun = locked->lun;
    const GPtrArray *disks = locked->paths.disks;
    const char *naa = disks->len > 0 ? ((const ScsiDisk *)disks->pdata[0])->naa : lun->naa;

    if (!owns_paths(lun, &locked->paths))
        return 0;
    g_autoptr(BlockDevice) map = paths_map(&locked->paths);

    return map || (*naa && lun->multipath) ? multipath_unregister(naa, map, error) : 0;
}

static int undo_logins(const LockedLun *locked, GError **error)
{
    const IscsiLun *lun = locked->lun;

    if (release_map(locked, error) < 0)
        return -1;
    for (size_t i = 0; i < lun->login_count; i++) {
        const IscsiLogin *login = &lun->logins[i];
        const Session *session = is_shared(locked, login) ? NULL : own_session(locked, login);

        if (session && initiator_logout(session->id, error) < 0)
            return -1;
        if (session && lun->name)
            log_info("LUN %s: logged out of %s at %s", lun->name, lun->target, login->portal);
    }
    for (size_t i = 0; i < lun->login_count; i++) {
        const IscsiLogin *login = &lun->logins[i];
        /* Someone else may have logged in with our record. */
        bool lent = !own_session(locked, login) &&
                    sessions_find(locked->paths.sessions, lun->target, login->portal, NULL);

        if (login->record && !lent && !is_shared(locked, login) &&
            initiator_forget(lun->target, login->portal, error) < 0)
            return -1;
    }
    return 0;
}

/* A session brings all the LUNs of its target, and any of them may have found a user. */
static int detach_listed(const LockedLun *locked, IscsiDiskCheck check, void *data, GError **error)
{
    const IscsiLun *lun = locked->lun;
    g_autoptr(Host) host = host_new();

    for (size_t i = 0; i < lun->login_count; i++) {
        const Session *session = own_session(locked, &lun->logins[i]);

        if (!session || is_shared(locked, &lun->logins[i]))
            continue;
        if (!session->up)
            return lun_fail(
                error, LUN_ERROR_UNREACHABLE,
                "%s is unreachable, so its disks cannot be checked for use; if it is gone for good, run "
                "\"iscsiadm -m session -r %u --logout\"",
                session->portal, session->id);
        for (guint k = 0; k < locked->paths.all_disks->len; k++) {
            const ScsiDisk *disk = locked->paths.all_disks->pdata[k];

            if (disk->session == session->id &&
                (check(disk, data, error) < 0 || path_check_unused(host, disk, error) < 0))
                return -1;
        }
    }
    if (undo_logins(locked, error) < 0)
        return -1;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = lock_listed();

    (void)g_hash_table_remove(listed_luns, lun->name);
    return 0;
}

/* Another LUN of the target, which a PV made by hand may name, may need the sessions. */
static bool is_other_lun_in_use(const LunPaths *paths)
{
    g_autoptr(Host) host = host_new();

    for (guint i = 0; i < paths->all_disks->len; i++) {
        const ScsiDisk *disk = paths->all_disks->pdata[i];
        const Session *session = sessions_by_id(paths->target_sessions, disk->session);

        if (session && disk->number != paths->number &&
            (!session->up || path_check_unused(host, disk, NULL) < 0))
            return true;
    }
    return false;
}

/* Makes every session of the target a login of the volume, and each of its portals' records its own. */
static void claim_target(const LockedLun *locked)
{
    IscsiLun *lun = locked->lun;

    iscsi_logins_forget(lun);
    for (guint i = 0; i < locked->paths.target_sessions->len; i++) {
        const Session *session = locked->paths.target_sessions->pdata[i];

        (void)iscsi_login_add(lun, &(IscsiLogin){ session->portal, session->portal && !lun->portals,
                                                  locked->paths.boot, session->id });
    }
    for (char **portal = lun->portals; portal && *portal; portal++)
        iscsi_login_at(lun, *portal)->record = true;
}

static int detach_volume(const LockedLun *locked, GError **error)
{
    gint64 end = g_get_monotonic_time() + UDEV_PATIENCE;
    g_autoptr(GError) failure = NULL;

    /* guard: nas-csi-stay-in-listed-lun */
    if (locked->has_listed)
        return 0;
    /* udev opens a disk for a moment after each login, rescan and unmount. */
    for (; paths_check_unused(&locked->paths, NULL) < 0; g_usleep(UDEV_PAUSE))
        if (g_get_monotonic_time() >= end && paths_check_unused(&locked->paths, error) < 0)
            return -1;
    if (is_other_lun_in_use(&locked->paths))
        return 0;
    /* Staying logged in to a LUN that takes no writes would save nothing, and keep it from other nodes. */
    if (paths_flush(&locked->paths, &failure) < 0)
        log_warning("%s", failure->message);
    claim_target(locked);
    return undo_logins(locked, error);
}

int iscsi_detach(IscsiLun *lun, IscsiDiskCheck check, void *data, GError **error)
{
    g_auto(LockedLun) locked = { 0 };

    if (lock_target(lun, NULL, &locked, error) < 0)
        return -1;
    return lun->name ? detach_listed(&locked, check, data, error) : detach_volume(&locked, error);
}

dev_t iscsi_find_own_device(const IscsiLun *lun)
{
    g_auto(LunPaths) paths = paths_of(lun);

    if (paths_read_distinct(&paths, NULL) < 0 || paths.disks->len == 0)
        return 0;
    /* guard: lun-leftovers-of-our-login */
    if (!owns_paths(lun, &paths))
        return 0;
    g_autoptr(BlockDevice) map = paths_map(&paths);

    return map ? map->devno : ((const ScsiDisk *)paths.disks->pdata[0])->device->devno;
}

int iscsi_check_unused(const IscsiLun *lun, GError **error)
{
    g_auto(LunPaths) paths = paths_of(lun);

    return paths_read(&paths, error) < 0 ? -1 : paths_check_unused(&paths, error);
}

int iscsi_verify(const IscsiLun *lun, dev_t device, GError **error)
{
    g_auto(LunPaths) paths = paths_of(lun);

    return paths_read(&paths, error) < 0 ? -1 : paths_verify(&paths, device, lun->naa, error);
}

static int rescan_sessions(const LunPaths *paths, GError **error)
{
    for (guint i = 0; i < paths->target_sessions->len; i++) {
        const Session *session = paths->target_sessions->pdata[i];

        if (session->up && initiator_rescan(session->id, error) < 0)
            return -1;
    }
    return 0;
}

int iscsi_rescan(IscsiLun *lun, dev_t device, GError **error)
{
    g_auto(LockedLun) locked = { 0 };

    if (iscsi_verify(lun, device, error) < 0 || lock_target(lun, NULL, &locked, error) < 0 ||
        rescan_sessions(&locked.paths, error) < 0 || paths_read(&locked.paths, error) < 0)
        return -1;
    return paths_grow_map(&locked.paths, error);
}

static int save_logins(const IscsiLun *lun, const IscsiAttachOptions *options, GError **error)
{
    if (!lun->name)
        return 0;
    iscsi_register(lun);
    return options->save(options->data, error);
}

static void adopt_login(const LockedLun *locked, const IscsiLogin *known)
{
    const Session *session = own_session(locked, known);
    IscsiLogin *login = iscsi_login_at(locked->lun, known->portal);

    login->record |= known->record;
    if (!session)
        return;
    (void)text_set(&login->boot, locked->paths.boot);
    login->session = session->id;
}

/* What another LUN of the target opened is ours too, so that whichever leaves last can close it. A login of
 * our own learns the number of its session. */
static int note_logins(const LockedLun *locked, const IscsiAttachOptions *options, GError **error)
{
    const IscsiLun *lun = locked->lun;

    if (paths_check_distinct(&locked->paths, error) < 0)
        return -1;
    for (size_t i = 0; i < locked->siblings.login_count; i++)
        if (g_strv_contains((const char *const *)lun->portals, locked->siblings.logins[i].portal))
            adopt_login(locked, &locked->siblings.logins[i]);
    for (size_t i = 0; i < lun->login_count; i++)
        adopt_login(locked, &lun->logins[i]);
    return save_logins(lun, options, error);
}

/* `in_use`: the record has a session, and so is not made anew. */
static int prepare_record(const IscsiLun *lun, const IscsiAttachOptions *options, IscsiLogin *login,
                          bool in_use, GError **error)
{
    g_auto(Chap) chap = { 0 };
    const NodeRecord record = { lun->target, login->portal, &chap, options->recovery_s, options->settings };

    if (chap_load(&options->chap, &options->mutual, &chap, error) < 0)
        return -1;
    if (in_use)
        return initiator_finish_record(&record, error);
    int borrowed = lun->name && !login->record ? initiator_borrow_record(&record, error) : 0;

    if (borrowed != 0)
        return borrowed;
    /* Noted first, or one that is left half made would pass for the admin's. */
    login->record = true;
    return save_logins(lun, options, error) < 0 ? -1 : initiator_make_record(&record, error);
}

static void log_in(const LockedLun *locked, const IscsiAttachOptions *options, IscsiPortal *portal)
{
    IscsiLun *lun = locked->lun;
    IscsiLogin *login = iscsi_login_at(lun, portal->name);

    if (options->recovery_s && prepare_record(lun, options, login, false, &portal->error) < 0)
        return;
    (void)text_set(&login->boot, locked->paths.boot);
    login->session = 0;
    int opened = save_logins(lun, options, &portal->error) < 0
                     ? -1
                     : initiator_login(lun->target, portal->name, &portal->error);

    if (opened > 0 && lun->name)
        log_info("LUN %s: logged in to %s at %s", lun->name, lun->target, portal->name);
    /* iscsid goes on with a login whose iscsiadm was cut short. */
    if (opened <= 0 && !g_error_matches(portal->error, LUN_ERROR, LUN_ERROR_CANCELLED) &&
        !g_error_matches(portal->error, LUN_ERROR, LUN_ERROR_TIMEOUT))
        (void)text_set(&login->boot, NULL);
}

/* Fails as the first portal did, unless one can be used. */
static int check_usable(const GPtrArray *portals, GError **error)
{
    for (guint i = 0; i < portals->len; i++)
        if (!((const IscsiPortal *)portals->pdata[i])->error)
            return 0;
    g_propagate_error(error, g_error_copy(((const IscsiPortal *)portals->pdata[0])->error));
    return -1;
}

/* A session that is older than the LUN, or than its size, has to be told. */
static bool needs_rescan(const LunPaths *paths, const Session *session, uint64_t size)
{
    for (guint i = 0; i < paths->disks->len; i++) {
        const ScsiDisk *disk = paths->disks->pdata[i];

        if (disk->session == session->id)
            return size && disk->device->size != size;
    }
    return true;
}

/* A map that works is not given up over its settings. */
static void update_map(const IscsiLun *lun, unsigned recovery_s)
{
    g_autoptr(GError) error = NULL;

    if (multipath_update(lun->naa, recovery_s, &error) < 0)
        log_warning("the map of %s keeps its settings: %s", lun->target, error->message);
}

/* Its NAA and size are known beforehand, so multipathd is told first and a rescan is rarely needed. */
static int connect_listed(LockedLun *locked, const IscsiAttachOptions *options, GError **error)
{
    const IscsiLun *lun = locked->lun;
    LunPaths *paths = &locked->paths;
    g_autoptr(BlockDevice) map = paths_map(paths);
    bool register_due = lun->multipath && options->recovery_s;

    if (note_logins(locked, options, error) < 0)
        return -1;
    if (register_due && map)
        update_map(lun, options->recovery_s);
    for (guint i = 0; i < options->portals->len; i++) {
        IscsiPortal *portal = options->portals->pdata[i];
        const Session *session =
            sessions_find(paths->sessions, lun->target, portal->name, portal->facts.address);
        IscsiLogin *login = iscsi_login_find(lun, portal->name);

        if (portal->error)
            continue;
        /* We never got as far as a login, so the host may have logged in from a record that is half made. */
        if (session && options->recovery_s && login && login->record && !login->boot)
            (void)prepare_record(lun, options, login, true, NULL);
        if (register_due && (!map || !session)) {
            if (multipath_register(lun->naa, options->recovery_s, error) < 0)
                return -1;
            register_due = false;
        }
        /* Without multipath, a second way to a LUN that is here would only make a twin of it. */
        if (!session && (lun->multipath || paths->disks->len == 0))
            log_in(locked, options, portal);
        else if (session && session->up && needs_rescan(paths, session, portal->facts.size))
            (void)initiator_rescan(session->id, &portal->error);
    }
    if (paths_read(paths, error) < 0 || note_logins(locked, options, error) < 0 ||
        (!options->recovery_s && paths_check_not_replaced(paths, error) < 0))
        return -1;
    return check_usable(options->portals, error);
}

/* Only its disk tells the NAA, so multipathd is told last. */
static int connect_volume(LockedLun *locked, const IscsiAttachOptions *options, GError **error)
{
    IscsiLun *lun = locked->lun;
    LunPaths *paths = &locked->paths;

    if (rescan_sessions(paths, error) < 0)
        return -1;
    /* A host name's session is listed under its address, so only their number tells that all are there. */
    for (guint i = 0; paths->target_sessions->len < options->portals->len && i < options->portals->len; i++) {
        IscsiPortal *portal = options->portals->pdata[i];

        if (!sessions_find(paths->sessions, lun->target, portal->name, NULL))
            log_in(locked, options, portal);
        g_prefix_error(&portal->error, "cannot log in to %s at %s: ", lun->target, portal->name);
        if (portal->error && lun->multipath)
            log_warning("%s", portal->error->message);
    }
    const ScsiDisk *disk = check_usable(options->portals, error) < 0 ? NULL : paths_await_disk(paths, error);

    if (!disk || paths_verify(paths, disk->device->devno, lun->naa, error) < 0)
        return -1;
    g_autoptr(BlockDevice) map = paths_map(paths);

    (void)g_strlcpy(lun->naa, disk->naa, sizeof(lun->naa));
    if (lun->multipath && map)
        update_map(lun, options->recovery_s);
    return lun->multipath && !map ? multipath_register(lun->naa, options->recovery_s, error) : 0;
}

static int attach(LockedLun *locked, const IscsiAttachOptions *options, dev_t *ret_device, GError **error)
{
    const IscsiLun *lun = locked->lun;

    if ((lun->name ? connect_listed : connect_volume)(locked, options, error) < 0)
        return -1;
    if (options->login_only)
        return 0;
    g_autofree char *link = paths_await_link(&locked->paths, lun->naa, lun->multipath, error);

    if (!link || paths_read_distinct(&locked->paths, error) < 0 ||
        (lun->name && (lock_sessions(locked, error) < 0 || options->link(link, options->data, error) < 0)) ||
        paths_grow_map(&locked->paths, error) < 0)
        return -1;
    if (lun->name)
        return 0;
    *ret_device = paths_device_behind(link);
    return paths_verify(&locked->paths, *ret_device, lun->naa, error);
}

int iscsi_attach(IscsiLun *lun, const IscsiAttachOptions *options, dev_t *ret_device, GError **error)
{
    g_auto(LockedLun) locked = { 0 };
    GError *failure = NULL;

    if (lock_target(lun, options, &locked, error) < 0)
        return -1;
    /* guard: nas-csi-not-a-listed-lun */
    if (!lun->name && locked.has_listed)
        return lun_fail(error, LUN_ERROR_IN_USE, "%s serves a LUN of this node's lunLists", lun->target);
    bool fresh = locked.paths.target_sessions->len == 0;

    if (attach(&locked, options, ret_device, &failure) == 0)
        return 0;
    bool wrong = g_error_matches(failure, LUN_ERROR, LUN_ERROR_WRONG_LUN) ||
                 g_error_matches(failure, LUN_ERROR, LUN_ERROR_REPLACED);

    /* A login that is left would keep a volume from other nodes, and one to the wrong LUN from this one. */
    if (!lun->name && (fresh || wrong) && paths_read(&locked.paths, NULL) == 0)
        (void)detach_volume(&locked, NULL);
    g_propagate_error(error, failure);
    return -1;
}
