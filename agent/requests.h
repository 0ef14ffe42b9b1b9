/* Answers the commands that come through the control socket. */
#pragma once

#include "agent/agent.h"
#include "agent/control_socket.h"

void requests_handle(ControlCall *call, json_object *request, void *agent);
/* The document of `list --json`, without the host's disks. */
json_object *requests_listing(const Provisioner *provisioner, const char *node_name);
