/* A record as it is stored. docs/formats.md describes the members. */
#include "provisioner/local/record.h"

#include "lib/base/text.h"
#include "lib/block/root.h"

json_object *record_to_json(const Record *record)
{
    json_object *object = json_object_new_object();

    json_set_number(object, "version", RECORD_VERSION);
    json_set_number(object, "sequence", record->sequence);
    json_set(object, "identity", record->identity ? identity_to_json(record->identity) : NULL);
    json_set_text(object, "path", record->path);
    json_set_text(object, "state", record_state_names[record->state]);
    json_set_number(object, "capacity", record->capacity);
    json_set_text(object, "pv", record->pv_name);
    json_set_text(object, "pvUid", record->pv_uid);
    json_set_text(object, "nonce", record->nonce);
    json_set_number(object, "pvVersion", record->pv_version);
    json_set_flag(object, "pvGone", record->pv_gone);
    json_set(object, "claim", claim_to_json(&record->claim));
    json_set(object, "template", template_to_json(&record->template));
    json_set_flag(object, "retain", record->retain);
    json_set_flag(object, "handedOn", record->handed_on);
    json_set_flag(object, "byPolicy", record->by_policy);
    json_set_flag(object, "unknownData", record->unknown);
    json_set_flag(object, "moving", record->moving);
    json_set(object, "rivals", json_copy(record->rivals));
    json_set_text(object, "fingerprint", record->fingerprint);
    json_set_flag(object, "blank", record->blank);
    json_set_flag(object, "written", record->written);
    json_set(object, "root", json_copy(record->root));
    json_set(object, "checkpoint", json_copy(record->checkpoint));
    json_set_text(object, "job", record->job);
    json_set_text(object, "wipeToken", record->wipe_token);
    if (record->vacated)
        json_set_flag(object, "vacated", true);
    if (record->lost)
        json_set_number(object, "lostUsec", record->lost);
    if (record->accepted_warnings)
        json_set_number(object, "acceptedWarnings", record->accepted_warnings);
    return object;
}

/* A field that damage removed must not read as its default: "retain" would become false. */
static int check_fields(json_object *object, GError **error)
{
    static const struct {
        const char *key;
        json_type type;
        bool required;
    } fields[] = {
        { "sequence", json_type_int, true },     { "state", json_type_string, true },
        { "pvVersion", json_type_int, true },    { "pvGone", json_type_boolean, true },
        { "retain", json_type_boolean, true },   { "handedOn", json_type_boolean, true },
        { "rivals", json_type_object, false },   { "pvUid", json_type_string, false },
        { "written", json_type_boolean, false }, { "moving", json_type_boolean, false },
    };

    if (json_number(object, "version") != RECORD_VERSION)
        return dw_fail(error, EPROTO, "its version is not %d, the one that this release reads",
                       RECORD_VERSION);
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        json_object *value = json_at(object, fields[i].key);

        if ((value || fields[i].required) && !json_object_is_type(value, fields[i].type))
            return dw_fail(error, EBADMSG, "\"%s\" is missing or of the wrong type", fields[i].key);
    }
    if (json_at(object, "root") && !root_is_valid(json_at(object, "root")))
        return dw_fail(error, EBADMSG, "\"root\" is incomplete");
    if (!json_at(object, "identity") && !json_text(object, "path"))
        return dw_fail(error, EBADMSG, "it has neither an identity nor a path");
    return 0;
}

Record *record_from_json(json_object *object, GError **error)
{
    json_object *stored = json_at(object, "identity");

    if (check_fields(object, error) < 0)
        return NULL;
    int state = text_lookup(record_state_names, RECORD_DAMAGED, json_text(object, "state"), error);

    if (state < 0)
        return NULL;
    g_autoptr(Identity) identity = stored ? identity_from_json(stored, error) : NULL;

    if (stored && !identity)
        return NULL;
    Record *record = record_new(identity, json_text(object, "path"));

    record->sequence = record->saved = json_number(object, "sequence");
    record->state = state;
    record->capacity = json_number(object, "capacity");
    record->pv_name = g_strdup(json_text(object, "pv"));
    record->pv_uid = g_strdup(json_text(object, "pvUid"));
    record->nonce = g_strdup(json_text(object, "nonce"));
    record->pv_version = json_number(object, "pvVersion");
    record->pv_gone = json_flag(object, "pvGone");
    claim_read(&record->claim, json_at(object, "claim"));
    record->template = template_from_json(json_at(object, "template"));
    record->retain = json_flag(object, "retain");
    record->handed_on = json_flag(object, "handedOn");
    record->by_policy = json_flag(object, "byPolicy");
    record->unknown = json_flag(object, "unknownData");
    record->moving = json_flag(object, "moving");
    record->rivals = json_copy(json_at(object, "rivals"));
    record->fingerprint = g_strdup(json_text(object, "fingerprint"));
    record->blank = json_flag(object, "blank");
    record->written = json_flag(object, "written");
    record->root = json_copy(json_at(object, "root"));
    record->checkpoint = json_copy(json_at(object, "checkpoint"));
    record->job = g_strdup(json_text(object, "job"));
    record->wipe_token = g_strdup(json_text(object, "wipeToken"));
    record->vacated = json_flag(object, "vacated");
    record->lost = json_number(object, "lostUsec");
    record->accepted_warnings = json_number(object, "acceptedWarnings") & UINT8_MAX;
    return record;
}
