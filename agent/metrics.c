#include "agent/metrics.h"

#include "agent/csi_metrics.h"
#include "agent/lun_views.h"
#include "agent/pools/views.h"
#include "lib/base/text.h"
#include "provisioner/local/cleaning.h"

#define OLD "local_volume_provisioner_"
#define CAPACITY_STEP (UINT64_C(500) << 30)

static const double wipe_buckets[] = { 1, 10, 60, 300, 1800, 3600, 14400, 43200, 86400, 259200, 0 };

/* clang-format off */
static const Metric
    old_capacity = { OLD "persistentvolume_capacity_bytes", METRIC_GAUGE,
        "Bytes of the volumes that have a PV.", { "mode" } },
    old_offers = { OLD "persistentvolume_discovery_total", METRIC_COUNTER, "PVs created.", { "mode" } },
    old_offer_time = { OLD "persistentvolume_discovery_duration_seconds", METRIC_HISTOGRAM,
        "Time from the decision to publish a volume to its PV.", { "mode" } },
    old_wipes = { OLD "persistentvolume_delete_total", METRIC_COUNTER, "Finished wipes.", { "mode", "type" } },
    old_failures = { OLD "persistentvolume_delete_failed_total", METRIC_COUNTER,
        "Failed wipes.", { "mode", "type" } },
    old_wipe_time = { OLD "persistentvolume_delete_duration_seconds", METRIC_HISTOGRAM,
        "Time that finished wipes took.", { "mode", "type", "capacity", "cleanup_command" } },
    old_requests = { OLD "apiserver_requests_total", METRIC_COUNTER,
        "Requests to create or delete a PV.", { "method" } },
    old_refusals = { OLD "apiserver_requests_failed_total", METRIC_COUNTER,
        "Requests to create or delete a PV that failed.", { "method" } },
    old_request_time = { OLD "apiserver_requests_duration_seconds", METRIC_HISTOGRAM,
        "Time that requests to create or delete a PV took.", { "method" } },
    old_running = { OLD "proctable_running", METRIC_GAUGE, "Wipes under way." },
    old_succeeded = { OLD "proctable_succeeded", METRIC_GAUGE, "Wipes that have finished outside Jobs." },
    old_failed = { OLD "proctable_failed", METRIC_GAUGE, "Wipes that have failed outside Jobs." },

    build_info = { "diskwarden_build_info", METRIC_GAUGE, "Always 1.", { "version" } },
    ready = { "diskwarden_ready", METRIC_GAUGE, "Whether /ready answers 200." },
    config_refused = { "diskwarden_config_refused", METRIC_GAUGE,
        "Whether the latest configuration was refused, so that an earlier one is in use." },
    reloads = { "diskwarden_config_reloads_total", METRIC_COUNTER, "Reloads of the configuration.", { "result" } },
    requests = { "diskwarden_api_requests_total", METRIC_COUNTER,
        "Requests to the API server; code 0 means no answer.", { "verb", "resource", "code" } },
    api_errors = { "diskwarden_api_errors_total", METRIC_COUNTER,
        "Requests to the API server that failed, other than with 404, 409 or 410." },
    volume_count = { "diskwarden_volumes", METRIC_GAUGE, "Volumes.", { "class", "state" } },
    volume_bytes = { "diskwarden_volume_bytes", METRIC_GAUGE, "Size of the volumes.", { "class", "state" } },
    holds = { "diskwarden_holds", METRIC_GAUGE, "Volumes that are held.", { "reason" } },
    held = { "diskwarden_volume_held", METRIC_GAUGE, "1 for each held volume.", { "class", "entry", "reason" } },
    wipes = { "diskwarden_wipes_total", METRIC_COUNTER, "Wipes that have ended.", { "class", "method", "result" } },
    wiped_bytes = { "diskwarden_wiped_bytes_total", METRIC_COUNTER, "Size of the volumes wiped.", { "class" } },
    wipe_time = { "diskwarden_wipe_duration_seconds", METRIC_HISTOGRAM,
        "Time that finished wipes took.", { "method" }, wipe_buckets },
    wipe_progress = { "diskwarden_wipe_progress_ratio", METRIC_GAUGE,
        "Progress of a wipe under way; 0 if it cannot be known.", { "class", "entry" } },
    wipe_left = { "diskwarden_wipe_remaining_seconds", METRIC_GAUGE,
        "Estimated time until a wipe under way ends; absent if it cannot be known.", { "class", "entry" } },
    wipes_waiting = { "diskwarden_wipes_waiting", METRIC_GAUGE, "Volumes that wait for a slot to be wiped in." },
    present = { "diskwarden_disk_present", METRIC_GAUGE, "Whether the entry leads to a volume.", { "class", "entry" } },
    read_only = { "diskwarden_disk_read_only", METRIC_GAUGE, "Whether it is read-only.", { "class", "entry" } },
    failing = { "diskwarden_disk_failing", METRIC_GAUGE,
        "Whether the disk or the kernel reports that it is failing.", { "class", "entry" } },
    io_errors = { "diskwarden_disk_io_errors_total", METRIC_COUNTER,
        "SCSI commands that ended in an error.", { "class", "entry" } },
    media_errors = { "diskwarden_disk_media_errors_total", METRIC_COUNTER,
        "NVMe media and integrity errors.", { "class", "entry" } },
    wear = { "diskwarden_disk_wear_ratio", METRIC_GAUGE, "NVMe endurance used.", { "class", "entry" } },
    spare = { "diskwarden_disk_spare_ratio", METRIC_GAUGE, "NVMe spare capacity left.", { "class", "entry" } },
    critical = { "diskwarden_disk_critical_warning", METRIC_GAUGE,
        "The bits of the NVMe critical warning.", { "class", "entry" } };
