/* What a cache keeps, the turns of a work queue, and who may take a Lease. */
#include "tests/unit/harness.h"

#include "lib/base/text.h"
#include "lib/kube/cache.h"
#include "lib/kube/election.h"
#include "lib/kube/queue.h"

#define ROUNDS 1000
#define SECOND G_TIME_SPAN_SECOND

static const char *const names[] = { "metadata", "name", "namespace", "a.b/c" };

static json_object *random_object(GRand *random, int depth)
{
    json_object *object = json_object_new_object();

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        int roll = g_rand_int_range(random, 0, 5);

        if (roll > 1 && depth > 1)
            json_set(object, names[i], random_object(random, depth - 1));
        else if (roll > 0)
            json_set_number(object, names[i], g_rand_int(random));
    }
    return object;
}

static bool is_below(const char *const *path, const char *const *keys)
{
    for (; *keys; keys++, path++)
        if (!text_equal(*path, *keys))
            return false;
    return true;
}

/* Every leaf of `part`, which is at `path`, is in `other` if it lies below a field, and else must not be. */
static void check_leaves(json_object *part, KubeField path, size_t depth, json_object *other,
                         const KubeField *fields)
{
    if (json_object_is_type(part, json_type_object)) {
        json_object_object_foreach (part, key, member) {
            path.keys[depth] = key;
            check_leaves(member, path, depth + 1, other, fields);
        }
        return;
    }
    bool named = is_below(path.keys, (KubeField){ { "metadata", "name" } }.keys) ||
                 is_below(path.keys, (KubeField){ { "metadata", "namespace" } }.keys);

    for (; fields->keys[0]; fields++)
        named |= is_below(path.keys, fields->keys);
    assert_true(json_object_equal(json_walk(other, path.keys), named ? part : NULL));
}

static void test_a_projection_has_the_named_fields_and_no_others(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < ROUNDS; round++) {
        g_autoptr(json_object) object = random_object(random, 3), original = json_copy(object);
        KubeField fields[4] = { 0 };

        for (int i = g_rand_int_range(random, 0, 4); i-- > 0;)
            for (int depth = g_rand_int_range(random, 1, 5); depth-- > 0;)
                fields[i].keys[depth] = names[g_rand_int_range(random, 0, G_N_ELEMENTS(names))];
        g_autoptr(json_object) kept = kube_cache_project(object, fields),
                               again = kube_cache_project(kept, fields);

        assert_true(json_object_equal(object, original) && json_object_equal(kept, again));
        check_leaves(object, (KubeField){ 0 }, 0, kept, fields);
        check_leaves(kept, (KubeField){ 0 }, 0, object, fields);
    }
}

#define KEYS 8
#define WORKERS 3

typedef struct {
    bool owed; /* a turn has yet to start */
    bool running;
    bool ran;
} KeyModel;

static struct {
    GRand *random;
    KubeQueue *queue;
    KeyModel keys[KEYS];
    unsigned running;
    unsigned budget; /* of further additions and retries */
    GString *order;
} model;

static bool draw(void)
{
    if (model.budget == 0 || g_rand_boolean(model.random))
        return false;
    model.budget--;
    return true;
}

static void add_key(int index, gint64 delay)
{
    model.keys[index].owed = true;
    kube_queue_add(model.queue, (char[]){ (char)('0' + index), '\0' }, delay);
}

static void add_some(void)
{
    while (draw())
        add_key(g_rand_int_range(model.random, 0, KEYS), g_rand_int_range(model.random, 0, 2) * 500);
}

static void *start_key(const char *name, void *data G_GNUC_UNUSED)
{
    KeyModel *key = &model.keys[name[0] - '0'];

    assert_true(key->owed && !key->running && model.running < WORKERS);
    *key = (KeyModel){ 0 };
    g_string_append(model.order, name);
    add_some();
    if (g_rand_boolean(model.random) && draw())
        return NULL;
    key->running = true;
    model.running++;
    return key;
}

static void run_key(void *key)
{
    ((KeyModel *)key)->ran = true;
}

static bool finish_key(void *task)
{
    KeyModel *key = task;
    bool retry = draw();

    assert_true(key->running && key->ran);
    add_some();
    key->owed |= retry;
    key->running = false;
    model.running--;
    return retry;
}

static bool is_settled(void)
{
    for (int i = 0; i < KEYS; i++)
        if (model.keys[i].owed || model.keys[i].running)
            return false;
    return true;
}

static int make_queue(void **state G_GNUC_UNUSED)
{
    static const KubeQueueType type = { start_key, run_key, finish_key, WORKERS, 1, 2 };

    model = (__typeof__(model)){ unit_random(), kube_queue_new(&type, NULL), .order = g_string_new(NULL) };
    return 0;
}

static int free_queue(void **state G_GNUC_UNUSED)
{
    kube_queue_free(model.queue);
    g_rand_free(model.random);
    g_string_free(model.order, TRUE);
    return 0;
}

static void test_every_addition_gets_a_turn_and_no_key_two_at_once(void **state G_GNUC_UNUSED)
{
    for (int round = 0; round < 30; round++) {
        model.budget = 100;
        for (int i = 0; i < KEYS; i++)
            add_key(i, 0);
        run_until(is_settled());
    }
}

