/* The command line and the progress bar of `diskwarden wipe`. */
#pragma once

#include "agent/commands/client.h"
#include "cleaner/rate.h"

typedef struct {
    const char *device;
    WipeSpec spec;
    Identity *expected; /* may be NULL */
    AgentClient agent;
    const char *kubeconfig; /* these three are for when no agent runs */
    const char *node_name;
    bool standalone;
    bool yes;
    bool json;
} WipeOptions;

/* Fails as flags_parse() does. Start from { 0 }, and clear the options either way. */
int wipe_options_parse(int argc, char **argv, WipeOptions *options, GError **error);
void wipe_options_clear(WipeOptions *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WipeOptions, wipe_options_clear)

/* One line on a terminal that shows how far a wipe is. Start from { 0 }. */
typedef WipeRate ProgressBar;

/* Takes in a report made at `now` (microseconds) and returns a line narrower than `columns`. */
char *progress_bar_update(ProgressBar *bar, const WipeProgress *progress, int64_t now, unsigned columns);
