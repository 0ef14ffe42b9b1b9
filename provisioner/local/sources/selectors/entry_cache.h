/* The discovery directories as they were last listed. Each has work of its own, and is listed again only if
 * it has changed. One that hangs or fails takes no new link, and counts with the entries that it last had. If
 * it was never listed, any disk may have an entry there. Main loop only. */
#pragma once

#include "provisioner/local/sources/selectors/entries.h"

typedef struct EntryCache EntryCache;

/* `refreshed` is called when each listing has ended or is late. */
EntryCache *entry_cache_new(void (*refreshed)(void *data), void *data);
/* That is not called afterwards. */
void entry_cache_free(EntryCache *cache);

/* One at a time. `anew` also lists those that have not changed, since their links may lead elsewhere. */
void entry_cache_refresh(EntryCache *cache, const Settings *settings, bool anew);

/* The rest is for after a refresh, and for the directories of its settings. Borrowed until the next. */
const Entries *entry_cache_entries(const EntryCache *cache);
/* Differs once they may have changed. */
unsigned entry_cache_version(const EntryCache *cache);
/* Whether the directory loses its links at a reboot. */
bool entry_cache_is_volatile(const EntryCache *cache, const char *directory);
