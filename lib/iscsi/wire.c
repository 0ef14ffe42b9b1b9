#include "lib/iscsi/wire.h"

#include "lib/base/text.h"
#include "lib/iscsi/names.h"
#include "lib/iscsi/on_host.h"

#include <netdb.h>
#include <poll.h>
#include <string.h>

#define SLICE_MS 100
#define LOGOUT_USEC G_TIME_SPAN_SECOND
#define MAX_REDIRECTS 3

typedef struct addrinfo Addresses;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Addresses, freeaddrinfo)

void wire_on_done(struct iscsi_context *iscsi, int status, void *result G_GNUC_UNUSED, void *data)
{
    Wire *wire = data;

    if (wire->done)
        return;
    wire->done = true;
    wire->status = status;
    g_free(wire->failure);
    wire->failure = g_strstrip(text_printable(libiscsi.iscsi_get_error(iscsi)));
}

void wire_on_discovery(struct iscsi_context *iscsi, int status, void *result, void *data)
{
    Wire *wire = data;

    for (const struct iscsi_discovery_address *found = status == SCSI_STATUS_GOOD ? result : NULL; found;
         found = found->next)
        g_ptr_array_insert(wire->targets, 0, text_printable(found->target_name));
    wire_on_done(iscsi, status, NULL, data);
}

int wire_wait(Wire *wire, bool started, GError **error)
{
    if (!started)
        return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s is unreachable: %s", wire->portal,
                        libiscsi.iscsi_get_error(wire->iscsi));
    for (wire->done = false; !wire->done;) {
        struct pollfd fd = { libiscsi.iscsi_get_fd(wire->iscsi), libiscsi.iscsi_which_events(wire->iscsi) };

        if (lun_check_cancelled(error) < 0)
            return -1;
        if (g_get_monotonic_time() >= wire->deadline)
            return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s is unreachable: no answer within %g s",
                            wire->portal, wire->timeout_ms / 1000.0);
        if (poll(&fd, 1, SLICE_MS) > 0 && libiscsi.iscsi_service(wire->iscsi, fd.revents) < 0 && !wire->done)
            wire_on_done(wire->iscsi, SCSI_STATUS_CANCELLED, NULL, wire);
    }
    if (wire->status == SCSI_STATUS_CANCELLED)
        return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s closed the connection, or does not speak iSCSI",
                        wire->portal);
    return 0;
}

static void hang_up(Wire *wire)
{
    if (wire->iscsi)
        (void)libiscsi.iscsi_destroy_context(g_steal_pointer(&wire->iscsi));
}

/* A socket stays in the network in which it was made. */
static int start_connecting(void *data, GError **error G_GNUC_UNUSED)
{
    Wire *wire = data;

    return libiscsi.iscsi_connect_async(wire->iscsi, wire->address, wire_on_done, wire) == 0;
}

static int connect_to_address(Wire *wire, const Credentials *credentials, GError **error)
{
    const Chap *chap = credentials->chap;

    hang_up(wire);
    wire->iscsi = libiscsi.iscsi_create_context(credentials->initiator);
    if (!wire->iscsi)
        return lun_fail(error, LUN_ERROR_FAILED, "libiscsi refuses the name %s", credentials->initiator);
    libiscsi.iscsi_set_noautoreconnect(wire->iscsi, 1);
    (void)libiscsi.iscsi_set_session_type(wire->iscsi, credentials->target ? ISCSI_SESSION_NORMAL
                                                                           : ISCSI_SESSION_DISCOVERY);
    if (credentials->target)
        (void)libiscsi.iscsi_set_targetname(wire->iscsi, credentials->target);
    (void)libiscsi.iscsi_set_initiator_username_pwd(wire->iscsi, chap->user, chap->secret);
    (void)libiscsi.iscsi_set_target_username_pwd(wire->iscsi, chap->mutual_user, chap->mutual_secret);
    wire->deadline = g_get_monotonic_time() + wire->timeout_ms * G_TIME_SPAN_MILLISECOND;
    int started = on_host_network(start_connecting, wire, error);

    if (started < 0 || wire_wait(wire, started, error) < 0)
        return -1;
    if (wire->status == SCSI_STATUS_GOOD)
        return 0;
    const char *cause = strstr(wire->failure, "socket error ");

    cause = cause ? cause + strlen("socket error ") : wire->failure;
    return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s is unreachable: %.*s", wire->portal,
                    (int)strcspn(cause, "("), cause);
}

