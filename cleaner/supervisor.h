/* The process between the agent and an external command. */
#pragma once

/* Runs the command, and returns only when it and all its descendants are gone. They are killed when the
 * command itself ends, on SIGTERM, and when `parent` dies. Returns an exit status as a shell would. */
int supervisor_run(int parent, char **argv);
