/* What the server's replies mean. No I/O. */
#pragma once

#include "provisioner/drivers/truenas/truenas.h"
#include "provisioner/drivers/volume_ops.h"

/* Sets a TRUENAS_ERROR and returns -1. */
int truenas_fail(GError **error, TruenasError code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Releases as numbers that compare: 25.04 is RELEASE(25, 4). */
#define RELEASE(major, minor) ((major)*100 + (minor))

/* The first number in "TrueNAS-SCALE-24.10.2" or "v25.04.0", or 0. */
unsigned reply_release(const char *text);

/* Each gives the result, which is NULL for JSON's null. The config's secrets are kept out of messages. */
int reply_from_rest(const TruenasConfig *config, const char *method, int status, const GString *body,
                    json_object **ret_result, GError **error);
int reply_from_rpc(const TruenasConfig *config, const char *method, json_object *message,
                   json_object **ret_result, GError **error);

int reply_wrong_key(const TruenasConfig *config, GError **error);
