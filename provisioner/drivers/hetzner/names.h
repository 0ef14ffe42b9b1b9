/* Ids, names, labels and topology, spelled as Hetzner's own CSI driver does. Most errors are
 * INVALID_ARGUMENT. */
#pragma once

#include "provisioner/drivers/volume_ops.h"

#define HETZNER_LOCATION_KEY "csi.hetzner.cloud/location"
#define HETZNER_PROVIDED_BY_KEY "instance.hetzner.cloud/provided-by"
#define HETZNER_FORMAT_OPTIONS "fsFormatOptions"
#define HETZNER_VOLUMES_PER_SERVER 16
#define HETZNER_GB (UINT64_C(1) << 30)
#define HETZNER_MAX_ID ((UINT64_C(1) << 53) - 1)

/* The id in a volume handle or node id; 0 if the text can name nothing. Accepts NULL. */
uint64_t hetzner_parse_id(const char *text);
/* The id in a handle. 0 and NOT_FOUND if it has none. */
uint64_t hetzner_volume_id(const char *handle, GError **error);
char *hetzner_format_id(uint64_t id);
/* The volume's link under /dev/disk/by-id, and its name under /dev/mapper. */
char *hetzner_device_name(uint64_t id);

/* The CSI name if the API takes it, or else one made from it. */
char *hetzner_volume_name(const char *name);

/* Adds "k=v,k=v" to a map. A long value keeps its end. */
int hetzner_add_labels(json_object *labels, const char *text, GError **error);
/* The labels of a new volume, from the controller's `extra` ones and a StorageClass's parameters. */
json_object *hetzner_volume_labels(json_object *extra, json_object *parameters, GError **error);
/* A parameter, whatever the letter case of its key; NULL if there is none. */
const char *hetzner_parameter(json_object *parameters, const char *key);
/* Appends the words of fsFormatOptions, which may be NULL. Quotes group; nothing is expanded. */
int hetzner_split_options(const char *text, GPtrArray *words, GError **error);

/* Whether the text has the form of "fsn1" or "ash". Accepts NULL. */
bool hetzner_is_location(const char *text);
json_object *hetzner_topology(const char *location, bool provided_by);
/* The location in a topology; NULL if it has none, or stands for root servers. */
const char *hetzner_topology_location(json_object *topology);
