/* docs/formats.md describes the entries of the Lease. */
#include "provisioner/control/sweep.h"

#include "provisioner/control/found.h"
#include "provisioner/control/parameters.h"
#include "provisioner/control/plan.h"

#define SWEEPS "diskwarden.io/sweeps"
#define LEASE_PREFIX "diskwarden-sweeps-"
/* Half of what the API server allows for annotations. */
#define MAX_BYTES (128 * 1024)
#define ALL "sweeps" /* the key whose turn gives one to each name */
#define WINDOW_USEC (5 * G_TIME_SPAN_MINUTE)
#define FIRST_PAUSE_USEC G_TIME_SPAN_SECOND
#define LONGEST_PAUSE_USEC G_TIME_SPAN_MINUTE

bool sweep_is_due(json_object *object)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(object_annotation(object, RETRIED) ?: "", NULL);

    return time && g_get_real_time() - g_date_time_to_unix(time) * G_USEC_PER_SEC < WINDOW_USEC;
}

static json_object *read_lease(Task *task, bool make)
{
    const char *namespace = task->loop->control->options.namespace;
    g_autofree char *dashed = driver_dashed(task->driver), *name = g_strconcat(LEASE_PREFIX, dashed, NULL);
    json_object *lease = task_get(task, KIND_LEASE, namespace, name);

    if (lease || !make)
        return lease;
    g_autoptr(json_object) empty = object_new(KIND_LEASE);

    json_set_text(json_child(empty, "metadata"), "namespace", namespace);
    json_set_text(json_child(empty, "metadata"), "name", name);
    (void)task_create(task, KIND_LEASE, empty);
    lease = task_get(task, KIND_LEASE, namespace, name);
    if (!lease && !task->error)
        (void)grpc_fail(&task->error, GRPC_ABORTED, "the Lease %s/%s went as it was made", namespace, name);
    return lease;
}

/* A new map by name. */
static json_object *entries_of(json_object *lease)
{
    const char *text = object_annotation(lease, SWEEPS) ?: "";
    g_autoptr(json_object) entries = json_parse(text, strlen(text), NULL);

    return json_object_is_type(entries, json_type_object) ? g_steal_pointer(&entries)
                                                          : json_object_new_object();
}

static int save(Task *task, json_object *lease, json_object *entries)
{
    object_annotate(lease, SWEEPS, json_object_object_length(entries) ? json_format(entries) : NULL);
    return task_save(task, lease);
}

static ControlLoop *loop_for(const Task *task, json_object *entry)
{
    return control_loop_find(task->loop->control,
                             json_text(entry, "volume") ? &snapshot_sweep_loop : &volume_sweep_loop);
}

typedef struct {
    ControlLoop *loop;
    const char *name;
    gint64 delay_usec;
} SweepTurn;

static void add_turn(void *data)
{
    const SweepTurn *turn = data;

    loop_add(turn->loop, turn->name, turn->delay_usec);
}

/* Takes over the entry. */
static int begin(Task *task, const char *name, json_object *entry)
{
    if (!loop_for(task, entry)) {
        json_object_put(entry);
        return 0;
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&task->loop->control->sweeps);
    json_object *lease = read_lease(task, true);
    g_autoptr(json_object) entries = entries_of(lease);
    json_object *earlier = json_at(entries, name);

    /* The earlier entry knows best where the attempts went. */
    if (earlier && json_at(entry, "parameters")) {
        json_unset(entry, "parameters");
        json_set(entry, "parameters", json_copy(json_at(earlier, "parameters")));
    }
    json_set(entry, "seen", json_copy(json_at(earlier, "seen")));
    json_set_number(entry, "since", (uint64_t)(g_get_real_time() / G_USEC_PER_SEC));
    json_set(entries, name, entry);
    if (!task->error && strlen(json_format(entries)) > MAX_BYTES)
        (void)grpc_fail(&task->error, GRPC_UNAVAILABLE,
                        "the Lease %s/%s is full of names that a late request may still make. Each leaves it "
                        "after 5 minutes, if the server answers",
                        object_namespace(lease), kube_name(lease));
    if (task->error || save(task, lease, entries) < 0)
        return -1;
    kube_sync_invoke(&task->sync, add_turn, &(SweepTurn){ loop_for(task, entry), name, FIRST_PAUSE_USEC });
    return 0;
}

