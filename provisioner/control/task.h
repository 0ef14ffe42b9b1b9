/* One turn of a loop, on its worker thread.
 *
 * The first failure stays in `error`. After it a read gives NULL, and a write does nothing and fails, so a
 * turn may make several reads and then look once. It must look before it decides: NULL is also "not there".
 * Whatever these functions return belongs to the task. */
#pragma once

#include "provisioner/control/loop.h"

struct Task {
    ControlLoop *loop;
    const char *driver; /* its name */
    CsiController *csi;
    char *key;
    KubeSync sync; /* its call ends with the role's term */
    GError *error;
    gint64 again_usec; /* until the key's next turn, in place of any back-off; 0 for none */

    /* Private. */
    char *group;
    GPtrArray *reads;
    json_object *subject;
    const char *failure_reason;
    char *failure_text;
    Call *operation;
    const char *method;
    gint64 began;
};

/* These three are for loop.c, on the main loop. The last tells the log and the user of the task's error. */
Task *task_new(ControlLoop *loop, const char *key);
void task_free(Task *task);
void task_report(Task *task);

/* Reads an object from the API server. Gives NULL if there is none, or `name` is NULL or empty. */
json_object *task_get(Task *task, ObjectKind kind, const char *namespace, const char *name);
/* The same for the object that the task's key names. Events are about that. */
json_object *task_get_subject(Task *task, ObjectKind kind);
/* False in an agent for an object that lacks its label. */
bool task_owns(const Task *task, json_object *object);
/* Makes an object that was read the subject. */
void task_set_subject(Task *task, json_object *object);
/* An array of the objects in a namespace with those labels. */
json_object *task_list(Task *task, ObjectKind kind, const char *namespace, const char *labels);
/* Writes what has been changed in an object that was read, first in its status. It fails with 409 if someone
 * else has written meanwhile. What was borrowed from the object stays valid. */
int task_save(Task *task, json_object *object);
/* One that exists already is no failure. An agent's PV gets its label. */
int task_create(Task *task, ObjectKind kind, json_object *object);
int task_delete(Task *task, json_object *object);

/* An array of the cached objects with that index (watches.h), or with NULL of all. It fails while the cache
 * does not follow the server. */
json_object *task_find(Task *task, ObjectKind kind, const char *index);
/* The topology segments of all nodes, from the caches. */
json_object *task_segments(Task *task);

/* Each operation of provisioner/csi/volumes.h stands between these two, and gets the task's `error`. Its
 * result lasts until the next begins. `method` is static. */
Call *task_begin(Task *task, const char *method);
int task_end(Task *task);
/* The driver's `find` as such an operation. The array is the caller's, and NULL after a failure. */
GPtrArray *task_find_volumes(Task *task, const char *name, json_object *parameters, bool anywhere);

/* Takes the error away, so that it can be written into a status. Then task_restore_error() puts it back. */
GError *task_take_error(Task *task);
void task_restore_error(Task *task, GError *error);

/* A Normal Event about the subject, if there is one. */
void task_event(Task *task, const char *reason, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* From now on an error is a Warning about the subject, with that static reason and that text before it. */
void task_warn_as(Task *task, const char *reason, const char *format, ...) G_GNUC_PRINTF(3, 4);
