#include "provisioner/local/sources/luns/scan.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/state_dirs.h"

#define LINKS_IN_TURN 2
/* The kernel sends no event when a session goes down. Those of one portal mostly go together. */
#define SESSIONS_IN_TURN 16

typedef struct {
    char *name, *path, *naa;
    BlockDevice *device;
} ScannedLink;

/* One look at one place. The worker has it to itself, but for the first three. */
typedef struct {
    Luns *luns;
    LunPlace *place;
    gint64 began;

    GPtrArray *loaded; /* LunAttachment */
    GArray *links;     /* ScannedLink */
    char *stamp;       /* the place's before, and then after */
    bool changed, follows_change;
    GPtrArray *sessions; /* likewise; NULL to have them read in any case */
    unsigned turn;
    char *boot;
    GError *error;
} LunScan;

static void place_free(void *data)
{
    lun_place_clear(data);
    g_free(data);
}

GHashTable *lun_places_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, NULL, place_free);
}

static LunPlace *place_at(GHashTable *places, const char *path)
{
    LunPlace *place = g_hash_table_lookup(places, path);

    if (!place) {
        place = g_memdup2(&(LunPlace){ g_strdup(path) }, sizeof(LunPlace));
        g_hash_table_insert(places, place->path, place);
    }
    return place;
}

/* Takes over the error, which may be NULL. */
static void set_problem(LunScan *scan, GError *error)
{
    LunPlace *place = scan->place;

    if (!text_equal(error ? error->message : NULL, place->problem ? place->problem->message : NULL)) {
        scan->luns->all_changed = true;
        if (error)
            log_warning("cannot look at the LUNs: %s", error->message);
    }
    g_clear_error(&place->problem);
    place->problem = error;
}

static void scan_late(void *data)
{
    LunScan *scan = data;

    set_problem(scan, g_error_new(LUN_ERROR, LUN_ERROR_TIMEOUT, "%s has not answered for %d s",
                                  scan->place->path, LUN_PLACE_DEADLINE_MS / 1000));
    scan->luns->progress(scan->luns);
}

static LunScan *scan_new(Luns *luns, LunPlace *place)
{
    place->busy = true;
    return g_memdup2(&(LunScan){ luns, place, g_get_monotonic_time(), .stamp = g_strdup(place->stamp) },
                     sizeof(LunScan));
}

static void scan_end(LunScan *scan)
{
    Luns *luns = scan->luns;

    set_problem(scan, scan->error);
    scan->place->busy = false;
    g_free(scan->place->stamp);
    scan->place->stamp = scan->stamp;
    g_free(scan);
    luns->progress(luns);
}

/* Whether the scan saw the LUN as its last job left it. */
static bool is_current(const LunScan *scan, const Lun *lun)
{
    return lun->attachment && !lun->job && lun->job_ended_at < scan->began;
}

static void load_run(void *data)
{
    LunScan *scan = data;

    scan->loaded = attachments_load(scan->place->path, &scan->error);
}

static void load_done(void *data)
{
    LunScan *scan = data;
    g_autoptr(GPtrArray) loaded = scan->loaded;

    for (guint i = 0; loaded && i < loaded->len; i++) {
        Lun *lun = lun_named(scan->luns, ((LunAttachment *)loaded->pdata[i])->iscsi.name);

        if (lun->attachment || lun->job)
            continue;
        lun->attachment = g_steal_pointer(&loaded->pdata[i]);
        lun->link_due = true;
        iscsi_register(&lun->attachment->iscsi);
    }
    scan->place->loaded = loaded != NULL;
    scan->luns->all_changed |= loaded != NULL;
    scan_end(scan);
}

void luns_load(Luns *luns)
{
    static const WorkType type = { load_run, load_done, scan_late, LUN_PLACE_DEADLINE_MS };
    g_auto(GStrv) dirs = state_dirs(luns->settings, luns->options.state_dir);

    for (char **dir = dirs; *dir; dir++) {
        LunPlace *place = place_at(luns->state_dirs, *dir);

        if (!place->loaded && !place->busy)
            work_start(&type, scan_new(luns, place));
    }
}

static void links_run(void *data)
{
    LunScan *scan = data;

    scan->changed = entries_restamp(scan->place->path, &scan->stamp);
    for (guint i = 0; i < scan->links->len; i++) {
        ScannedLink *link = &g_array_index(scan->links, ScannedLink, i);

        link->device = attachment_device(link->path, link->naa);
    }
}

static void take_link(Lun *lun, ScannedLink *link)
{
    const BlockDevice none = { 0 }, *before = lun->device ?: &none, *after = link->device ?: &none;

    if (before->devno != after->devno)
        lun->due_at = 0;
    block_device_free(lun->device);
    lun->device = g_steal_pointer(&link->device);
}

static void scan_links(Luns *luns, LunPlace *place, bool follows_change);

