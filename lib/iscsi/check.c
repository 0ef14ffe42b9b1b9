#include "lib/iscsi/check.h"

#include "lib/base/text.h"
#include "lib/iscsi/on_host.h"

#include <dlfcn.h>
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <netdb.h>
#include <poll.h>
#include <string.h>

#define SLICE_MS 100
#define LOGOUT_USEC G_TIME_SPAN_SECOND
#define MAX_REDIRECTS 3
#define MAX_LUNS 512     /* that are looked through for the only disk */
#define MAX_ATTENTIONS 8 /* a new session is first told of resets and changes, one for each command */
#define MAX_TARGETS_SHOWN 3
#define PAGE_IDENTIFICATION 0x83
#define PAGE_BYTES 4096
#define INQUIRY_BYTES 36
#define CONNECTED_DISK 0x00 /* the first byte of a standard inquiry */

/* clang-format off */
#define LIBISCSI_FUNCTIONS(X) \
    X(iscsi_connect_async) X(iscsi_create_context) X(iscsi_destroy_context) X(iscsi_discovery_async) \
    X(iscsi_get_error) X(iscsi_get_fd) X(iscsi_get_target_address) X(iscsi_inquiry_task) \
    X(iscsi_is_logged_in) X(iscsi_login_async) X(iscsi_logout_async) X(iscsi_readcapacity16_task) \
    X(iscsi_reportluns_task) X(iscsi_service) X(iscsi_set_initiator_username_pwd) \
    X(iscsi_set_noautoreconnect) X(iscsi_set_session_type) X(iscsi_set_target_username_pwd) \
    X(iscsi_set_targetname) X(iscsi_which_events) X(scsi_free_scsi_task)
/* clang-format on */

/* Filled in once libiscsi_load() has succeeded. */
static struct {
#define X(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    LIBISCSI_FUNCTIONS(X)
#undef X
} libiscsi;

/* One connection of libiscsi, made blocking, with one deadline for all that is done on it. */
typedef struct {
    struct iscsi_context *iscsi;
    const char *portal;
    char *address; /* the portal in numbers, once it has accepted a connection */
    unsigned timeout_ms;
    gint64 deadline;
    bool done;
    int status;
    char *failure;          /* what libiscsi said when `status` was set */
    struct scsi_task *task; /* the last command; it must outlive the context */
    GPtrArray *targets;     /* what on_discovery() was told */
} IscsiConnection;

typedef enum {
    QUERY_LUNS,
    QUERY_TYPE,
    QUERY_IDENTITY,
    QUERY_CAPACITY,
} ScsiQuery;

typedef struct addrinfo Addresses;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Addresses, freeaddrinfo)

int libiscsi_load(GError **error)
{
    static GMutex mutex;
    static bool loaded;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);

    if (loaded)
        return 0;
    void *library = dlopen(LIBISCSI_SONAME, RTLD_NOW | RTLD_LOCAL);

    loaded = library != NULL;
#define X(name) loaded = loaded && (libiscsi.name = dlsym(library, #name));
    LIBISCSI_FUNCTIONS(X)
#undef X
    return loaded ? 0 : lun_fail(error, LUN_ERROR_NO_INITIATOR, "cannot load libiscsi: %s", dlerror());
}

/* These two are callbacks for libiscsi's asynchronous calls, whose private data is the connection. */
static void on_done(struct iscsi_context *iscsi, int status, void *result G_GNUC_UNUSED, void *data)
{
    IscsiConnection *conn = data;

    if (conn->done)
        return;
    conn->done = true;
    conn->status = status;
    g_free(conn->failure);
    conn->failure = g_strstrip(text_printable(libiscsi.iscsi_get_error(iscsi)));
}

static void on_discovery(struct iscsi_context *iscsi, int status, void *result, void *data)
{
    IscsiConnection *conn = data;

    for (const struct iscsi_discovery_address *found = status == SCSI_STATUS_GOOD ? result : NULL; found;
         found = found->next)
        g_ptr_array_insert(conn->targets, 0, text_printable(found->target_name));
    on_done(iscsi, status, NULL, data);
}

