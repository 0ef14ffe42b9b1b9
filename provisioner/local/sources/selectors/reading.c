#include "provisioner/local/sources/selectors/reading.h"

#include "lib/block/blank.h"
#include "lib/block/probe.h"
#include "lib/block/usage.h"

#include <fcntl.h>

static ReadingKind examine(Host *host, const char *node, const Identity *identity, GError **error)
{
    g_autoptr(Probe) probe = probe_entry(host, node, PROBE_HEALTH);

    if (probe->kind != PROBE_DEVICE) {
        dw_fail(error, ENODEV, "%s", probe->problem ? probe->problem : "it is not a block device");
        return READING_UNREAD;
    }
    if (probe->health.failing) {
        dw_fail(error, EIO, "it is failing: %s", probe->health.failing);
        return READING_UNREAD;
    }
    dw_autoclose int fd = usage_claim_device(host, node, O_RDONLY, error);

    if (fd < 0 || identity_verify(fd, identity, error) < 0)
        return READING_UNREAD;
    g_autofree char *found = NULL;

    if (blank_test(fd, &found, NULL, error) == 0 && !found)
        return READING_BLANK;
    if (found)
        dw_fail(error, ENOTEMPTY, "%s", found);
    return READING_REFUSED;
}

Reading *reading_take(Host *host, const char *node, const Identity *identity)
{
    g_autoptr(GError) error = NULL;
    Reading *reading = g_new0(Reading, 1);

    reading->kind = examine(host, node, identity, &error);
    if (error)
        reading->reason = g_strdup(error->message);
    return reading;
}

void reading_free(Reading *reading)
{
    if (!reading)
        return;
    g_free(reading->reason);
    g_free(reading);
}
