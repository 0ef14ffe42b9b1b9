#include "tests/unit/harness.h"

#include "lib/base/work.h"

typedef struct {
    GAsyncQueue *gate; /* if set, the call hangs until something is pushed */
    GThread *thread;
    gint ran;
    int done;
    int late;
    gint64 late_at;
} Job;

static GThread *main_thread;

static void job_run(void *data)
{
    Job *job = data;

    job->thread = g_thread_self();
    g_atomic_int_inc(&job->ran);
    if (job->gate)
        (void)g_async_queue_pop(job->gate);
}

static void job_done(void *data)
{
    Job *job = data;

    assert_ptr_equal(g_thread_self(), main_thread);
    assert_ptr_not_equal(job->thread, main_thread);
    job->done++;
    assert_int_equal(job->ran, job->done);
}

static void job_late(void *data)
{
    Job *job = data;

    assert_ptr_equal(g_thread_self(), main_thread);
    assert_int_equal(job->done, 0);
    job->late++;
    job->late_at = g_get_monotonic_time();
}

static const WorkType patient = { job_run, job_done, job_late, 600000 };
static const WorkType hasty = { job_run, job_done, job_late, 500 };
static const WorkType unwatched = { job_run, job_done };

static void test_each_call_runs_once_and_then_the_loop_sleeps(void **state G_GNUC_UNUSED)
{
    Job jobs[500] = { 0 };

    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++)
        work_start(&patient, &jobs[i]);
    assert_int_equal(work_pending(), G_N_ELEMENTS(jobs));
    run_until(work_pending() == 0);
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++)
        assert_true(jobs[i].done == 1 && jobs[i].late == 0);
    run_until(loop_timeout_ms() == -1);
}

static void test_a_hung_call_is_reported_once_and_can_still_finish(void **state G_GNUC_UNUSED)
{
    g_autoptr(GAsyncQueue) gate = g_async_queue_new();
    Job first = { gate }, second = { gate }, silent = { gate };
    gint64 started = g_get_monotonic_time();

    work_start(&hasty, &first);
    work_start(&unwatched, &silent);
    run_until(first.late);
    assert_true(first.late_at - started >= hasty.deadline_ms * 1000);
    work_start(&hasty, &second);
    run_until(second.late);
    assert_int_equal(first.late, 1);
    assert_int_equal(work_pending(), 3);
    for (int i = 0; i < 3; i++)
        g_async_queue_push(gate, gate);
    run_until(first.done && second.done && silent.done);
}

static void test_many_hung_calls_do_not_keep_another_from_running(void **state G_GNUC_UNUSED)
{
    g_autoptr(GAsyncQueue) gate = g_async_queue_new();
    Job hung[24] = { 0 }, healthy = { 0 };

    for (size_t i = 0; i < G_N_ELEMENTS(hung); i++) {
        hung[i].gate = gate;
        work_start(&patient, &hung[i]);
    }
    work_start(&patient, &healthy);
    run_until(healthy.done);
    assert_int_equal(work_pending(), G_N_ELEMENTS(hung));
    for (size_t i = 0; i < G_N_ELEMENTS(hung); i++)
        g_async_queue_push(gate, gate);
    run_until(work_pending() == 0);
}

/* Counted in turns of the loop, each of which is a tick: four more threads for each would take hundreds. */
static void
test_a_crowd_of_hung_calls_is_passed_in_few_steps_and_lets_the_loop_sleep(void **state G_GNUC_UNUSED)
{
    g_autoptr(GAsyncQueue) gate = g_async_queue_new();
    Job hung[500] = { 0 }, healthy = { 0 };
    int turns = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(hung); i++) {
        hung[i].gate = gate;
        work_start(&unwatched, &hung[i]);
    }
    work_start(&unwatched, &healthy);
    for (; !healthy.done && turns < 60; turns++)
        g_main_context_iteration(NULL, TRUE);
    assert_true(healthy.done);
    run_until(loop_timeout_ms() == -1);
    for (size_t i = 0; i < G_N_ELEMENTS(hung); i++)
        g_async_queue_push(gate, gate);
    run_until(work_pending() == 0);
}

static void test_a_start_waits_for_one_type_and_a_stop_not_for_what_is_expendable(void **state G_GNUC_UNUSED)
{
    static const WorkType expendable = { job_run, job_done, job_late, 50, .expendable = true };
    g_autoptr(GAsyncQueue) gate = g_async_queue_new();
    Job hung = { gate }, awaited = { 0 }, other = { 0 };

    work_start(&expendable, &hung);
    work_start(&unwatched, &other);
    work_start(&patient, &awaited);
    assert_true(work_finish(&patient, G_MAXINT64));
    assert_false(work_finish(&expendable, 0));
    assert_true(awaited.done == 1 && !other.done);
    run_until(work_pending() == 0);
    assert_true(hung.late && !hung.done && awaited.done == 1);
    g_async_queue_push(gate, gate);
    run_until(hung.done);
    assert_int_equal(work_pending(), 0);
}

static void start_again(void *data)
{
    static const WorkType chained = { job_run, start_again };

    job_done(data);
    if (((Job *)data)->done < 50)
        work_start(&chained, data);
}

static void test_done_may_start_more_work(void **state G_GNUC_UNUSED)
{
    static const WorkType first = { job_run, start_again };
    Job job = { 0 };

    work_start(&first, &job);
    run_until(work_pending() == 0);
    assert_int_equal(job.done, 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_call_runs_once_and_then_the_loop_sleeps),
        cmocka_unit_test(test_a_hung_call_is_reported_once_and_can_still_finish),
        cmocka_unit_test(test_many_hung_calls_do_not_keep_another_from_running),
        cmocka_unit_test(test_a_crowd_of_hung_calls_is_passed_in_few_steps_and_lets_the_loop_sleep),
        cmocka_unit_test(test_a_start_waits_for_one_type_and_a_stop_not_for_what_is_expendable),
        cmocka_unit_test(test_done_may_start_more_work),
    };

    main_thread = g_thread_self();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
