#include "provisioner/local/slots.h"

#include "lib/base/log.h"
#include "provisioner/local/context.h"
#include "provisioner/local/volume.h"

/* The checks before a wipe take moments. One whose checks take longer keeps its place, but no slot. */
#define TURN (3 * G_TIME_SPAN_SECOND)
/* A shorter wait is not worth an Event. */
#define TELL_AFTER G_TIME_SPAN_SECOND

static bool has_turn(Volume *volume, gint64 now)
{
    Provisioner *provisioner = volume->owner;
    unsigned spoken_for = provisioner->wipes;

    for (GList *link = provisioner->wipe_queue.head; spoken_for < provisioner->settings->max_concurrent_wipes;
         link = link->next) {
        SlotState *ahead = &((Volume *)link->data)->slot;

        ahead->turn_ends = ahead->turn_ends ?: now + TURN;
        if (link->data == volume)
            return true;
        if (now < ahead->turn_ends) {
            spoken_for++;
            pass_request_at(provisioner, ahead->turn_ends);
        }
    }
    return false;
}

static void tell(Volume *volume)
{
    g_autofree char *text = g_strdup_printf("%s: its wipe waits for a slot; maxConcurrentWipes is %u",
                                            volume->path, volume->owner->settings->max_concurrent_wipes);

    volume->slot.told = true;
    log_info("%s", text);
    volume_event(volume, false, "VolumeWipeQueued", "%s", text);
}

bool slot_await(Volume *volume)
{
    SlotState *slot = &volume->slot;
    gint64 now = g_get_monotonic_time();

    if (!slot->link.data) {
        *slot = (SlotState){ .link.data = volume, .since = now };
        g_queue_push_tail_link(&volume->owner->wipe_queue, &slot->link);
    }
    slot->waiting = !has_turn(volume, now);
    if (!slot->waiting)
        return true;
    slot->turn_ends = 0;
    if (now < slot->since + TELL_AFTER)
        pass_request_at(volume->owner, slot->since + TELL_AFTER);
    else if (!slot->told)
        tell(volume);
    return false;
}

static void wake_queue(Provisioner *provisioner)
{
    if (provisioner->wipe_queue.head)
        pass_request(provisioner);
}

void slot_leave(Volume *volume)
{
    SlotState *slot = &volume->slot;

    if (!slot->link.data)
        return;
    g_queue_unlink(&volume->owner->wipe_queue, &slot->link);
    if (slot->turn_ends && !slot->taken)
        wake_queue(volume->owner);
    *slot = (SlotState){ .taken = slot->taken };
}

void slot_take(Volume *volume)
{
    volume->owner->wipes += !volume->slot.taken;
    volume->slot.taken = true;
    slot_leave(volume);
}

void slot_release(Volume *volume)
{
    if (!volume->slot.taken)
        return;
    volume->slot.taken = false;
    volume->owner->wipes--;
    wake_queue(volume->owner);
}