/* Waits for the callback of a call that was `started`. Fails if no answer came; any answer is in `status`. */
static int connection_wait(IscsiConnection *conn, bool started, GError **error)
{
    if (!started)
        return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s is unreachable: %s", conn->portal,
                        libiscsi.iscsi_get_error(conn->iscsi));
    for (conn->done = false; !conn->done;) {
        struct pollfd fd = { libiscsi.iscsi_get_fd(conn->iscsi), libiscsi.iscsi_which_events(conn->iscsi) };

        if (lun_check_cancelled(error) < 0)
            return -1;
        if (g_get_monotonic_time() >= conn->deadline)
            return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s is unreachable: no answer within %g s",
                            conn->portal, conn->timeout_ms / 1000.0);
        if (poll(&fd, 1, SLICE_MS) > 0 && libiscsi.iscsi_service(conn->iscsi, fd.revents) < 0 && !conn->done)
            on_done(conn->iscsi, SCSI_STATUS_CANCELLED, NULL, conn);
    }
    if (conn->status == SCSI_STATUS_CANCELLED)
        return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s closed the connection, or does not speak iSCSI",
                        conn->portal);
    return 0;
}

/* A socket stays in the network in which it was made. */
static int start_connecting(void *data, GError **error G_GNUC_UNUSED)
{
    IscsiConnection *conn = data;

    return libiscsi.iscsi_connect_async(conn->iscsi, conn->address, on_done, conn) == 0;
}

static int connect_to_address(IscsiConnection *conn, const IscsiCredentials *credentials, GError **error)
{
    const Chap *chap = credentials->chap;

    if (conn->iscsi)
        (void)libiscsi.iscsi_destroy_context(conn->iscsi);
    conn->iscsi = libiscsi.iscsi_create_context(credentials->initiator);
    if (!conn->iscsi)
        return lun_fail(error, LUN_ERROR_FAILED, "libiscsi refuses the name %s", credentials->initiator);
    libiscsi.iscsi_set_noautoreconnect(conn->iscsi, 1);
    (void)libiscsi.iscsi_set_session_type(conn->iscsi, credentials->target ? ISCSI_SESSION_NORMAL
                                                                           : ISCSI_SESSION_DISCOVERY);
    if (credentials->target)
        (void)libiscsi.iscsi_set_targetname(conn->iscsi, credentials->target);
    (void)libiscsi.iscsi_set_initiator_username_pwd(conn->iscsi, chap->user, chap->secret);
    (void)libiscsi.iscsi_set_target_username_pwd(conn->iscsi, chap->mutual_user, chap->mutual_secret);
    conn->deadline = g_get_monotonic_time() + conn->timeout_ms * G_TIME_SPAN_MILLISECOND;
    int started = on_host_network(start_connecting, conn, error);

    if (started < 0 || connection_wait(conn, started, error) < 0)
        return -1;
    if (conn->status == SCSI_STATUS_GOOD)
        return 0;
    const char *cause = strstr(conn->failure, "socket error ");

    cause = cause ? cause + strlen("socket error ") : conn->failure;
    return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s is unreachable: %.*s", conn->portal,
                    (int)strcspn(cause, "("), cause);
}

/* libiscsi itself would try only the first address of a name. */
static int connect_to(IscsiConnection *conn, const char *portal, const IscsiCredentials *credentials,
                      GError **error)
{
    g_autofree char *host = portal_host(portal);
    g_autoptr(Addresses) addresses = NULL;
    g_autoptr(GError) failure = NULL;
    int code = getaddrinfo(host, NULL, &(Addresses){ .ai_socktype = SOCK_STREAM }, &addresses);

    for (const Addresses *each = addresses; each; each = each->ai_next) {
        char number[NI_MAXHOST];

        code = getnameinfo(each->ai_addr, each->ai_addrlen, number, sizeof(number), NULL, 0, NI_NUMERICHOST);
        g_free(conn->address);
        conn->address = code == 0 ? portal_join(number, portal_port(portal)) : NULL;
        if (!conn->address)
            continue;
        g_clear_error(&failure);
        if (connect_to_address(conn, credentials, &failure) == 0)
            return 0;
    }
    g_clear_pointer(&conn->address, g_free);
    if (!failure)
        return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s is unreachable: cannot look up %s: %s",
                        conn->portal, host, code ? gai_strerror(code) : "it has no usable address");
    g_propagate_error(error, g_steal_pointer(&failure));
    return -1;
}

