#include "lib/iscsi/check.h"

#include <string.h>

#define MAX_LUNS 512     /* that are looked through for the only disk */
#define MAX_ATTENTIONS 8 /* a new session is first told of resets and changes, one for each command */
#define MAX_TARGETS_SHOWN 3
#define PAGE_IDENTIFICATION 0x83
#define PAGE_BYTES 4096
#define INQUIRY_BYTES 36
#define CONNECTED_DISK 0x00 /* the first byte of a standard inquiry */

typedef enum {
    ASK_LUNS,
    ASK_TYPE,
    ASK_IDENTITY,
    ASK_CAPACITY,
} Question;

static uint64_t big_endian(const uint8_t *bytes, size_t count)
{
    uint64_t value = 0;

    for (size_t i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

/* libiscsi takes the first two bytes of a LUN's address, which from 256 on is a flat one. */
static struct scsi_task *send_question(Wire *wire, Question question, int number)
{
    int lun = number > 0xff ? number | 0x4000 : number;

    switch (question) {
    case ASK_LUNS:
        return libiscsi.iscsi_reportluns_task(wire->iscsi, 0, 8 + 8 * MAX_LUNS, wire_on_done, wire);
    case ASK_TYPE:
        return libiscsi.iscsi_inquiry_task(wire->iscsi, lun, 0, 0, INQUIRY_BYTES, wire_on_done, wire);
    case ASK_IDENTITY:
        return libiscsi.iscsi_inquiry_task(wire->iscsi, lun, 1, PAGE_IDENTIFICATION, PAGE_BYTES, wire_on_done,
                                           wire);
    default:
        return libiscsi.iscsi_readcapacity16_task(wire->iscsi, lun, wire_on_done, wire);
    }
}

/* Returns the length of the answer in wire->task, which is 0 if the target refused the question. */
static int ask(Wire *wire, Question question, int number, GError **error)
{
    for (unsigned i = 0; i < MAX_ATTENTIONS; i++) {
        if (wire->task)
            libiscsi.scsi_free_scsi_task(wire->task);
        wire->task = send_question(wire, question, number);
        if (wire_wait(wire, wire->task != NULL, error) < 0)
            return -1;
        if (wire->status == SCSI_STATUS_GOOD)
            return wire->task->datain.size;
        if (wire->status >= SCSI_STATUS_CANCELLED)
            return lun_fail(error, LUN_ERROR_UNREACHABLE, "the connection to %s broke: %s", wire->portal,
                            wire->failure);
        if (wire->status != SCSI_STATUS_CHECK_CONDITION || wire->task->sense.key != SCSI_SENSE_UNIT_ATTENTION)
            break;
    }
    return 0;
}

static int is_disk(Wire *wire, int number, GError **error)
{
    int length = ask(wire, ASK_TYPE, number, error);

    return length <= 0 ? length : wire->task->datain.data[0] == CONNECTED_DISK;
}

static int find_only_disk(Wire *wire, const char *target, GError **error)
{
    int length = ask(wire, ASK_LUNS, 0, error), found = LUN_ANY;

    if (length < 0)
        return -1;
    g_autofree uint8_t *report = g_memdup2(wire->task->datain.data, length);
    uint64_t end = length < 8 ? 0 : MIN((uint64_t)length, 8 + big_endian(report, 4));

    for (uint64_t at = 8; at + 8 <= end; at += 8) {
        int number = (int)big_endian(report + at, 2) & LUN_HIGHEST;
        int disk = is_disk(wire, number, error);

        if (disk < 0)
            return -1;
        if (disk && found != LUN_ANY)
            return lun_fail(error, LUN_ERROR_NO_LUN,
                            "%s has several disks, such as LUNs %d and %d: choose one with \"lun\"", target,
                            found, number);
        found = disk ? number : found;
    }
    return found != LUN_ANY ? found : lun_fail(error, LUN_ERROR_NO_LUN, "%s has no disk", target);
}

static int read_facts(Wire *wire, const char *target, LunFacts *facts, GError **error)
{
    int number = facts->number;
    int result = is_disk(wire, number, error);

    if (result <= 0)
        return result < 0 ? -1
                          : lun_fail(error, LUN_ERROR_NO_LUN, "%s has no disk at LUN %d", target, number);
    if ((result = ask(wire, ASK_IDENTITY, number, error)) < 0)
        return -1;
    if (!naa_of_page(wire->task->datain.data, result, facts->naa))
        return lun_fail(error, LUN_ERROR_NO_NAA,
                        "LUN %d of %s has no NAA, so it cannot be told from another disk", number, target);
    if ((result = ask(wire, ASK_CAPACITY, number, error)) < 0)
        return -1;
    const uint8_t *answer = wire->task->datain.data;

    if (result < 16)
        return lun_fail(error, LUN_ERROR_NO_LUN, "LUN %d of %s does not give its size: %s", number, target,
                        wire->failure);
    facts->block_size = big_endian(answer + 8, 4);
    facts->unmap = answer[14] & 0x80;
    if (!g_uint64_checked_mul(&facts->size, big_endian(answer, 8) + 1, facts->block_size) || facts->size == 0)
        return lun_fail(error, LUN_ERROR_NO_LUN, "LUN %d of %s has no usable size", number, target);
    return 0;
}

char **portal_discover(const char *portal, const Credentials *credentials, GError **error)
{
    Credentials discovery = *credentials;
    Chap chap = { credentials->chap->user, credentials->chap->secret };
    g_auto(Wire) wire = { .targets = g_ptr_array_new_with_free_func(g_free) };

    discovery.target = NULL;
    discovery.chap = &chap;
    if (wire_open(&wire, portal, &discovery, error) < 0 ||
        wire_wait(&wire, libiscsi.iscsi_discovery_async(wire.iscsi, wire_on_discovery, &wire) == 0, error) <
            0)
        return NULL;
    if (wire.status != SCSI_STATUS_GOOD) {
        lun_fail(error, LUN_ERROR_FAILED, "discovery at %s failed: %s", portal, wire.failure);
        return NULL;
    }
    g_ptr_array_add(wire.targets, NULL);
    return (char **)g_ptr_array_free(g_steal_pointer(&wire.targets), FALSE);
}

/* A target that is listed and yet "not found" is closed to us; otherwise the list may show a misspelling. */
static void add_discovery(const char *portal, const Credentials *credentials, GError **failure)
{
    g_auto(GStrv) targets = portal_discover(portal, credentials, NULL);

    if (!targets)
        return;
    g_autoptr(GString) message = g_string_new((*failure)->message);

    g_clear_error(failure);
    if (g_strv_contains((const char *const *)targets, credentials->target)) {
        lun_fail(failure, LUN_ERROR_NOT_ALLOWED, "initiator not allowed: %s at %s does not admit %s",
                 credentials->target, portal, credentials->initiator);
        return;
    }
    g_string_append(message, *targets ? "; it offers" : "; it offers no target");
    for (unsigned i = 0; targets[i] && i <= MAX_TARGETS_SHOWN; i++)
        g_string_append_printf(message, "%s %s", i ? "," : "",
                               i < MAX_TARGETS_SHOWN ? targets[i] : "and more");
    lun_fail(failure, LUN_ERROR_NO_TARGET, "%s", message->str);
}

int lun_check(const char *portal, const Credentials *credentials, int number, LunFacts *ret_facts,
              GError **error)
{
    g_auto(Wire) wire = { 0 };
    g_autoptr(GError) failure = NULL;
    LunFacts facts = { number };

    if (wire_open(&wire, portal, credentials, &failure) < 0) {
        if (g_error_matches(failure, LUN_ERROR, LUN_ERROR_NO_TARGET))
            add_discovery(portal, credentials, &failure);
        g_propagate_error(error, g_steal_pointer(&failure));
        return -1;
    }
    if (number == LUN_ANY && (facts.number = find_only_disk(&wire, credentials->target, error)) < 0)
        return -1;
    if (read_facts(&wire, credentials->target, &facts, error) < 0)
        return -1;
    (void)g_strlcpy(facts.address, wire.address, sizeof(facts.address));
    *ret_facts = facts;
    return 0;
}
