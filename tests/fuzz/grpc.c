/* What a gRPC client sends: HTTP/2 frames, the framing of a message, and CSI's requests. */
#include "lib/net/grpc.h"
#include "lib/net/grpc_wire.h"
#include "provisioner/csi/grpc/controller.h"
#include "provisioner/csi/grpc/message.h"
#include "provisioner/csi/grpc/service.h"
#include "tests/fuzz/fuzz.h"

#include <nghttp2/nghttp2.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SOCKET "csi.sock"

static bool fuzz_status_text(const char *text, size_t length G_GNUC_UNUSED)
{
    g_autofree char *encoded = grpc_encode_text(text), *valid = g_utf8_make_valid(text, -1);
    g_autofree char *decoded = g_uri_unescape_string(encoded, NULL);

    require(strlen(encoded) <= GRPC_MAX_STATUS_TEXT && *encoded != ' ' && !g_str_has_suffix(encoded, " "));
    for (const char *at = encoded; *at; at++)
        require(g_ascii_isprint(*at));
    require(decoded && g_utf8_validate(decoded, -1, NULL) && g_str_has_prefix(valid, decoded));
    return text_equal(decoded, text);
}

static void add_frame(GString *out, nghttp2_frame_type type, uint8_t flags, const char *bytes, size_t length)
{
    const uint8_t header[] = {
        length >> 16, length >> 8, length, type, flags, 0, 0, 0, type != NGHTTP2_SETTINGS
    };

    g_string_append_len(g_string_append_len(out, (const char *)header, sizeof(header)), bytes,
                        (gssize)length);
}

static GString *start_talk(void)
{
    GString *talk = g_string_new(NGHTTP2_CLIENT_MAGIC);

    add_frame(talk, NGHTTP2_SETTINGS, 0, "", 0);
    return talk;
}

/* One call, with the body in DATA frames of those sizes. In HPACK, 0x83 is POST, 4 is :path, and 15 + 16 is
 * content-type. */
static GString *write_call(const char *path, const char *body, size_t length, unsigned pieces)
{
    g_autofree char *headers =
        g_strdup_printf("\203\004%c%s\017\020\020application/grpc", (char)strlen(path), path);
    GString *talk = start_talk();

    add_frame(talk, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, headers, strlen(headers));
    for (size_t at = 0, size; at < length; at += size) {
        size = fuzz_piece(&pieces, length - at);
        add_frame(talk, NGHTTP2_DATA, 0, body + at, size);
    }
    add_frame(talk, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, "", 0);
    return talk;
}

static void let_server_work(int fd)
{
    char answer[4096];

    while (g_main_context_iteration(NULL, FALSE))
        while (recv(fd, answer, sizeof(answer), 0) > 0)
            continue;
}

static void say(int fd, const GString *talk, unsigned pieces)
{
    for (size_t at = 0, size; at < talk->len; at += size) {
        size = fuzz_piece(&pieces, talk->len - at);
        if (send(fd, talk->str + at, size, MSG_NOSIGNAL) < 0)
            return;
        let_server_work(fd);
    }
}

typedef struct {
    GPtrArray *messages; /* GBytes */
    GPtrArray *waiting;  /* GrpcStream */
} Server;

/* The length decides how the call ends: at once, with an error, or after its connection has gone. */
static void on_call(GrpcStream *stream, Call *call G_GNUC_UNUSED, const char *path, const uint8_t *message,
                    size_t length, void *data)
{
    Server *server = data;

    g_ptr_array_add(server->messages, g_bytes_new(message, length));
    if (length % 3 == 0)
        grpc_stream_reply(stream, message, length);
    else if (length % 3 == 1)
        grpc_stream_fail(stream, GRPC_UNIMPLEMENTED, path);
    else
        g_ptr_array_add(server->waiting, stream);
}

/* The messages that reached the handler. */
static GPtrArray *serve(const GString *talk, unsigned pieces)
{
    g_autoptr(GPtrArray) waiting = g_ptr_array_new();
    Server server = { g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref), waiting };
    GQueue peers = G_QUEUE_INIT;
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    grpc_connection_open(ends[0], &peers, on_call, &server);
    say(ends[1], talk, pieces);
    /* Half are answered after the client has had its say, which may have reset them. */
    for (guint i = 0; i < waiting->len; i += 2)
        grpc_stream_reply(waiting->pdata[i], (const uint8_t *)"late", strlen("late"));
    let_server_work(ends[1]);
    dw_close(&ends[1]);
    let_server_work(-1);
    require(g_queue_is_empty(&peers));
    for (guint i = 1; i < waiting->len; i += 2)
        grpc_stream_reply(waiting->pdata[i], NULL, 0);
    return server.messages;
}

