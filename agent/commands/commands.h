/* The subcommands. Each gets its own name as argv[0] and returns the exit status. */
#pragma once

#include "lib/cli/command.h"

int command_run(int argc, char **argv);
int command_check_config(int argc, char **argv);
int command_list(int argc, char **argv);
int command_release(int argc, char **argv);
int command_receipts(int argc, char **argv);
int command_recover(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_smoke(int argc, char **argv);
int command_node_cleanup(int argc, char **argv);
int command_controller(int argc, char **argv);
int command_wipe(int argc, char **argv);
