/* Reads from a pod's status why it does not run. No I/O. */
#pragma once

#include "lib/base/checks.h"

typedef struct {
    const char *reason; /* a fixed word; NULL if nothing is wrong */
    char *message;
    char *fix;
    bool lasting; /* waiting will not help */
} Trouble;

void trouble_clear(Trouble *trouble);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Trouble, trouble_clear)

Trouble trouble_new(const char *reason, const char *fix, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* For a request that failed while we tried to do `what`, such as "list DaemonSets". */
Trouble trouble_of_request(const char *what, const GError *error);
/* Nothing is wrong with a pod that is ready or has succeeded. */
Trouble trouble_of_pod(json_object *pod);

/* The borrowed statuses of its init containers, then of the others. */
GPtrArray *pod_containers(json_object *pod);
char *container_state(json_object *status);

/* A failure. Takes over the trouble. */
void check_trouble(Checks *checks, const char *name, Trouble trouble);
