#include "tests/unit/unit.h"

#include "lib/base/text.h"
#include "provisioner/local/record.h"

#include <string.h>

/* Format version 1, with every field. Every later release must read this text. */
static const char version_1[] =
    "{\"version\":1,\"sequence\":7,\"identity\":{\"id\":\"wwid:naa.5000c500a1b2c3d4\",\"disk\":"
    "\"wwid:naa.5000c500a1b2c3d4\"},\"path\":\"/mnt/disks/a\",\"state\":\"released\",\"capacity\":1073741824,"
    "\"pv\":\"local-pv-1\",\"pvUid\":\"pv-uid\",\"nonce\":\"nonce\",\"pvVersion\":42,\"pvGone\":true,"
    "\"claim\":{\"namespace\":\"db\",\"name\":\"data-0\",\"uid\":\"claim-uid\"},\"retain\":true,"
    "\"handedOn\":true,\"byPolicy\":true,\"rivals\":{\"rival-uid\":\"by-hand\"},\"fingerprint\":\"d1:0\","
    "\"checkpoint\":{\"version\":1},\"job\":\"cleanup-local-pv-1\",\"wipeToken\":\"token\"}";

static json_object *sample(void)
{
    return json_parse(version_1, strlen(version_1), NULL);
}

static void test_version_1_opens_whole(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) stored = sample();
    g_autoptr(Record) record = record_from_json(stored, NULL);

    assert_non_null(record);
    assert_string_equal(record->key, "56756d8103659de01d6bacd2d22c790e");
    assert_int_equal(record->state, RECORD_RELEASED);

    g_autoptr(json_object) written = record_to_json(record);

    json_object_object_foreach (stored, key, value)
        if (!text_equal(key, "identity") && !json_object_equal(value, json_at(written, key)))
            fail_msg("\"%s\" was lost", key);
    assert_string_equal(json_text(written, "identity", "id"), json_text(stored, "identity", "id"));
}

static void test_a_field_that_keeps_data_safe_has_no_default(void **state G_GNUC_UNUSED)
{
    static const char *const keys[] = { "version", "sequence", "state",   "pvVersion",
                                        "pvGone",  "retain",   "handedOn" };

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(keys); i++) {
        g_autoptr(json_object) stored = sample();
        g_autoptr(GError) error = NULL;

        if (i % 2)
            json_set_text(stored, keys[i / 2], "damaged");
        else
            json_object_object_del(stored, keys[i / 2]);
        assert_null(record_from_json(stored, &error));
        assert_non_null(error);
    }
}

static void test_damaged_text_gives_a_record_or_an_error(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    unsigned refused = 0;

    for (unsigned round = 0; round < 3000; round++) {
        g_autofree char *text = g_strdup(version_1);
        g_autoptr(GError) error = NULL;

        text[g_rand_int_range(random, 0, sizeof(version_1) - 1)] = (char)g_rand_int_range(random, 1, 127);

        g_autoptr(json_object) object = json_parse(text, strlen(text), &error);
        g_autoptr(Record) record = object ? record_from_json(object, &error) : NULL;

        assert_true(!record != !error);
        refused += !record;
    }
    assert_in_range(refused, 1, 2999);
}

static void reload(Record **record)
{
    g_autoptr(json_object) stored = record_to_json(*record);

    record_free(*record);
    *record = record_from_json(stored, NULL);
    assert_non_null(*record);
}

/* One PV goes through any states, forward or back in time, while the agent restarts. */
static void follow_history(GRand *random)
{
    static char *const claims[] = { "first", "second" };
    g_autoptr(Record) record = record_new(NULL, "/mnt/disks/a");
    Pv pv = { .name = "pv", .uid = "uid", .version = 1000, .owned = true };
    bool claimed = false;

    record_bind(record, &pv);
    for (unsigned step = 0; step < 12 && record_owns(record, &pv); step++) {
        bool back = step > 0 && g_rand_int_range(random, 0, 8) == 0;
        bool deleted = g_rand_int_range(random, 0, 10) == 0;
        char *claim = claims[g_rand_boolean(random)];

        pv.version += back ? -10 : 10;
        pv.state = g_rand_int_range(random, 0, PV_RETAINED + 1);
        pv.retain = pv.state == PV_RETAINED || (pv.state != PV_RELEASED && g_rand_boolean(random));
        pv.claim = pv_claimed(&pv) ? (Claim){ "default", claim, claim } : (Claim){ 0 };
        (deleted ? record_witness_deletion : record_observe)(record, &pv);
        claimed |= pv_claimed(&pv) && !back;
        if (g_rand_boolean(random))
            reload(&record);
        assert_true(record_is_dirty(record) || !claimed);
        assert_int_equal(record_wants_wipe(record), pv.state == PV_RELEASED && !back);
        if (deleted)
            break;
    }
}

