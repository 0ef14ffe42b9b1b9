/* Calls, and the locks and connections that they wait for. */
#include "tests/unit/harness.h"

#include "lib/base/locks.h"
#include "lib/base/pool.h"

static void assert_status(GError **error, GrpcStatus status)
{
    assert_true(g_error_matches(*error, GRPC_ERROR, status));
    g_clear_error(error);
}

/* Calls come and go at random, beside a model that knows what each holds. */
static void test_a_key_has_no_more_holders_than_each_allows(void **state G_GNUC_UNUSED)
{
    static const char *const kinds[] = { "volume", "snapshot" };
    static const unsigned limits[] = { LOCK_EXCLUSIVE, 2, LOCK_SHARED };
    g_autoptr(GRand) random = unit_random();
    Locks locks = { 0 };
    struct {
        Call *call;
        const char *kind; /* NULL unless it holds the key */
        unsigned holders;
    } calls[6] = { 0 };

    for (int round = 0; round < 5000; round++) {
        int who = g_rand_int_range(random, 0, G_N_ELEMENTS(calls));
        const char *kind = kinds[g_rand_boolean(random)];
        unsigned holders = limits[g_rand_int_range(random, 0, 3)], allowed = holders, count = 1;

        call_free(calls[who].call);
        calls[who].call = call_new(0);
        calls[who].kind = NULL;
        for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
            if (calls[i].kind == kind) {
                count++;
                allowed = MIN(allowed, calls[i].holders);
            }
        assert_int_equal(lock_for_call(&locks, calls[who].call, kind, "a", holders, NULL) == 0,
                         count <= allowed);
        calls[who].kind = count <= allowed ? kind : NULL;
        calls[who].holders = holders;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        call_free(calls[i].call);
    assert_true(g_queue_is_empty(&locks.queue));
}

typedef struct {
    Locks *locks;
    GString *served;
    char name;
    Call *call;
    GThread *thread;
    GError *error;
} Waiter;

static void *wait_for_key(void *data)
{
    Waiter *waiter = data;
    g_autoptr(Lock) lock =
        lock_acquire(waiter->locks, waiter->call, "a", LOCK_EXCLUSIVE, CALL_FOREVER, &waiter->error);

    if (lock)
        g_string_append_c(waiter->served, waiter->name);
    return NULL;
}

static void test_waiters_are_served_in_order_unless_cancelled_before_they_began(void **state G_GNUC_UNUSED)
{
    Locks locks = { 0 };
    g_autoptr(Call) call = call_new(0);
    g_autoptr(GString) served = g_string_new(NULL);
    Lock *first = lock_acquire(&locks, call, "a", LOCK_SHARED, 0, NULL);
    Waiter waiters[4];

    for (unsigned i = 0; i < G_N_ELEMENTS(waiters); i++) {
        waiters[i] = (Waiter){ &locks, served, (char)('0' + i), call_new(0) };
        if (i == 2)
            assert_int_equal(call_commit(waiters[i].call, NULL), 0);
        waiters[i].thread = g_thread_new("waiter", wait_for_key, &waiters[i]);
        run_until(g_atomic_int_get(&locks.queue.length) == (int)i + 2);
    }
    /* It could share with the holder, but would overtake the others. */
    assert_null(lock_acquire(&locks, call, "a", LOCK_SHARED, 0, NULL));
    call_cancel(waiters[1].call);
    call_cancel(waiters[2].call);
    g_thread_join(g_steal_pointer(&waiters[1].thread));
    assert_status(&waiters[1].error, GRPC_CANCELLED);
    lock_release(first);
    for (unsigned i = 0; i < G_N_ELEMENTS(waiters); i++) {
        g_clear_pointer(&waiters[i].thread, g_thread_join);
        call_free(waiters[i].call);
    }
    assert_string_equal(served->str, "023");
}

static void test_a_wait_ends_with_its_patience_or_its_call(void **state G_GNUC_UNUSED)
{
    Locks locks = { 0 };
    g_autoptr(Call) call = call_new(0), brief = call_new(g_get_monotonic_time() + 1000);
    g_autoptr(Lock) held = lock_acquire(&locks, call, "a", LOCK_EXCLUSIVE, 0, NULL);
    GError *error = NULL;

    assert_null(lock_acquire(&locks, brief, "a", LOCK_EXCLUSIVE, CALL_FOREVER, &error));
    assert_status(&error, GRPC_DEADLINE_EXCEEDED);
    assert_null(lock_acquire(&locks, call, "a", LOCK_EXCLUSIVE, 1, &error));
    assert_status(&error, GRPC_UNAVAILABLE);
    assert_null(lock_acquire(&locks, brief, "free", LOCK_EXCLUSIVE, 0, NULL));
    assert_int_equal(call_commit(brief, NULL), -1);
    assert_int_equal(locks.queue.length, 1);
}

static void test_begun_work_still_learns_that_its_call_has_ended(void **state G_GNUC_UNUSED)
{
    g_autoptr(Call) call = call_new(0);

    assert_int_equal(call_commit(call, NULL), 0);
    call_cancel(call);
    assert_int_equal(call_commit(call, NULL), 0);
    assert_int_equal(call_wait(call, NULL, 1, NULL), 0);
    assert_int_equal(call_check(call, NULL), -1);
}

static void test_a_pool_lends_nothing_to_a_call_that_ended_before_it_began(void **state G_GNUC_UNUSED)
{
    GPtrArray *connections = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(Call) call = call_new(0), abandoned = call_new(0),
                    brief = call_new(g_get_monotonic_time() + 1000);
    GError *error = NULL;

    g_ptr_array_add(connections, g_strdup("a"));
    g_ptr_array_add(connections, g_strdup("b"));
    Pool *pool = pool_new(connections);

    call_cancel(abandoned);
    assert_null(pool_take(pool, abandoned, 0, &error));
    assert_status(&error, GRPC_CANCELLED);
    char *first = pool_take(pool, call, 0, NULL);

    call_cancel(call);
    char *second = pool_take(pool, call, 0, NULL);

    assert_string_equal(second, "b");
    assert_null(pool_take(pool, brief, CALL_FOREVER, &error));
    assert_status(&error, GRPC_DEADLINE_EXCEEDED);
    assert_null(pool_take(pool, call, 1, &error));
    assert_status(&error, GRPC_UNAVAILABLE);
    pool_return(pool, first);
    pool_return(pool, second);
    assert_ptr_equal(pool_take(pool, call, 0, NULL), first);
    pool_return(pool, first);
    pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_key_has_no_more_holders_than_each_allows),
        cmocka_unit_test(test_waiters_are_served_in_order_unless_cancelled_before_they_began),
        cmocka_unit_test(test_a_wait_ends_with_its_patience_or_its_call),
        cmocka_unit_test(test_begun_work_still_learns_that_its_call_has_ended),
        cmocka_unit_test(test_a_pool_lends_nothing_to_a_call_that_ended_before_it_began),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
