#include "provisioner/drivers/pool/lvm.h"

#include "lib/base/child.h"
#include "lib/base/host_side.h"
#include "lib/base/log.h"

#include <sched.h>

/* The activation of a large thin pool checks all of its metadata. */
#define DEADLINE_MS (15 * 60 * 1000)
#define INSTALL "install lvm2 2.03.12 or later on the host; a pod must also be privileged and have hostPID"

GPtrArray *lvm_add_words(GPtrArray *command, const char *const *words)
{
    for (; *words; words++)
        g_ptr_array_add(command, g_strdup(*words));
    return command;
}

void lvm_add_format(GPtrArray *command, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_ptr_array_add(command, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

int lvm_add_tags(GPtrArray *command, const char *option, char **tags, char **except, GError **error)
{
    for (; *tags; tags++) {
        g_autofree char *stored = tag_format(*tags);

        if (except && g_strv_contains((const char *const *)except, *tags))
            continue;
        if (!stored)
            return dw_fail(error, E2BIG, "its %.*s would not fit in one of LVM's tags",
                           (int)strcspn(*tags, "="), *tags);
        lvm_add(command, option, stored);
    }
    return 0;
}

static int run_on_host(void *data, GError **error)
{
    const ChildOptions *options = data;
    g_autofree char *printed = NULL;

    if (!host_has_program("lvm"))
        return dw_fail(error, ENOEXEC, "there is no lvm");
    int status = child_run(options, &printed, error);

    if (status > 0 && strstr(printed, "unrecognized option '--devices'"))
        return dw_fail(error, ENOEXEC, "lvm is too old");
    return status > 0 ? dw_fail(error, EIO, "lvm %s failed: %s", options->argv[1], printed) : status;
}

static int run(const char *devices, const char *const *words, GString *answer, GError **error)
{
    /* Without the last two, a remark about LVM's archive would land inside the report. */
    static const char *const environment[] = { ("PATH=" HOST_SEARCH_PATH), "LC_ALL=C", "LVM_REPORT_FD=1",
                                               "LVM_OUT_FD=2", NULL };
    /* The agent watches the thin pools itself, and no dmeventd is to start inside its container. */
    g_autoptr(GPtrArray) argv =
        lvm_command("lvm", words[0], "--devices", devices, "--config", "activation/monitoring=0");
    g_autoptr(GError) failure = NULL;

    lvm_add_words(argv, words + 1);
    ChildOptions options = { (const char *const *)argv->pdata, environment, .deadline_ms = DEADLINE_MS,
                             .answer = answer };

    log_debug("running lvm %s on %s", words[0], devices);
    /* It waits for udev on one of the host's semaphores, and a group may belong to the host's name. */
    if (host_call("lvm", CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS, run_on_host, &options, &failure) == 0)
        return 0;
    return dw_fail(error, failure->code, "%s%s", failure->message,
                   failure->code == ENOEXEC ? ": " INSTALL : "");
}

int lvm_run(const char *devices, const GPtrArray *command, GError **error)
{
    return run(devices, (const char *const *)command->pdata, NULL, error);
}

GPtrArray *lvm_report(const char *devices, GError **error)
{
    g_autoptr(GString) answer = g_string_new("{\"report\": []}");

    return *devices && run(devices, report_arguments, answer, error) < 0
               ? NULL
               : report_parse(answer->str, answer->len, error);
}

int lvm_check(GError **error)
{
    return run("", (const char *const[]){ "version", NULL }, NULL, error);
}
