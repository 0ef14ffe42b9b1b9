/* One API request, from the queue through its attempts to its answer. Private to lib/kube. */
#pragma once

#include "lib/kube/client.h"

typedef struct KubeCall KubeCall;

typedef enum {
    KUBE_GET,
    KUBE_LIST,
    KUBE_WATCH,
    KUBE_CREATE,
    KUBE_UPDATE,
    KUBE_PATCH,
    KUBE_DELETE,
} KubeVerb;

typedef struct {
    KubeVerb verb;
    const char *resource;
    GString *path;          /* taken over; NULL fails the call as having a bad name */
    json_object *body;      /* borrowed; may be NULL */
    unsigned watch_seconds; /* after which the server ends a watch */
} KubeRequest;

/* Handlers may start and cancel calls. */
typedef struct {
    /* The body of a successful list or watch, piece by piece. */
    void (*received)(const char *bytes, size_t length, void *data);
    /* The call is gone. A list or watch that succeeded has neither an object nor an error. May be NULL. */
    KubeReply done;
    /* Called instead of `done` when the client is freed. May be NULL. */
    void (*dropped)(void *data);
} KubeCallHandlers;

KubeCall *kube_call_start(KubeClient *client, const KubeRequest *request, const KubeCallHandlers *handlers,
                          void *data);
/* The same for a request about one object. */
KubeCall *kube_call_object(KubeClient *client, KubeVerb verb, const KubeTarget *target, json_object *body,
                           KubeReply reply, void *data);
/* No handler is called afterwards. Accepts NULL. */
void kube_call_cancel(KubeCall *call);

/* Whether this is the thread that made the client. */
bool kube_call_on_main_thread(const KubeClient *client);

/* Gives up every connection as dead. All calls that were sent fail. */
void kube_call_reconnect(KubeClient *client);

/* The body of a DELETE. `deletion` may be NULL. */
json_object *kube_delete_options(const KubeDeletion *deletion);

/* A KUBE_ERROR with the message of a Status object, which may be NULL. */
GError *kube_status_error(int status, json_object *object);
/* A KUBE_ERROR for an answer that never came or made no sense. */
GError *kube_unanswered_error(const GError *cause);