/* libiscsi gives a login's status only inside its message. */
static int explain_refusal(const IscsiConnection *conn, const IscsiCredentials *credentials, GError **error)
{
    const char *said = conn->failure, *target = credentials->target ?: "discovery";
    const Chap *chap = credentials->chap;

    if (strstr(said, "(513)") && !chap->user)
        return lun_fail(error, LUN_ERROR_CHAP_REFUSED, "CHAP refused: %s at %s asks for it, and none is set",
                        target, conn->portal);
    if (strstr(said, "(513)"))
        return lun_fail(error, LUN_ERROR_CHAP_REFUSED,
                        "CHAP refused: %s at %s does not accept user %s with its secret%s", target,
                        conn->portal, chap->user, chap->mutual_user ? ", or has no mutual CHAP" : "");
    if (strstr(said, "CHAP") && chap->mutual_user)
        return lun_fail(error, LUN_ERROR_CHAP_REFUSED,
                        "mutual CHAP refused: %s at %s did not prove that it is %s and knows that secret",
                        target, conn->portal, chap->mutual_user);
    if (strstr(said, "(514)"))
        return lun_fail(error, LUN_ERROR_NOT_ALLOWED, "initiator not allowed: %s at %s does not admit %s",
                        target, conn->portal, credentials->initiator);
    if (strstr(said, "(515)") || strstr(said, "(516)"))
        return lun_fail(error, LUN_ERROR_NO_TARGET,
                        "no such target: %s has no %s, or hides it because the initiator %s is not allowed",
                        conn->portal, target, credentials->initiator);
    if (strstr(said, "Status: "))
        return lun_fail(error, LUN_ERROR_FAILED, "%s at %s refuses the login: %s", target, conn->portal,
                        strstr(said, "Status: ") + strlen("Status: "));
    return lun_fail(error, LUN_ERROR_UNREACHABLE, "the login at %s broke off: %s", conn->portal, said);
}

/* Looks the portal up, connects from the host's network and logs in. Start from { 0 }, and clear the
 * connection whether or not this succeeds. */
static int connection_open(IscsiConnection *conn, const char *portal, const IscsiCredentials *credentials,
                           GError **error)
{
    g_autofree char *next = g_strdup(portal);

    conn->portal = portal;
    conn->timeout_ms = credentials->timeout_ms;
    if (libiscsi_load(error) < 0)
        return -1;
    for (unsigned redirects = 0; next && redirects <= MAX_REDIRECTS; redirects++) {
        if (connect_to(conn, next, credentials, error) < 0 ||
            connection_wait(conn, libiscsi.iscsi_login_async(conn->iscsi, on_done, conn) == 0, error) < 0)
            return -1;
        if (conn->status != SCSI_STATUS_REDIRECT)
            return conn->status == SCSI_STATUS_GOOD ? 0 : explain_refusal(conn, credentials, error);
        const char *moved = libiscsi.iscsi_get_target_address(conn->iscsi);
        g_autofree char *untagged = g_strndup(moved, strcspn(moved, ","));

        g_free(next);
        next = portal_parse(untagged, NULL);
    }
    return lun_fail(error, LUN_ERROR_UNREACHABLE, "the redirections of %s lead to no portal", portal);
}

