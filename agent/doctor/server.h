/* A back end as `doctor` runs it: its config, from a file or a Secret, and an end to calls that last too
 * long. */
#pragma once

#include "lib/kube/sync.h"
#include "provisioner/drivers/driver.h"

/* Puts all keys of the Secret "NAMESPACE/NAME[/KEY]" into a closed source, which `options` then owns and
 * names the config in. Nothing is written to disk. */
int backend_secret_read(KubeSync *sync, const char *reference, const Driver *driver, DriverOptions *options,
                        GError **error);
bool backend_secret_is_reference(const char *text);

typedef struct {
    const VolumeOps *ops;
    void *self;
    int cut; /* atomic: its calls have been ended, for good */

    gint64 deadline;
    GAsyncQueue *closing;
    GThread *alarm;
} TimedServer;

/* Errors are those of the driver's `open`. */
TimedServer *timed_server_open(const Driver *driver, const DriverOptions *options, gint64 timeout_usec,
                               GError **error);
void timed_server_close(TimedServer *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TimedServer, timed_server_close)

/* From now on SIGINT, SIGTERM and SIGHUP are only counted, and the second ends the calls of every server. */
void interruptions_catch(void);
int interruptions(void);
