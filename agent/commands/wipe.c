/* What comes before a wipe by hand: the refusals, the facts and the question. */
#include "agent/commands/commands.h"

#include "agent/commands/wipe_run.h"
#include "lib/base/text.h"
#include "lib/block/sysfs.h"
#include "lib/block/usage.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

/* A Block volume that is staged, with no pod yet, holds no claim on its disk. */
static int refuse_csi(json_object *drivers, const Probe *probe, GError **error)
{
    g_autoptr(BlockDevice) disk = block_device_disk_of(probe->devno);

    for (size_t i = 0; disk && i < json_length(drivers); i++) {
        json_object *volumes = json_at(json_object_array_get_idx(drivers, i), "volumes");

        for (size_t j = 0; j < json_length(volumes); j++) {
            json_object *volume = json_object_array_get_idx(volumes, j);

            /* guard: wipe-not-csi */
            if (text_equal(json_text(volume, "device"), disk->node))
                return dw_refuse(error, EBUSY, "%s holds the CSI volume %s; delete its claim", probe->device,
                                 json_text(volume, "handle") ?: "?");
        }
    }
    return 0;
}

/* A PV that is Available, or Bound with no pod, holds no claim on its disk: only the agent knows of it.
 * Returns 1 if an agent has no objection, and 0 if there is none. */
static int refuse_published(const Location *agent, const Probe *probe, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(json_object) answer = location_ask(agent, "list", &cause);
    json_object *volumes = json_at(answer, "volumes");

    if (!answer && cause->code == ENOTCONN)
        return 0;
    if (!json_object_is_type(volumes, json_type_array))
        return dw_refuse(error, EIO, "cannot tell whether %s is a volume: %s", probe->device,
                         cause ? cause->message : "the agent's answer lists none");
    for (size_t i = 0; i < json_length(volumes); i++) {
        json_object *volume = json_object_array_get_idx(volumes, i);
        g_autoptr(Identity) identity = identity_from_json(json_at(volume, "identity"), NULL);
        const char *entry = json_text(volume, "entry"), *state = json_text(volume, "state");

        if (json_text(volume, "pv") && identity_overlaps(identity, probe->identity))
            return dw_refuse(error, EBUSY,
                             "%s holds the volume %s, whose PV is %s (%s); delete its claim, or see "
                             "\"diskwarden release --help\"",
                             probe->device, entry ? entry : "?", json_text(volume, "pv"),
                             state ? state : "?");
    }
    return refuse_csi(json_at(answer, "csiDrivers"), probe, error) < 0 ? -1 : 1;
}

static int refuse_unfit(const WipeOptions *options, const Probe *probe, GError **error)
{
    if (probe->kind == PROBE_ABSENT)
        return dw_refuse(error, ENOENT, "%s does not exist", options->device);
    if (probe->kind == PROBE_FAILED || probe->kind == PROBE_DANGLING)
        return dw_refuse(error, EIO, "%s", probe->problem);
    if (probe->kind != PROBE_DEVICE)
        return dw_refuse(error, ENOTBLK, "%s is not a block device", options->device);
    return 0;
}

static void print_fact(const char *label, const char *text)
{
    g_autofree char *printable = text ? text_printable(text) : NULL;

    if (printable)
        (void)fprintf(stderr, "%-10s%s\n", label, printable);
}

static char *describe_method(const WipeSpec *spec)
{
    const char *plural = spec->passes == 1 ? "" : "es";

    if (spec->method == WIPE_COMMAND)
        return g_strjoinv(" ", spec->command);
    if (spec->method == WIPE_QUICK)
        return g_strdup("quick, which erases signatures and leaves the data");
    if (spec->method == WIPE_SHRED)
        return g_strdup_printf("shred, %u random pass%s and then zeroes", spec->passes, plural);
    if (spec->method == WIPE_ZERO)
        return g_strdup_printf("zero, %u pass%s", spec->passes, plural);
    return g_strdup(wipe_method_name(spec->method));
}