/* What follows the client's preface. */
static bool fuzz_frames(const char *text, size_t length)
{
    g_autoptr(GString) talk = g_string_append_len(start_talk(), text, (gssize)length);
    g_autoptr(GPtrArray) messages = serve(talk, length % 2 * (length + 2));

    return messages->len > 0;
}

/* A body reaches the handler exactly if it is one framed message, however it is cut into frames. */
static bool fuzz_body(const char *text, size_t length)
{
    g_autofree uint8_t *body = fuzz_exact(text, length);
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) talk = write_call("/a/b", text, length, length);
    g_autoptr(GPtrArray) messages = serve(talk, 0);

    if (!succeeded(grpc_check_body(body, length, true, &error) == 0, &error)) {
        require(messages->len == 0);
        return false;
    }
    require(messages->len == 1);
    g_autoptr(GByteArray) framed =
        grpc_frame(g_bytes_get_data(messages->pdata[0], NULL), g_bytes_get_size(messages->pdata[0]));

    require(framed->len == length && memcmp(framed->data, body, length) == 0);
    return true;
}

static bool read_as(const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t length, Call *call)
{
    g_autoptr(GError) error = NULL;
    ProtobufCMessage *message = csi_unpack(call, type, bytes, length, &error);

    if (!succeeded(message, &error))
        return false;
    g_autofree uint8_t *plain = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    size_t size = protobuf_c_message_pack(message, plain);
    g_autoptr(GBytes) mended = csi_pack(call, message);

    /* No string needed mending, so each was UTF-8. */
    require(g_bytes_get_size(mended) == size && memcmp(g_bytes_get_data(mended, NULL), plain, size) == 0);
    require(csi_unpack(call, type, plain, size, NULL));
    return true;
}

/* The same bytes as each request of the node service. */
static bool fuzz_node_request(const char *text, size_t length)
{
    const ProtobufCServiceDescriptor *service = &csi__v1__node__descriptor;
    g_autofree uint8_t *bytes = fuzz_exact(text, length);
    g_autoptr(Call) call = call_new(0);
    bool accepted = true;

    for (unsigned i = 0; i < service->n_methods; i++)
        if (!read_as(service->methods[i].input, bytes, length, call))
            accepted &= !g_str_equal(service->methods[i].name, "NodeStageVolume");
    return accepted;
}

/* A back end that checks what volume_ops.h promises it, and gives the request back. */

static RemoteVolume *get(void *self G_GNUC_UNUSED, Call *call G_GNUC_UNUSED, const char *handle,
                         GError **error G_GNUC_UNUSED)
{
    require(*handle && g_utf8_validate(handle, -1, NULL));
    return g_memdup2(&(RemoteVolume){ g_strdup(handle) }, sizeof(RemoteVolume));
}

static int destroy(void *self, Call *call, const char *handle, GError **error)
{
    remote_volume_free(get(self, call, handle, error));
    return 0;
}

static int expand(void *self, Call *call, const char *handle, SizeRange size, bool block G_GNUC_UNUSED,
                  uint64_t *ret_size, GError **error)
{
    static const SizeRules rules = { 1 << 20, 1 << 30, UINT64_C(1) << 50, 1 << 30 };

    require(size.required <= INT64_MAX && size.limit <= INT64_MAX &&
            (!size.limit || size.limit >= size.required));
    if (driver_choose_size(size, &rules, ret_size, error) < 0)
        return -1;
    require(*ret_size >= size.required && *ret_size <= (size.limit ?: rules.most) &&
            *ret_size % rules.unit == 0);
    return destroy(self, call, handle, error);
}

