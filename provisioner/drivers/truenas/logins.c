#include "provisioner/drivers/truenas/logins.h"

#define FIRST_PAUSE G_TIME_SPAN_SECOND
#define LONGEST_PAUSE (8 * G_TIME_SPAN_SECOND)

struct LoginGate {
    GMutex turn; /* held during a login */
    GMutex lock; /* for the rest */
    GError *refusal;
    gint64 pause, until;
};

LoginGate *login_gate_new(void)
{
    LoginGate *gate = g_atomic_rc_box_new0(LoginGate);

    g_mutex_init(&gate->turn);
    g_mutex_init(&gate->lock);
    return gate;
}

LoginGate *login_gate_ref(LoginGate *gate)
{
    return g_atomic_rc_box_acquire(gate);
}

static void clear(void *data)
{
    LoginGate *gate = data;

    g_mutex_clear(&gate->turn);
    g_mutex_clear(&gate->lock);
    g_clear_error(&gate->refusal);
}

void login_gate_unref(LoginGate *gate)
{
    g_atomic_rc_box_release_full(gate, clear);
}

int login_gate_check(LoginGate *gate, GError **error)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&gate->lock);

    if (!gate->refusal || g_get_monotonic_time() >= gate->until)
        return 0;
    g_propagate_error(error, g_error_copy(gate->refusal));
    return -1;
}

static void note_outcome(LoginGate *gate, const GError *cause)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&gate->lock);

    if (!cause)
        gate->pause = 0;
    if (!cause || (cause->code != TRUENAS_ERROR_RATE_LIMITED && cause->code != TRUENAS_ERROR_WRONG_KEY))
        return;
    g_clear_error(&gate->refusal);
    gate->refusal = g_error_copy(cause);
    gate->pause = CLAMP(2 * gate->pause, FIRST_PAUSE, LONGEST_PAUSE);
    gate->until = g_get_monotonic_time() + gate->pause;
}

int login_gate_pass(LoginGate *gate, int (*log_in)(TruenasClient *client, GError **error),
                    TruenasClient *client, GError **error)
{
    g_autoptr(GMutexLocker) turn G_GNUC_UNUSED = g_mutex_locker_new(&gate->turn);
    g_autoptr(GError) cause = NULL;

    if (login_gate_check(gate, error) < 0)
        return -1;
    (void)log_in(client, &cause);
    note_outcome(gate, cause);
    return pass_on(&cause, error);
}
