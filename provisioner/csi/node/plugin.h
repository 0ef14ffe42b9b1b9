/* One driver name: its two sockets, and its standing with the kubelet. Main loop only. */
#pragma once

#include "provisioner/csi/node/methods.h"
#include "provisioner/csi/node/node.h"

typedef enum {
    PLUGIN_WAITING,   /* not serving; `problem` says why */
    PLUGIN_ELSEWHERE, /* the same, because this node is not of the back end's kind */
    PLUGIN_OFFERED,   /* serving, and the kubelet has not answered */
    PLUGIN_REGISTERED,
} PluginState;

typedef struct Inquiry Inquiry;

typedef struct {
    const CsiNodeOptions *options;
    char *name;
    char *kubelet_dir;
    NodeSelf self;
    bool wanted;
    PluginState state;
    char *problem;
    unsigned failures;
    gint64 retry_at;
    Inquiry *inquiry; /* while it finds out who this node is */
    CsiService *service, *registration;
    GPtrArray *retired; /* services whose last calls still run */
} Plugin;

Plugin *plugin_new(const CsiNodeOptions *options, const char *kubelet_dir, const CsiDriver *driver);
/* Takes the next step towards being registered or, if it is not wanted, gone. Call it every few seconds. */
void plugin_advance(Plugin *plugin);
/* No thread works for it. */
bool plugin_is_idle(const Plugin *plugin);
void plugin_free(Plugin *plugin);

char *plugin_records_dir(const char *kubelet_dir, const char *name);
