/* Where the API server is and how to sign in, from a kubeconfig or the pod. Private to lib/kube. */
#pragma once

#include "lib/base/json.h"

/* Given in place, or in a file that may be rotated. Both are NULL if it is not given. */
typedef struct {
    GBytes *bytes; /* followed by a NUL */
    char *file;
} KubeSecret;

typedef struct {
    char **argv;
    char **env; /* names and values in turn */
    char *api_version;
    char *install_hint;
    bool wants_cluster;
} KubeExec;

typedef struct {
    char *server; /* with no slash at the end */
    char *server_name;
    char *proxy;
    char *namespace;     /* the context's, or NULL */
    char *pod_namespace; /* with a service account; may be NULL */
    bool insecure;
    KubeSecret authority;
    KubeSecret certificate;
    KubeSecret key;
    KubeSecret token;
    KubeExec exec;            /* argv is NULL without a plugin */
    json_object *exec_config; /* the cluster's extension for the plugin */
} KubeConfig;

/* These read none of the files that the result names. */
KubeConfig *kube_config_parse(json_object *document, const char *directory, GError **error);
KubeConfig *kube_config_in_cluster(GError **error);
/* `path`, else the files of $KUBECONFIG merged, else ~/.kube/config, else the pod. Both may be NULL. */
KubeConfig *kube_config_find(const char *path, const char *context, GError **error);

void kube_config_free(KubeConfig *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KubeConfig, kube_config_free)

/* Sets the bytes to a copy of the text, or to NULL if that is NULL or empty. */
void kube_secret_set(KubeSecret *secret, const char *text);
