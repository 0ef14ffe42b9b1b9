#pragma once

/* `diskwarden truenas`. It gets its own name as argv[0] and returns the exit status. */
int truenas_command(int argc, char **argv);
