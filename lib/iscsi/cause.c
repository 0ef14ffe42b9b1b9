#include "lib/iscsi/cause.h"

static gint cancelled; /* atomic */

G_DEFINE_QUARK(diskwarden_lun_error, lun_error)

const char *lun_error_name(LunError code)
{
    static const char *const names[LUN_ERROR_COUNT] = {
        [LUN_ERROR_FAILED] = "failed",
        [LUN_ERROR_CANCELLED] = "cancelled",
        [LUN_ERROR_TIMEOUT] = "timeout",
        [LUN_ERROR_UNREACHABLE] = "unreachable",
        [LUN_ERROR_NO_TARGET] = "no_such_target",
        [LUN_ERROR_NOT_ALLOWED] = "initiator_not_allowed",
        [LUN_ERROR_CHAP_REFUSED] = "chap_refused",
        [LUN_ERROR_NO_SECRET] = "no_secret",
        [LUN_ERROR_NO_LUN] = "no_such_lun",
        [LUN_ERROR_NO_NAA] = "no_naa",
        [LUN_ERROR_WRONG_LUN] = "wrong_lun",
        [LUN_ERROR_REPLACED] = "replaced",
        [LUN_ERROR_DUPLICATE] = "duplicate",
        [LUN_ERROR_NO_INITIATOR] = "no_initiator",
        [LUN_ERROR_NO_ISCSID] = "no_iscsid",
        [LUN_ERROR_NO_MULTIPATH] = "no_multipath",
        [LUN_ERROR_NO_DEVICE] = "no_device",
        [LUN_ERROR_ENTRY_TAKEN] = "entry_taken",
        [LUN_ERROR_BAD_CONFIG] = "bad_config",
        [LUN_ERROR_IN_USE] = "in_use",
    };

    return names[code];
}

int lun_fail(GError **error, LunError code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_propagate_error(error, g_error_new_valist(LUN_ERROR, code, format, args));
    va_end(args);
    return -1;
}

void lun_cancel_all(void)
{
    g_atomic_int_set(&cancelled, 1);
}

int lun_check_cancelled(GError **error)
{
    return g_atomic_int_get(&cancelled) ? lun_fail(error, LUN_ERROR_CANCELLED, "the agent is stopping") : 0;
}
