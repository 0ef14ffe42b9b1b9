/* `doctor --exercise`: a scratch volume's life on the user's own server, through the controller's operations.
 * It attaches nothing and makes no object in the cluster. Its record is the report's member "exercise". */
#pragma once

#include "agent/doctor/server.h"

typedef struct {
    Checks *checks;
    const Driver *driver;
    DriverOptions options;
    gint64 timeout_usec; /* for the steps, and again for the clean-up */
    const ServerFacts *facts;
    json_object *parameters; /* a StorageClass's; may be NULL */
} ExercisePlan;

void exercise_run(const ExercisePlan *plan);

bool exercise_is_scratch_name(const char *name);
/* Removes what an earlier run with that name has left. It needs neither `facts` nor `parameters`. */
void exercise_clean_up(const ExercisePlan *plan, const char *name);

/* The versions, and each step's requests. */
void exercise_print(json_object *report);
