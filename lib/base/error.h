/* Errors and descriptor cleanup. An error's message names the object and is written for an operator. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The code of a DW_ERROR is an errno value. */
#define DW_ERROR dw_error_quark()
GQuark dw_error_quark(void);

/* Sets the error to "<message>: <text of errnum>" and returns -1. */
int dw_fail_errno(GError **error, int errnum, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* The same for a message that already gives the cause: nothing is appended. */
int dw_fail(GError **error, int errnum, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Closes *fd if it is open and sets it to -1. Keeps errno. */
void dw_close(int *fd);
#define dw_autoclose __attribute__((cleanup(dw_close)))
