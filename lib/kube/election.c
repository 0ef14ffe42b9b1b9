#include "lib/kube/election.h"

#include "lib/base/backoff.h"
#include "lib/base/text.h"
#include "lib/kube/call.h"
#include "lib/kube/path.h"
#include "lib/kube/sync.h"

/* A role that has no right to the Lease is seldom given one later. */
#define LONGEST_FORBIDDEN_MS (5 * 60 * 1000)
/* Tells our contenders from those of other programs. */
#define IDENTITY_MARK "_diskwarden_"

struct KubeElection {
    KubeClient *client;
    KubeTarget *target;
    KubeElectionTiming timing;
    char *identity;
    void (*changed)(void *data);
    void *data;
    KubeElection *leader, *follower; /* may be NULL */

    KubeLeaseView view;
    KubeCall *call;
    guint retry_timer;
    unsigned forbidden; /* attempts in a row */
    GError *error;
    bool may_hold; /* a write of ours may be the Lease's last */
    gint64 written_at;
    gint64 leads_until; /* other threads read it */
    guint expiry_timer;
    bool told_leads, told_error;
};

static const char *holder_of(json_object *spec)
{
    return json_text(spec, "holderIdentity") ?: "";
}

bool kube_lease_observe(KubeLeaseView *view, json_object *lease, const char *identity, gint64 now)
{
    /* The holder of a deleted Lease leads until it notices, and may have renewed it since our last look. */
    if (lease ? view->missing || !json_object_equal(view->spec, json_at(lease, "spec")) : !view->missing)
        view->since = now;
    view->missing = !lease;
    if (lease) {
        json_object_put(view->spec);
        view->spec = json_copy(json_at(lease, "spec"));
    }
    const char *holder = holder_of(view->spec);
    uint64_t seconds = json_number(view->spec, "leaseDurationSeconds") ?: KUBE_ELECTION_TIMING.lease_seconds;

    return !*holder || text_equal(holder, identity) ||
           (uint64_t)(now - view->since) / G_USEC_PER_SEC >= seconds;
}

void kube_lease_assign(json_object *lease, const char *identity, unsigned seconds, gint64 real_time)
{
    json_object *spec = json_child(lease, "spec");
    g_autofree char *whole = text_time(real_time);
    /* The API server takes a MicroTime with six decimals only. */
    g_autofree char *time = g_strdup_printf("%.19s.%06uZ", whole, (unsigned)(real_time % G_USEC_PER_SEC));

    if (!json_at(spec, "holderIdentity") || !text_equal(holder_of(spec), identity)) {
        bool takeover = *identity && json_at(spec, "holderIdentity");

        json_set_number(spec, "leaseTransitions",
                        MIN(json_number(spec, "leaseTransitions") + takeover, G_MAXINT32));
        json_set_text(spec, "acquireTime", time);
    }
    json_set_text(spec, "holderIdentity", identity);
    json_set_number(spec, "leaseDurationSeconds", seconds);
    json_set_text(spec, "renewTime", time);
}

static void set_term(KubeElection *election, gint64 until)
{
    __atomic_store_n(&election->leads_until, until, __ATOMIC_RELAXED);
}

static bool has_turn(const KubeElection *election)
{
    for (const KubeElection *leader = election->leader; leader; leader = leader->leader) {
        const char *holder = holder_of(leader->view.spec);

        if (!kube_election_leads(leader) && (!*holder || strstr(holder, IDENTITY_MARK)))
            return false;
    }
    return true;
}

static gboolean read_lease(void *data);

/* They need not wait for their next look. */
static void wake_followers(const KubeElection *election)
{
    for (KubeElection *next = election->follower; next; next = next->follower) {
        if (!next->retry_timer)
            continue;
        g_source_remove(next->retry_timer);
        next->retry_timer = g_timeout_add(0, read_lease, next);
    }
}

static void tell_owner(KubeElection *election)
{
    bool leads = kube_election_leads(election), failing = election->error != NULL;

    if (leads == election->told_leads && failing == election->told_error)
        return;
    if (leads != election->told_leads)
        wake_followers(election);
    election->told_leads = leads;
    election->told_error = failing;
    election->changed(election->data);
}

static gboolean on_expiry(void *data)
{
    KubeElection *election = data;

    election->expiry_timer = 0;
    set_term(election, 0);
    tell_owner(election);
    return G_SOURCE_REMOVE;
}

static void end_attempt(KubeElection *election, const GError *error)
{
    unsigned ms = election->timing.retry_ms;

    election->call = NULL;
    g_clear_error(&election->error);
    election->error = error ? g_error_copy(error) : NULL;
    election->forbidden = kube_error_is(error, 403) ? election->forbidden + 1 : 0;
    election->retry_timer = g_timeout_add(backoff_ms(election->forbidden, ms, MAX(ms, LONGEST_FORBIDDEN_MS)),
                                          read_lease, election);
    tell_owner(election);
}