/* A PV has the same members for this as its claim, but the claim's `names` are in its claimRef. */
static json_object *volume_entry(json_object *names, json_object *spec, const char *policy)
{
    json_object *entry = json_object_new_object(), *claim = json_child(entry, "claim");

    for (const char *const *key = (const char *const[]){ "namespace", "name", "uid", NULL }; *key; key++)
        json_set_text(json_child(claim, "metadata"), *key, json_text(names, *key));
    json_set_text(json_child(claim, "spec"), "volumeMode", json_text(spec, "volumeMode"));
    json_set_text(json_child(claim, "spec"), "storageClassName", json_text(spec, "storageClassName"));
    json_append_text(json_list(json_child(claim, "spec"), "accessModes"), "ReadWriteOnce");
    json_set_text(entry, "policy", policy);
    return entry;
}

int sweep_claim(Task *task, json_object *claim, json_object *class, const char *policy, json_object *kept)
{
    g_autofree char *name = claim_volume_name(claim);
    json_object *entry = volume_entry(json_at(claim, "metadata"), json_at(claim, "spec"), policy);

    json_set(entry, "parameters", class ? parameters_for_driver(class, NULL) : NULL);
    json_set(entry, "kept", json_length(kept) > 0 ? json_copy(kept) : NULL);
    return begin(task, name, entry);
}

int sweep_pv(Task *task, json_object *pv, bool destroyed, bool anywhere)
{
    json_object *spec = json_at(pv, "spec");
    /* What looks like a second volume may be the PV's own, seen through another storage of the same disks. */
    json_object *entry = volume_entry(json_at(spec, "claimRef"), spec, destroyed ? "Delete" : "Retain");

    json_set(entry, "parameters", anywhere ? NULL : json_copy(json_at(spec, "csi", "volumeAttributes")));
    if (!destroyed)
        json_append_text(json_list(entry, "kept"), pv_handle(pv));
    /* A handle that is made of the name comes back the same. Another is in another place, and may be older.
     */
    else if (strstr(pv_handle(pv) ?: "", kube_name(pv)))
        json_set_text(entry, "released", pv_handle(pv));
    return begin(task, kube_name(pv), entry);
}

bool sweep_has(Task *task, const char *name)
{
    g_autoptr(json_object) entries = entries_of(read_lease(task, false));

    return json_at(entries, name);
}

int sweep_snapshot(Task *task, const char *name, const char *volume)
{
    json_object *entry = json_object_new_object();

    json_set_text(entry, "volume", volume);
    return begin(task, name, entry);
}

void sweep_note_destroyed(Task *task, const char *handle)
{
    if (!control_loop_find(task->loop->control, &volume_sweep_loop))
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&task->loop->control->sweeps);
    json_object *lease = read_lease(task, false);
    g_autoptr(json_object) entries = entries_of(lease);
    bool changed = false;

    json_object_object_foreach (entries, name, entry) {
        (void)name;
        changed |= json_remove_text(json_at(entry, "kept"), handle);
        changed |= json_remove_text(json_at(entry, "seen"), handle);
    }
    if (changed)
        (void)save(task, lease, entries);
}

/* Returns false if the entry has been written since it was read. A `next` of NULL removes it. */
static bool replace(Task *task, json_object *entry, json_object *next)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&task->loop->control->sweeps);
    json_object *lease = read_lease(task, false);
    g_autoptr(json_object) entries = entries_of(lease);

    if (!json_object_equal(json_at(entries, task->key), entry))
        return false;
    if (json_object_equal(entry, next))
        return true;
    json_unset(entries, task->key);
    json_set(entries, task->key, json_copy(next));
    return save(task, lease, entries) == 0;
}

static const char *policy_for(json_object *entry, const char *handle)
{
    const char *released = json_text(entry, "released");

    /* guard: sweep-only-released-handle */
    if (released && !g_str_equal(released, handle))
        return "Retain";
    /* It may have had a PV since, which an admin set to Retain and deleted. */
    /* guard: sweep-deletes-at-first-sight */
    if (json_has_text(json_at(entry, "seen"), handle))
        return "Retain";
    return json_text(entry, "policy") ?: "Retain";
}

