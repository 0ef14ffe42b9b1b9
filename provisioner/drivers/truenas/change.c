/* The one way by which anything on the server changes. */
#include "provisioner/drivers/truenas/view.h"

int nas_change(TruenasClient *client, const TruenasRun *run, const char *method, json_object *params,
               json_object **ret_result, GError **error, const char *format, ...)
{
    va_list args;

    if (is_dry(run))
        json_object_put(params);
    else if (nas_call(client, method, params, ret_result, error) < 0)
        return -1;
    if (run && run->steps) {
        va_start(args, format);
        g_ptr_array_add(run->steps, g_strdup_vprintf(format, args));
        va_end(args);
    }
    return 0;
}

static json_object *record_pair(const View *view, ZvolState state, const char *name_key)
{
    ZvolRecord record = view->record;
    json_object *pair = json_object_new_object();

    record.state = state;
    g_autofree char *text = zvol_record_format(&record, view->dataset);

    json_set_text(pair, name_key, RECORD_PROPERTY);
    json_set_text(pair, "value", text);
    return pair;
}

json_object *zvol_record_properties(const View *view, ZvolState state)
{
    return list_of(record_pair(view, state, "key"));
}

int nas_change_record(TruenasClient *client, const TruenasRun *run, View *view, ZvolState state,
                      GError **error)
{
    static const char *const words[] = { "ours", "ready", "being deleted" };
    const char *method;
    json_object *params;

    if (!nas_is_core(client)) {
        method = "pool.dataset.update";
        params = list_of(json_object_new_string(view->dataset));
        json_set(json_append(params), "user_properties_update", zvol_record_properties(view, state));
    } else if (view->recorded) {
        method = "pool.dataset.userprop.update";
        params = list_of(json_object_new_string(view->dataset), record_pair(view, state, "name"));
    } else {
        json_object *data = json_object_new_object();

        method = "pool.dataset.userprop.create";
        params = list_of(data);
        json_set_text(data, "id", view->dataset);
        json_set(data, "property", record_pair(view, state, "name"));
    }
    if (nas_change(client, run, method, params, NULL, error, "mark zvol %s as %s", view->dataset,
                   words[state]) < 0)
        return -1;
    view->recorded = true;
    view->record.state = state;
    return 0;
}
