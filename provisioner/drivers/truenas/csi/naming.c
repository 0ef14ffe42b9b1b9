#include "provisioner/drivers/truenas/csi/naming.h"

#include "lib/base/text.h"

#include <string.h>

#define MAX_TEXT 1024 /* of a comment or a property, in the server's API */

/* Handlebars would leave a missing parameter out, and all claims would then get the same name. */
static char *render_name(const char *key, const char *template, const TemplateValues *values, GError **error)
{
    g_autofree char *missing = NULL;
    g_autofree char *text = template_render(template, values, &missing);

    /* guard: nas-csi-template-complete */
    if (missing) {
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s needs the parameter %s, which the request lacks%s",
                        key, missing,
                        g_str_has_prefix(missing, "csi.storage.k8s.io/")
                            ? ": csi-provisioner passes it only with --extra-create-metadata"
                            : ": add it to the StorageClass");
        return NULL;
    }
    return g_steal_pointer(&text);
}

char *naming_volume_id(const TruenasConfig *config, const char *name, json_object *parameters, GError **error)
{
    if (!naming_may_repeat(config))
        return name_in_zfs(name);
    g_autofree char *text = render_name("idTemplate", config->id_template ?: "{{{ name }}}",
                                        &(TemplateValues){ name, parameters }, error);
    g_autofree char *id = text ? id_hash(config->id_hash, text) : NULL;

    /* A colon is kept for the number that tells a volume from a deleted one of the same id. */
    if (id && (!name_is_plain(id) || strchr(id, ':'))) {
        (void)grpc_fail(
            error, GRPC_INVALID_ARGUMENT,
            "idTemplate gives \"%.200s\", but a volume's id has at most 128 letters, digits, \"-\", "
            "\"_\" and \".\", and begins with a letter or digit",
            id);
        return NULL;
    }
    return g_steal_pointer(&id);
}

static char *render_export_name(const TruenasConfig *config, const TemplateValues *values, GError **error)
{
    g_autofree char *text = render_name("iscsi.nameTemplate", config->name_template, values, error);
    g_autofree char *name = text ? export_name_for(config, text) : NULL;
    g_autoptr(GError) cause = NULL;

    if (name && check_export_name(name, &cause) < 0) {
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "iscsi.nameTemplate: %s", cause->message);
        return NULL;
    }
    return g_steal_pointer(&name);
}

static char *render_text(const char *key, const char *template, const TemplateValues *values, GError **error)
{
    g_autofree char *text = template_render(template, values, NULL);

    if (strlen(text) <= MAX_TEXT)
        return g_steal_pointer(&text);
    (void)grpc_fail(error, GRPC_INVALID_ARGUMENT,
                    "the template of %s gives more than the %d bytes that TrueNAS takes", key, MAX_TEXT);
    return NULL;
}

int naming_texts(const TruenasConfig *config, const CreateRequest *request, const char *handle,
                 VolumeTexts *texts, GError **error)
{
    g_autofree char *dataset = g_strconcat(config->parent, "/", handle, NULL);
    const TemplateValues values = { request->name, request->parameters, dataset };
    const char *space = json_text(request->parameters, PVC_NAMESPACE),
               *pvc = json_text(request->parameters, PVC_NAME);

    if (naming_may_repeat(config) && space && pvc)
        texts->pvc = g_strconcat(space, "/", pvc, NULL);
    if (config->name_template && !(texts->export_name = render_export_name(config, &values, error)))
        return -1;
    if (config->comment_template && !(texts->extent_comment = render_text(
                                          "the extent's comment", config->comment_template, &values, error)))
        return -1;
    texts->properties = json_object_new_object();
    for (char **pair = config->property_templates; pair && *pair; pair += 2) {
        g_autofree char *text = render_text(pair[0], pair[1], &values, error);

        if (!text)
            return -1;
        json_set_text(texts->properties, pair[0], *text ? text : NULL);
    }
    return 0;
}

void volume_texts_clear(VolumeTexts *texts)
{
    g_free(texts->pvc);
    g_free(texts->export_name);
    g_free(texts->extent_comment);
    json_object_put(texts->properties);
    *texts = (VolumeTexts){ 0 };
}

/* The namespace in a text that the template gave, or NULL. The quantifiers "+?" and "+" find the two extreme
 * ways to read the text. */
static char *find_namespace(const char *template, const TemplateValues *values, const char *quantifier)
{
    g_autoptr(json_object) holes = json_copy(values->parameters);

    json_set_text(holes, PVC_NAMESPACE, "\1");
    json_set_text(holes, PVC_NAME, "\2");
    g_autofree char *text = template_render(template, values, NULL);
    g_autofree char *frame =
        template_render(template, &(TemplateValues){ values->name, holes, values->dataset }, NULL);
    g_autoptr(GString) pattern = g_string_new("^");

    for (const char *at = frame; *at; at++) {
        const char *group = *at == '\1' ? "namespace" : "name";

        if (*at != '\1' && *at != '\2')
            g_string_append_printf(pattern, "\\x%02x", (guchar)*at);
        else if (strchr(frame, *at) < at)
            g_string_append_printf(pattern, "\\k<%s>", group);
        else
            g_string_append_printf(pattern, "(?<%s>[-a-z0-9%s]%s)", group, *at == '\1' ? "" : ".",
                                   quantifier);
    }
    g_autoptr(GRegex) regex = g_regex_new(g_string_append(pattern, "\\z")->str, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;

    return regex && g_regex_match(regex, text, 0, &match) ? g_match_info_fetch_named(match, "namespace")
                                                          : NULL;
}

bool naming_fits_one_claim(const char *template, const TemplateValues *values)
{
    if (!template_has_parameter(template, PVC_NAMESPACE) || !template_has_parameter(template, PVC_NAME))
        return false;
    g_autofree char *one = find_namespace(template, values, "+?"),
                    *other = find_namespace(template, values, "+");

    return one && text_equal(one, other) && text_equal(one, json_text(values->parameters, PVC_NAMESPACE));
}

bool naming_reads_parameter(const TruenasConfig *config, const char *key)
{
    for (char **pair = config->property_templates; pair && *pair; pair += 2)
        if (template_has_parameter(pair[1], key))
            return true;
    return template_has_parameter(config->id_template, key) ||
           template_has_parameter(config->name_template, key) ||
           template_has_parameter(config->comment_template, key);
}
