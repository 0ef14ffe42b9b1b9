/* What the agent has done for one LUN, kept in a file so that a later run can undo that and no more. */
#pragma once

#include "lib/block/sysfs.h"
#include "lib/iscsi/sessions.h"

/* A login at one portal, written down before it is made. */
typedef struct {
    char *portal;
    bool record;      /* we made open-iscsi's node record */
    char *boot;       /* in which we opened the session; NULL if we did not */
    unsigned session; /* 0 while it is being opened */
} Login;

typedef struct {
    char *name;
    char *dir; /* the state directory */
    char *class;
    char *path;      /* of the link, as we see it */
    char *host_path; /* and as the host does */
    char *target;
    char **portals;
    int number;
    char naa[NAA_SIZE];
    bool multipath;
    GPtrArray *logins;
} Attachment;

Attachment *attachment_new(void);
Attachment *attachment_copy(const Attachment *attachment);
void attachment_free(Attachment *attachment);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attachment, attachment_free)

/* NULL if there is none at that portal, unless `add`. */
Login *attachment_login(Attachment *attachment, const char *portal, bool add);
/* The session, if it still is the one that we opened. */
const Session *login_session(const Login *login, const char *target, const GPtrArray *sessions,
                             const char *boot);

/* The rest blocks. A file that cannot be understood is logged and left out: its sessions then stay. */
GPtrArray *attachments_load(const char *dir, GError **error);
/* Durable, and writes nothing if nothing changed. */
int attachment_save(const Attachment *attachment, GError **error);
int attachment_remove(const Attachment *attachment, GError **error);
