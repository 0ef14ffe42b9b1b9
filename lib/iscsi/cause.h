/* Why a LUN cannot be had. Errors of other domains pass through this library too, and count as FAILED. */
#pragma once

#include "lib/base/error.h"

#define LUN_ERROR lun_error_quark()
GQuark lun_error_quark(void);

typedef enum {
    LUN_ERROR_FAILED,
    LUN_ERROR_CANCELLED,
    LUN_ERROR_TIMEOUT,
    LUN_ERROR_UNREACHABLE,
    LUN_ERROR_NO_TARGET,
    LUN_ERROR_NOT_ALLOWED,
    LUN_ERROR_CHAP_REFUSED,
    LUN_ERROR_NO_SECRET,
    LUN_ERROR_NO_LUN,
    LUN_ERROR_NO_NAA,
    LUN_ERROR_WRONG_LUN, /* not the NAA that was asked for */
    LUN_ERROR_REPLACED,  /* not the NAA that it had */
    LUN_ERROR_DUPLICATE,
    LUN_ERROR_NO_INITIATOR,
    LUN_ERROR_NO_ISCSID,
    LUN_ERROR_NO_MULTIPATH,
    LUN_ERROR_NO_DEVICE,
    LUN_ERROR_ENTRY_TAKEN,
    LUN_ERROR_BAD_CONFIG,
    LUN_ERROR_IN_USE,
    LUN_ERROR_COUNT,
} LunError;

/* A static word for metrics and JSON, such as "chap_refused". */
const char *lun_error_name(LunError code);

/* Sets the error and returns -1. */
int lun_fail(GError **error, LunError code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* For a process that is ending: whatever waits in this library, now or later, soon fails with CANCELLED. */
void lun_cancel_all(void);
int lun_check_cancelled(GError **error);
