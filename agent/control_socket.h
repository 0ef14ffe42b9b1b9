/* The root-only socket through which commands reach the running agent: one JSON request, one JSON answer.
 * The client sends its request and shuts down its sending side. The server sends {"answer": ...} or
 * {"error": {"code": errno, "message": ...}} and closes. */
#pragma once

#include "lib/base/json.h"

#include <sys/un.h>

#define CONTROL_SOCKET_NAME "control.sock"
#define CONTROL_MAX_CALLS 64
#define CONTROL_MAX_REQUEST_BYTES (64 << 10)
#define CONTROL_MAX_ANSWER_BYTES (64 << 20)

typedef struct ControlServer ControlServer;
typedef struct ControlCall ControlCall;

/* Runs on the main loop, and must answer each call once, then or later. The request is borrowed. */
typedef void (*ControlHandler)(ControlCall *call, json_object *request, void *data);

/* Listens in a directory whose lock the caller holds, replacing a dead agent's socket. */
ControlServer *control_server_new(const char *dir, ControlHandler handler, void *data, GError **error);
/* Also ends the calls that have no answer yet, and frees them: they must not be answered afterwards. */
void control_server_free(ControlServer *server);

/* Sends `error` if there is one, or else `answer` (borrowed). Frees the call; safe if the caller has hung up.
 */
void control_answer(ControlCall *call, json_object *answer, const GError *error);

/* Asks the agent that listens in the first of `dirs` to have one, else in RUNTIME_DIR. Blocks. The error
 * is ENOTCONN if no agent runs, and otherwise carries the agent's own message. */
json_object *control_ask(const char *const *dirs, json_object *request, GError **error);

/* Goes by way of the directory's descriptor, because its path may not fit in sun_path. */
struct sockaddr_un control_address(int dir_fd);
/* Appends to `text` up to the end of the message, or fails with errno set: EMSGSIZE past the limit, and
 * EAGAIN if there is more to come. */
int control_receive(int fd, GString *text, size_t limit);
