/* The rules that keep the agent's load in proportion. */
#include "lib/base/backoff.h"
#include "lib/base/work.h"
#include "provisioner/local/context.h"
#include "tests/unit/unit.h"

static void seed(void)
{
    g_autoptr(GRand) random = unit_random();

    g_random_set_seed(g_rand_int(random));
}

static void test_a_job_that_is_always_wanted_gets_its_share(void **state G_GNUC_UNUSED)
{
    for (gint64 cost = 100; cost <= 100000; cost *= 10) {
        gint64 start = G_TIME_SPAN_DAY, due = 0, spent = 0;

        for (gint64 now = start; now < start + G_TIME_SPAN_MINUTE; now = MAX(now, due)) {
            now += cost;
            spent += cost;
            pace_charge(&due, now, cost);
        }
        assert_in_range(spent, 6 * G_TIME_SPAN_SECOND, 63 * G_TIME_SPAN_SECOND / 10);
    }
}

static void test_a_few_runs_do_not_wait_and_none_waits_long(void **state G_GNUC_UNUSED)
{
    gint64 now = G_TIME_SPAN_DAY, due = 0;

    for (int run = 0; run < 10; run++)
        pace_charge(&due, now, 10 * G_TIME_SPAN_MILLISECOND);
    assert_true(due <= now);
    for (int run = 0; run < 10; run++)
        pace_charge(&due, now, G_TIME_SPAN_HOUR);
    assert_int_equal(due - now, G_TIME_SPAN_SECOND);
}

typedef struct {
    GAsyncQueue *permits;
    gint begun; /* atomic */
    gint begun_before_other;
} Backlog;

static void run_bulk(void *data)
{
    Backlog *backlog = data;

    g_atomic_int_inc(&backlog->begun);
    (void)g_async_queue_pop(backlog->permits);
}

static void run_other(void *data)
{
    Backlog *backlog = data;

    g_atomic_int_set(&backlog->begun_before_other, g_atomic_int_get(&backlog->begun));
}

static void ignore(void *data G_GNUC_UNUSED)
{
}

/* No thread is added while the main loop stands still, so the first permit frees one of the four. */
static void test_other_work_goes_before_a_backlog_of_probes(void **state G_GNUC_UNUSED)
{
    static const WorkType bulk = { run_bulk, ignore, .bulk = true }, other = { run_other, ignore };
    g_autoptr(GAsyncQueue) permits = g_async_queue_new();
    Backlog backlog = { permits, .begun_before_other = -1 };

    for (int i = 0; i < 100; i++)
        work_start(&bulk, &backlog);
    work_start(&other, &backlog);
    g_async_queue_push(permits, permits);
    while (g_atomic_int_get(&backlog.begun_before_other) < 0 && g_atomic_int_get(&backlog.begun) <= 4)
        g_usleep(1000);
    for (int i = 1; i < 100; i++)
        g_async_queue_push(permits, permits);
    while (work_pending() > 0)
        g_main_context_iteration(NULL, TRUE);
    assert_in_range(backlog.begun_before_other, 0, 4);
}

/* The server shares itself out evenly, and can finish a list in time for a fifth of the agents at once. */
static void test_agents_that_all_start_at_once_all_finish(void **state G_GNUC_UNUSED)
{
    enum {
        AGENTS = 1000,
        HISTORY_S = 300,
        LIMIT_S = 3 * 3600
    };
    const double lists_per_second = AGENTS / 5.0 / HISTORY_S;
    static struct {
        double read; /* 1 is all */
        int begins;
        unsigned failures;
    } agents[AGENTS];
    int finished = 0;

    seed();
    for (int now = 0; finished < AGENTS; now++) {
        int listing = 0;

        assert_true(now < LIMIT_S);
        for (int i = 0; i < AGENTS; i++)
            listing += agents[i].begins <= now;
        for (int i = 0; i < AGENTS; i++) {
            if (agents[i].begins > now)
                continue;
            agents[i].read += lists_per_second / listing;
            if (agents[i].read >= 1) {
                agents[i].begins = LIMIT_S;
                finished++;
            } else if (now - agents[i].begins >= HISTORY_S) {
                gint64 wasted = (gint64)++agents[i].failures * HISTORY_S * G_TIME_SPAN_SECOND;

                agents[i].begins = now + 1 + (int)(backoff_wasted_ms(wasted) / 1000);
                agents[i].read = 0;
            }
        }
    }
}

static void test_a_server_that_was_only_away_is_soon_asked_again(void **state G_GNUC_UNUSED)
{
    assert_int_equal(backoff_wasted_ms(0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_job_that_is_always_wanted_gets_its_share),
        cmocka_unit_test(test_a_few_runs_do_not_wait_and_none_waits_long),
        cmocka_unit_test(test_other_work_goes_before_a_backlog_of_probes),
        cmocka_unit_test(test_agents_that_all_start_at_once_all_finish),
        cmocka_unit_test(test_a_server_that_was_only_away_is_soon_asked_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
