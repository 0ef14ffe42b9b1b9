/* The one way by which anything on the server changes. */
#include "provisioner/drivers/truenas/view.h"

int zvol_change(const Zvol *zvol, const char *method, json_object *params, json_object **ret_result,
                GError **error, const char *format, ...)
{
    va_list args;

    if (is_dry(zvol->run))
        json_object_put(params);
    else if (nas_call(zvol->client, method, params, ret_result, error) < 0)
        return -1;
    if (zvol->run && zvol->run->steps) {
        va_start(args, format);
        g_ptr_array_add(zvol->run->steps, g_strdup_vprintf(format, args));
        va_end(args);
    }
    return 0;
}

static json_object *record_pair(const Zvol *zvol, ZvolState state, const char *name_key)
{
    ZvolRecord record = zvol->record;
    json_object *pair = json_object_new_object();

    record.state = state;
    g_autofree char *text = zvol_record_format(&record, zvol->dataset);

    json_set_text(pair, name_key, RECORD_PROPERTY);
    json_set_text(pair, "value", text);
    return pair;
}

json_object *zvol_record_properties(const Zvol *zvol, ZvolState state)
{
    return list_of(record_pair(zvol, state, "key"));
}

int zvol_change_record(Zvol *zvol, ZvolState state, GError **error)
{
    static const char *const words[] = { "ours", "ready", "being deleted" };
    const char *method;
    json_object *params;

    if (!nas_is_core(zvol->client)) {
        method = "pool.dataset.update";
        params = list_of(json_object_new_string(zvol->dataset));
        json_set(json_append(params), "user_properties_update", zvol_record_properties(zvol, state));
    } else if (zvol->recorded) {
        method = "pool.dataset.userprop.update";
        params = list_of(json_object_new_string(zvol->dataset), record_pair(zvol, state, "name"));
    } else {
        json_object *data = json_object_new_object();

        method = "pool.dataset.userprop.create";
        params = list_of(data);
        json_set_text(data, "id", zvol->dataset);
        json_set(data, "property", record_pair(zvol, state, "name"));
    }
    if (zvol_change(zvol, method, params, NULL, error, "mark zvol %s as %s", zvol->dataset, words[state]) < 0)
        return -1;
    zvol->recorded = true;
    zvol->record.state = state;
    return 0;
}
