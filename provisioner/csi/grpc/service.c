/* Takes a call from the socket to its method and back. */
#include "provisioner/csi/grpc/service.h"

#include "lib/base/log.h"
#include "lib/net/grpc.h"
#include "lib/net/grpc_wire.h"

static int get_info(void *self, Call *call, const void *request G_GNUC_UNUSED, void *out,
                    GError **error G_GNUC_UNUSED)
{
    const CsiServiceOptions *options = self;
    Csi__V1__GetPluginInfoResponse *reply = out;

    reply->name = csi_text(call, options->driver_name);
    reply->vendor_version = csi_text(call, PACKAGE_VERSION);
    return 0;
}

static Csi__V1__PluginService *plugin_service(Call *call, Csi__V1__PluginService__Type type)
{
    Csi__V1__PluginService *service = csi_new(call, &csi__v1__plugin_service__descriptor);

    service->type = type;
    return service;
}

/* These describe the driver as a whole, so the controller and the nodes give the same. */
static int get_capabilities(void *self, Call *call, const void *request G_GNUC_UNUSED, void *out,
                            GError **error G_GNUC_UNUSED)
{
    const CsiServiceOptions *options = self;
    Csi__V1__GetPluginCapabilitiesResponse *reply = out;
    Csi__V1__PluginExpansion *expansion = csi_new(call, &csi__v1__plugin_expansion__descriptor);

    expansion->type = CSI__V1__PLUGIN_EXPANSION__TYPE__ONLINE;
    reply->n_capabilities = options->topology ? 3 : 2;
    reply->capabilities = csi_new_list(call, &csi__v1__plugin_capability__descriptor, reply->n_capabilities);
    reply->capabilities[0]->service = plugin_service(call, CSI__V1__PLUGIN_SERVICE__TYPE__CONTROLLER_SERVICE);
    reply->capabilities[1]->volume_expansion = expansion;
    if (options->topology)
        reply->capabilities[2]->service =
            plugin_service(call, CSI__V1__PLUGIN_SERVICE__TYPE__VOLUME_ACCESSIBILITY_CONSTRAINTS);
    return 0;
}

/* A restart would not mend a storage server, so the answer does not depend on one. */
static int probe(void *self G_GNUC_UNUSED, Call *call, const void *request G_GNUC_UNUSED, void *out,
                 GError **error G_GNUC_UNUSED)
{
    Csi__V1__ProbeResponse *reply = out;

    reply->ready = csi_new(call, &csi__v1__bool_value__descriptor);
    reply->ready->value = true;
    return 0;
}

/* The Identity service. The `self` of its methods is the CsiServiceOptions. */
static const CsiMethod identity_methods[] = {
    { "GetPluginInfo", get_info, CSI_QUICK },
    { "GetPluginCapabilities", get_capabilities, CSI_QUICK },
    { "Probe", probe, CSI_QUICK },
    { NULL },
};

struct CsiService {
    CsiServiceOptions options;
    GrpcServer *server;
    unsigned threads;
    bool stopped;
};

typedef struct {
    Call *call;
    CsiService *service;
    GrpcStream *stream;
    const CsiMethod *method;
    const ProtobufCMethodDescriptor *types;
    void *self;
    gint64 began;
    GThread *thread;
    ProtobufCMessage *request;
    GBytes *reply;
    GError *error;
} Rpc;

/* Only these fields of a request reach the log: the others may hold secrets. */
static void log_outcome(const Rpc *rpc, GrpcStatus status, double seconds)
{
    static const char *const shown[] = { "name",    "volume_id",   "source_volume_id",   "snapshot_id",
                                         "node_id", "target_path", "staging_target_path" };
    g_autoptr(json_object) fields = json_object_new_object();

    json_set_text(fields, "driver", rpc->service->options.driver_name);
    for (size_t i = 0; rpc->request && i < G_N_ELEMENTS(shown); i++)
        json_set_text(fields, shown[i], csi_field_text(rpc->request, shown[i]));
    if (rpc->error)
        log_write(LOG_LEVEL_WARNING, fields, "%s failed with %s: %s", rpc->method->name,
                  grpc_status_name(status), rpc->error->message);
    else
        log_write(rpc->method->effect == CSI_CHANGES ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG, fields,
                  "%s done in %.3fs", rpc->method->name, seconds);
}

