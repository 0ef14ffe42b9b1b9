/* Notes about a volume, kept as the names of 1 MiB disks beside it. With the five privileges, that is the one
 * place where two replicas can both write and read, and that outlasts them.
 *
 * Whoever is about to attach or delete a volume first writes a note and then looks for others' notes, so of
 * two at least one sees the other and gives way. No note expires: after a crash, Kubernetes repeats or undoes
 * the call, and that removes it. */
#pragma once

#include "provisioner/drivers/proxmox/storage.h"

/* False on an unknown type of storage, and on one that cannot be listed. */
bool proxmox_takes_notes(const ProxmoxVolume *volume);

/* 1 if the note is written, and 0 if the storage can take none. ABORTED if another call came first. */
int proxmox_announce(ProxmoxVolume *volume, ProxmoxNote note, GError **error);
/* For a call that has failed. The note stays while the server may still do what it announced. */
void proxmox_retract(ProxmoxVolume *volume, ProxmoxNote note);

int proxmox_note_write(ProxmoxVolume *volume, ProxmoxNote note, GError **error);
int proxmox_note_remove(ProxmoxVolume *volume, ProxmoxNote note, GError **error);
/* Removes the notes of a kind whose number is from `least` to `most`. */
int proxmox_notes_remove(ProxmoxVolume *volume, ProxmoxNoteKind kind, uint64_t least, uint64_t most,
                         GError **error);

/* Kubernetes may ask for a detachment when the Node, which alone told its VM, is gone. So a note names that
 * VM for as long as the attachment lasts. This removes all such notes but that of the node, and writes that
 * one if it is `needed` and the storage has room. */
int proxmox_node_note_write(ProxmoxVolume *volume, const char *node_id, unsigned vmid, bool needed,
                            GError **error);
/* The VM that such a note names for the node, or 0. */
unsigned proxmox_noted_vmid(const ProxmoxVolume *volume, const char *node_id);

/* The volume's size, or the larger one that it will get at its next attachment. */
uint64_t proxmox_promised_size(const ProxmoxHandle *handle, json_object *content, uint64_t size);
