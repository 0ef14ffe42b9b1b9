/* One TrueNAS, asked one thing at a time beside the main loop. A failure that would hit every call, such as
 * a wrong key, pauses all of them: the server limits logins by address. */
#pragma once

#include "provisioner/drivers/truenas/truenas.h"

typedef struct {
    char *path;            /* of its config */
    TruenasConfig *config; /* NULL until it has been read */
    TruenasClient *client;
    TruenasStatus status;
    bool has_status;
    GError *problem; /* with the server as a whole, or with its config */

    bool busy;
    unsigned failures;
    gint64 load_at, status_at, retry_at;
    gint64 changed_at; /* when the config was last found changed */
    void (*progress)(void *data);
    void *data;
} Nas;

/* `progress` is called on the main loop after each piece of work. */
Nas *nas_new(const char *path, void (*progress)(void *data), void *data);
/* It must not be busy. */
void nas_free(Nas *nas);

/* Has the config read and the server asked at the next chance. */
void nas_refresh(Nas *nas);
/* Whether nas_ensure() may be called. If the config is due to be read, it starts that instead. */
bool nas_ready(Nas *nas);
/* `done` takes over the volume, or else the error; both are NULL if the failure is the server's `problem`. */
typedef void (*NasEnsured)(TruenasVolume *volume, GError *error, void *data);
void nas_ensure(Nas *nas, const char *name, uint64_t size, NasEnsured done, void *data);
/* Asks for the pool's space, if that is ready and due. */
void nas_poll(Nas *nas, uint64_t period_usec);