static void connection_clear(IscsiConnection *conn)
{
    if (conn->iscsi && conn->done && conn->status < SCSI_STATUS_CANCELLED &&
        libiscsi.iscsi_is_logged_in(conn->iscsi)) {
        conn->deadline = g_get_monotonic_time() + LOGOUT_USEC;
        (void)connection_wait(conn, libiscsi.iscsi_logout_async(conn->iscsi, on_done, conn) == 0, NULL);
    }
    if (conn->iscsi)
        (void)libiscsi.iscsi_destroy_context(conn->iscsi);
    if (conn->task)
        libiscsi.scsi_free_scsi_task(conn->task);
    g_clear_pointer(&conn->targets, g_ptr_array_unref);
    g_free(conn->address);
    g_free(conn->failure);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(IscsiConnection, connection_clear)

static uint64_t big_endian(const uint8_t *bytes, size_t count)
{
    uint64_t value = 0;

    for (size_t i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

/* libiscsi takes the first two bytes of a LUN's address, which from 256 on is a flat one. */
static struct scsi_task *send_query(IscsiConnection *conn, ScsiQuery query, int number)
{
    int lun = number > 0xff ? number | 0x4000 : number;

    switch (query) {
    case QUERY_LUNS:
        return libiscsi.iscsi_reportluns_task(conn->iscsi, 0, 8 + 8 * MAX_LUNS, on_done, conn);
    case QUERY_TYPE:
        return libiscsi.iscsi_inquiry_task(conn->iscsi, lun, 0, 0, INQUIRY_BYTES, on_done, conn);
    case QUERY_IDENTITY:
        return libiscsi.iscsi_inquiry_task(conn->iscsi, lun, 1, PAGE_IDENTIFICATION, PAGE_BYTES, on_done,
                                           conn);
    default:
        return libiscsi.iscsi_readcapacity16_task(conn->iscsi, lun, on_done, conn);
    }
}

/* Returns the length of the answer in conn->task, which is 0 if the target refused the query. */
static int ask(IscsiConnection *conn, ScsiQuery query, int number, GError **error)
{
    for (unsigned i = 0; i < MAX_ATTENTIONS; i++) {
        if (conn->task)
            libiscsi.scsi_free_scsi_task(conn->task);
        conn->task = send_query(conn, query, number);
        if (connection_wait(conn, conn->task != NULL, error) < 0 || !conn->task)
            return -1;
        if (conn->status == SCSI_STATUS_GOOD)
            return conn->task->datain.size;
        if (conn->status >= SCSI_STATUS_CANCELLED)
            return lun_fail(error, LUN_ERROR_UNREACHABLE, "the connection to %s broke: %s", conn->portal,
                            conn->failure);
        if (conn->status != SCSI_STATUS_CHECK_CONDITION || conn->task->sense.key != SCSI_SENSE_UNIT_ATTENTION)
            break;
    }
    return 0;
}

static int is_disk(IscsiConnection *conn, int number, GError **error)
{
    int length = ask(conn, QUERY_TYPE, number, error);

    return length <= 0 ? length : conn->task->datain.data[0] == CONNECTED_DISK;
}

static int find_only_disk(IscsiConnection *conn, const char *target, GError **error)
{
    int length = ask(conn, QUERY_LUNS, 0, error), found = LUN_ANY;

    if (length < 0)
        return -1;
    g_autofree uint8_t *report = g_memdup2(conn->task->datain.data, length);
    uint64_t end = length < 8 ? 0 : MIN((uint64_t)length, 8 + big_endian(report, 4));

    for (uint64_t at = 8; at + 8 <= end; at += 8) {
        int number = (int)big_endian(report + at, 2) & LUN_HIGHEST;
        int disk = is_disk(conn, number, error);

        if (disk < 0)
            return -1;
        if (disk && found != LUN_ANY)
            return lun_fail(error, LUN_ERROR_NO_LUN,
                            "%s has several disks, such as LUNs %d and %d: choose one with \"lun\"", target,
                            found, number);
        found = disk ? number : found;
    }
    return found != LUN_ANY ? found : lun_fail(error, LUN_ERROR_NO_LUN, "%s has no disk", target);
}

static int read_facts(IscsiConnection *conn, const char *target, LunFacts *facts, GError **error)
{
    int number = facts->number;
    int result = is_disk(conn, number, error);

    if (result <= 0)
        return result < 0 ? -1
                          : lun_fail(error, LUN_ERROR_NO_LUN, "%s has no disk at LUN %d", target, number);
    if ((result = ask(conn, QUERY_IDENTITY, number, error)) < 0)
        return -1;
    if (!naa_of_page(conn->task->datain.data, result, facts->naa))
        return lun_fail(error, LUN_ERROR_NO_NAA,
                        "LUN %d of %s has no NAA, so it cannot be told from another disk", number, target);
    if ((result = ask(conn, QUERY_CAPACITY, number, error)) < 0)
        return -1;
    const uint8_t *answer = conn->task->datain.data;

    if (result < 16)
        return lun_fail(error, LUN_ERROR_NO_LUN, "LUN %d of %s does not give its size: %s", number, target,
                        conn->failure);
    facts->block_size = big_endian(answer + 8, 4);
    facts->unmap = answer[14] & 0x80;
    if (!g_uint64_checked_mul(&facts->size, big_endian(answer, 8) + 1, facts->block_size) || facts->size == 0)
        return lun_fail(error, LUN_ERROR_NO_LUN, "LUN %d of %s has no usable size", number, target);
    return 0;
}

char **portal_discover(const char *portal, const IscsiCredentials *credentials, GError **error)
{
    const Chap one_way = { credentials->chap->user, credentials->chap->secret };
    const IscsiCredentials discovery = { credentials->initiator, NULL, &one_way, credentials->timeout_ms };
    g_auto(IscsiConnection) conn = { .targets = g_ptr_array_new_with_free_func(g_free) };

    if (connection_open(&conn, portal, &discovery, error) < 0 ||
        connection_wait(&conn, libiscsi.iscsi_discovery_async(conn.iscsi, on_discovery, &conn) == 0, error) <
            0)
        return NULL;
    if (conn.status != SCSI_STATUS_GOOD) {
        lun_fail(error, LUN_ERROR_FAILED, "discovery at %s failed: %s", portal, conn.failure);
        return NULL;
    }
    g_ptr_array_add(conn.targets, NULL);
    return (char **)g_ptr_array_free(g_steal_pointer(&conn.targets), FALSE);
}

/* A target that is listed and yet "not found" is closed to us; otherwise the list may show a misspelling. */
static void add_discovery(const char *portal, const IscsiCredentials *credentials, GError **failure)
{
    g_auto(GStrv) targets = portal_discover(portal, credentials, NULL);

    if (!targets)
        return;
    g_autoptr(GString) message = g_string_new((*failure)->message);

    g_clear_error(failure);
    if (g_strv_contains((const char *const *)targets, credentials->target)) {
        lun_fail(failure, LUN_ERROR_NOT_ALLOWED, "initiator not allowed: %s at %s does not admit %s",
                 credentials->target, portal, credentials->initiator);
        return;
    }
    g_string_append(message, *targets ? "; it offers" : "; it offers no target");
    for (unsigned i = 0; targets[i] && i <= MAX_TARGETS_SHOWN; i++)
        g_string_append_printf(message, "%s %s", i ? "," : "",
                               i < MAX_TARGETS_SHOWN ? targets[i] : "and more");
    lun_fail(failure, LUN_ERROR_NO_TARGET, "%s", message->str);
}

int lun_check(const char *portal, const IscsiCredentials *credentials, int number, LunFacts *ret_facts,
              GError **error)
{
    g_auto(IscsiConnection) conn = { 0 };
    g_autoptr(GError) failure = NULL;
    LunFacts facts = { number };

    if (connection_open(&conn, portal, credentials, &failure) < 0) {
        if (g_error_matches(failure, LUN_ERROR, LUN_ERROR_NO_TARGET))
            add_discovery(portal, credentials, &failure);
        g_propagate_error(error, g_steal_pointer(&failure));
        return -1;
    }
    if (number == LUN_ANY && (facts.number = find_only_disk(&conn, credentials->target, error)) < 0)
        return -1;
    if (read_facts(&conn, credentials->target, &facts, error) < 0)
        return -1;
    (void)g_strlcpy(facts.address, conn.address, sizeof(facts.address));
    *ret_facts = facts;
    return 0;
}