/* libiscsi itself would try only the first address of a name. */
static int connect_to(Wire *wire, const char *portal, const Credentials *credentials, GError **error)
{
    g_autofree char *host = portal_host(portal);
    g_autoptr(Addresses) addresses = NULL;
    g_autoptr(GError) failure = NULL;
    int code = getaddrinfo(host, NULL, &(Addresses){ .ai_socktype = SOCK_STREAM }, &addresses);

    for (const Addresses *each = addresses; each; each = each->ai_next) {
        char number[NI_MAXHOST];

        code = getnameinfo(each->ai_addr, each->ai_addrlen, number, sizeof(number), NULL, 0, NI_NUMERICHOST);
        g_free(wire->address);
        wire->address = code == 0 ? portal_join(number, portal_port(portal)) : NULL;
        if (!wire->address)
            continue;
        g_clear_error(&failure);
        if (connect_to_address(wire, credentials, &failure) == 0)
            return 0;
    }
    g_clear_pointer(&wire->address, g_free);
    if (!failure)
        return lun_fail(error, LUN_ERROR_UNREACHABLE, "%s is unreachable: cannot look up %s: %s",
                        wire->portal, host, code ? gai_strerror(code) : "it has no usable address");
    g_propagate_error(error, g_steal_pointer(&failure));
    return -1;
}

/* libiscsi gives a login's status only inside its message. */
static int explain_refusal(const Wire *wire, const Credentials *credentials, GError **error)
{
    const char *said = wire->failure, *target = credentials->target ?: "discovery";
    const Chap *chap = credentials->chap;

    if (strstr(said, "(513)") && !chap->user)
        return lun_fail(error, LUN_ERROR_CHAP_REFUSED, "CHAP refused: %s at %s asks for it, and none is set",
                        target, wire->portal);
    if (strstr(said, "(513)"))
        return lun_fail(error, LUN_ERROR_CHAP_REFUSED,
                        "CHAP refused: %s at %s does not accept user %s with its secret%s", target,
                        wire->portal, chap->user, chap->mutual_user ? ", or has no mutual CHAP" : "");
    if (strstr(said, "CHAP") && chap->mutual_user)
        return lun_fail(error, LUN_ERROR_CHAP_REFUSED,
                        "mutual CHAP refused: %s at %s did not prove that it is %s and knows that secret",
                        target, wire->portal, chap->mutual_user);
    if (strstr(said, "(514)"))
        return lun_fail(error, LUN_ERROR_NOT_ALLOWED, "initiator not allowed: %s at %s does not admit %s",
                        target, wire->portal, credentials->initiator);
    if (strstr(said, "(515)") || strstr(said, "(516)"))
        return lun_fail(error, LUN_ERROR_NO_TARGET,
                        "no such target: %s has no %s, or hides it because the initiator %s is not allowed",
                        wire->portal, target, credentials->initiator);
    if (strstr(said, "Status: "))
        return lun_fail(error, LUN_ERROR_FAILED, "%s at %s refuses the login: %s", target, wire->portal,
                        strstr(said, "Status: ") + strlen("Status: "));
    return lun_fail(error, LUN_ERROR_UNREACHABLE, "the login at %s broke off: %s", wire->portal, said);
}

int wire_open(Wire *wire, const char *portal, const Credentials *credentials, GError **error)
{
    g_autofree char *next = g_strdup(portal);

    wire->portal = portal;
    wire->timeout_ms = credentials->timeout_ms;
    if (libiscsi_load(error) < 0)
        return -1;
    for (unsigned redirects = 0; next && redirects <= MAX_REDIRECTS; redirects++) {
        if (connect_to(wire, next, credentials, error) < 0 ||
            wire_wait(wire, libiscsi.iscsi_login_async(wire->iscsi, wire_on_done, wire) == 0, error) < 0)
            return -1;
        if (wire->status != SCSI_STATUS_REDIRECT)
            return wire->status == SCSI_STATUS_GOOD ? 0 : explain_refusal(wire, credentials, error);
        const char *moved = libiscsi.iscsi_get_target_address(wire->iscsi);
        g_autofree char *untagged = g_strndup(moved, strcspn(moved, ","));

        g_free(next);
        next = portal_parse(untagged, NULL);
    }
    return lun_fail(error, LUN_ERROR_UNREACHABLE, "the redirections of %s lead to no portal", portal);
}

void wire_clear(Wire *wire)
{
    if (wire->iscsi && wire->done && wire->status < SCSI_STATUS_CANCELLED &&
        libiscsi.iscsi_is_logged_in(wire->iscsi)) {
        wire->deadline = g_get_monotonic_time() + LOGOUT_USEC;
        (void)wire_wait(wire, libiscsi.iscsi_logout_async(wire->iscsi, wire_on_done, wire) == 0, NULL);
    }
    hang_up(wire);
    if (wire->task)
        libiscsi.scsi_free_scsi_task(wire->task);
    g_clear_pointer(&wire->targets, g_ptr_array_unref);
    g_free(wire->address);
    g_free(wire->failure);
    *wire = (Wire){ 0 };
}
