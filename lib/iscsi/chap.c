#include "lib/iscsi/chap.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define BOM "\xef\xbb\xbf"
#define MAX_FILE_BYTES 1024

void chap_account_clear(ChapAccount *account)
{
    g_clear_pointer(&account->user, g_free);
    g_clear_pointer(&account->secret_file, g_free);
    g_clear_pointer(&account->secret_variable, g_free);
}

bool chap_word_valid(const char *word)
{
    for (const char *c = word; *c; c++)
        if (g_ascii_iscntrl(*c))
            return false;
    return *word && strlen(word) <= CHAP_MAX_BYTES;
}

static char *read_file(const char *path, GError **error)
{
    dw_autoclose int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char buffer[MAX_FILE_BYTES + 1];
    ssize_t length = fd < 0 ? -1 : read(fd, buffer, MAX_FILE_BYTES);

    if (length < 0) {
        lun_fail(error, LUN_ERROR_NO_SECRET, "cannot read the CHAP secret in %s: %s", path,
                 g_strerror(errno));
        return NULL;
    }
    buffer[length] = '\0';
    /* UTF-16 and the like must not pass as their first letter. */
    bool whole = strlen(buffer) == (size_t)length && length < MAX_FILE_BYTES;

    return g_strdup(!whole ? "" : g_str_has_prefix(buffer, BOM) ? buffer + strlen(BOM) : buffer);
}

static int load_secret(const ChapAccount *account, char **secret, GError **error)
{
    if (!account->user)
        return 0;
    if (account->secret_file)
        *secret = read_file(account->secret_file, error);
    else if (!(*secret = g_strdup(g_getenv(account->secret_variable))))
        lun_fail(error, LUN_ERROR_NO_SECRET, "the variable %s, which should hold a CHAP secret, is not set",
                 account->secret_variable);
    if (!*secret)
        return -1;
    if (!chap_word_valid(g_strstrip(*secret)))
        return lun_fail(error, LUN_ERROR_NO_SECRET, "the CHAP secret in %s is not one line of 1 to %d bytes",
                        account->secret_file ?: account->secret_variable, CHAP_MAX_BYTES);
    return 0;
}

int chap_load(const ChapAccount *initiator, const ChapAccount *target, Chap *chap, GError **error)
{
    *chap = (Chap){ .user = initiator->user, .mutual_user = target->user };
    if (load_secret(initiator, &chap->secret, error) < 0)
        return -1;
    return load_secret(target, &chap->mutual_secret, error);
}

void chap_clear(Chap *chap)
{
    g_clear_pointer(&chap->secret, g_free);
    g_clear_pointer(&chap->mutual_secret, g_free);
}
