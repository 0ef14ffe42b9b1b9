/* `diskwarden truenas`: volumes made and destroyed by hand. Each action yields the document of --json, from
 * which the text for people is printed. */
#include "provisioner/drivers/truenas/command.h"

#include "lib/base/json.h"
#include "lib/base/table.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/cli/command.h"
#include "provisioner/drivers/truenas/truenas.h"

#include <stdio.h>

#define MIN_SIZE (1 << 20)

typedef struct {
    const char *name;
    bool as_json;
    uint64_t size;
    TruenasConfig *config;
    TruenasClient *client;
    TruenasRun run;
    json_object *result;
} TruenasCommand;

typedef struct {
    const char *name;
    void (*perform)(const TruenasCommand *command, GError **error); /* fills in the result, unless it fails */
    void (*print)(json_object *result);
    bool changes, sized;
    const char *summary;
} TruenasAction;

static void command_clear(TruenasCommand *command)
{
    truenas_client_free(command->client);
    truenas_config_unref(command->config);
    g_ptr_array_unref(command->run.steps);
    json_release(command->result);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TruenasCommand, command_clear)

static void set_texts(json_object *object, const char *key, char **texts, size_t count)
{
    json_object *list = json_list(object, key);

    for (size_t i = 0; i < count; i++)
        json_append_text(list, texts[i]);
}

static void describe(json_object *json, const TruenasVolume *volume)
{
    json_set_text(json, "name", volume->name);
    json_set_text(json, "dataset", volume->dataset);
    json_set_text(json, "state", truenas_state_name(volume->state));
    json_set_number(json, "size", volume->size);
    json_set_number(json, "used", volume->used);
    json_set_text(json, "iqn", volume->iqn);
    set_texts(json, "portals", volume->portals, g_strv_length(volume->portals));
    json_set_number(json, "lun", volume->lun);
    json_set_text(json, "naa", volume->naa);
    json_set_text(json, "serial", volume->serial);
    json_set_number(json, "blockSize", volume->block_size);
    json_set_text(json, "auth", truenas_auth_name(volume->auth));
    set_texts(json, "drift", volume->drift, g_strv_length(volume->drift));
}

static void set_result(const TruenasCommand *command, TruenasVolume *volume)
{
    if (!volume)
        return;
    describe(command->result, volume);
    json_set_flag(command->result, "new", volume->fresh);
    truenas_volume_free(volume);
}

static void perform_create(const TruenasCommand *command, GError **error)
{
    set_result(command, truenas_ensure(command->client, command->name, command->size, &command->run, error));
}

static void perform_resize(const TruenasCommand *command, GError **error)
{
    set_result(command, truenas_resize(command->client, command->name, command->size, &command->run, error));
}

static void perform_delete(const TruenasCommand *command, GError **error)
{
    if (truenas_delete(command->client, command->name, &command->run, error) >= 0)
        json_set_text(command->result, "name", command->name);
}

static void add_sessions(json_object *list, const GPtrArray *sessions, const char *iqn)
{
    for (guint i = 0; i < sessions->len; i++) {
        const TruenasSession *session = sessions->pdata[i];

        if (g_ascii_strcasecmp(session->iqn, iqn) != 0)
            continue;
        json_object *json = json_append(list);

        json_set_text(json, "initiator", session->initiator);
        json_set_text(json, "address", session->address);
    }
}

static void perform_list(const TruenasCommand *command, GError **error)
{
    json_object *result = command->result;
    LunServerStatus status;

    if (truenas_status(command->client, &status, error) < 0)
        return;
    g_autoptr(GPtrArray) volumes = truenas_list(command->client, error);
    g_autoptr(GPtrArray) sessions = volumes ? truenas_sessions(command->client, NULL, error) : NULL;

    if (!sessions)
        return;
    json_set_text(result, "release", status.release);
    json_set_text(result, "api", status.api);
    json_set_flag(result, "iscsiRunning", status.iscsi_running);
    json_set_text(result, "dataset", command->config->parent);
    json_set_number(result, "used", status.used);
    json_set_number(result, "available", status.available);
    json_object *list = json_list(result, "volumes");

    for (guint i = 0; i < volumes->len; i++) {
        const TruenasVolume *volume = volumes->pdata[i];
        json_object *json = json_append(list);

        describe(json, volume);
        add_sessions(json_list(json, "sessions"), sessions, volume->iqn);
    }
}

static void print_drift(json_object *volume)
{
    json_each (drift, json_at(volume, "drift"))
        print_line("# drift in %s: %s", json_text(volume, "name"), json_as_text(drift));
}

/* YAML, to be pasted into the config of a node that has no API key. */
static void print_volume(json_object *volume)
{
    g_autofree char *size = format_quantity(json_number(volume, "size"));
    const char *auth = json_text(volume, "auth");

    print_drift(volume);
    if (!text_equal(json_text(volume, "state"), "ready") || json_flag(volume, "dryRun"))
        return;
    (void)printf("# %s has %s, in blocks of %u bytes.\n", json_text(volume, "dataset"), size,
                 (unsigned)json_number(volume, "blockSize"));
    (void)printf("# For a node without the API key, add this to lunLists, with nodes%s and storageClass:\n",
                 text_equal(auth, "NONE")   ? ""
                 : text_equal(auth, "CHAP") ? ", chap"
                                            : ", chap, mutualChap");
    (void)printf(
        "- portals: %s\n  luns:\n  - name: \"%s\"\n    target: \"%s\"\n    lun: %u\n    naa: \"%s\"\n",
        json_format(json_at(volume, "portals")), json_text(volume, "name"), json_text(volume, "iqn"),
        (unsigned)json_number(volume, "lun"), json_text(volume, "naa"));
}

