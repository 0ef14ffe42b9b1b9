/* The documents of `truenas --json`, as text for people. */
#pragma once

#include "lib/base/json.h"

/* A line for each text of the array, after the label. */
void truenas_print_each(const char *label, json_object *texts);
/* YAML, to be pasted into the config of a node that has no API key. */
void truenas_print_volume(json_object *volume);
void truenas_print_list(json_object *result);
