/* Takes a call from the socket to its method and back. */
#include "lib/base/log.h"
#include "lib/net/grpc.h"
#include "lib/net/grpc_wire.h"
#include "provisioner/csi/identity.h"
#include "provisioner/csi/message.h"

struct CsiService {
    CsiServiceOptions options;
    char *driver_name;
    GrpcServer *server;
    Locks locks;
    unsigned threads;
    bool stopped;
};

typedef struct {
    Call *call;
    CsiService *service;
    GrpcStream *rpc;
    const CsiMethod *method;
    const ProtobufCMethodDescriptor *types;
    void *self;
    gint64 began;
    GThread *thread;
    ProtobufCMessage *request;
    GBytes *reply;
    GError *error;
} Job;

/* Only these fields of a request reach the log: the others may hold secrets. */
static void log_outcome(const Job *job, GrpcStatus status, double seconds)
{
    static const char *const shown[] = { "name",    "volume_id",   "source_volume_id",   "snapshot_id",
                                         "node_id", "target_path", "staging_target_path" };
    g_autoptr(json_object) fields = json_object_new_object();

    json_set_text(fields, "driver", job->service->driver_name);
    for (size_t i = 0; job->request && i < G_N_ELEMENTS(shown); i++)
        json_set_text(fields, shown[i], csi_field_text(job->request, shown[i]));
    if (job->error)
        log_write(LOG_LEVEL_WARNING, fields, "%s failed with %s: %s", job->method->name,
                  grpc_status_name(status), job->error->message);
    else
        log_write(job->method->effect == CSI_CHANGES ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG, fields,
                  "%s done in %.3fs", job->method->name, seconds);
}

static GrpcStatus status_of(const GError *error)
{
    if (!error)
        return GRPC_OK;
    return error->domain == GRPC_ERROR && error->code != GRPC_OK ? (GrpcStatus)error->code : GRPC_INTERNAL;
}

static gboolean finish(void *data)
{
    g_autofree Job *job = data;
    CsiService *service = job->service;
    GrpcStatus status = status_of(job->error);
    double seconds = (double)(g_get_monotonic_time() - job->began) / G_USEC_PER_SEC;

    if (job->thread) {
        (void)g_thread_join(job->thread);
        service->threads--;
    }
    log_outcome(job, status, seconds);
    call_free(job->call);
    if (job->error)
        grpc_stream_fail(job->rpc, status, job->error->message);
    else
        grpc_stream_reply(job->rpc, g_bytes_get_data(job->reply, NULL), g_bytes_get_size(job->reply));
    if (service->options.observe)
        service->options.observe(service->driver_name, job->method->name, status, seconds,
                                 service->options.observer_data);
    g_bytes_unref(job->reply);
    g_clear_error(&job->error);
    return G_SOURCE_REMOVE;
}

static void run(Job *job)
{
    ProtobufCMessage *reply = csi_new(job->call, job->types->output);

    if (job->method->run(job->self, job->call, job->request, reply, &job->error) >= 0)
        job->reply = csi_pack(job->call, reply);
    else if (!job->error)
        (void)grpc_fail(&job->error, GRPC_INTERNAL, "no cause was given");
}

static void *run_on_thread(void *data)
{
    Job *job = data;

    grpc_call_take_up(job->rpc);
    run(job);
    g_idle_add_full(G_PRIORITY_DEFAULT, finish, job, NULL);
    return NULL;
}

static int admit(Job *job, const uint8_t *message, size_t length, GError **error)
{
    const CsiMethod *method = job->method;

    if (job->service->stopped)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the driver is stopping");
    job->request = csi_unpack(job->call, job->types->input, message, length, error);
    if (!job->request)
        return -1;
    for (size_t i = 0; i < G_N_ELEMENTS(method->required) && method->required[i]; i++)
        if (!csi_field_is_set(job->request, method->required[i]))
            return grpc_fail(error, GRPC_INVALID_ARGUMENT, "%s is missing", method->required[i]);
    const char *volume = csi_field_text(job->request, "volume_id");

    return method->effect == CSI_CHANGES && volume
               ? lock_for_call(&job->service->locks, job->call, "volume", volume, LOCK_EXCLUSIVE, error)
               : 0;
}

/* A pool would make calls wait for one that is stuck, and a thread costs little beside what a call does. */
static void start_thread(Job *job)
{
    g_autoptr(GError) error = NULL;

    if (job->service->threads < CSI_MAX_CALLS)
        job->thread = g_thread_try_new("csi", run_on_thread, job, &error);
    if (job->thread)
        job->service->threads++;
    else
        (void)grpc_fail(&job->error, GRPC_UNAVAILABLE, "%s",
                        error ? error->message : "too many calls are running");
}

static bool route(Job *job, const char *path, const ProtobufCServiceDescriptor *service,
                  const CsiMethod *methods, void *self)
{
    g_autofree char *prefix = g_strconcat("/", service->name, "/", NULL);

    if (!g_str_has_prefix(path, prefix))
        return false;
    for (job->method = methods; job->method->name; job->method++)
        if (g_str_equal(job->method->name, path + strlen(prefix)))
            break;
    job->self = self;
    if (job->method->name)
        job->types = protobuf_c_service_descriptor_get_method_by_name(service, job->method->name);
    return job->types != NULL;
}

static void on_call(GrpcStream *rpc, const char *path, const uint8_t *message, size_t length, void *data)
{
    const ProtobufCServiceDescriptor *identity = &csi__v1__identity__descriptor;
    CsiService *service = data;
    CsiServiceOptions *options = &service->options;
    Job *job = g_new(Job, 1);

    *job = (Job){ NULL, service, rpc, .began = g_get_monotonic_time() };
    if (!route(job, path, options->service, options->methods, options->self) &&
        !(g_str_equal(options->service->package, identity->package) &&
          route(job, path, identity, csi_identity_methods, options))) {
        g_autofree char *text = g_strdup_printf("%s does not serve %s", service->driver_name, path);

        log_debug("%s", text);
        grpc_stream_fail(rpc, GRPC_UNIMPLEMENTED, text);
        g_free(job);
        return;
    }
    job->call = call_new(0);
    if (admit(job, message, length, &job->error) == 0)
        (job->method->effect == CSI_QUICK ? run : start_thread)(job);
    if (!job->thread)
        (void)finish(job);
}

CsiService *csi_service_new(const CsiServiceOptions *options, GError **error)
{
    CsiService *service = g_new(CsiService, 1);

    *service = (CsiService){ *options, g_strdup(options->driver_name) };
    service->options.driver_name = service->driver_name;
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
    g_free(service->driver_name);
    g_free(service);
}
