/* What comes before a wipe by hand: the refusals, the facts and the question. */
#include "agent/commands/commands.h"

#include "agent/commands/wipe_check.h"
#include "agent/commands/wipe_run.h"
#include "lib/base/text.h"
#include "lib/block/sysfs.h"
#include "lib/block/usage.h"
#include "provisioner/local/clearance.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static int refuse_unfit(const WipeOptions *options, const Probe *probe, GError **error)
{
    if (probe->kind == PROBE_ABSENT)
        return dw_fail(error, ENOENT, "%s does not exist", options->device);
    if (probe->kind == PROBE_FAILED || probe->kind == PROBE_DANGLING)
        return dw_fail(error, EIO, "%s", probe->problem);
    if (probe->kind != PROBE_DEVICE)
        return dw_fail(error, ENOTBLK, "%s is not a block device", options->device);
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
    return g_strdup(probe->signature ?: "no known signature, which does not mean no data");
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
        return dw_fail(error, ECANCELED, "nothing was erased");
    return 0;
}

/* Process 1, which this is in a Job, gets only the signals that it has a handler for. */
static void give_up(int number G_GNUC_UNUSED)
{
    _exit(EXIT_FAILURE);
}

/* A Job has the agent's word in place of a check of its own. */
static int check(const WipeOptions *options, const Probe *probe, WipeVerdict *verdict, GError **error)
{
    const char *token = g_getenv(CLEARANCE_VARIABLE);

    if (options->expected && identity_likeness(probe->identity, options->expected) == LIKENESS_NONE)
        return dw_fail(error, ESTALE, "%s is %s, not %s", probe->device, probe->identity->id,
                       options->expected->id);
    if (!options->expected || !token)
        return wipe_check(options, probe, verdict, error);
    /* guard: job-clearance */
    if (clearance_await(options->device, token, error) < 0)
        return -1;
    return 0;
}

int command_wipe(int argc, char **argv)
{
    g_auto(WipeOptions) options = { 0 };
    g_autoptr(Host) host = host_new();
    g_autoptr(GError) error = NULL;
    g_auto(WipeVerdict) verdict = { 0 };

    (void)signal(SIGTERM, give_up);
    (void)signal(SIGINT, give_up);
    if (wipe_options_parse(argc, argv, &options, &error) < 0 ||
        agent_client_locate_optional(&options.agent, options.device, &error) < 0)
        return command_usage(error);
    /* The agent is asked first: looking for a holder takes the claim, which could fail a pod's mount. */
    g_autoptr(Probe) probe = probe_entry(host, options.device, 0);

    if (refuse_unfit(&options, probe, &error) < 0 || check(&options, probe, &verdict, &error) < 0)
        return command_fail(EXIT_FAILURE, "%s", error->message);
    if (!options.yes && usage_check_device(host, options.device, &error) < 0)
        return command_fail(EXIT_FAILURE, "%s", error->message);
    show(host, &options, probe);
    print_fact("Agent:", verdict.basis);
    print_fact("Claim:", verdict.claim);
    if (!options.yes && !isatty(STDIN_FILENO))
        return command_fail(EXIT_USAGE, "there is no terminal to ask on; pass --yes to erase %s",
                            probe->device);
    /* A question can stay open for long enough for the disk to be published. */
    if (!options.yes && (confirm(&error) < 0 || check(&options, probe, &verdict, &error) < 0))
        return command_fail(EXIT_FAILURE, "%s", error->message);
    /* A Job's agent keeps the receipt. */
    return wipe_in_foreground(&options, probe, verdict.claim, options.expected ? NULL : options.agent.dirs);
}
