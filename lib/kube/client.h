/* A Kubernetes API client on the main loop. No callback runs before the call that starts it returns.
 * sync.h has the same requests for code that waits for their answers. */
#pragma once

#include "lib/base/json.h"

/* The code of a KUBE_ERROR is the HTTP status, or 0 when there was no usable answer. */
#define KUBE_ERROR kube_error_quark()
GQuark kube_error_quark(void);

static inline bool kube_error_is(const GError *error, int status)
{
    return g_error_matches(error, KUBE_ERROR, status);
}

/* Clears the error if it has this status, and returns whether it did. `error` itself must not be NULL. */
bool kube_error_ignore(GError **error, int status);

typedef struct KubeClient KubeClient;

/* With no kubeconfig, uses the pod's service account. Makes no request. */
KubeClient *kube_client_new(const char *kubeconfig, GError **error);
/* For commands: finds the cluster as kubectl does. Either argument may be NULL. */
KubeClient *kube_client_find(const char *kubeconfig, const char *context, GError **error);
/* The namespace of the kubeconfig's context, or NULL. */
const char *kube_client_namespace(const KubeClient *client);
/* The same, or with a pod's own account, the pod's: where a controller keeps its Leases. */
const char *kube_client_home(const KubeClient *client);
/* Drops what is in flight without calling its callbacks. Free watches and event sinks first. */
void kube_client_free(KubeClient *client);

/* In milliseconds. The defaults suit any cluster; tests shorten them. */
typedef struct {
    unsigned request_ms; /* for one attempt, or for a watch to be answered; twice this for a list's page */
    unsigned plugin_ms;  /* for an exec plugin */
    unsigned silence_ms; /* open watches hear nothing for this long before the connection is tested */
    unsigned watch_ms;   /* the server is asked to end a watch after one to two times this */
} KubeTiming;

/* The client's own values, to read or change. */
KubeTiming *kube_client_timing(KubeClient *client);

/* Told of every attempt. `verb` is get, list, watch, create, update, patch or delete; `resource` is the
 * plural, such as "persistentvolumes"; `status` is as in KUBE_ERROR. A watch counts when it is answered. */
typedef void (*KubeObserver)(const char *verb, const char *resource, int status, double seconds, void *data);
void kube_client_observe(KubeClient *client, KubeObserver observer, void *data);

/* A set of objects. */
typedef struct {
    const char *api;         /* "/api/v1", "/apis/batch/v1" */
    const char *resource;    /* "persistentvolumes" */
    const char *namespace;   /* NULL for a cluster-wide one */
    const char *name;        /* one object; for a list or watch it becomes a field selector */
    const char *labels;      /* label selector of a list or watch */
    const char *fields;      /* field selector of a list or watch that has no name */
    const char *subresource; /* of the named object, such as "status" */
    uint64_t not_before;     /* a list may be as old as this resource version, and so come from the cache */
} KubeTarget;

/* The usual ones. Each takes further members, as in NODE_TARGET(.name = "w1"). */
#define PV_TARGET(...) (&(KubeTarget){ .api = "/api/v1", .resource = "persistentvolumes", __VA_ARGS__ })
#define CLAIM_TARGET(...) (&(KubeTarget){ "/api/v1", "persistentvolumeclaims", __VA_ARGS__ })
#define NODE_TARGET(...) (&(KubeTarget){ "/api/v1", "nodes", __VA_ARGS__ })
#define POD_TARGET(...) (&(KubeTarget){ "/api/v1", "pods", __VA_ARGS__ })
#define STORAGE_TARGET(...) (&(KubeTarget){ "/apis/storage.k8s.io/v1", __VA_ARGS__ })

/* An object's name, or "" if it has none. */
#define kube_name(object) (json_text((object), "metadata", "name") ?: "")
/* Its resource version as a number, or 0. */
#define kube_version(object)                                                                                 \
    g_ascii_strtoull(json_text((object), "metadata", "resourceVersion") ?: "0", NULL, 10)

/* Called once, with either argument NULL; both are borrowed. `reply` itself may be NULL. A request has a
 * deadline. The client repeats it after a 429 or with a renewed credential, and for nothing else. */
typedef void (*KubeReply)(json_object *object, const GError *error, void *data);

void kube_get(KubeClient *client, const KubeTarget *target, KubeReply reply, void *data);
void kube_create(KubeClient *client, const KubeTarget *target, json_object *object, KubeReply reply,
                 void *data);
void kube_update(KubeClient *client, const KubeTarget *target, json_object *object, KubeReply reply,
                 void *data);
/* Applies a JSON merge patch. */
void kube_patch(KubeClient *client, const KubeTarget *target, json_object *patch, KubeReply reply,
                void *data);

typedef struct {
    const char *uid;              /* preconditions: a mismatch is a 409 */
    const char *resource_version; /* may be NULL */
    const char *propagation;      /* "Foreground", "Background" or NULL */
} KubeDeletion;

void kube_delete(KubeClient *client, const KubeTarget *target, const KubeDeletion *deletion, KubeReply reply,
                 void *data);
