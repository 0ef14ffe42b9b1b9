/* `doctor` on a node, where it sees what the agent sees. No check changes anything. */
#pragma once

#include "lib/base/checks.h"
#include "provisioner/local/settings.h"

/* Each text may be NULL. */
typedef struct {
    const char *config;
    const char *state_dir;
    const char *kubeconfig;
    const char *node_name;
    bool standalone;
    gint64 timeout_usec; /* for the API server */
} NodeAuditOptions;

/* Whether an agent is set up here. */
bool doctor_is_on_node(void);
/* Returns -1 if the configuration is invalid, which ends the checks. */
int doctor_node(Checks *checks, const NodeAuditOptions *options);

/* The rest is for the files of the checks. */
typedef struct {
    Checks *checks;
    const NodeAuditOptions *options;
    Settings *settings;
    bool in_pod;
    char *node_name;
    json_object *listing;    /* the running agent's, or NULL */
    json_object *node;       /* or NULL */
    json_object *csi_node;   /* empty if there is none; NULL if it is not known */
    GPtrArray *desired_luns; /* the LUNs of this node */
} NodeAudit;

void audit_host(const NodeAudit *audit);
void audit_iscsi(const NodeAudit *audit);
void audit_csi(const NodeAudit *audit);
void audit_pools(const NodeAudit *audit);
