#include "lib/iscsi/initiator.h"

#include "lib/base/backoff.h"
#include "lib/iscsi/db_lock.h"
#include "lib/iscsi/on_host.h"
#include "lib/iscsi/sessions.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_FILE "/etc/iscsi/initiatorname.iscsi"
#define NAME_KEY "InitiatorName"
#define RECORD_DIRS "{/etc/iscsi,/var/lib/iscsi}/nodes"
#define DATABASE_TRIES 5
/* An iscsiadm that only waits for the lock cannot be told from its holder, and gives up after 30 s. */
#define LOCK_PATIENCE_MS 35000

/* The exit statuses of iscsiadm(8). */
enum {
    EXIT_TRANSPORT = 4,
    EXIT_DATABASE = 6,
    EXIT_CONNECT_TIMEOUT = 8,
    EXIT_NO_MODULE = 12,
    EXIT_LOGGED_IN = 15,
    EXIT_ISCSID_BROKE = 18,
    EXIT_NO_ISCSID = 20,
    EXIT_NO_MATCH = 21,
    EXIT_UNAUTHORIZED = 24,
};

#define ARGUMENTS(...) ((const char *const[]){ "iscsiadm", __VA_ARGS__, NULL })
#define NODE(target, portal) "-m", "node", "-T", (target), "-p", (portal)

typedef struct {
    const char *const *argv;
    int tolerated; /* an exit status that is returned, not reported */
} IscsiadmCommand;

static int explain(int status, const char *output, GError **error)
{
    if (status == EXIT_NO_ISCSID || status == EXIT_ISCSID_BROKE || strstr(output, "connect to iSCSI daemon"))
        return lun_fail(error, LUN_ERROR_NO_ISCSID, "no iscsid answers on the host; start and enable it (%s)",
                        output);
    if (status == EXIT_NO_MODULE)
        return lun_fail(error, LUN_ERROR_NO_INITIATOR, "the host's kernel has no iscsi_tcp module (%s)",
                        output);
    if (status == EXIT_UNAUTHORIZED)
        return lun_fail(error, LUN_ERROR_CHAP_REFUSED, "CHAP refused, or the initiator is not allowed (%s)",
                        output);
    if (status == EXIT_TRANSPORT || status == EXIT_CONNECT_TIMEOUT)
        return lun_fail(error, LUN_ERROR_UNREACHABLE, "the portal is unreachable for iscsid (%s)", output);
    return lun_fail(error, LUN_ERROR_FAILED, "iscsiadm exited with %d (%s)", status, output);
}

/* iscsiadm reports a database error when another removes any target's record under it and, before 2.1.10,
 * when another makes the lock directory first. It may have done its own work all the same. */
static int run_command(void *data, GError **error)
{
    const IscsiadmCommand *command = data;

    for (unsigned tries = 1;; tries++) {
        g_autofree char *output = NULL;
        g_autoptr(GError) locked = NULL;

        /* Whatever that says, since an iscsiadm before 2.1.10 goes on without the lock. */
        (void)db_lock_await(LOCK_PATIENCE_MS, &locked);
        int status = host_run(command->argv, LUN_ERROR_NO_INITIATOR, &output, error);

        /* It may have been killed. */
        if (status < 0)
            (void)db_lock_await(0, NULL);
        if (status == EXIT_DATABASE && locked)
            return lun_fail(error, LUN_ERROR_TIMEOUT, "%s", locked->message);
        /* The earlier try opened that session, and someone has to close it. */
        if (tries > 1 && status == EXIT_LOGGED_IN && status == command->tolerated)
            return 0;
        if (status <= 0 || status == command->tolerated)
            return status;
        if (status != EXIT_DATABASE || tries == DATABASE_TRIES)
            return explain(status, output, error);
        g_usleep(backoff_ms(tries, 50, 400) * G_TIME_SPAN_MILLISECOND);
    }
}

static int iscsiadm(const char *const *argv, int tolerated, GError **error)
{
    return on_host(run_command, &(IscsiadmCommand){ argv, tolerated }, error);
}

static int clear_lock(void *unused G_GNUC_UNUSED, GError **error)
{
    return db_lock_await(0, error);
}

void initiator_clear_stale_lock(void)
{
    (void)on_host(clear_lock, NULL, NULL);
}

static int read_name(void *data, GError **error)
{
    g_autofree char *text = NULL;
    g_autoptr(GError) failure = NULL;

    if (!g_file_get_contents(NAME_FILE, &text, NULL, &failure))
        return lun_fail(
            error, LUN_ERROR_NO_INITIATOR,
            "the host has no initiator name (%s): install open-iscsi and start iscsid; a pod must "
            "also be privileged and have hostPID",
            failure->message);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

    for (char **line = lines; *line; line++) {
        char *value = strchr(*line, '=');

        if (!value)
            continue;
        *value++ = '\0';
        if (strcmp(g_strstrip(*line), NAME_KEY) == 0 && chap_word_valid(g_strstrip(value))) {
            *(char **)data = g_strdup(value);
            return 0;
        }
    }
    /* Debian leaves it to iscsid's first start to make one up. */
    return lun_fail(error, LUN_ERROR_NO_ISCSID,
                    "no iscsid has run on the host: " NAME_FILE " has no " NAME_KEY
                    "; start and enable iscsid");
}

