/* Aligned columns for the command line. */
#pragma once

#include <glib.h>

typedef struct Table Table;

/* The headings end with NULL. */
Table *table_new(const char *const *headings);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* One cell for each heading. NULL prints as "-", and control characters are escaped. */
void table_add(Table *table, const char *const *cells);
void table_print(const Table *table);
