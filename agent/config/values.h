/* Readers for single values. Quotes never change what a value means, and text keeps its spelling. */
#pragma once

#include "agent/config/reader.h"

/* A scalar without the space around it, or NULL after reporting a list or mapping. */
char *value_word(Reader *reader, const YamlNode *node);

/* The index of the value among `names`, which end with NULL, in any letter case; or -1. */
int value_choice(Reader *reader, const YamlNode *node, const char *const *names);

bool value_integer(Reader *reader, const YamlNode *node, int64_t least, int64_t most, int64_t *ret_value);

/* A quantity, which may end with `suffix`. Zero passes, but not a number so small that its unit must have
 * been forgotten. */
bool value_bytes(Reader *reader, const YamlNode *node, const char *suffix, uint64_t *ret_bytes);

/* The scalars of a list, or a lone scalar as a list of one, each of which is first shown to `check`
 * (which may be NULL). NULL if any of them is wrong. */
char **value_texts(Reader *reader, const YamlNode *node, void (*check)(Reader *reader, const YamlNode *node));

void read_flag(Reader *reader, const YamlNode *node, void *field); /* bool */
void read_text(Reader *reader, const YamlNode *node, void *field); /* char * */
