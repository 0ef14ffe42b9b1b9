#include "provisioner/local/lane.h"

#include "lib/base/knock.h"
#include "lib/base/text.h"
#include "provisioner/local/receipts.h"
#include "provisioner/local/state_dirs.h"

#include <unistd.h>

void lane_free(Lane *lane)
{
    g_free(lane->dir);
    g_free(lane->host_dir);
    g_free(lane->problem);
    dir_lock_unref(lane->tended);
    g_clear_error(&lane->error);
    g_clear_pointer(&lane->paths, g_ptr_array_unref);
    g_free(lane->state_dir);
    g_free(lane->inside);
    g_free(lane->either);
    dir_lock_unref(lane->lock);
    dir_lock_unref(lane->inside_lock);
    state_files_free(lane->files);
    g_free(lane);
}

void lane_list(void *data)
{
    Lane *lane = data;
    g_autoptr(GDir) dir = g_dir_open(lane->dir, 0, &lane->error);
    const char *prefix = text_equal(lane->host_dir, "/") ? "" : lane->host_dir;

    lane->paths = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; dir && (name = g_dir_read_name(dir));)
        g_ptr_array_add(lane->paths, g_strconcat(prefix, "/", name, NULL));
}

static bool has_records_dir(const char *state_dir)
{
    g_autofree char *dir = g_build_filename(state_dir, RECORDS_DIR, NULL);

    return g_file_test(dir, G_FILE_TEST_IS_DIR);
}

/* Where the state is kept elsewhere, the directory inside the discovery directory is still locked, against an
 * agent that does not see the other. One that is read-only or full does without. Returns 1 if it is new. */
static int lock_inside(Lane *lane)
{
    g_autoptr(GError) failure = NULL;

    if (lane->inside_tried && (!lane->inside_lock || dir_lock_covers(lane->inside_lock, lane->inside)))
        return 0;
    g_clear_pointer(&lane->inside_lock, dir_lock_unref);
    lane->inside_lock = dir_lock_take(lane->inside, &failure);
    lane->inside_tried = !failure || failure->code == EROFS || means_full(failure);
    if (lane->inside_tried)
        return 1;
    /* guard: records-outlast-their-directory */
    if (failure->code == ENOENT && has_records_dir(lane->state_dir))
        return 0;
    g_propagate_error(&lane->error, g_steal_pointer(&failure));
    return -1;
}

static void move_state(Lane *lane)
{
    g_atomic_pointer_set(&lane->place, lane->inside);
    int locked = lock_inside(lane);

    lane->either = lane->either ?: g_strdup_printf("%s or %s", lane->inside, lane->state_dir);
    g_atomic_pointer_set(&lane->place, lane->either);
    if (locked > 0 || (locked == 0 && !lane->loaded))
        lane->moved = state_move(lane->inside, lane->state_dir, &lane->error);
    lane->loaded &= lane->moved == 0;
    g_atomic_pointer_set(&lane->place, lane->state_dir);
}

void lane_load(void *data)
{
    Lane *lane = data;
    const VolumeClass class = { .host_dir = lane->host_dir, .mount_dir = lane->dir };

    if (!lane->state_dir) {
        g_atomic_pointer_set(&lane->place, lane->host_dir ? state_home() : NULL);
        lane->state_dir = lane->host_dir ? state_dir_await(&class) : g_strdup(lane->dir);
        lane->inside = lane->host_dir ? state_dir_inside(&class) : NULL;
    }
    g_autofree char *parent = g_path_get_dirname(lane->state_dir);

    g_atomic_pointer_set(&lane->place, lane->state_dir);
    if (lane->chosen && !lane->read_only && access(parent, F_OK) < 0)
        (void)g_mkdir_with_parents(parent, 0700);
    lane->loaded = lane->loaded && (!lane->lock || dir_lock_covers(lane->lock, lane->state_dir));
    if (lane->inside && !lane->read_only && !text_equal(lane->inside, lane->state_dir))
        move_state(lane);
    if (!lane->loaded && !lane->error)
        lane->files = state_files_load(lane->state_dir, lane->read_only, &lane->error);
    lane->has_records_dir = has_records_dir(lane->state_dir);
    lane->unmade = means_full(lane->error) && !lane->loaded && !lane->has_records_dir &&
                   !(lane->inside && has_records_dir(lane->inside));
}

void lane_tend(void *data)
{
    Lane *lane = data;

    (void)knock(lane->dir, KNOCK_WRITE, KNOCK_FOREVER);
    if (!lane->reserving)
        return;
    lane->reserving = !state_files_reserve(lane->dir);
    receipts_reserve(lane->dir);
}