static void on_written(json_object *lease, const GError *error, void *data)
{
    KubeElection *election = data;
    gint64 now = g_get_monotonic_time();

    if (lease && text_equal(holder_of(json_at(lease, "spec")), election->identity)) {
        (void)kube_lease_observe(&election->view, lease, election->identity, now);
        set_term(election, election->written_at + election->timing.renew_ms * G_TIME_SPAN_MILLISECOND);
        g_clear_handle_id(&election->expiry_timer, g_source_remove);
        election->expiry_timer =
            g_timeout_add((guint)(MAX(election->leads_until - now, 0) / 1000), on_expiry, election);
    }
    end_attempt(election, kube_error_is(error, 409) ? NULL : error);
}

static json_object *new_lease(const char *name)
{
    json_object *lease = json_object_new_object();

    json_set_text(lease, "apiVersion", "coordination.k8s.io/v1");
    json_set_text(lease, "kind", "Lease");
    json_set_text(json_child(lease, "metadata"), "name", name);
    return lease;
}

static void on_read(json_object *found, const GError *error, void *data)
{
    KubeElection *election = data;

    if (error && !kube_error_is(error, 404)) {
        end_attempt(election, error);
        return;
    }
    /* Whoever took the Lease from us, or deleted it, does not wait for our renewal to be overdue. */
    if (!text_equal(holder_of(json_at(found, "spec")), election->identity))
        set_term(election, 0);
    election->may_hold =
        kube_lease_observe(&election->view, found, election->identity, g_get_monotonic_time());
    if (!election->may_hold || !has_turn(election)) {
        set_term(election, 0);
        end_attempt(election, NULL);
        return;
    }
    /* The version that was read is the write's precondition, so of two contenders one gets a 409. */
    g_autoptr(json_object) lease = json_object_get(found) ?: new_lease(election->target->name);

    kube_lease_assign(lease, election->identity, election->timing.lease_seconds, g_get_real_time());
    election->written_at = g_get_monotonic_time();
    election->call = kube_call_object(election->client, found ? KUBE_UPDATE : KUBE_CREATE, election->target,
                                      lease, on_written, election);
    tell_owner(election);
}

static gboolean read_lease(void *data)
{
    KubeElection *election = data;

    election->retry_timer = 0;
    election->call = kube_call_object(election->client, KUBE_GET, election->target, NULL, on_read, election);
    return G_SOURCE_REMOVE;
}

KubeElection *kube_election_new(KubeClient *client, const char *namespace, const char *name,
                                KubeElectionTiming timing, void (*changed)(void *data), void *data)
{
    KubeElection *election = g_new(KubeElection, 1);
    g_autofree char *uuid = g_uuid_string_random();

    *election = (KubeElection){
        .client = client,
        .target =
            kube_target_copy(&(KubeTarget){ "/apis/coordination.k8s.io/v1", "leases", namespace, name }),
        .timing = timing,
        /* Two processes on one host, or a container and its restart, are different contenders. */
        .identity = g_strconcat(g_get_host_name(), IDENTITY_MARK, uuid, NULL),
        .changed = changed,
        .data = data,
    };
    (void)read_lease(election);
    return election;
}

void kube_election_follow(KubeElection *election, KubeElection *leader)
{
    election->leader = leader;
    leader->follower = election;
}

/* A renewal that was under way may still arrive, and makes the first try a conflict. */
static void release(const KubeElection *election)
{
    KubeSync sync = { election->client,
                      g_get_monotonic_time() + election->timing.retry_ms * G_TIME_SPAN_MILLISECOND };

    for (int tries = 0; tries < 2; tries++) {
        g_autoptr(json_object) lease = kube_sync_get(&sync, election->target, NULL);

        if (!text_equal(holder_of(json_at(lease, "spec")), election->identity))
            return;
        kube_lease_assign(lease, "", 1, g_get_real_time());
        g_autoptr(json_object) released = kube_sync_update(&sync, election->target, lease, NULL);

        if (released)
            return;
    }
}

void kube_election_free(KubeElection *election)
{
    if (!election)
        return;
    if (election->leader)
        election->leader->follower = NULL;
    set_term(election, 0);
    kube_call_cancel(election->call);
    g_clear_handle_id(&election->retry_timer, g_source_remove);
    g_clear_handle_id(&election->expiry_timer, g_source_remove);
    if (election->may_hold)
        release(election);
    json_object_put(election->view.spec);
    g_clear_error(&election->error);
    g_free(election->identity);
    g_free(election->target);
    g_free(election);
}

bool kube_election_leads(const KubeElection *election)
{
    return g_get_monotonic_time() < election->leads_until;
}

const gint64 *kube_election_term(const KubeElection *election)
{
    return &election->leads_until;
}

const GError *kube_election_error(const KubeElection *election)
{
    return election->error;
}
