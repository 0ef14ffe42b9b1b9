/* The command line of `diskwarden wipe`. */
#pragma once

#include "agent/commands/locate.h"
#include "cleaner/wipe.h"

typedef struct {
    const char *device;
    WipeSpec spec;
    Identity *expected; /* may be NULL */
    Location agent;
    char *kubeconfig; /* these three are for when no agent runs */
    char *node_name;
    gboolean standalone;
    gboolean yes;
    gboolean json;
} WipeOptions;

/* Returns 0, or EXIT_USAGE after saying why. Start from { 0 }, and clear the options either way. */
int wipe_options_parse(int argc, char **argv, WipeOptions *options);
void wipe_options_clear(WipeOptions *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WipeOptions, wipe_options_clear)
