#include "provisioner/local/state_dirs.h"

char *state_dir_of(const VolumeClass *class, const char *chosen)
{
    return chosen ? g_strdup(chosen) : g_build_filename(class->mount_dir, STATE_DIR_NAME, NULL);
}

char **state_dirs(const Settings *settings, const char *chosen)
{
    GPtrArray *dirs = g_ptr_array_new();

    if (chosen)
        g_ptr_array_add(dirs, g_strdup(chosen));
    for (guint i = 0; !chosen && i < settings->classes->len; i++) {
        g_autofree char *dir = state_dir_of(settings->classes->pdata[i], NULL);

        if (!g_ptr_array_find_with_equal_func(dirs, dir, g_str_equal, NULL))
            g_ptr_array_add(dirs, g_steal_pointer(&dir));
    }
    if (dirs->len == 0 && settings->csi_drivers->len > 0)
        g_ptr_array_add(dirs, g_build_filename(settings->kubelet_dir, STATE_DIR_NAME, NULL));
    g_ptr_array_add(dirs, NULL);
    return (char **)g_ptr_array_free(dirs, FALSE);
}
