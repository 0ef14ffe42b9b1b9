/* libiscsi, loaded when first needed: with the RDMA and netlink libraries that it brings, it would cost
 * every agent a megabyte, whether or not it has a LUN. */
#pragma once

#include "lib/iscsi/cause.h"

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>

/* clang-format off */
#define LIBISCSI_FUNCTIONS(X) \
    X(iscsi_connect_async) X(iscsi_create_context) X(iscsi_destroy_context) X(iscsi_discovery_async) \
    X(iscsi_get_error) X(iscsi_get_fd) X(iscsi_get_target_address) X(iscsi_inquiry_task) \
    X(iscsi_is_logged_in) X(iscsi_login_async) X(iscsi_logout_async) X(iscsi_readcapacity16_task) \
    X(iscsi_reportluns_task) X(iscsi_service) X(iscsi_set_initiator_username_pwd) \
    X(iscsi_set_noautoreconnect) X(iscsi_set_session_type) X(iscsi_set_target_username_pwd) \
    X(iscsi_set_targetname) X(iscsi_which_events) X(scsi_free_scsi_task)
/* clang-format on */

typedef struct {
#define X(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    LIBISCSI_FUNCTIONS(X)
#undef X
} Libiscsi;

/* Filled in once libiscsi_load() has succeeded. */
extern Libiscsi libiscsi;

int libiscsi_load(GError **error);
