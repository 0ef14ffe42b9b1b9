/* The events that say "look again": inotify, udev and the mount table. Handlers run on the main loop. */
#pragma once

#include <glib.h>
#include <sys/types.h>

typedef struct Triggers Triggers;

typedef struct {
    /* `name` is NULL when anything in the directory may have changed. */
    void (*entry)(const char *directory, const char *name, void *data);
    /* A block device came, went or changed; 0 when events were lost. */
    void (*device)(dev_t devno, void *data);
    void (*mounts)(void *data);
} TriggerHandlers;

/* A source that cannot be had is logged and left out: the periodic scan covers for it. */
Triggers *triggers_new(const TriggerHandlers *handlers, void *data);
void triggers_free(Triggers *triggers);

/* Sets the directories to watch. Call it again to pick up one that was missing, replaced or mounted over.
 * Each watch is added beside the main loop, and a new one begins with a report that has no name. */
void triggers_watch(Triggers *triggers, const char *const *directories);