char *initiator_name(GError **error)
{
    char *name = NULL;

    (void)on_host(read_name, &name, error);
    return name;
}

/* iscsiadm takes values only as arguments, which every process can read, so these go straight into the
 * record's file, where a later line overrides an earlier one. */
static int write_settings(void *data, GError **error)
{
    const NodeRecord *record = data;
    const Chap *chap = record->chap;
    g_autofree char *host = portal_host(record->portal);
    g_autofree char *pattern =
        g_strdup_printf(RECORD_DIRS "/%s/%s,%s{,\\,*/*}", record->target, host, portal_port(record->portal));
    g_autoptr(GString) text = g_string_new(NULL);
    glob_t found = { 0 };
    int result = 0;

    if (chap->user)
        g_string_append_printf(text,
                               "node.session.auth.authmethod = CHAP\nnode.session.auth.username = %s\n"
                               "node.session.auth.password = %s\n",
                               chap->user, chap->secret);
    if (chap->user && chap->mutual_user)
        g_string_append_printf(text,
                               "node.session.auth.username_in = %s\nnode.session.auth.password_in = %s\n",
                               chap->mutual_user, chap->mutual_secret);
    g_string_append(text, record->settings ?: "");
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        return lun_fail(error, LUN_ERROR_NO_INITIATOR,
                        "iscsiadm keeps its record of %s outside " RECORD_DIRS ", so CHAP cannot be set",
                        record->target);
    for (size_t i = 0; result == 0 && i < found.gl_pathc; i++) {
        dw_autoclose int fd = open(found.gl_pathv[i], O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);

        if (fd < 0 || fchmod(fd, 0600) < 0 || write(fd, text->str, text->len) != (ssize_t)text->len ||
            fsync(fd) < 0)
            result = dw_fail_errno(error, errno, "cannot add the CHAP settings to %s", found.gl_pathv[i]);
    }
    globfree(&found);
    return result;
}

static int add_settings(const NodeRecord *record, GError **error)
{
    return record->chap->user || record->settings ? on_host(write_settings, (void *)record, error) : 0;
}

#define UPDATE(record, seconds)                                                                              \
    NODE((record)->target, (record)->portal), "-o", "update", "-n",                                          \
        "node.session.timeo.replacement_timeout", "-v", (seconds)

int initiator_borrow_record(const NodeRecord *record, GError **error)
{
    g_autofree char *seconds = g_strdup_printf("%u", record->recovery_s);
    int status = iscsiadm(ARGUMENTS(UPDATE(record, seconds)), EXIT_NO_MATCH, error);

    if (status == EXIT_NO_MATCH)
        return 0;
    return status < 0 || add_settings(record, error) < 0 ? -1 : 1;
}

/* The host must not log in by itself: only we check the LUN first. We also do the retrying. A new record has
 * the values of iscsid.conf, where some storage drivers turn off the scan for disks. */
int initiator_finish_record(const NodeRecord *record, GError **error)
{
    g_autofree char *seconds = g_strdup_printf("%u", record->recovery_s);

    if (iscsiadm(ARGUMENTS(UPDATE(record, seconds), "-n", "node.startup", "-v", "manual", "-n",
                           "node.conn[0].startup", "-v", "manual", "-n",
                           "node.session.initial_login_retry_max", "-v", "2", "-n", "node.session.scan", "-v",
                           "auto"),
                 0, error) < 0)
        return -1;
    return add_settings(record, error);
}

int initiator_make_record(const NodeRecord *record, GError **error)
{
    if (iscsiadm(ARGUMENTS(NODE(record->target, record->portal), "-o", "new"), 0, error) < 0)
        return -1;
    return initiator_finish_record(record, error);
}

int initiator_forget(const char *target, const char *portal, GError **error)
{
    return MIN(iscsiadm(ARGUMENTS(NODE(target, portal), "-o", "delete"), EXIT_NO_MATCH, error), 0);
}

int initiator_login(const char *target, const char *portal, GError **error)
{
    int status = iscsiadm(ARGUMENTS(NODE(target, portal), "--login"), EXIT_LOGGED_IN, error);

    return status < 0 ? -1 : status == 0;
}

/* No exit status says that a session is gone: 21 and 22 have other causes too, and 2 only means that iscsid
 * does not know it. So the kernel is asked. */
static int on_session(unsigned session, const char *action, GError **error)
{
    g_autofree char *id = g_strdup_printf("%u", session);
    g_autoptr(GError) failure = NULL;

    if (iscsiadm(ARGUMENTS("-m", "session", "-r", id, action), 0, &failure) == 0)
        return 0;
    g_autoptr(GPtrArray) sessions = sessions_read(NULL);

    if (sessions && !sessions_by_id(sessions, session))
        return 0;
    g_propagate_error(error, g_steal_pointer(&failure));
    return -1;
}

int initiator_logout(unsigned session, GError **error)
{
    return on_session(session, "--logout", error);
}

int initiator_rescan(unsigned session, GError **error)
{
    return on_session(session, "--rescan", error);
}
