/* lib/block for the end-to-end tests. Each command prints one JSON value.
 *
 *   probe FLAGS PATH...    on four threads with one Host; FLAGS holds u (use), c (content) or h (health)
 *   follow FLAGS PATH...   a long-lived process: see follow()
 *   verify PATH IDENTITY   claims a device, as a wipe does, and then checks its identity
 *   overlaps IDENTITY IDENTITY
 *   unchanged FINGERPRINT FINGERPRINT
 *
 * PROTECT in the environment names a directory for host_protect(). */
#include "lib/base/text.h"
#include "lib/block/content.h"
#include "lib/block/probe.h"
#include "lib/block/usage.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define THREADS 4

typedef struct {
    Host *host;
    const char *path;
    ProbeFlags flags;
    Probe *probe;
} Job;

static json_object *probe_to_json(const Probe *probe)
{
    static const char *const kinds[] = { "absent", "dangling", "unmounted", "unsupported",
                                         "failed", "device",   "directory" };
    json_object *object = json_object_new_object();

    json_set_text(object, "kind", kinds[probe->kind]);
    json_set_text(object, "problem", probe->problem);
    json_set(object, "identity", identity_to_json(probe->identity));
    json_set_text(object, "device", probe->device);
    json_set_number(object, "size", probe->size);
    json_set_text(object, "model", probe->model);
    json_set(object, "health", health_to_json(&probe->health));
    json_set_text(object, "holder", probe->holder);
    json_set_text(object, "counters", probe->counters);
    json_set_text(object, "signature", probe->signature);
    json_set_text(object, "found", probe->found);
    json_set_text(object, "fingerprint", probe->fingerprint);
    return object;
}

static void run_job(void *data, void *unused G_GNUC_UNUSED)
{
    Job *job = data;

    job->probe = probe_entry(job->host, job->path, job->flags);
}

static ProbeFlags parse_flags(const char *letters)
{
    return (strchr(letters, 'u') ? PROBE_USE : 0) | (strchr(letters, 'c') ? PROBE_CONTENT : 0) |
           (strchr(letters, 'h') ? PROBE_HEALTH : 0);
}

static json_object *probe_all(Host *host, ProbeFlags flags, char **paths, int count)
{
    GThreadPool *pool = g_thread_pool_new(run_job, NULL, THREADS, TRUE, NULL);
    g_autofree Job *jobs = g_new(Job, count);
    json_object *results = json_object_new_array();

    for (int i = 0; i < count; i++) {
        jobs[i] = (Job){ host, paths[i], flags, NULL };
        g_thread_pool_push(pool, &jobs[i], NULL);
    }
    g_thread_pool_free(pool, FALSE, TRUE);
    for (int i = 0; i < count; i++) {
        json_object_array_add(results, probe_to_json(jobs[i].probe));
        probe_free(jobs[i].probe);
    }
    return results;
}

static Identity *parse_identity(const char *text)
{
    g_autoptr(json_object) object = json_parse(text, strlen(text), NULL);

    return identity_from_json(object, NULL);
}

static json_object *verify(Host *host, const char *path, const Identity *expected)
{
    g_autoptr(GError) error = NULL;
    dw_autoclose int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    json_object *result = json_object_new_object();

    if (fd < 0)
        fd = usage_claim_device(host, path, O_RDONLY | O_DIRECT, &error);
    if (fd < 0 || identity_verify(fd, expected, &error) < 0) {
        json_set_number(result, "errno", (uint64_t)error->code);
        json_set_text(result, "message", error->message);
    }
    return result;
}

/* For each line of input, prints a line with a probe of each path, and in "current" whether the stamp of the
 * probe before it still was. The line "stamps" leaves out the probes, and "verify" adds that result. */
static json_object *follow(ProbeFlags flags, char **paths, int count)
{
    g_autofree Stamp *stamps = g_new0(Stamp, count);

    for (char line[16]; fgets(line, sizeof(line), stdin);) {
        g_autoptr(Host) host = host_new();
        g_autoptr(json_object) results = json_object_new_array();

        for (int i = 0; i < count; i++) {
            bool current = stamp_is_current(host, paths[i], &stamps[i]);
            g_autoptr(Probe) probe = text_equal(line, "stamps\n") ? NULL : probe_entry(host, paths[i], flags);
            json_object *result = probe ? probe_to_json(probe) : json_object_new_object();

            if (probe)
                stamps[i] = probe->stamp;
            if (probe && text_equal(line, "verify\n"))
                json_set(result, "verify", verify(host, paths[i], probe->identity));
            json_set_flag(result, "current", current);
            json_object_array_add(results, result);
        }
        puts(json_object_to_json_string(results));
        (void)fflush(stdout);
    }
    return json_object_new_array();
}

int main(int argc, char **argv)
{
    g_autoptr(Host) host = host_new();
    g_autoptr(json_object) result = NULL;

    if (g_getenv("PROTECT"))
        host_protect(host, g_getenv("PROTECT"));
    if (argc >= 4 && text_equal(argv[1], "probe")) {
        result = probe_all(host, parse_flags(argv[2]), argv + 3, argc - 3);
    } else if (argc >= 4 && text_equal(argv[1], "follow")) {
        result = follow(parse_flags(argv[2]), argv + 3, argc - 3);
    } else if (argc == 4 && text_equal(argv[1], "verify")) {
        g_autoptr(Identity) expected = parse_identity(argv[3]);

        result = verify(host, argv[2], expected);
    } else if (argc == 4 && text_equal(argv[1], "overlaps")) {
        g_autoptr(Identity) a = parse_identity(argv[2]);
        g_autoptr(Identity) b = parse_identity(argv[3]);

        result = a && b ? json_object_new_boolean(identity_overlaps(a, b)) : NULL;
    } else if (argc == 4 && text_equal(argv[1], "unchanged")) {
        result = json_object_new_boolean(content_compare(argv[2], argv[3]) != MATCH_CHANGED);
    }
    if (!result) {
        fputs("bad arguments: see tests/drivers/block.c\n", stderr);
        return 2;
    }
    puts(json_format(result));
    return 0;
}
