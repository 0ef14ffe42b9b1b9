#include "lib/iscsi/library.h"

#include <dlfcn.h>

Libiscsi libiscsi;

static bool load(void)
{
    void *library = dlopen(LIBISCSI_SONAME, RTLD_NOW | RTLD_LOCAL);
    bool whole = library != NULL;

#define X(name) whole = whole && (libiscsi.name = dlsym(library, #name));
    LIBISCSI_FUNCTIONS(X)
#undef X
    return whole;
}

int libiscsi_load(GError **error)
{
    static GMutex mutex;
    static bool loaded;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);

    loaded = loaded || load();
    return loaded ? 0 : lun_fail(error, LUN_ERROR_NO_INITIATOR, "cannot load libiscsi: %s", dlerror());
}