static void test_no_history_of_a_pv_cleans_a_disk_or_wipes_without_a_release(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (unsigned round = 0; round < 3000; round++)
        follow_history(random);
}

static void test_a_new_tenant_voids_a_wipe_under_way(void **state G_GNUC_UNUSED)
{
    g_autoptr(Record) record = record_new(NULL, "/mnt/disks/a");
    Pv pv = {
        .name = "pv", .uid = "uid", .version = 1, .state = PV_RELEASED, .claim = { "default", "a", "a" }
    };

    record_bind(record, &pv);
    record_observe(record, &pv);
    record->wipe_token = g_strdup("token");
    record->checkpoint = json_object_new_object();
    pv.version++;
    record_observe(record, &pv);
    assert_non_null(record->checkpoint);
    pv.version++;
    pv.claim.uid = "b";
    record_observe(record, &pv);
    assert_true(record_wants_wipe(record) && !record->checkpoint && !record->wipe_token);
}

static void test_a_setter_marks_the_record_only_if_it_changes_it(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(json_object) object = sample();
    g_autoptr(Record) record = record_from_json(object, NULL);

    for (unsigned round = 0; round < 3000; round++) {
        char *text = g_rand_boolean(random) ? "a" : NULL;
        const Probe probe = { .fingerprint = text, .found = g_rand_boolean(random) ? "files" : NULL };
        g_autoptr(json_object) before = record_to_json(record);

        switch (g_rand_int_range(random, 0, 9)) {
        case 0:
            record_set_text(record, &record->path, text);
            break;
        case 1:
            record_set_object(record, &record->root, text ? object : NULL);
            break;
        case 2:
            record_set_object(record, &record->checkpoint, text ? object : NULL);
            break;
        case 3:
            record_set_text(record, &record->job, text);
            break;
        case 4:
            record_take_proof(record, &probe);
            break;
        case 5:
            record_set_flag(record, &record->written, true);
            break;
        case 6:
            record_note_unseen_tenant(record);
            break;
        case 7:
            record_begin_wipe(record);
            break;
        default:
            record_finish_wipe(record, &probe);
        }
        g_autoptr(json_object) after = record_to_json(record);
        bool marked = record->sequence > json_number(before, "sequence");

        json_set_number(before, "sequence", record->sequence);
        assert_int_equal(marked, !json_object_equal(before, after));
    }
}

/* These write some members directly, and count on a mark from another part of the same function. */
static void test_no_change_of_a_record_goes_unmarked(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(json_object) object = sample();
    g_autoptr(Record) record = record_from_json(object, NULL);
    g_autoptr(Identity) identity = identity_ref(record->identity);

    for (unsigned round = 0; round < 5000; round++) {
        char *id = g_rand_boolean(random) ? "a" : "b";
        const Probe probe = { .identity = identity, .fingerprint = id };
        const Pv pv = {
            .name = id,
            .uid = id,
            .version = g_rand_int_range(random, 1, 4),
            .state = g_rand_int_range(random, 0, PV_RETAINED + 1),
            .retain = g_rand_boolean(random),
            .claim = { "default", id, id },
            .here = g_rand_boolean(random),
            .blank = g_rand_boolean(random),
        };
        g_autoptr(json_object) before = record_to_json(record);
        uint64_t sequence = record->sequence;

        switch (g_rand_int_range(random, 0, 12)) {
        case 0:
            record_adopt(record, &pv);
            break;
        case 1:
            record_observe(record, &pv);
            break;
        case 2:
            record_witness_deletion(record, &pv);
            break;
        case 3:
            record_note_gap(record);
            break;
        case 4:
            record_add_rival(record, id, id);
            break;
        case 5:
            record_witness_rival_deletion(record, &pv);
            break;
        case 6:
            record_expect_pv(record, id, pv.version);
            break;
        case 7:
            record_offer(record, &probe, pv.retain);
            break;
        case 8:
            record_lock(record);
            break;
        case 9:
            record_order(record, g_rand_int_range(random, 0, RECORD_DAMAGED), pv.here ? &pv : NULL);
            break;
        case 10:
            record_order_by_policy(record);
            break;
        default:
            record_forget(record);
        }
        g_autoptr(json_object) after = record_to_json(record);

        assert_true(record->sequence > sequence || json_object_equal(before, after));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_version_1_opens_whole),
        cmocka_unit_test(test_a_field_that_keeps_data_safe_has_no_default),
        cmocka_unit_test(test_damaged_text_gives_a_record_or_an_error),
        cmocka_unit_test(test_no_history_of_a_pv_cleans_a_disk_or_wipes_without_a_release),
        cmocka_unit_test(test_a_new_tenant_voids_a_wipe_under_way),
        cmocka_unit_test(test_a_setter_marks_the_record_only_if_it_changes_it),
        cmocka_unit_test(test_no_change_of_a_record_goes_unmarked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
