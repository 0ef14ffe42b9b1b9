/* One connection of libiscsi, made blocking, with one deadline for all that is done on it. */
#pragma once

#include "lib/iscsi/chap.h"
#include "lib/iscsi/library.h"

typedef struct {
    const char *initiator;
    const char *target; /* NULL for a discovery session */
    const Chap *chap;
    unsigned timeout_ms;
} Credentials;

typedef struct {
    struct iscsi_context *iscsi;
    const char *portal;
    char *address; /* the portal in numbers, once it has accepted a connection */
    unsigned timeout_ms;
    gint64 deadline;
    bool done;
    int status;
    char *failure;          /* what libiscsi said when `status` was set */
    struct scsi_task *task; /* the last command; it must outlive the context */
    GPtrArray *targets;     /* what wire_on_discovery() was told */
} Wire;

/* Looks the portal up, connects from the host's network and logs in. Start from { 0 }, and clear the wire
 * whether or not this succeeds. */
int wire_open(Wire *wire, const char *portal, const Credentials *credentials, GError **error);
/* Logs out. */
void wire_clear(Wire *wire);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Wire, wire_clear)

/* Callbacks for libiscsi's asynchronous calls, whose private data is the wire. */
void wire_on_done(struct iscsi_context *iscsi, int status, void *result, void *data);
void wire_on_discovery(struct iscsi_context *iscsi, int status, void *result, void *data);

/* Waits for the callback of a call that was `started`. Fails if no answer came; any answer is in `status`. */
int wire_wait(Wire *wire, bool started, GError **error);
