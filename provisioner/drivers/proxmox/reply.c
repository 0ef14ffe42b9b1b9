#include "provisioner/drivers/proxmox/reply.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/drivers/proxmox/names.h"

#define MAX_MESSAGE 600

uint64_t proxmox_number(json_object *object, const char *key)
{
    json_object *value = json_at(object, key);
    guint64 number = json_as_number(value) + json_as_flag(value);

    if (json_as_text(value))
        (void)parse_number(json_as_text(value), 0, G_MAXINT64, &number);
    if (json_object_is_type(value, json_type_double) && json_object_get_double(value) > 0)
        number = (guint64)json_object_get_int64(value);
    return MIN(number, G_MAXINT64);
}

bool proxmox_list_has(const char *list, const char *word)
{
    g_auto(GStrv) words = g_strsplit_set(list ?: "", ",; ", -1);

    return word && g_strv_contains((const char *const *)words, word);
}

/* Nearly every failure is a 500, so its text is all that tells them apart. */
static GrpcStatus code_of_text(const char *text)
{
    static const char *const full[] = {
        "no space left",         "insufficient free space", "out of space",
        "not enough free space", "reached threshold",       "quota exceeded"
    };
    g_autofree char *lower = g_ascii_strdown(text, -1);

    for (size_t i = 0; i < G_N_ELEMENTS(full); i++)
        if (strstr(lower, full[i]))
            return GRPC_RESOURCE_EXHAUSTED;
    return strstr(lower, "protection mode enabled") ? GRPC_FAILED_PRECONDITION : GRPC_UNAVAILABLE;
}

static int fail_with(GError **error, GrpcStatus code, const char *lead, const char *text)
{
    g_autofree char *start = g_strstrip(g_strndup(text, MAX_MESSAGE));
    g_autofree char *printable = text_printable(g_strdelimit(start, "\n", ' '));

    return grpc_fail(error, code, "%s%s", lead, printable);
}

int proxmox_reply_check(const ApiReply *reply, GError **error)
{
    json_object *errors = json_at(reply->body, "errors");

    if (reply->status == 200 && json_object_object_get_ex(reply->body, "data", NULL))
        return 0;
    if (reply->status == 200)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the reply is not that of a Proxmox API");
    if (reply->status == 401)
        return grpc_fail(error, GRPC_UNAUTHENTICATED, "the credentials are refused: check the config");
    /* Before Proxmox 8.4 the text is only in the status line. */
    g_autoptr(GString) text = g_string_new(json_text(reply->body, "message") ?: reply->reason);
    g_autofree char *lead = g_strdup_printf("status %d: ", reply->status);

    if (json_object_is_type(errors, json_type_object)) {
        json_object_object_foreach (errors, key, value)
            g_string_append_printf(text, " %s: %s", key, json_as_text(value) ?: "");
    }
    GrpcStatus code = reply->status == 403   ? GRPC_PERMISSION_DENIED
                      : reply->status == 400 ? GRPC_FAILED_PRECONDITION
                      : reply->status == 500 ? code_of_text(text->str)
                                             : GRPC_UNAVAILABLE;

    return fail_with(error, code, lead, text->str);
}

bool proxmox_reply_is_final(const ApiReply *reply)
{
    return (reply->status >= 400 && reply->status < 500) ||
           ((reply->status == 200 || reply->status == 500) &&
            json_object_object_get_ex(reply->body, "data", NULL));
}

char *proxmox_task_member(const char *upid)
{
    g_auto(GStrv) parts = g_strsplit(upid ?: "", ":", 3);

    return g_strv_length(parts) == 3 && text_equal(parts[0], "UPID") && proxmox_is_name(parts[1])
               ? g_strdup(parts[1])
               : NULL;
}

int proxmox_task_check(json_object *status, GError **error)
{
    const char *outcome = json_text(status, "exitstatus");

    if (!text_equal(json_text(status, "status"), "stopped") || !outcome)
        return 1;
    if (text_equal(outcome, "OK") || g_str_has_prefix(outcome, "WARNINGS: "))
        return 0;
    return fail_with(error, code_of_text(outcome), "the task failed: ", outcome);
}

bool proxmox_lost_race(const GError *error)
{
    /* qemu-server has the second spelling until 8.2. */
    return strstr(error->message, "checksum mismatch") || strstr(error->message, "checksum missmatch") ||
           strstr(error->message, "- got timeout") || strstr(error->message, "got lock request timeout");
}

bool proxmox_image_is_damaged(const GError *error)
{
    return strstr(error->message, "qemu-img: Could not open '");
}

static char *first_group(const char *pattern, const char *text)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;

    return g_regex_match(regex, text, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

char *proxmox_damaged_disk(const GError *error)
{
    return first_group("Could not open '[^']*/(\\d+/[^/']+)'", error->message);
}

unsigned proxmox_refused_slot(const GError *error)
{
    g_autofree char *digits = first_group("\\bscsi(\\d+): hotplug problem", error->message);
    guint64 slot = 0;

    /* QEMU may have taken the disk all the same, and would then have it twice if another slot were tried. */
    /* guard: pve-plug-timeout */
    if (strstr(error->message, "timeout"))
        return 0;
    return digits && parse_number(digits, 1, PROXMOX_LAST_SLOT, &slot) ? (unsigned)slot : 0;
}
