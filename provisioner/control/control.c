/* Which loops a driver has, and the Leases that say when they run. */
#include "provisioner/control/control.h"

#include "lib/base/log.h"
#include "provisioner/control/watches.h"

/* One write serves a burst of changes. */
#define ROOM_DELAY_USEC (300 * G_TIME_SPAN_MILLISECOND)

static const char *const role_names[ROLES] = {
    [ROLE_PROVISIONER] = "provisioner",
    [ROLE_ATTACHER] = "attacher",
    [ROLE_RESIZER] = "resizer",
    [ROLE_SNAPSHOTTER] = "snapshotter",
};

/* clang-format off */
static const Metric
    leader = { "diskwarden_controller_leader", METRIC_GAUGE,
        "Whether this replica holds the role's Lease.", { "driver", "role" } },
    failing = { "diskwarden_controller_failing", METRIC_GAUGE,
        "Objects and chores whose last attempt failed, and which are tried again.", { "driver", "role" } };
/* clang-format on */

static void begin_work(ControlLoop *loop)
{
    loop_add(loop, loop->type->periodic_key, 0);
    for (ObjectKind kind = 0; kind < WATCHED_KINDS; kind++)
        loop_replay(loop, kind);
}

/* Work waits for the first lists, so that a start does not look like a failure to the user. */
static bool has_listed(const Control *control)
{
    for (ObjectKind kind = 0; kind < KIND_SNAPSHOT; kind++)
        if (control->watches[kind].cache && !kube_cache_has_synced(control->watches[kind].cache))
            return false;
    return true;
}

/* The router has one Lease for all its work. */
static ControlRole count_roles(const Control *control)
{
    return control_is_router(control)   ? ROLE_PROVISIONER + 1
           : control->options.snapshots ? ROLES
                                        : ROLE_SNAPSHOTTER;
}

static void review_role(Control *control, ControlRole role)
{
    bool leads = control_is_agent(control) ||
                 (control->elections[role] && kube_election_leads(control->elections[role]));

    if (leads == control->leads[role])
        return;
    control->leads[role] = leads;
    if (!control->stopping && !control_is_agent(control))
        log_info("this replica is %s the %s", leads ? "now" : "no longer", role_names[role]);
    for (guint i = 0; i < control->loops->len; i++) {
        ControlLoop *loop = control->loops->pdata[i];

        if (loop->type->role != role)
            continue;
        loop_interrupt(loop, NULL);
        g_hash_table_remove_all(loop->failing);
        if (leads)
            begin_work(loop);
    }
}

static char *lease_problem(const Control *control)
{
    for (ControlRole role = 0; role < ROLES; role++) {
        const GError *error = control->elections[role] ? kube_election_error(control->elections[role]) : NULL;

        if (error)
            return g_strdup_printf("cannot use the %s's Lease in the namespace %s: %s", role_names[role],
                                   control->options.namespace, error->message);
    }
    return NULL;
}

static void on_election(void *data)
{
    g_autofree char *problem = lease_problem(data);

    if (problem)
        log_warning("%s", problem);
    for (ControlRole role = 0; role < ROLES; role++)
        review_role(data, role);
}

/* The roles follow each other, so that one replica has them all and its locks cover every operation. */
static void join_elections(Control *control)
{
    if (control->elections[0] || control->stopping || !has_listed(control))
        return;
    if (control_is_agent(control)) {
        on_election(control);
        return;
    }
    for (ControlRole role = 0; role < count_roles(control); role++) {
        g_autofree char *name = role_lease_name(role, control->options.driver_name);

        control->elections[role] = kube_election_new(control->client, control->options.namespace, name,
                                                     KUBE_ELECTION_TIMING, on_election, control);
        if (role > 0)
            kube_election_follow(control->elections[role], control->elections[role - 1]);
    }
}

