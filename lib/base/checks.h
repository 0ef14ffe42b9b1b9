/* The findings of `doctor`. A warning or a failure cannot be stated without its fix. */
#pragma once

#include "lib/base/json.h"

typedef struct {
    json_object *report; /* the document of --json */
    bool quiet;          /* otherwise each finding is printed as it is made */
    unsigned warnings;
    unsigned failures;
    unsigned unchecked;
} Checks;

typedef enum {
    CHECK_PASS,
    CHECK_SKIP,   /* it does not apply here */
    CHECK_OMIT,   /* it applies and was not checked; shown as a skip */
    CHECK_BARRED, /* the same, for a reason that the user can remove; shown as a warning */
    CHECK_WARN,
    CHECK_FAIL,
} Severity;

void check_flag(Checks *checks, Severity severity, const char *name, const char *fix, const char *format, ...)
    G_GNUC_PRINTF(5, 6) __attribute__((nonnull(4)));
#define check_pass(checks, name, ...) check_flag((checks), CHECK_PASS, (name), "", __VA_ARGS__)
#define check_skip(checks, name, ...) check_flag((checks), CHECK_SKIP, (name), "", __VA_ARGS__)
#define check_omit(checks, name, ...) check_flag((checks), CHECK_OMIT, (name), "", __VA_ARGS__)
#define check_barred(checks, ...) check_flag((checks), CHECK_BARRED, __VA_ARGS__)
#define check_warn(checks, ...) check_flag((checks), CHECK_WARN, __VA_ARGS__)
#define check_fail(checks, ...) check_flag((checks), CHECK_FAIL, __VA_ARGS__)
