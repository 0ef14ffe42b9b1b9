#include "provisioner/local/dismantling.h"

#include "lib/base/log.h"
#include "lib/base/work.h"
#include "provisioner/local/context.h"
#include "provisioner/local/leftovers.h"

#include <fcntl.h>
#include <sys/stat.h>

#define REMOVAL_DEADLINE_MS 30000
/* How long one volume's checks hold while it waits for those of another. */
#define CHECKS_LAST G_TIME_SPAN_MINUTE

/* A volume under the stack, with what the worker needs of it. */
typedef struct {
    Volume *volume;
    char *path;
    Identity *identity;
    dev_t devno;
} Base;

typedef struct {
    GArray *bases;
    Stack *stack;
    GString *removed;
    GError *error;
} Removal;

bool dismantling_is_wanted(Volume *volume, Delay *delay)
{
    g_autoptr(GPtrArray) peers = g_ptr_array_new();

    /* Nothing else ties the volumes together, so one that was held for this one's sake is told here. */
    (void)leftovers_lie_on(volume, NULL, peers);
    for (guint i = 0; i < peers->len; i++) {
        const Volume *peer = peers->pdata[i];

        if (peer->facts.use == USE_BUSY && !peer->probing.running && leftovers_found(peer))
            pass_request_for(peer);
    }
    if (leftovers_lie_on(volume, leftovers_may_go, NULL))
        return true;
    volume->step.since = 0;
    *delay = (Delay){ HOLD_IN_USE };
    return false;
}

static int verify_base(const Base *base, GError **error)
{
    dw_autoclose int fd = open(base->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    struct stat st;

    if (fd < 0 || fstat(fd, &st) < 0)
        return dw_fail_errno(error, errno, "cannot open %s", base->path);
    if (!S_ISBLK(st.st_mode) || st.st_rdev != base->devno)
        return dw_fail(error, ESTALE, "%s leads to another device", base->path);
    return identity_verify(fd, base->identity, error);
}

static void removal_run(void *data)
{
    Removal *removal = data;

    for (guint i = 0; i < removal->bases->len; i++)
        if (verify_base(&g_array_index(removal->bases, Base, i), &removal->error) < 0)
            return;
    (void)stack_remove(removal->stack, removal->removed, &removal->error);
}

static void removal_late(void *data)
{
    const Removal *removal = data;

    for (guint i = 0; i < removal->bases->len; i++) {
        Volume *volume = g_array_index(removal->bases, Base, i).volume;

        step_fail(volume, HOLD_UNREADABLE, "a disk hangs while what the tenant left on it is being removed");
        pass_request_for(volume);
    }
}

static void removal_done(void *data)
{
    g_autofree Removal *removal = data;

    for (guint i = 0; i < removal->bases->len; i++) {
        Base *base = &g_array_index(removal->bases, Base, i);
        Volume *volume = base->volume;
        unsigned failures = volume->step.failures;

        if (removal->removed->len > 0) {
            log_info("%s: removed what its tenant left active: %s", volume->path, removal->removed->str);
            volume_event(volume, false, "VolumeLeftoversRemoved",
                         "%s: removed what its tenant left active: %s", volume->path, removal->removed->str);
        }
        if (removal->error && volume->step.action == ACTION_WIPE) {
            step_fail(volume, HOLD_IN_USE, removal->error->message);
        } else {
            step_reset(volume, volume->step.action);
            /* udev activates them again after each wipe that fails, which must still back off. */
            volume->step.failures = failures;
        }
        volume->dismantling = false;
        inventory_distrust(volume);
        step_end_request(volume);
        g_free(base->path);
        identity_unref(base->identity);
    }
    g_array_unref(removal->bases);
    stack_unref(removal->stack);
    g_string_free(removal->removed, TRUE);
    g_clear_error(&removal->error);
}

static void removal_start(const GPtrArray *volumes, Stack *stack)
{
    static const WorkType type = { removal_run, removal_done, removal_late, REMOVAL_DEADLINE_MS };
    Removal *removal = g_new(Removal, 1);

    *removal = (Removal){ g_array_new(FALSE, FALSE, sizeof(Base)), stack_ref(stack), g_string_new(NULL) };
    for (guint i = 0; i < volumes->len; i++) {
        Volume *volume = volumes->pdata[i];
        Base base = { volume, g_strdup(volume->mount_path), identity_ref(volume->record->identity),
                      volume->probe->devno };

        g_array_append_val(removal->bases, base);
        volume->dismantling = true;
        volume->step.requesting = g_get_monotonic_time();
    }
    work_start(&type, removal);
}

static bool has_passed_checks(const Volume *volume)
{
    const VolumeStep *step = &volume->step;

    return decide(&volume->facts).action == ACTION_WIPE && step->since &&
           volume->leftovers_checked >= step->since && !step->requesting;
}

void dismantling_begin(Volume *volume, Delay *delay)
{
    g_autoptr(GPtrArray) volumes = g_ptr_array_new();
    gint64 now = g_get_monotonic_time();

    if (volume->leftovers_checked < volume->step.since)
        volume->leftovers_checked = now;
    g_ptr_array_add(volumes, volume);
    /* guard: leftovers-all-checked */
    if (!leftovers_lie_on(volume, has_passed_checks, volumes)) {
        if (!leftovers_lie_on(volume, leftovers_are_not_held, NULL))
            *delay = (Delay){ HOLD_IN_USE };
        return;
    }
    for (guint i = 0; i < volumes->len; i++) {
        Volume *each = volumes->pdata[i];

        if (now - each->leftovers_checked > CHECKS_LAST) {
            each->step.since = 0;
            pass_request_for(each);
            return;
        }
    }
    removal_start(volumes, volume->probe->stack);
}
