#include "provisioner/control/sweep.h"

#include "provisioner/control/parameters.h"
#include "provisioner/control/plan.h"

#define WINDOW_USEC (5 * G_TIME_SPAN_MINUTE)
#define FIRST_PAUSE_USEC G_TIME_SPAN_SECOND
#define LONGEST_PAUSE_USEC G_TIME_SPAN_MINUTE

typedef struct {
    gint64 since;      /* the last doubt, or the beginning of the sweep */
    bool unwanted;     /* otherwise it is only doubted */
    char *volume;      /* a snapshot's source */
    json_object *hint; /* a volume's parameters, as far as they are known; may be NULL */
} Sweep;

/* A turn's question to the main loop, and the answer. */
typedef struct {
    Task *task;
    const char *name, *volume;
    Sweep copy;
} SweepQuery;

static void sweep_clear(Sweep *sweep)
{
    g_free(sweep->volume);
    json_object_put(sweep->hint);
}

static void sweep_free(void *sweep)
{
    sweep_clear(sweep);
    g_free(sweep);
}

GHashTable *sweep_table_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, sweep_free);
}

static ControlLoop *loop_for(const Control *control, bool snapshot)
{
    return control_loop_find(control, snapshot ? &snapshot_sweep_loop : &volume_sweep_loop);
}

/* Takes over the members of `sweep`. A doubt has a turn only to be forgotten. */
static void note(ControlLoop *loop, const char *name, Sweep sweep)
{
    sweep.since = g_get_monotonic_time();
    g_hash_table_insert(loop->control->sweeps, g_strdup(name), g_memdup2(&sweep, sizeof sweep));
    loop_add(loop, name, sweep.unwanted ? FIRST_PAUSE_USEC : WINDOW_USEC);
}

static void note_doubt(void *data)
{
    const SweepQuery *query = data;
    const ControlLoop *loop = query->task->loop;
    const Sweep *known = g_hash_table_lookup(loop->control->sweeps, query->name);

    if (!known || !known->unwanted)
        note(loop_for(loop->control, loop->type->role == ROLE_SNAPSHOTTER), query->name, (Sweep){ 0 });
}

void sweep_doubt(Task *task, const char *name)
{
    kube_sync_invoke(&task->sync, note_doubt, &(SweepQuery){ task, name });
}

static void note_destroyed(void *data)
{
    const SweepQuery *query = data;
    const Control *control = query->task->loop->control;

    if (g_hash_table_contains(control->sweeps, query->name))
        note(loop_for(control, query->volume), query->name, (Sweep){ 0, true, g_strdup(query->volume) });
}

void sweep_destroyed(Task *task, const char *name, const char *volume)
{
    kube_sync_invoke(&task->sync, note_destroyed, &(SweepQuery){ task, name, volume });
}

static void note_abandoned(void *data)
{
    const SweepQuery *query = data;

    note(loop_for(query->task->loop->control, false), query->name, query->copy);
}

void sweep_abandoned(Task *task, const char *name, json_object *parameters)
{
    kube_sync_invoke(&task->sync, note_abandoned,
                     &(SweepQuery){ task, name, .copy = { 0, true, .hint = json_copy(parameters) } });
}

void sweep_resume(ControlLoop *loop)
{
    GHashTableIter each;
    void *name = NULL, *sweep = NULL;

    for (g_hash_table_iter_init(&each, loop->control->sweeps); g_hash_table_iter_next(&each, &name, &sweep);)
        if (loop == loop_for(loop->control, ((Sweep *)sweep)->volume))
            loop_add(loop, name, 0);
}

/* No pod starts with a claim that is being deleted, so one that was not bound by then has never held data.
 * That holds also if an admin removed our finalizer. */
static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    if (kind != KIND_CLAIM || !claim_is_marked(loop->driver, before) || claim_is_marked(loop->driver, after))
        return;
    /* guard: sweep-only-unused */
    if (!object_is_deleted(before) || claim_has_had_volume(before))
        return;
    g_autofree char *name = claim_volume_name(before);
    g_autoptr(json_object) class =
        kube_cache_get(loop->control->watches[KIND_CLASS].cache, claim_class_name(before) ?: "");

    note(
        loop, name,
        (Sweep){ 0, true,
                 .hint = parameters_for_driver(claim_was_tried_with(before, class) ? class : NULL, before) });
}

static void look_up(void *data)
{
    SweepQuery *query = data;
    const Sweep *sweep = g_hash_table_lookup(query->task->loop->control->sweeps, query->name);

    if (sweep)
        query->copy =
            (Sweep){ sweep->since, sweep->unwanted, g_strdup(sweep->volume), json_copy(sweep->hint) };
}

static void forget(void *data)
{
    const SweepQuery *query = data;
    GHashTable *sweeps = query->task->loop->control->sweeps;
    const Sweep *sweep = g_hash_table_lookup(sweeps, query->name);

    if (sweep && sweep->since == query->copy.since)
        g_hash_table_remove(sweeps, query->name);
}

/* Returns whether the name is still the sweep's. */
static bool discard(Task *task, const Sweep *sweep)
{
    json_object *pv = sweep->volume ? NULL : task_get(task, KIND_PV, NULL, task->key);

    /* A PV's policy decides what becomes of its volume. Ours may linger for a moment after its deletion. */
    /* guard: sweep-no-pv */
    if (pv || task->error)
        return object_is_deleted(pv) && !sweep->hint;
    Call *call = task_begin(task, sweep->volume ? "DeleteSnapshot" : "DeleteVolume");

    if (sweep->volume)
        (void)controller_discard_snapshot(task->csi, call, task->key, sweep->volume, &task->error);
    else
        (void)controller_discard(task->csi, call, task->key, sweep->hint, &task->error);
    return task_end(task) == 0;
}

static void run(Task *task)
{
    SweepQuery query = { task, task->key };

    kube_sync_invoke(&task->sync, look_up, &query);
    gint64 age = g_get_monotonic_time() - query.copy.since;

    task_warn_as(task, NULL, "cannot look for what a late request may have made");
    bool goes_on = query.copy.since && (!query.copy.unwanted || discard(task, &query.copy));

    if (goes_on && age < WINDOW_USEC)
        task->again_usec =
            query.copy.unwanted ? CLAMP(age, FIRST_PAUSE_USEC, LONGEST_PAUSE_USEC) : WINDOW_USEC - age;
    else if (!task->error)
        kube_sync_invoke(&task->sync, forget, &query);
    sweep_clear(&query.copy);
}

const ControlLoopType volume_sweep_loop = { ROLE_PROVISIONER, notice, run, 1, 120 };
const ControlLoopType snapshot_sweep_loop = { ROLE_SNAPSHOTTER, NULL, run, 1, 120 };
