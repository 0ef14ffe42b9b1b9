/* Tells when a file comes to or leaves the top of a directory. A watch reports once, and keeps no mount busy.
 */
#pragma once

#include <glib.h>

typedef struct FileWatch FileWatch;

/* The handler runs on the main loop. Its `id` is -1 when reports were lost. */
FileWatch *file_watch_new(void (*changed)(int id, void *data), void *data);
void file_watch_free(FileWatch *watch);

/* Returns an id, or -1 if the directory cannot be watched. May block, and is safe from any thread. */
int file_watch_add(const FileWatch *watch, const char *path);
