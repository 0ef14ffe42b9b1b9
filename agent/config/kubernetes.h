/* Values that end up in Kubernetes objects. What the API server would refuse on every PV or Job is refused
 * here, once, with its line. */
#pragma once

#include "agent/config/reader.h"

/* Each reports the scalar unless it is of that form. */
void check_label_key(Reader *reader, const YamlNode *node);
void check_label_value(Reader *reader, const YamlNode *node);
void check_object_name(Reader *reader, const YamlNode *node);

void read_label_key(Reader *reader, const YamlNode *node, void *field);   /* char * */
void read_access_mode(Reader *reader, const YamlNode *node, void *field); /* char * */
void read_labels(Reader *reader, const YamlNode *node, void *field);      /* adds to a json_object * */

/* Reads a list into a new array, or leaves the field NULL if it is empty or wrong. */
void read_array(Reader *reader, const YamlNode *node, ValueReader read_item, json_object **field);
/* affinity.c and tolerations.c. The field is a json_object *. */
void read_selector_terms(Reader *reader, const YamlNode *node, void *field);
void read_tolerations(Reader *reader, const YamlNode *node, void *field);