static gboolean finish(void *data)
{
    g_autofree Rpc *rpc = data;
    CsiService *service = rpc->service;
    GrpcStatus status = rpc->error ? (GrpcStatus)rpc->error->code : GRPC_OK;
    double seconds = (double)(g_get_monotonic_time() - rpc->began) / G_USEC_PER_SEC;

    if (rpc->thread) {
        (void)g_thread_join(rpc->thread);
        service->threads--;
    }
    log_outcome(rpc, status, seconds);
    if (rpc->error)
        grpc_stream_fail(rpc->stream, status, rpc->error->message);
    else
        grpc_stream_reply(rpc->stream, g_bytes_get_data(rpc->reply, NULL), g_bytes_get_size(rpc->reply));
    if (service->options.observe)
        service->options.observe(service->options.driver_name, rpc->method->name, status, seconds,
                                 service->options.observer_data);
    g_bytes_unref(rpc->reply);
    g_clear_error(&rpc->error);
    return G_SOURCE_REMOVE;
}

static void run(Rpc *rpc)
{
    ProtobufCMessage *reply = csi_new(rpc->call, rpc->types->output);

    if (rpc->method->run(rpc->self, rpc->call, rpc->request, reply, &rpc->error) >= 0)
        rpc->reply = csi_pack(rpc->call, reply);
    else if (!rpc->error)
        (void)grpc_fail(&rpc->error, GRPC_INTERNAL, "no cause was given");
    if (rpc->error && (rpc->error->domain != GRPC_ERROR || rpc->error->code == GRPC_OK))
        rpc->error->code = GRPC_INTERNAL;
}

static void *run_on_thread(void *data)
{
    Rpc *rpc = data;

    run(rpc);
    g_idle_add_full(G_PRIORITY_DEFAULT, finish, rpc, NULL);
    return NULL;
}

/* A pool would make calls wait for one that is stuck, and a thread costs little beside what a call does. */
static void start_thread(Rpc *rpc)
{
    g_autoptr(GError) error = NULL;

    if (rpc->service->threads < CSI_MAX_CALLS)
        rpc->thread = g_thread_try_new("csi", run_on_thread, rpc, &error);
    if (rpc->thread)
        rpc->service->threads++;
    else
        (void)grpc_fail(&rpc->error, GRPC_UNAVAILABLE, "%s",
                        error ? error->message : "too many calls are running");
}

static bool route(Rpc *rpc, const char *path, const ProtobufCServiceDescriptor *service,
                  const CsiMethod *methods, void *self)
{
    g_autofree char *prefix = g_strconcat("/", service->name, "/", NULL);

    if (!g_str_has_prefix(path, prefix))
        return false;
    for (rpc->method = methods; rpc->method->name; rpc->method++)
        if (g_str_equal(rpc->method->name, path + strlen(prefix)))
            break;
    rpc->self = self;
    if (rpc->method->name)
        rpc->types = protobuf_c_service_descriptor_get_method_by_name(service, rpc->method->name);
    return rpc->types != NULL;
}

static void on_call(GrpcStream *stream, Call *call, const char *path, const uint8_t *message, size_t length,
                    void *data)
{
    const ProtobufCServiceDescriptor *identity = &csi__v1__identity__descriptor;
    CsiService *service = data;
    CsiServiceOptions *options = &service->options;
    Rpc *rpc = g_new(Rpc, 1);

    *rpc = (Rpc){ call, service, stream, .began = g_get_monotonic_time() };
    if (!route(rpc, path, options->service, options->methods, options->self) &&
        !(g_str_equal(options->service->package, identity->package) &&
          route(rpc, path, identity, identity_methods, options))) {
        g_autofree char *text = g_strdup_printf("%s does not serve %s", options->driver_name, path);

        log_debug("%s", text);
        grpc_stream_fail(stream, GRPC_UNIMPLEMENTED, text);
        g_free(rpc);
        return;
    }
    if (service->stopped)
        (void)grpc_fail(&rpc->error, GRPC_UNAVAILABLE, "the driver is stopping");
    else
        rpc->request = csi_unpack(call, rpc->types->input, message, length, &rpc->error);
    if (rpc->request)
        (rpc->method->effect == CSI_QUICK ? run : start_thread)(rpc);
    if (!rpc->thread)
        (void)finish(rpc);
}

CsiService *csi_service_new(const CsiServiceOptions *options, GError **error)
{
    CsiService *service = g_new(CsiService, 1);

    *service = (CsiService){ *options };
    service->options.driver_name = g_intern_string(options->driver_name);
    service->server = grpc_server_new(options->socket, on_call, service, error);
    if (!service->server)
        g_clear_pointer(&service, csi_service_free);
    return service;
}

bool csi_service_is_reachable(const CsiService *service)
{
    return grpc_server_is_reachable(service->server);
}

void csi_service_stop(CsiService *service)
{
    service->stopped = true;
    grpc_server_unlisten(service->server);
}

bool csi_service_is_idle(const CsiService *service)
{
    return service->threads == 0;
}

void csi_service_free(CsiService *service)
{
    if (!service)
        return;
    g_assert(csi_service_is_idle(service));
    grpc_server_free(service->server);
    g_free(service);
}
