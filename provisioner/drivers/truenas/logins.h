/* WebSocket logins of the clients that share a server. TrueNAS allows an address 20 a minute, so they go one
 * at a time, and all pause after a refusal, twice as long each time. For any thread. */
#pragma once

#include "provisioner/drivers/truenas/reply.h"

typedef struct LoginGate LoginGate;

LoginGate *login_gate_new(void);
LoginGate *login_gate_ref(LoginGate *gate);
void login_gate_unref(LoginGate *gate);

/* During a pause it fails at once, with the refusal that began it. */
int login_gate_check(LoginGate *gate, GError **error);
/* Runs `log_in` in its turn, unless there is a pause by then. */
int login_gate_pass(LoginGate *gate, int (*log_in)(TruenasClient *client, GError **error),
                    TruenasClient *client, GError **error);
