/* Leader election by a Lease, as client-go does it, so that a contender may be either program.
 *
 * The times in a Lease are never compared with a clock. Another's Lease has expired once it has stood
 * unchanged for its duration on our own monotonic clock. A leader stops after the shorter `renew_ms`, counted
 * from before it sent its last accepted write. Main loop only. */
#pragma once

#include "lib/kube/client.h"

typedef struct KubeElection KubeElection;

typedef struct {
    unsigned lease_seconds; /* that others wait for a silent leader */
    unsigned renew_ms;      /* that it leads without a renewal; the rest is for its last acts to end */
    unsigned retry_ms;      /* between two renewals or looks */
} KubeElectionTiming;

#define KUBE_ELECTION_TIMING ((KubeElectionTiming){ 15, 10000, 2000 })

/* Contends until it is freed, also after it has lost the lead. It needs get, create and update on the Lease.
 * `changed` is called when kube_election_leads() changes, and when an error begins or ends. It must
 * interrupt the leader's work, and must not free the election. */
KubeElection *kube_election_new(KubeClient *client, const char *namespace, const char *name,
                                KubeElectionTiming timing, void (*changed)(void *data), void *data);
/* For a role that should go with another to one replica. From now on it contends only while each election
 * before it is won by this process or by a program other than diskwarden. Free it before `leader`. */
void kube_election_follow(KubeElection *election, KubeElection *leader);
/* Releases the Lease, so the leader's work must have ended. That runs the main loop for up to `retry_ms`: not
 * from one of its callbacks. */
void kube_election_free(KubeElection *election);

/* Asks the clock, so it is right even in a process that was suspended. */
bool kube_election_leads(const KubeElection *election);
/* The end of the lead, for call_end_at(). */
const gint64 *kube_election_term(const KubeElection *election);
/* Why the last attempt failed, or NULL. To lose to another contender is no error. */
const GError *kube_election_error(const KubeElection *election);

/* The decision. No I/O. */

typedef struct {
    json_object *spec; /* of the last Lease that was seen; owned, and NULL at first */
    bool missing;      /* it has been deleted since */
    gint64 since;      /* when the last change was seen */
} KubeLeaseView;

/* Notes the Lease as it was read at `now`, or NULL if there is none. Returns whether `identity` may write
 * itself into it. */
bool kube_lease_observe(KubeLeaseView *view, json_object *lease, const char *identity, gint64 now);
/* Edits the Lease so that `identity` holds it, or nobody if that is "". `real_time` is only for people. */
void kube_lease_assign(json_object *lease, const char *identity, unsigned seconds, gint64 real_time);
