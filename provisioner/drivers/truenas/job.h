/* The steps that make and remove a volume's parts, for LUNs and CSI volumes alike. Private to this directory
 * and those below it. */
#pragma once

#include "provisioner/drivers/truenas/view.h"

typedef struct {
    TruenasClient *client;
    const TruenasConfig *config;
    const TruenasRun *run;
    NasInventory inventory;
    View view;
    uint64_t size; /* that the zvol is to have */
    bool made_zvol, made_mapping;
} NasJob;

void nas_job_clear(NasJob *job);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NasJob, nas_job_clear)

int nas_job_check_space(const NasJob *job, GError **error);
/* Whether the missing parts of the export can be made. */
int nas_job_check_export(const NasJob *job, GError **error);

/* `properties` is a list of keys and values. CORE takes none, and gets the comment in their place. */
int nas_job_make_zvol(NasJob *job, json_object *properties, const char *comment, GError **error);
int nas_job_grow_zvol(NasJob *job, GError **error);
/* Makes whichever of extent, target and mapping is missing. */
int nas_job_export(NasJob *job, GError **error);

/* In delete.c. */
int view_check_no_logins(TruenasClient *client, const View *view, GError **error);
int view_count_snapshots(TruenasClient *client, const View *view, int64_t *ret_count, GError **error);
int view_remove_export(TruenasClient *client, const TruenasRun *run, const View *view, GError **error);
/* Refuses a zvol that is exported. */
int view_remove_dataset(TruenasClient *client, const TruenasRun *run, const View *view, GError **error);
