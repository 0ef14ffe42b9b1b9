/* The paths and queries of API requests. Private to lib/kube. */
#pragma once

#include "lib/kube/client.h"

/* The collection, or with `named` the object in it. NULL if a name cannot be a segment of a path. */
GString *kube_path(const KubeTarget *target, bool named);

/* The collection with the target's selectors, for a list or watch. NULL as above. */
GString *kube_path_selected(const KubeTarget *target);

/* Appends a parameter to the query, unless the path or the value is NULL. */
void kube_path_add(GString *path, const char *key, const char *value);
void kube_path_add_number(GString *path, const char *key, uint64_t value);

/* The copy is one block: release it with g_free(). */
KubeTarget *kube_target_copy(const KubeTarget *target);
