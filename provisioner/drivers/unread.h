/* What becomes of a setting that nothing has read. None is dropped in silence: the keys of a config at any
 * depth, the parameters of a class and the variables of a replaced driver all end here. */
#pragma once

#include "lib/config/fields.h"

typedef enum {
    UNREAD_IGNORED,  /* a warning */
    UNREAD_NEEDLESS, /* we do what it is for in another way: a remark, which stands for all below it */
    UNREAD_REFUSED,  /* to go on without it could destroy or expose data: an error */
} UnreadFate;

/* A table of these ends with a row of zeroes. The first row that matches counts. */
typedef struct {
    const char *pattern; /* a glob over the dotted path in lower case, as in "iscsi.targetgroups[0].*" */
    UnreadFate fate;
    const char *why; /* the rest of a sentence about the key; NULL for one that the old driver lacks too */
} UnreadRule;

/* Reports each key in or below `top` that was not asked for, leaving out the node `except`, which may be
 * NULL. One that no rule matches is refused if it speaks of encryption, and else gets a warning. A key that a
 * rule knows, and that is empty, asks for nothing. */
void unread_report(Field top, const UnreadRule *rules, const YamlNode *except);

/* The fate of a name that has no rule. */
UnreadFate unread_fate(const char *name);

/* Warns of each that is set. The names end with NULL. */
void unread_variables(const char *const *names, const char *advice);
