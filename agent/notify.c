#include "agent/notify.h"

#include "lib/base/text.h"

#include <systemd/sd-daemon.h>

#define STATUS_PERIOD_S 2
#define FEEDS_PER_TIMEOUT 3

struct Notifier {
    const Provisioner *provisioner;
    char *(*unready)(void *data);
    void *data;
    bool config_refused;
    char *status; /* as last sent */
    guint status_timer;
    guint watchdog_timer;
};

static int compare_states(const void *a, const void *b)
{
    return g_strcmp0(*(const char *const *)a, *(const char *const *)b);
}

/* "3 volumes: 2 available, 1 held" */
static void append_counts(GString *line, const Provisioner *provisioner)
{
    g_autoptr(GPtrArray) volumes = provisioner_volumes(provisioner);
    g_autoptr(GPtrArray) states = g_ptr_array_sized_new(volumes->len);

    for (guint i = 0; i < volumes->len; i++)
        g_ptr_array_add(states, (void *)volume_state(volumes->pdata[i]));
    g_ptr_array_sort(states, compare_states);
    g_string_append_printf(line, "%u volume%s", states->len, states->len == 1 ? "" : "s");
    for (guint first = 0, end = 0; first < states->len; first = end) {
        while (end < states->len && text_equal(states->pdata[end], states->pdata[first]))
            end++;
        g_string_append_printf(line, "%s %u %s", first ? "," : ":", end - first,
                               (const char *)states->pdata[first]);
    }
}

static gboolean send_status(void *data)
{
    Notifier *notifier = data;
    g_autoptr(GString) line = g_string_new(NULL);
    g_autofree char *unready = notifier->unready(notifier->data);

    append_counts(line, notifier->provisioner);
    if (notifier->config_refused)
        g_string_append(line, "; the new configuration was refused");
    if (unready)
        g_string_append_printf(line, "; not ready: %s", unready);
    /* After a newline, systemd would take the rest of a server's message for an order. */
    g_autofree char *status = text_printable(line->str);

    if (text_set(&notifier->status, status))
        (void)sd_notifyf(0, "STATUS=%s", status);
    return G_SOURCE_CONTINUE;
}

static gboolean feed_watchdog(void *data G_GNUC_UNUSED)
{
    (void)sd_notify(0, "WATCHDOG=1");
    return G_SOURCE_CONTINUE;
}

Notifier *notifier_new(const Provisioner *provisioner, char *(*unready)(void *data), void *data)
{
    Notifier *notifier = g_new(Notifier, 1);
    uint64_t timeout_usec;

    *notifier = (Notifier){ provisioner, unready, data };
    /* This does not wait for the API server, which may itself need this node to finish booting. */
    if (sd_notify(0, "READY=1") == 0)
        return notifier;
    (void)send_status(notifier);
    notifier->status_timer = g_timeout_add_seconds(STATUS_PERIOD_S, send_status, notifier);
    if (sd_watchdog_enabled(0, &timeout_usec) > 0)
        notifier->watchdog_timer =
            g_timeout_add(CLAMP(timeout_usec / 1000 / FEEDS_PER_TIMEOUT, 1, G_MAXINT), feed_watchdog, NULL);
    return notifier;
}

void notifier_reloading(void)
{
    (void)sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" G_GINT64_FORMAT, g_get_monotonic_time());
}

void notifier_reloaded(Notifier *notifier, bool accepted)
{
    notifier->config_refused = !accepted;
    (void)send_status(notifier);
    (void)sd_notify(0, "READY=1");
}

void notifier_stopping(void)
{
    (void)sd_notify(0, "STOPPING=1");
}

void notifier_free(Notifier *notifier)
{
    g_clear_handle_id(&notifier->status_timer, g_source_remove);
    g_clear_handle_id(&notifier->watchdog_timer, g_source_remove);
    g_free(notifier->status);
    g_free(notifier);
}
