/* One line per message on stderr, as text or JSON. Safe from any thread. */
#pragma once

#include "lib/base/json.h"

typedef enum {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG,
} LogLevel;

/* Accepts error, warning (or warn), info and debug, in any letter case. */
int log_level_parse(const char *name, LogLevel *ret_level, GError **error);
void log_configure(LogLevel level, bool as_json);

/* The members of `fields` (borrowed, may be NULL) follow the message. In JSON they cannot replace
 * time, level or message. */
void log_write(LogLevel level, json_object *fields, const char *format, ...) G_GNUC_PRINTF(3, 4);

#define log_error(...) log_write(LOG_LEVEL_ERROR, NULL, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, NULL, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, NULL, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, NULL, __VA_ARGS__)
