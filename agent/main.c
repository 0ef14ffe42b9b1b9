#include "agent/commands/commands.h"

#include "cleaner/child.h"
#include "lib/base/text.h"
#include "provisioner/drivers/driver.h"

#include <locale.h>
#include <stdio.h>

/* The cleaner's child processes are this program run again. */
static int command_cleaner_child(int argc, char **argv)
{
    int status = cleaner_child_main(argc, argv);

    return status < 0 ? command_fail(EXIT_USAGE, "%s is for diskwarden's own use", argv[0]) : status;
}

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary; /* NULL hides it */
} commands[] = {
    { "run", command_run, "Run the agent (the default)" },
    { "check-config", command_check_config, "Check a configuration" },
    { "list", command_list, "Show the volumes, and why any is not published" },
    { "release", command_release, "End a hold" },
    { "receipts", command_receipts, "Show the history of wipes" },
    { "recover", command_recover, "Make the PVs of the pools' volumes again" },
    { "wipe", command_wipe, "Erase a device by hand" },
    { NULL }, /* where the help lists the commands of drivers */
    { "doctor", command_doctor, "Check this node, or the rollout in a cluster" },
    { "smoke", command_smoke, "Test a storage class with a claim and a Job" },
    { "controller", command_controller, "Make volumes on demand, as a CSI controller" },
    { "node-cleanup", command_node_cleanup, "Remove the PVs and claims of deleted nodes" },
    { "cleaner-child", command_cleaner_child, NULL },
};

static int print_help(void)
{
    (void)puts("Usage: diskwarden [COMMAND] [OPTION...]\n\n"
               "Turns a node's disks into Kubernetes volumes, and wipes them between tenants.\n\n"
               "Commands:");
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (commands[i].summary)
            (void)printf("  %-14s%s\n", commands[i].name, commands[i].summary);
        for (const Driver *const *driver = all_drivers; !commands[i].name && *driver; driver++)
            if ((*driver)->command)
                (void)printf("  %-14s%s\n", (*driver)->name, (*driver)->command_summary);
    }
    (void)puts("\n\"diskwarden COMMAND --help\" lists a command's options; --version prints the version.");
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    const char *first = argc > 1 ? argv[1] : NULL;

    /* Names are UTF-8; numbers and messages stay in the C locale. */
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    if (text_equal(first, "--version") || text_equal(first, "-version")) {
        (void)puts(PACKAGE_STRING);
        return EXIT_SUCCESS;
    }
    if (text_equal(first, "--help") || text_equal(first, "-h") || text_equal(first, "help"))
        return print_help();
    if (!first || first[0] == '-')
        return command_run(argc, argv);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (text_equal(first, commands[i].name))
            return commands[i].run(argc - 1, argv + 1);
    for (const Driver *const *driver = all_drivers; *driver; driver++)
        if ((*driver)->command && text_equal(first, (*driver)->name))
            return (*driver)->command(argc - 1, argv + 1);
    return command_fail(EXIT_USAGE, "unknown command \"%s\"; see \"diskwarden --help\"", first);
}
