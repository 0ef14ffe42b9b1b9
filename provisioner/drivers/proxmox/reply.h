/* What Proxmox answers. No I/O. */
#pragma once

#include "provisioner/drivers/api_client.h"

/* Perl sends numbers and flags as numbers or as strings. 0 for anything else. */
uint64_t proxmox_number(json_object *object, const char *key);
/* Whether a list such as "images,rootdir" has the word. */
bool proxmox_list_has(const char *list, const char *word);

/* 0 for a success with a `data` member; otherwise an error in the server's words. */
int proxmox_reply_check(const ApiReply *reply, GError **error);
/* Whether the reply shows that the server has finished with the request. */
bool proxmox_reply_is_final(const ApiReply *reply);

/* The member on which a task runs, or NULL if the text is no task id. */
char *proxmox_task_member(const char *upid);
/* 1 while it runs, 0 after a success. */
int proxmox_task_check(json_object *status, GError **error);

/* Whether another change got in the way, so that the same may succeed at once. */
bool proxmox_lost_race(const GError *error);
/* Whether qemu-img could not read an image. One such file fails the list of all disks with its owner. */
bool proxmox_image_is_damaged(const GError *error);
/* That file as a handle has it, such as "9999/vm-9999-a.qcow2", or NULL. */
char *proxmox_damaged_disk(const GError *error);
/* The slot whose hot-plug or unplug has failed for certain, or 0. */
unsigned proxmox_refused_slot(const GError *error);