/* clang-format on */

void metrics_init(Agent *agent)
{
    registry_add(agent->daemon.counters, &build_info, 1, PACKAGE_VERSION);
    registry_add(agent->daemon.counters, &api_errors, 0);
    registry_add(agent->daemon.counters, &old_succeeded, 0);
    registry_add(agent->daemon.counters, &old_failed, 0);
}

void metrics_count_request(const char *verb, const char *resource, int status, double seconds, void *agent)
{
    Registry *counters = ((Agent *)agent)->daemon.counters;
    g_autofree char *code = g_strdup_printf("%d", status);
    bool failed = status < 200 || status >= 300;

    registry_add(counters, &requests, 1, verb, resource, code);
    registry_add(counters, &api_errors, failed && status != 404 && status != 409 && status != 410);
    if (!text_equal(resource, "persistentvolumes") ||
        !(text_equal(verb, "create") || text_equal(verb, "delete")))
        return;
    registry_add(counters, &old_requests, 1, verb);
    registry_add(counters, &old_request_time, seconds, verb);
    if (failed)
        registry_add(counters, &old_refusals, 1, verb);
}

void metrics_count_offer(const Volume *volume, double seconds, void *agent)
{
    Registry *counters = ((Agent *)agent)->daemon.counters;

    registry_add(counters, &old_offers, 1, volume_mode_name(volume->class->mode));
    registry_add(counters, &old_offer_time, seconds, volume_mode_name(volume->class->mode));
}

void metrics_count_wipe(const WipeOutcome *outcome, void *agent)
{
    Registry *counters = ((Agent *)agent)->daemon.counters;
    const VolumeClass *class = outcome->volume->class;
    const char *class_name = volume_class_name(outcome->volume);
    const char *mode = volume_mode_name(outcome->mode);
    const char *type = outcome->job ? "job" : "process";
    g_autofree char *capacity =
        g_strdup_printf("%" G_GUINT64_FORMAT "G", (outcome->bytes + CAPACITY_STEP - 1) / CAPACITY_STEP * 500);

    registry_add(counters, &wipes, 1, class_name, outcome->method, outcome->failed ? "failure" : "success");
    registry_add(counters, outcome->failed ? &old_failures : &old_wipes, 1, mode, type);
    registry_add(counters, outcome->failed ? &old_failed : &old_succeeded, !outcome->job);
    if (outcome->failed)
        return;
    registry_add(counters, &wiped_bytes, (double)outcome->bytes, class_name);
    registry_add(counters, &wipe_time, outcome->seconds, outcome->method);
    registry_add(counters, &old_wipe_time, outcome->seconds, mode, type, capacity,
                 class ? class->cleaner_label : NULL);
}

void metrics_count_erasure(Registry *counters, const char *class, json_object *receipt)
{
    const char *method = json_text(receipt, "method");

    registry_add(counters, &wipes, 1, class, method, receipt ? "success" : "failure");
    if (!receipt)
        return;
    registry_add(counters, &wiped_bytes, (double)json_number(receipt, "bytes"), class);
    registry_add(counters, &wipe_time, json_object_get_double(json_at(receipt, "seconds")), method);
}

void metrics_count_reload(Agent *agent, bool accepted)
{
    registry_add(agent->daemon.counters, &reloads, 1, accepted ? "success" : "failure");
}

static void add_health(Registry *gauges, const Volume *volume, const char *class)
{
    Health health = volume_health(volume);

    registry_add(gauges, &read_only, health.read_only, class, volume->entry);
    registry_add(gauges, &failing, health.failing != NULL, class, volume->entry);
    if (health.has_io_errors)
        registry_add(gauges, &io_errors, (double)health.io_errors, class, volume->entry);
    if (!health.has_nvme)
        return;
    registry_add(gauges, &media_errors, (double)health.media_errors, class, volume->entry);
    registry_add(gauges, &wear, health.wear_percent / 100.0, class, volume->entry);
    registry_add(gauges, &spare, health.spare_percent / 100.0, class, volume->entry);
    registry_add(gauges, &critical, health.critical_warning, class, volume->entry);
}

