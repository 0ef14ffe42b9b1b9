/* The host's open-iscsi, through its iscsiadm and its node records. All of these block. */
#pragma once

#include "lib/iscsi/chap.h"

/* The host's name as an initiator. */
char *initiator_name(GError **error);

typedef struct {
    const char *target;
    const char *portal;
    const Chap *chap;
    unsigned recovery_s;  /* how long I/O waits for a target that has gone away */
    bool ours;            /* we made the record that is there, if any is */
    const char *settings; /* more lines of "key = value", or NULL; they override the rest */
} NodeRecord;

/* Makes the record for a login, or puts the timeout and CHAP into someone else's. Returns 1 if it is ours. */
int initiator_prepare(const NodeRecord *record, GError **error);
/* Removing a record that is not there is no error. */
int initiator_forget(const char *target, const char *portal, GError **error);

/* Logs in as the record says. Returns 1 if that opened a session, and 0 if there already was one. */
int initiator_login(const char *target, const char *portal, GError **error);
/* For these two, a session that is gone is no error. */
int initiator_logout(unsigned session, GError **error);
/* Finds new LUNs, and the present size of the others. */
int initiator_rescan(unsigned session, GError **error);
