/* Notices a change to a config or to a file that it names, as the kubelet swaps them or an editor saves them.
 * Each content is reported once, and only when nobody is writing it. Main loop only. */
#pragma once

#include "lib/config/source.h"

typedef struct Reloader Reloader;

typedef struct {
    /* Reads the config at `path` and what it names, on a worker thread. It runs for each check, and so logs
     * nothing. */
    ConfigSource *(*read)(const char *path, GError **error);
    const char *path;
    /* Takes up a change, or hears why `read` failed, in which case `source` is NULL. It may free the
     * reloader.
     *
     * An owner that can afford to read files on the main loop leaves out `read` and `path`. It gets an empty
     * source to read them through, and those files are followed. It also hears of a swap by the kubelet
     * before the loop does anything else. */
    void (*load)(ConfigSource *source, const GError *error, void *data);
    void *data;
    uint64_t period_usec; /* between checks, for what inotify misses */
} ReloaderOptions;

/* `loaded` is what the owner has read so far. An owner with `read` may pass NULL, and is then called with
 * the first read. */
Reloader *reloader_new(const ReloaderOptions *options, ConfigSource *loaded);
void reloader_free(Reloader *reloader);

/* Reloads at once, changed or not. */
void reloader_force(Reloader *reloader);