static void print_list(json_object *result)
{
    json_object *volumes = json_at(result, "volumes");
    g_autofree char *used = text_size(json_number(result, "used"));
    g_autofree char *available = text_size(json_number(result, "available"));
    g_autoptr(Table) table = table_new("NAME", "STATE", "SIZE", "USED", "IQN", "NAA", "LOGGED IN");

    (void)printf("%s over %s; iSCSI is %s; %s has %s used and %s available\n", json_text(result, "release"),
                 json_text(result, "api"), json_flag(result, "iscsiRunning") ? "on" : "off",
                 json_text(result, "dataset"), used, available);
    json_each (volume, volumes) {
        g_autofree char *size = text_size(json_number(volume, "size"));
        g_autofree char *taken = text_size(json_number(volume, "used"));
        g_autoptr(GString) initiators = g_string_new(NULL);

        json_each (session, json_at(volume, "sessions"))
            g_string_append_printf(initiators, "%s%s", initiators->len ? "," : "",
                                   json_text(session, "initiator"));
        table_add(table, json_text(volume, "name"), json_text(volume, "state"), size, taken,
                  json_text(volume, "iqn"), json_text(volume, "naa"), initiators->str);
    }
    table_print(table);
    json_each (volume, volumes)
        print_drift(volume);
}

static const TruenasAction actions[] = {
    { "create", perform_create, print_volume, true, true,
      "Makes a volume and exports it, or finishes or grows one that exists." },
    { "list", perform_list, print_list, false, false,
      "Shows our volumes, who is logged in, and the pool's space." },
    { "resize", perform_resize, print_volume, true, true, "Grows a volume." },
    { "delete", perform_delete, NULL, true, false, "Destroys a volume and its data." },
};

static int parse_size(const char *text, void *field, GError **error)
{
    if (parse_quantity(text, field, error) < 0)
        return -1;
    if (*(uint64_t *)field < MIN_SIZE)
        return dw_fail(error, EINVAL, "\"%s\" is below 1Mi; give a unit, as in 10Gi", text);
    return 0;
}

static int read_command(const TruenasAction *action, int argc, char **argv, TruenasCommand *command,
                        GError **error)
{
    const char *config = NULL;
    const Flag flags[] = {
        { "backend-config", "FILE", flag_text, &config, "The driver config, as democratic-csi has it",
          .required = true },
        { "json", NULL, flag_switch, &command->as_json, "Print the result, or the error, as JSON" },
        { "dry-run", NULL, flag_switch, &command->run.dry_run,
          "Check and show the steps, but change nothing" },
        { action->sized ? "size" : NULL, "SIZE", parse_size, &command->size, "Such as 20Gi",
          .required = true },
        { 0 },
    };
    g_autofree char *title = g_strconcat("truenas ", action->name, NULL);
    const CommandLine line = { title, action->summary, flags, action->changes ? "NAME" : NULL,
                               &command->name };

    if (flags_parse(&line, argc, argv, error) < 0 || !(command->config = truenas_config_load(config, error)))
        return -1;
    for (char **warning = command->config->warnings; *warning; warning++)
        (void)command_fail(0, "warning: %s", *warning);
    return 0;
}

/* The steps are shown after a failure too, since they have happened. */
static void report(const TruenasAction *action, const TruenasCommand *command, const GError *error)
{
    json_object *result = command->result;
    GPtrArray *steps = command->run.steps;

    if (error) {
        json_set_text(result, "error", truenas_error_name((TruenasError)error->code));
        json_set_text(result, "message", error->message);
    }
    if (action->changes) {
        json_set_flag(result, "dryRun", command->run.dry_run);
        set_texts(result, "steps", (char **)steps->pdata, steps->len);
    }
    if (command->as_json) {
        (void)puts(json_format_pretty(result));
        return;
    }
    json_each (step, json_at(result, "steps"))
        print_line("# %s %s", command->run.dry_run ? "would" : "done:", json_as_text(step));
    if (!error && action->changes && steps->len == 0)
        (void)puts(action->sized ? "# nothing to change" : "# nothing to delete: there is no such volume");
    if (!error && action->print)
        action->print(result);
}

static int run_action(const TruenasAction *action, int argc, char **argv)
{
    g_auto(TruenasCommand) command = { .run.steps = g_ptr_array_new_with_free_func(g_free),
                                       .result = json_object_new_object() };
    g_autoptr(GError) error = NULL;

    if (read_command(action, argc, argv, &command, &error) < 0)
        return command_usage(error);
    command.client = truenas_client_new(command.config);
    action->perform(&command, &error);
    report(action, &command, error);
    if (error)
        return command_fail(error->code == TRUENAS_ERROR_BAD_NAME ? EXIT_USAGE : EXIT_FAILURE, "%s",
                            error->message);
    return command_flush("the result");
}

int truenas_command(int argc, char **argv)
{
    const char *first = argc > 1 ? argv[1] : NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(actions); i++)
        if (text_equal(first, actions[i].name))
            return run_action(&actions[i], argc - 1, argv + 1);
    if (!text_equal(first, "--help") && !text_equal(first, "-h"))
        return command_fail(EXIT_USAGE, "\"truenas\" must be followed by create, list, resize or delete; see "
                                        "\"diskwarden truenas --help\"");
    (void)puts("Usage: diskwarden truenas ACTION [NAME] --backend-config FILE [OPTION...]\n\nActions:");
    for (size_t i = 0; i < G_N_ELEMENTS(actions); i++)
        (void)printf("  %-9s%s\n", actions[i].name, actions[i].summary);
    (void)puts("\n\"diskwarden truenas ACTION --help\" lists an action's options.");
    return EXIT_SUCCESS;
}