static void add_volume(Registry *gauges, const Volume *volume)
{
    const char *class = volume_class_name(volume);
    const char *state = volume_state_names[volume_state(volume)];
    const WipeProgress *progress = &volume->progress;
    int64_t left = cleaning_seconds_left(volume);
    double size = volume_identity(volume) ? (double)volume->probe->size : 0;

    registry_add(gauges, &volume_count, 1, class, state);
    registry_add(gauges, &volume_bytes, size, class, state);
    registry_add(gauges, &present, volume_identity(volume) != NULL, class, volume->entry);
    if (volume_identity(volume))
        add_health(gauges, volume, class);
    if (volume->pv && volume->pv->owned)
        registry_add(gauges, &old_capacity, size, volume_mode_name(volume->pv->mode));
    if (volume->hold.reason != HOLD_NONE) {
        registry_add(gauges, &holds, 1, hold_reason_name(volume->hold.reason));
        registry_add(gauges, &held, 1, class, volume->entry, hold_reason_name(volume->hold.reason));
    }
    if (volume->slot.waiting)
        registry_add(gauges, &wipes_waiting, 1);
    if (left >= 0)
        registry_add(gauges, &wipe_left, (double)left, class, volume->entry);
    if (volume->cleaning) {
        registry_add(gauges, &old_running, 1);
        registry_add(gauges, &wipe_progress,
                     progress->total ? (double)progress->done / (double)progress->total : 0, class,
                     volume->entry);
    }
}

/* An alert on "none available" needs a series that says 0. */
static void add_zeroes(Registry *gauges, const Settings *settings)
{
    static const VolumeState in_cluster[] = { VOLUME_STATE_AVAILABLE, VOLUME_STATE_BOUND,
                                              VOLUME_STATE_RETAINED,  VOLUME_STATE_RELEASED,
                                              VOLUME_STATE_WIPING,    VOLUME_STATE_PENDING,
                                              VOLUME_STATE_HELD };

    registry_add(gauges, &old_running, 0);
    registry_add(gauges, &wipes_waiting, 0);
    for (HoldReason reason = HOLD_NONE + 1; reason < HOLD_COUNT; reason++)
        registry_add(gauges, &holds, 0, hold_reason_name(reason));
    for (guint i = 0; i < settings->classes->len; i++) {
        const VolumeClass *class = settings->classes->pdata[i];

        registry_add(gauges, &old_capacity, 0, volume_mode_name(class->mode));
        for (size_t j = 0; j < G_N_ELEMENTS(in_cluster); j++) {
            registry_add(gauges, &volume_count, 0, class->name, volume_state_names[in_cluster[j]]);
            registry_add(gauges, &volume_bytes, 0, class->name, volume_state_names[in_cluster[j]]);
        }
    }
}

void metrics_add_gauges(Registry *gauges, void *data)
{
    const Agent *agent = data;
    g_autoptr(GPtrArray) volumes = provisioner_volumes(agent->provisioner);
    g_autofree char *unready = agent_unready(agent);
    g_autoptr(json_object) pools = pool_service_describe(agent->pools);

    registry_add(gauges, &ready, !unready);
    registry_add(gauges, &config_refused, agent->config_refused);
    add_zeroes(gauges, agent->settings);
    for (guint i = 0; i < volumes->len; i++)
        add_volume(gauges, volumes->pdata[i]);
    luns_add_metrics(gauges, agent->luns);
    pools_add_metrics(gauges, pools);
    if (agent->pools->control)
        control_add_gauges(agent->pools->control, gauges);
    csi_metrics_add_node(gauges, agent->csi);
}

/* "3 volumes: 2 available, 1 held" */
void metrics_summarize(GString *line, void *data)
{
    const Agent *agent = data;
    g_autoptr(GPtrArray) volumes = provisioner_volumes(agent->provisioner);
    unsigned counts[VOLUME_STATE_COUNT] = { 0 }, shown = 0;

    for (guint i = 0; i < volumes->len; i++)
        counts[volume_state(volumes->pdata[i])]++;
    g_string_append_printf(line, "%u volume%s", volumes->len, volumes->len == 1 ? "" : "s");
    for (VolumeState state = 0; state < VOLUME_STATE_COUNT; state++)
        if (counts[state] > 0)
            g_string_append_printf(line, "%s %u %s", shown++ ? "," : ":", counts[state],
                                   volume_state_names[state]);
    if (agent->config_refused)
        g_string_append(line, "; the new configuration was refused");
}
