/* The parameters of a class that are the sidecars' to read, and not the driver's: the filesystem and the
 * references to Secrets. No Secret is read, since a driver has its credentials from its config; the kubelet
 * reads those that the PV names. Errors are INVALID_ARGUMENT. No I/O. */
#pragma once

#include "provisioner/control/objects.h"

/* A new map of the class's other parameters. With a claim, it also names that and its PV. */
json_object *parameters_for_driver(json_object *class, json_object *claim);

/* Refuses the keys of a VolumeSnapshotClass that are neither the driver's nor known. */
int parameters_check_snapshot_class(json_object *class, GError **error);

/* Writes the filesystem and the references into a PV that has its name and its volume mode. */
int parameters_apply(json_object *class, json_object *claim, json_object *pv, GError **error);