/* Notes the volumes in the Lease before it makes their PVs. Returns false if the look must be repeated. */
static bool set_aside(Task *task, json_object *entry, const GPtrArray *found, json_object *namesake)
{
    g_autoptr(json_object) next = json_copy(entry);
    ClaimFacts facts = { task->driver, .claim = json_at(entry, "claim") };

    facts.class = task_get(task, KIND_CLASS, NULL, claim_class_name(facts.claim));
    for (guint i = 0; i < found->len; i++) {
        const char *handle = ((RemoteVolume *)found->pdata[i])->handle;

        if (!json_has_text(json_at(entry, "seen"), handle))
            json_append_text(json_list(next, "seen"), handle);
    }
    if (!replace(task, entry, next))
        return false;
    for (guint i = 0; i < found->len; i++) {
        const RemoteVolume *volume = found->pdata[i];

        /* guard: sweep-spares-kept */
        if (json_has_text(json_at(entry, "kept"), volume->handle))
            continue;
        (void)found_publish(task, &facts, namesake, volume, FOUND_TO_SET_ASIDE,
                            policy_for(entry, volume->handle));
    }
    return json_object_equal(entry, next);
}

/* Returns false if the look must be repeated. */
static bool look_for_volume(Task *task, json_object *entry)
{
    json_object *names = json_at(entry, "claim", "metadata");
    json_object *claim = task_get(task, KIND_CLAIM, json_text(names, "namespace"), json_text(names, "name"));

    if (!reference_matches(names, claim))
        claim = NULL;
    /* The claim's own turns see to it, and write the entry anew. */
    if (claim_is_marked(task->driver, claim))
        return true;
    g_autoptr(json_object) parameters = parameters_for_driver(entry, json_at(entry, "claim"));
    g_autoptr(GPtrArray) found = task_find_volumes(task, task->key, parameters, false);
    json_object *pv = task_get(task, KIND_PV, NULL, task->key);

    task_set_subject(task, claim);
    if (!found || task->error)
        return false;
    if (found->len > 0)
        return set_aside(task, entry, found, pv);
    /* What is half made may be on its way from another driver. */
    if (pv || (claim && claim_may_bind(claim)))
        return true;
    (void)controller_discard(task->csi, task_begin(task, "DeleteVolume"), task->key, parameters,
                             &task->error);
    return task_end(task) == 0;
}

/* Returns whether a content names the snapshot. From then on only that says what becomes of it. */
static bool look_for_snapshot(Task *task, const char *volume)
{
    json_object *namer = content_naming(task->key, task_find(task, KIND_CONTENT, NULL));

    if (namer || task->error)
        return namer;
    (void)controller_discard_snapshot(task->csi, task_begin(task, "DeleteSnapshot"), task->key, volume,
                                      &task->error);
    (void)task_end(task);
    return false;
}

static void run(Task *task)
{
    task_warn_as(task, NULL, "cannot look for what a late request may have made");
    g_autoptr(json_object) entries = entries_of(read_lease(task, false));
    json_object *entry = json_at(entries, task->key);

    if (g_str_equal(task->key, ALL)) {
        json_object_object_foreach (entries, name, each)
            if (loop_for(task, each) == task->loop)
                kube_sync_invoke(&task->sync, add_turn, &(SweepTurn){ task->loop, name });
        return;
    }
    if (!entry)
        return;
    gint64 seconds =
        g_get_real_time() / G_USEC_PER_SEC - (gint64)MIN(json_number(entry, "since"), G_MAXUINT32);
    gint64 age = seconds * G_USEC_PER_SEC;
    const char *volume = json_text(entry, "volume");
    bool ends = volume ? look_for_snapshot(task, volume) || age >= WINDOW_USEC
                       : look_for_volume(task, entry) && age >= WINDOW_USEC;

    if (task->error)
        return;
    if (ends)
        (void)replace(task, entry, NULL);
    else
        task->again_usec =
            age < WINDOW_USEC ? CLAMP(age, FIRST_PAUSE_USEC, LONGEST_PAUSE_USEC) : FIRST_PAUSE_USEC;
}

const ControlLoopType volume_sweep_loop = { ROLE_PROVISIONER, NULL, run, 1, 120, ALL };
const ControlLoopType snapshot_sweep_loop = { ROLE_SNAPSHOTTER, NULL, run, 1, 120, ALL };
