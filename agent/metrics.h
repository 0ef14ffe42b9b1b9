/* The agent's metrics. Counters are kept as things happen; gauges are taken anew for each scrape. Each
 * `void *` is an Agent. */
#pragma once

#include "agent/agent.h"

void metrics_init(Agent *agent);
void metrics_count_request(const char *verb, const char *resource, int status, double seconds, void *agent);
void metrics_count_offer(const Volume *volume, double seconds, void *agent);
void metrics_count_wipe(const WipeOutcome *outcome, void *agent);
/* Of a pool's volume, from any thread. The receipt is NULL if it failed. */
void metrics_count_erasure(Registry *counters, const char *class, json_object *receipt);
void metrics_count_reload(Agent *agent, bool accepted);
void metrics_add_gauges(Registry *gauges, void *data);
/* The line that `systemctl status` shows. */
void metrics_summarize(GString *line, void *data);
