/* Runs the exec plugin of a kubeconfig beside the main loop. Private to lib/kube. */
#pragma once

#include "lib/kube/kubeconfig.h"

typedef struct KubePlugin KubePlugin;

typedef struct {
    const char *token; /* this, the other two, or all three */
    const char *certificate;
    const char *key;
    gint64 expires; /* microseconds since the epoch, or 0 */
} KubeCredential;

/* Either argument is NULL. The run is gone by then. */
typedef void (*KubePluginDone)(const KubeCredential *credential, const GError *error, void *data);

/* `config` must last until the run is done or cancelled. */
KubePlugin *kube_plugin_start(const KubeConfig *config, unsigned deadline_ms, KubePluginDone done, void *data,
                              GError **error);
/* Kills the plugin. Accepts NULL. */
void kube_plugin_cancel(KubePlugin *plugin);