static void links_done(void *data)
{
    LunScan *scan = data;
    Luns *luns = scan->luns;
    LunPlace *place = scan->place;
    bool again = scan->changed && !scan->follows_change && !luns->stopping;

    for (guint i = 0; scan->changed && i < luns->all->len; i++) {
        Lun *lun = luns->all->pdata[i];

        lun->link_due |= lun_link_dir(lun) == place;
    }
    for (guint i = 0; i < scan->links->len; i++) {
        ScannedLink *link = &g_array_index(scan->links, ScannedLink, i);
        Lun *lun = lun_find(luns, link->name);

        if (lun && is_current(scan, lun))
            take_link(lun, link);
        g_free(link->name);
        g_free(link->path);
        g_free(link->naa);
        block_device_free(link->device);
    }
    g_array_unref(scan->links);
    scan_end(scan);
    if (again)
        scan_links(luns, place, true);
}

static void scan_links(Luns *luns, LunPlace *place, bool follows_change)
{
    static const WorkType type = { links_run, links_done, scan_late, LUN_PLACE_DEADLINE_MS };
    LunScan *scan = scan_new(luns, place);

    scan->follows_change = follows_change;
    scan->links = g_array_new(FALSE, FALSE, sizeof(ScannedLink));
    for (guint i = 0; i < luns->all->len; i++) {
        Lun *lun = luns->all->pdata[i];

        if (!lun->link_due || lun->job || lun_link_dir(lun) != place)
            continue;
        ScannedLink link = { g_strdup(lun->name), g_strdup(lun->attachment->path),
                             g_strdup(lun->attachment->iscsi.naa) };

        lun->link_due = false;
        g_array_append_val(scan->links, link);
    }
    work_start(&type, scan);
}

static void sessions_run(void *data)
{
    LunScan *scan = data;
    g_autoptr(GPtrArray) before = g_steal_pointer(&scan->sessions);
    g_autofree char *events = sysfs_label(sysfs_root(), "kernel/uevent_seqnum");
    bool announced = text_set(&scan->stamp, events) || !events;

    scan->changed = !before || (announced && !sessions_are_all(before)) ||
                    !sessions_have_states(before, scan->turn * SESSIONS_IN_TURN, SESSIONS_IN_TURN);
    if (!scan->changed)
        return;
    scan->sessions = sessions_read(&scan->error);
    scan->boot = sysfs_boot_id(NULL);
}

/* Has the LUN looked at again if one of its sessions has changed. */
static void take_sessions(Lun *lun)
{
    g_autoptr(GString) sessions = g_string_new(NULL);
    bool known = lun->sessions != NULL;

    for (char **portal = lun->attachment->iscsi.portals; *portal; portal++) {
        const Session *session = lun_session(lun, *portal);

        g_string_append_printf(sessions, "%u%c", session ? session->id : 0,
                               session && session->up ? '+' : '-');
    }
    if (!text_set(&lun->sessions, sessions->str))
        return;
    lun->changed = lun->link_due = true;
    if (known)
        lun->due_at = 0;
}

static void sessions_done(void *data)
{
    LunScan *scan = data;
    Luns *luns = scan->luns;

    if (scan->changed) {
        g_clear_pointer(&luns->sessions, g_ptr_array_unref);
        luns->sessions = scan->sessions;
        g_free(luns->boot);
        luns->boot = scan->boot;
    }
    for (guint i = 0; scan->changed && i < luns->all->len; i++)
        if (is_current(scan, luns->all->pdata[i]))
            take_sessions(luns->all->pdata[i]);
    scan_end(scan);
}

void luns_scan_sessions(Luns *luns)
{
    static const WorkType type = { sessions_run, sessions_done, scan_late, LUN_PLACE_DEADLINE_MS };

    if (luns->sysfs.busy)
        return;
    LunScan *scan = scan_new(luns, &luns->sysfs);

    scan->sessions = luns->sessions && !luns->sessions_due ? g_ptr_array_ref(luns->sessions) : NULL;
    scan->turn = luns->turn;
    luns->sessions_due = false;
    work_start(&type, scan);
}

void luns_scan(Luns *luns)
{
    GHashTableIter iter;
    void *place;

    if (luns->all->len == 0)
        return;
    luns->turn++;
    for (unsigned i = 0; i < LINKS_IN_TURN; i++)
        ((Lun *)luns->all->pdata[(luns->turn * LINKS_IN_TURN + i) % luns->all->len])->link_due = true;
    for (guint i = 0; i < luns->all->len; i++) {
        Lun *lun = luns->all->pdata[i];

        lun->link_due &= lun->attachment != NULL;
        g_autofree char *dir = lun->link_due ? g_path_get_dirname(lun->attachment->path) : NULL;

        if (dir)
            (void)place_at(luns->link_dirs, dir);
    }
    g_hash_table_iter_init(&iter, luns->link_dirs);
    while (g_hash_table_iter_next(&iter, NULL, &place))
        if (!((LunPlace *)place)->busy)
            scan_links(luns, place, false);
    luns_scan_sessions(luns);
}