/* A device that cannot be read can still be wiped, and a write may even mend it. */
static char *describe_content(Host *host, const char *path)
{
    g_autoptr(Probe) probe = probe_entry(host, path, PROBE_CONTENT);

    if (probe->kind != PROBE_DEVICE)
        return g_strdup_printf("unknown (%s)", probe->problem);
    return g_strdup(probe->signature ? probe->signature : "no known signature, which does not mean no data");
}

static void show(Host *host, const WipeOptions *options, const Probe *probe)
{
    g_autoptr(BlockDevice) device = block_device_new(probe->devno, NULL);
    g_autoptr(GPtrArray) partitions = device ? block_device_partitions(device, NULL) : NULL;
    g_autofree char *size = text_size(probe->size);
    g_autofree char *content = describe_content(host, options->device);
    g_autofree char *method = describe_method(&options->spec);

    print_fact("Device:", probe->device);
    print_fact("Model:", probe->model);
    print_fact("Size:", size);
    print_fact("Identity:", probe->identity->id);
    print_fact("Holds:", content);
    for (unsigned i = 0; partitions && i < partitions->len; i++) {
        const BlockDevice *partition = partitions->pdata[i];
        g_autofree char *part_size = text_size(partition->size);
        g_autofree char *part_content = describe_content(host, partition->node);
        g_autofree char *line = g_strdup_printf("%s (%s): %s", partition->node, part_size, part_content);

        print_fact("", line);
    }
    print_fact("Method:", method);
}

static int confirm(GError **error)
{
    char answer[64];

    (void)fputs("\nThis cannot be undone. Type \"yes\" to erase it: ", stderr);
    if (!fgets(answer, sizeof(answer), stdin) || g_ascii_strcasecmp(g_strstrip(answer), "yes") != 0)
        return dw_refuse(error, ECANCELED, "nothing was erased");
    return 0;
}

/* Process 1, which this is in a Job, gets only the signals that it has a handler for. */
static void give_up(int number G_GNUC_UNUSED)
{
    _exit(EXIT_FAILURE);
}

int command_wipe(int argc, char **argv)
{
    g_auto(WipeOptions) options = { 0 };
    g_autoptr(Host) host = host_new();
    g_autoptr(GError) error = NULL;
    int asked = 0;

    (void)signal(SIGTERM, give_up);
    (void)signal(SIGINT, give_up);
    if (wipe_options_parse(argc, argv, &options) != 0)
        return EXIT_USAGE;
    if ((!options.expected || options.agent.state_dir) && location_resolve_optional(&options.agent) != 0)
        return EXIT_USAGE;
    /* A Job does not ask its agent, which keeps the receipt too. */
    char **dirs = options.expected ? NULL : options.agent.dirs;
    /* The agent is asked first: looking for a holder takes the claim, which could fail a pod's mount. */
    g_autoptr(Probe) probe = probe_entry(host, options.device, 0);

    if (refuse_unfit(&options, probe, &error) < 0 ||
        (dirs && (asked = refuse_published(&options.agent, probe, &error)) < 0))
        return command_fail(EXIT_FAILURE, "%s", error->message);
    if (!options.yes && usage_check_device(host, options.device, &error) < 0)
        return command_fail(EXIT_FAILURE, "%s", error->message);
    show(host, &options, probe);
    if (dirs)
        print_fact("Agent:", asked ? "running, and has no PV on it"
                                   : "none found, so nothing tells whether it is a PV (see --state-dir)");
    if (!options.yes && !isatty(STDIN_FILENO))
        return command_fail(EXIT_USAGE, "there is no terminal to ask on; pass --yes to erase %s",
                            probe->device);
    /* A question can stay open for long enough for the disk to be published. */
    if (!options.yes &&
        (confirm(&error) < 0 || (dirs && refuse_published(&options.agent, probe, &error) < 0)))
        return command_fail(EXIT_FAILURE, "%s", error->message);
    return wipe_in_foreground(&options, probe, dirs);
}