static void add_loops(Control *control)
{
    const VolumeOps *ops = control->options.csi->driver->volumes;
    bool snapshots = control->options.snapshots, routes = control_is_router(control);
    /* An agent's requests die with it, so it has nothing to sweep. */
    bool on_server = !control_label(control), works = !routes, sees_all = !control_is_agent(control);
    const struct {
        const ControlLoopType *type;
        bool wanted;
    } loops[] = {
        { &provision_loop, works },
        { &reclaim_loop, works },
        { &volume_sweep_loop, on_server },
        { &capacity_loop, works && ops->capacity },
        { &clone_protection_loop, sees_all },
        { &restore_protection_loop, sees_all && snapshots },
        { &attach_loop, ops->attach },
        { &attach_repair_loop, ops->attach && ops->list },
        { &attach_protection_loop, on_server },
        { &resize_loop, works && ops->expand },
        { &snapshot_loop, works && snapshots },
        { &snapshot_sweep_loop, on_server && snapshots },
        { &forced_claim_loop, on_server },
        { &remember_loop, works && ops->remember },
        { &claim_route_loop, routes },
        { &volume_route_loop, routes },
        { &content_route_loop, routes && snapshots },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(loops); i++)
        if (loops[i].wanted)
            g_ptr_array_add(control->loops, control_loop_new(control, loops[i].type));
}

Control *control_new(const ControlOptions *options)
{
    Control *control = g_new(Control, 1);

    *control = (Control){
        *options,
        options->csi->kube.client,
        kube_events_new(options->csi->kube.client, options->driver_name,
                        options->node_name ?: g_get_host_name()),
        .loops = g_ptr_array_new_with_free_func((GDestroyNotify)control_loop_free),
        .lost = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .listed = join_elections,
    };
    g_mutex_init(&control->sweeps);
    control->options.snapshots &= options->csi->driver->volumes->snapshot != NULL;
    add_loops(control);
    watches_start(control);
    return control;
}

void control_free(Control *control)
{
    if (!control)
        return;
    control->stopping = true;
    /* The first Lease goes last, so that the replica that takes it finds the others free. */
    for (ControlRole role = ROLES; role-- > 0;)
        kube_election_free(g_steal_pointer(&control->elections[role]));
    watches_free(control);
    g_ptr_array_unref(control->loops);
    kube_events_free(control->events);
    g_hash_table_unref(control->lost);
    g_mutex_clear(&control->sweeps);
    g_free(control);
}

void control_stop(Control *control)
{
    control->stopping = true;
    for (guint i = 0; i < control->loops->len; i++)
        loop_interrupt(control->loops->pdata[i], NULL);
}

bool control_is_idle(const Control *control)
{
    for (guint i = 0; i < control->loops->len; i++)
        if (g_hash_table_size(((ControlLoop *)control->loops->pdata[i])->running) > 0)
            return false;
    return true;
}

void control_pause(Control *control)
{
    control->paused = true;
}

void control_resume(Control *control)
{
    control->paused = false;
    for (guint i = 0; i < control->loops->len; i++)
        loop_retry(control->loops->pdata[i], 0, true);
}

void control_room_changed(Control *control)
{
    loop_add(control_loop_find(control, &capacity_loop), capacity_loop.periodic_key, ROOM_DELAY_USEC);
}

json_object *control_describe(const Control *control)
{
    json_object *cached = json_object_new_object();

    json_set(cached, "pvs", watch_find(control, KIND_PV, NULL, NULL));
    json_set(cached, "claims", watch_find(control, KIND_CLAIM, NULL, NULL));
    json_set(cached, "contents",
             control->watches[KIND_CONTENT].undefined ? json_object_new_array()
                                                      : watch_find(control, KIND_CONTENT, NULL, NULL));
    return cached;
}

char *control_unready(const Control *control)
{
    for (ObjectKind kind = 0; kind < WATCHED_KINDS; kind++)
        if (control->watches[kind].problem)
            return g_strdup(control->watches[kind].problem);
    return lease_problem(control);
}

void control_add_gauges(const Control *control, Registry *gauges)
{
    const char *driver = control->options.driver_name;

    for (guint i = 0; i < control->loops->len; i++) {
        const ControlLoop *loop = control->loops->pdata[i];

        registry_add(gauges, &failing, g_hash_table_size(loop->failing), driver,
                     role_names[loop->type->role]);
    }
    for (ControlRole role = 0; !control_is_agent(control) && role < count_roles(control); role++)
        registry_add(gauges, &leader, control->leads[role], driver, role_names[role]);
}
