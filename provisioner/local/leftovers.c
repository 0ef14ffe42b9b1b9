#include "provisioner/local/leftovers.h"

#include "lib/base/text.h"

typedef struct {
    const Provisioner *owner;
    VolumeTest test;
    GPtrArray *peers; /* gets the volumes that passed the test; may be NULL */
} PeerQuery;

static bool had_tenant(const Volume *volume)
{
    const Record *record = volume->record;

    return record && record_is_dirty(record) && record->state != RECORD_DAMAGED && !record->unknown &&
           identity_equal(record->identity, volume_identity(volume));
}

static bool is_vacated(const Volume *volume)
{
    return had_tenant(volume) &&
           (!volume->pv || volume->pv->state == PV_RELEASED || volume->pv->state == PV_RETAINED);
}

bool leftovers_may_go(const Volume *volume)
{
    PlanAction action = decide(&volume->facts).action;

    return action == ACTION_WIPE || action == ACTION_LOCK || action == ACTION_WAIT;
}

bool leftovers_are_not_held(const Volume *volume)
{
    return leftovers_may_go(volume) && volume->hold.reason == HOLD_NONE;
}

static StackRole judge(dev_t devno, void *data)
{
    const PeerQuery *query = data;
    StackRole role = STACK_NO_VOLUME;

    for (Volume *volume = volume_first(query->owner); volume; volume = volume_next(volume)) {
        if (!volume->probe || volume->probe->devno != devno)
            continue;
        role = STACK_VOLUME_KEPT;
        if (volume->probe->kind != PROBE_DEVICE || !is_vacated(volume) ||
            (query->test && !query->test(volume)))
            continue;
        if (query->peers && !g_ptr_array_find(query->peers, volume, NULL))
            g_ptr_array_add(query->peers, volume);
        return STACK_VOLUME_RELEASED;
    }
    return role;
}

bool leftovers_lie_on(const Volume *volume, VolumeTest test, GPtrArray *peers)
{
    g_autofree char *objection =
        stack_objection(volume->probe->stack, judge, &(PeerQuery){ volume->owner, test, peers }, NULL);

    return !objection;
}

bool leftovers_found(const Volume *volume)
{
    /* A probe during their removal sees devices that are half gone. */
    if (volume->dismantling)
        return true;
    /* guard: leftovers-of-a-tenant */
    if (!had_tenant(volume))
        return false;
    return !stack_is_empty(volume->probe->stack) && leftovers_lie_on(volume, NULL, NULL);
}

void leftovers_explain(const Volume *volume, Hold *hold)
{
    char *remedy = NULL;

    if (!had_tenant(volume) || stack_is_empty(volume->probe->stack))
        return;
    g_autofree char *objection = stack_objection(
        volume->probe->stack, judge, &(PeerQuery){ volume->owner, leftovers_are_not_held }, &remedy);
    g_autofree char *message = objection ? g_strconcat(hold->message, ", and ", objection, NULL) : NULL;

    text_set(&hold->message, message ?: hold->message);
    text_set(&hold->remedy, remedy ?: hold->remedy);
    g_free(remedy);
}
