/* Tells systemd how the agent is doing. Outside a service, all of this does nothing. */
#pragma once

#include "provisioner/local/provisioner.h"

typedef struct Notifier Notifier;

/* Reports that the agent has started, and keeps the watchdog fed and the status line current from the main
 * loop. The provisioner is borrowed. `unready` returns NULL, or a new string that says why the agent is not
 * ready. */
Notifier *notifier_new(const Provisioner *provisioner, char *(*unready)(void *data), void *data);
void notifier_reloading(void);
/* After every reload, also one that systemd did not ask for. */
void notifier_reloaded(Notifier *notifier, bool accepted);
void notifier_stopping(void);
void notifier_free(Notifier *notifier);