static RemoteVolume *create(void *self, Call *call, const CreateRequest *request, GError **error)
{
    uint64_t size;

    require(strlen(request->name) <= 128 && !(request->source_volume && request->source_snapshot));
    if (expand(self, call, request->name, request->size, request->block, &size, error) < 0)
        return NULL;
    RemoteVolume volume = { g_strdup(request->name), size, json_object_get(request->parameters),
                            json_object_get(request->topologies) };

    return g_memdup2(&volume, sizeof(volume));
}

static GPtrArray *list(void *self, Call *call, GError **error)
{
    GPtrArray *volumes = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);

    g_ptr_array_add(volumes, get(self, call, "a", error));
    g_ptr_array_add(volumes, get(self, call, "b", error));
    return volumes;
}

static int detach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    require(!request->node_id || (*request->node_id && g_utf8_validate(request->node_id, -1, NULL)));
    return destroy(self, call, request->handle, error);
}

static json_object *attach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    require(request->node_id && detach(self, call, request, error) == 0);
    return json_object_get(request->context);
}

static int capacity(void *self G_GNUC_UNUSED, Call *call G_GNUC_UNUSED, json_object *parameters,
                    json_object *topology, uint64_t *ret_bytes, GError **error G_GNUC_UNUSED)
{
    *ret_bytes = strlen(json_format(parameters)) + strlen(json_format(topology));
    return 0;
}

static RemoteSnapshot *snapshot(void *self, Call *call, const char *name, const char *volume,
                                json_object *parameters G_GNUC_UNUSED, GError **error)
{
    require(destroy(self, call, name, error) == 0 && destroy(self, call, volume, error) == 0);
    return g_memdup2(&(RemoteSnapshot){ g_strdup(name), g_strdup(volume) }, sizeof(RemoteSnapshot));
}

static GPtrArray *list_snapshots(void *self, Call *call, const char *handle, const char *volume,
                                 GError **error)
{
    GPtrArray *snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)remote_snapshot_free);

    g_ptr_array_add(snapshots, snapshot(self, call, handle ?: "s", volume ?: "a", NULL, error));
    return snapshots;
}

static const VolumeOps echo = {
    .clones = true,
    .create = create,
    .destroy = destroy,
    .get = get,
    .list = list,
    .expand = expand,
    .attach = attach,
    .detach = detach,
    .capacity = capacity,
    .snapshot = snapshot,
    .destroy_snapshot = destroy,
    .list_snapshots = list_snapshots,
};

static GrpcStatus outcome;

static void observe(const char *driver G_GNUC_UNUSED, const char *method G_GNUC_UNUSED, GrpcStatus status,
                    double seconds G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    outcome = status;
}

static CsiService *start_controller(void)
{
    static const Driver driver = { "echo", .volumes = &echo };
    static CsiController controller = { &driver };
    CsiMethod *methods = csi_controller_methods(&echo);

    /* Threads would cost more than the parsing. */
    for (CsiMethod *method = methods; method->name; method++)
        method->effect = CSI_QUICK;
    return csi_service_new(&(CsiServiceOptions){ SOCKET, "fuzz", true, &csi__v1__controller__descriptor,
                                                 methods, &controller, observe },
                           NULL);
}

/* A method's name on a line, then its request. */
static bool fuzz_controller(const char *text, size_t length)
{
    static const struct sockaddr_un address = { AF_UNIX, SOCKET };
    static CsiService *service;
    size_t name_length = strcspn(text, "\n"), start = MIN(name_length + 1, length);
    g_autofree char *path = g_strdup_printf("/csi.v1.Controller/%.*s", (int)MIN(name_length, 64), text);
    g_autoptr(GByteArray) body = grpc_frame((const uint8_t *)text + start, length - start);
    g_autoptr(GString) talk = write_call(path, (const char *)body->data, body->len, 0);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    service = service ?: start_controller();
    require(service && connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0);
    outcome = GRPC_UNIMPLEMENTED;
    say(fd, talk, 0);
    dw_close(&fd);
    let_server_work(-1);
    /* No request is our own fault. */
    require(outcome != GRPC_INTERNAL);
    return outcome == GRPC_OK;
}

const char fuzz_target[] = "grpc";
const FuzzPart fuzz_parts[] = {
    { "status-text", fuzz_status_text },   { "frames", fuzz_frames },         { "body", fuzz_body },
    { "node-request", fuzz_node_request }, { "controller", fuzz_controller }, { 0 },
};
