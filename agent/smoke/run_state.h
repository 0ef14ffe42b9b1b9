/* What the steps of a smoke test share. */
#pragma once

#include "agent/doctor/evidence.h"
#include "agent/smoke/cause.h"
#include "agent/smoke/sweep.h"

#define POLL_MS 500
#define CLEANUP (60 * G_TIME_SPAN_SECOND)

typedef struct {
    KubeSync *sync;
    SmokeSpec spec;
    SmokeFacts facts;
    json_object *agents;
    json_object *model; /* the PV that the spec borrows from */
    json_object *report;
    Sweep *sweep;
    Trouble trouble;
    GError *unanswered; /* the failure of the last look */
    bool quiet;
    bool may_exist; /* the claim */
    guint pulse_timer;
    unsigned pulses;
} Run;

#define say(run, ...) ((run)->quiet ? (void)0 : print_line(__VA_ARGS__))

/* Takes over a new value, unless there is none. */
static inline void renew(json_object **field, json_object *value)
{
    if (!value)
        return;
    json_object_put(*field);
    *field = value;
}

/* Removes what the run has made, and says in the report what is left. */
void smoke_clean_up(Run *run);
