/* A LUN as the transport knows it: where it is, its logins, and what became of each portal. No I/O. */
#pragma once

#include "lib/iscsi/check.h"
#include "lib/iscsi/sessions.h"

/* A login at one portal, written down before it is made. */
typedef struct {
    char *portal;
    bool record;      /* open-iscsi's node record is ours, if there is one */
    char *boot;       /* in which we opened the session; NULL if we did not */
    unsigned session; /* 0 while it is being opened */
} IscsiLogin;

/* Starts as zeroes, and owns its members. */
typedef struct {
    char *name;
    char *target;
    char **portals; /* NULL for a CSI volume that was found by its device */
    int number;
    char naa[NAA_SIZE]; /* may be empty for a CSI volume */
    bool multipath;
    IscsiLogin *logins;
    size_t login_count;
} IscsiLun;

IscsiLun iscsi_lun_copy(const IscsiLun *lun);
void iscsi_lun_clear(IscsiLun *lun);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(IscsiLun, iscsi_lun_clear)

/* Adds a copy, which may move the others. */
IscsiLogin *iscsi_login_add(IscsiLun *lun, const IscsiLogin *login);
void iscsi_logins_forget(IscsiLun *lun);
/* NULL if there is none at that portal. */
IscsiLogin *iscsi_login_find(const IscsiLun *lun, const char *portal);
/* The same, but it adds one that is missing. */
IscsiLogin *iscsi_login_at(IscsiLun *lun, const char *portal);
/* The session, if it still is the one that we opened. Accepts a NULL login. */
const Session *iscsi_login_session(const IscsiLogin *login, const char *target, const GPtrArray *sessions,
                                   const char *boot);

/* What became of one portal of a LUN. */
typedef struct {
    char *name;
    GError *error;  /* why it cannot be used */
    bool answered;  /* it answered a lun_check(), whatever it said */
    LunFacts facts; /* all 0 unless that check passed */
} IscsiPortal;

/* An array of IscsiPortal. */
GPtrArray *iscsi_portals_new(char *const *names);
