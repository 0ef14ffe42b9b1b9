/* CHAP accounts. No message holds a secret. */
#pragma once

#include "lib/iscsi/cause.h"

#define CHAP_MAX_BYTES 255 /* of a name or a secret, in both libiscsi and open-iscsi */

/* A name, and where its secret is kept: in a file or in the environment. All NULL for no account. */
typedef struct {
    char *user;
    char *secret_file;
    char *secret_variable;
} ChapAccount;

void chap_account_clear(ChapAccount *account);

/* A name is NULL where there is no account. The names are borrowed. */
typedef struct {
    const char *user;
    char *secret;
    const char *mutual_user; /* with which the target proves itself */
    char *mutual_secret;
} Chap;

/* Reads the secrets, without the white space around them. Clear `chap` whether or not this succeeds. */
int chap_load(const ChapAccount *initiator, const ChapAccount *target, Chap *chap, GError **error);
void chap_clear(Chap *chap);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Chap, chap_clear)

/* Whether a name or secret fits a line of open-iscsi's records. */
bool chap_word_valid(const char *word);
