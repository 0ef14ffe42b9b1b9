/* The host's open-iscsi, through its iscsiadm and its node records. All of these block. */
#pragma once

#include "lib/iscsi/chap.h"

/* The host's name as an initiator. */
char *initiator_name(GError **error);

/* Removes the lock that a killed iscsiadm has left on the host. Each call that runs iscsiadm does so too. */
void initiator_clear_stale_lock(void);

typedef struct {
    const char *target;
    const char *portal;
    const Chap *chap;
    unsigned recovery_s;  /* how long I/O waits for a target that has gone away */
    const char *settings; /* more lines of "key = value", or NULL; they override the rest */
} NodeRecord;

/* Puts the timeout and CHAP into someone else's record. Returns 1, or 0 if there is none. */
int initiator_borrow_record(const NodeRecord *record, GError **error);
/* Makes the record for a login, in place of any other. That takes two steps, and after the first the record
 * has the host's defaults, with which the host may log in when it boots. */
int initiator_make_record(const NodeRecord *record, GError **error);
/* The second step alone. */
int initiator_finish_record(const NodeRecord *record, GError **error);
/* Removing a record that is not there is no error. */
int initiator_forget(const char *target, const char *portal, GError **error);

/* Logs in as the record says. Returns 1 if that opened a session, and 0 if there already was one. */
int initiator_login(const char *target, const char *portal, GError **error);
/* For these two, a session that is gone is no error. */
int initiator_logout(unsigned session, GError **error);
/* Finds new LUNs, and the present size of the others. */
int initiator_rescan(unsigned session, GError **error);
