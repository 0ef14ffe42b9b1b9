/* Aligned columns for the command line. */
#pragma once

#include <glib.h>

typedef struct Table Table;

#define table_new(...) table_with_headings((const char *const[]){ __VA_ARGS__, NULL })
Table *table_with_headings(const char *const *headings);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* One cell for each heading. NULL prints as "-", and control characters are escaped. */
#define table_add(table, ...) table_add_cells((table), (const char *const[]){ __VA_ARGS__ })
void table_add_cells(Table *table, const char *const *cells);
void table_print(const Table *table);
