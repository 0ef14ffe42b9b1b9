#include "agent/commands/commands.h"

#include "cleaner/child.h"

int command_cleaner_child(int argc, char **argv)
{
    int status = child_main(argc, argv);

    return status < 0 ? command_fail(EXIT_USAGE, "%s is for diskwarden's own use", argv[0]) : status;
}
