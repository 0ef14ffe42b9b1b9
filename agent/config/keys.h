/* What the files of this folder share: the tables of keys, and the functions that read a part. Each is given
 * the Settings that have been read so far as the context of its reader. */
#pragma once

#include "lib/config/fields.h"
#include "provisioner/local/settings.h"

/* config.c */
extern const KeyTable top_keys;

/* class.c. The class already holds what it inherits from the top level. */
extern const KeyTable class_keys, selector_keys;
void read_class(Field field, VolumeClass *class);
void read_absolute_dir(Field field, void *out);   /* char * */
void read_orphan_policy(Field field, void *out);  /* OrphanPolicy */
void read_selector(Field field, void *selectors); /* adds to a GPtrArray * */
void read_wipe_method(Field field, void *out);    /* WipeSpec */
void read_wipe_verify(Field field, void *out);    /* WipeVerify */
void read_wipe_rate(Field field, void *out);      /* uint64_t */

/* lun_lists.c. The settings already hold their classes. */
void read_lun_list(Field field, void *settings);

/* pools.c. Each pool inherits `wipe`. */
void read_pools(Field field, Settings *settings, const WipeSpec *wipe);

/* kubernetes.c. Each check reports a scalar unless it is of that form. */
void check_label_key(Field field);
void check_object_name(Field field);
void read_labels(Field field, void *out);        /* adds to a json_object * */
void read_selector_term(Field field, void *out); /* adds to a json_object *, an array or NULL */
void read_toleration(Field field, void *out);    /* the same */
