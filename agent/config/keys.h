/* The tables of keys, and the readers that more than one of them uses. */
#pragma once

#include "agent/config/reader.h"

extern const KeyTable top_keys;      /* config.c */
extern const KeyTable class_keys;    /* class.c; fills a VolumeClass */
extern const KeyTable selector_keys; /* selectors.c; fills a DeviceSelector */

/* class.c. The class already holds what it inherits from the top level. */
void read_class(Reader *reader, const YamlItem *item, VolumeClass *class);
void read_orphan_policy(Reader *reader, const YamlNode *node, void *field); /* OrphanPolicy */
void read_absolute_dir(Reader *reader, const YamlNode *node, void *field);  /* char * */

/* selectors.c */
void read_device_selectors(Reader *reader, const YamlNode *node, void *field); /* adds to a GPtrArray * */

/* lun_lists.c. The settings already hold their classes. */
void read_lun_lists(Reader *reader, const YamlNode *node, void *settings);

/* csi_drivers.c. The settings already hold kubeletDir. */
void read_csi_drivers(Reader *reader, const YamlNode *node, void *settings);

/* cleaning.c */
void read_cleaner_command(Reader *reader, const YamlNode *node, void *target); /* VolumeClass */
void read_wipe_method(Reader *reader, const YamlNode *node, void *field);      /* WipeSpec */
void read_wipe_passes(Reader *reader, const YamlNode *node, void *field);      /* unsigned */
void read_wipe_verify(Reader *reader, const YamlNode *node, void *field);      /* WipeVerify */
void read_wipe_rate(Reader *reader, const YamlNode *node, void *field);        /* uint64_t */
/* Checks the keys of a class that was read without error against each other. */
void check_cleaning(Reader *reader, const YamlNode *map, VolumeClass *class);
