/* Keeps the credential current: rereads rotated files and runs the exec plugin. Private to lib/kube. */
#pragma once

#include "lib/kube/kubeconfig.h"

typedef struct KubeAuth KubeAuth;

/* Updates the secrets in `config`, which it borrows. Fails if a file named there is unusable. `ready` is
 * called when kube_auth_prepare() is worth calling again. */
KubeAuth *kube_auth_new(KubeConfig *config, void (*ready)(void *data), void *data, GError **error);
void kube_auth_free(KubeAuth *auth);

/* Returns 1 if the config holds a credential to use now, 0 while the plugin runs, or -1. */
int kube_auth_prepare(KubeAuth *auth, unsigned plugin_deadline_ms, GError **error);

/* Changes whenever the credential does. Never 0. */
unsigned kube_auth_generation(const KubeAuth *auth);

/* How a request with that generation fared: its HTTP status, or 0. */
void kube_auth_report(KubeAuth *auth, unsigned generation, int status);