static void test_keys_run_once_and_when_they_are_first_due(void **state G_GNUC_UNUSED)
{
    add_key(0, 400 * G_TIME_SPAN_DAY);
    add_key(1, G_TIME_SPAN_HOUR);
    add_key(3, 0);
    add_key(2, 0);
    add_key(3, G_TIME_SPAN_HOUR);
    add_key(1, 0);
    add_key(2, 0);
    run_until(model.order->len >= 3 && model.running == 0);
    assert_string_equal(model.order->str, "321");
}

static void test_freeing_a_queue_finishes_what_runs_and_starts_nothing(void **state G_GNUC_UNUSED)
{
    for (int i = 0; i < KEYS; i++)
        add_key(i, 0);
    run_until(model.running > 0);
    g_clear_pointer(&model.queue, kube_queue_free);
    assert_int_equal(model.running, 0);
    assert_string_equal(model.order->str, "0");
}

static void test_a_lease_is_written_as_client_go_writes_it(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *holder;
        unsigned transitions;
        const char *acquired;
    } turns[] = {
        { "a", 0, "1970-01-01T00:00:00.000007Z" }, { "a", 0, "1970-01-01T00:00:00.000007Z" },
        { "b", 1, "1970-01-01T00:00:02.000007Z" }, { "", 1, "1970-01-01T00:00:03.000007Z" },
        { "a", 2, "1970-01-01T00:00:04.000007Z" },
    };
    g_autoptr(json_object) lease = json_object_new_object();

    for (size_t i = 0; i < G_N_ELEMENTS(turns); i++) {
        kube_lease_assign(lease, turns[i].holder, 15, (gint64)i * SECOND + 7);
        assert_string_equal(json_text(lease, "spec", "holderIdentity"), turns[i].holder);
        assert_int_equal(json_number(lease, "spec", "leaseTransitions"), turns[i].transitions);
        assert_string_equal(json_text(lease, "spec", "acquireTime"), turns[i].acquired);
        assert_text(g_strdup_printf("1970-01-01T00:00:%02zu.000007Z", i),
                    json_text(lease, "spec", "renewTime"));
    }
}

static void test_a_lease_expires_after_its_own_duration_on_our_clock(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) lease = json_object_new_object();
    KubeLeaseView view = { 0 };

    assert_true(kube_lease_observe(&view, NULL, "us", 0));
    kube_lease_assign(lease, "them", 40, 0);
    assert_false(kube_lease_observe(&view, lease, "us", 1000 * SECOND));
    assert_false(kube_lease_observe(&view, lease, "us", 1040 * SECOND - 1));
    assert_true(kube_lease_observe(&view, lease, "us", 1040 * SECOND));
    assert_false(kube_lease_observe(&view, NULL, "us", 1050 * SECOND));
    assert_true(kube_lease_observe(&view, NULL, "us", 1090 * SECOND));
    kube_lease_assign(lease, "", 1, 0);
    assert_true(kube_lease_observe(&view, lease, "us", 1090 * SECOND));
    json_object_put(view.spec);
}

typedef struct {
    const char *identity;
    KubeLeaseView view;
    json_object *write; /* on its way to the server */
    unsigned version;   /* that it read */
    gint64 written_at, leads_until;
} Contender;

/* Contenders read, write and stall in any order, and their wall clocks say anything. */
static void test_two_contenders_never_lead_at_once(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(json_object) lease = NULL;
    Contender all[] = { { "a" }, { "b" }, { "c" } };
    const KubeElectionTiming timing = KUBE_ELECTION_TIMING;
    unsigned version = 0;
    gint64 now = 0;

    for (int round = 0; round < 20 * ROUNDS; round++) {
        Contender *one = &all[g_rand_int_range(random, 0, G_N_ELEMENTS(all))];
        g_autoptr(json_object) write = g_steal_pointer(&one->write);
        unsigned leaders = 0;

        now += g_rand_int_range(random, 0, 4 * SECOND);
        if (write && one->version == version) {
            json_object_put(lease);
            lease = g_steal_pointer(&write);
            version++;
            one->leads_until = one->written_at + timing.renew_ms * G_TIME_SPAN_MILLISECOND;
        } else if (!write && kube_lease_observe(&one->view, lease, one->identity, now)) {
            one->write = json_copy(lease) ?: json_object_new_object();
            one->version = version;
            one->written_at = now;
            kube_lease_assign(one->write, one->identity, timing.lease_seconds, g_rand_int(random));
        }
        for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
            leaders += now < all[i].leads_until;
        assert_true(leaders <= 1);
    }
    assert_true(json_number(lease, "spec", "leaseTransitions") > 20);
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++) {
        json_object_put(all[i].view.spec);
        json_object_put(all[i].write);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_projection_has_the_named_fields_and_no_others),
        cmocka_unit_test_setup_teardown(test_every_addition_gets_a_turn_and_no_key_two_at_once, make_queue,
                                        free_queue),
        cmocka_unit_test_setup_teardown(test_keys_run_once_and_when_they_are_first_due, make_queue,
                                        free_queue),
        cmocka_unit_test_setup_teardown(test_freeing_a_queue_finishes_what_runs_and_starts_nothing,
                                        make_queue, free_queue),
        cmocka_unit_test(test_a_lease_is_written_as_client_go_writes_it),
        cmocka_unit_test(test_a_lease_expires_after_its_own_duration_on_our_clock),
        cmocka_unit_test(test_two_contenders_never_lead_at_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
