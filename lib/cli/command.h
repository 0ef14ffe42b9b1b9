/* What every command is made of: a command line that is read by a table, its --help, and its exit status. */
#pragma once

#include "lib/base/error.h"

#include <stdlib.h>

#define EXIT_USAGE 2 /* bad usage or config */

/* Checks the text and sets the field. The text lasts as long as argv does. */
typedef int FlagParser(const char *text, void *field, GError **error);

FlagParser flag_switch;   /* bool: on when it is named, unless a truth value follows "=" */
FlagParser flag_text;     /* const char *, borrowed */
FlagParser flag_nonempty; /* the same, but it refuses "" */
FlagParser flag_list;     /* char **, to be freed, which grows with each use of the flag */
FlagParser flag_timeout;  /* gint64, in microseconds, between a second and a day */

/* A table of these ends with one that has neither a name nor a variable. */
typedef struct {
    const char *name;     /* NULL for a variable that has no flag */
    const char *argument; /* what the help calls its value; NULL for a switch */
    FlagParser *parse;    /* NULL if the flag is accepted and ignored */
    void *field;
    const char *help;     /* NULL hides it */
    const char *variable; /* of the environment */
    const char *preset;
    char letter; /* its short form */
    bool required;
} Flag;

typedef struct {
    const char *command; /* the words between "diskwarden" and the flags */
    const char *summary;
    const Flag *flags;
    const char *operand; /* what the help calls the one word that is no flag; NULL if there is none */
    const char **ret_operand;
    const char *usage; /* what follows "diskwarden" in the help, if the above do not say it well */
    const char *notes; /* the end of the help; may be NULL */
    /* As the programs that we replace read flags: a name may follow a single dash and have "_" for "-", and
     * every value must be good. Otherwise a single dash begins letters, and only the last value of a flag
     * with an argument must be good. */
    bool go_style;
} CommandLine;

/* Sets the fields from the presets, the environment and argv, each winning over the one before. argv[0] is
 * skipped. For --help it fails with ECANCELED, and the message is the help. */
int flags_parse(const CommandLine *line, int argc, char **argv, GError **error);

/* Prints the help or the mistake that ended the reading of a command line, and returns the exit status. */
int command_usage(const GError *error);

/* Prints "diskwarden: <message>" and returns `status`. */
int command_fail(int status, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Flushes standard output. Returns 0, or EXIT_FAILURE after saying that `what` cannot be written. */
int command_flush(const char *what);
