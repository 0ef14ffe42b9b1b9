#include "lib/base/table.h"

#include "lib/base/text.h"

#include <stdio.h>

struct Table {
    size_t columns;
    long *widths;
    GPtrArray *cells;
};

/* The columns that the text takes on a terminal. */
static long width_of(const char *text)
{
    long width = 0;

    for (; *text; text = g_utf8_next_char(text)) {
        gunichar c = g_utf8_get_char(text);

        if (!g_unichar_iszerowidth(c))
            width += g_unichar_iswide(c) ? 2 : 1;
    }
    return width;
}

Table *table_with_headings(const char *const *headings)
{
    Table *table = g_new0(Table, 1);

    table->columns = g_strv_length((char **)headings);
    table->widths = g_new0(long, table->columns);
    table->cells = g_ptr_array_new_with_free_func(g_free);
    table_add_cells(table, headings);
    return table;
}

void table_free(Table *table)
{
    if (!table)
        return;
    g_free(table->widths);
    g_ptr_array_unref(table->cells);
    g_free(table);
}

void table_add_cells(Table *table, const char *const *cells)
{
    for (size_t i = 0; i < table->columns; i++) {
        char *cell = text_printable(cells[i] && *cells[i] ? cells[i] : "-");

        table->widths[i] = MAX(table->widths[i], width_of(cell));
        g_ptr_array_add(table->cells, cell);
    }
}

void table_print(const Table *table)
{
    for (size_t i = 0; i < table->cells->len; i++) {
        const char *cell = table->cells->pdata[i];
        size_t column = i % table->columns;

        if (column + 1 == table->columns)
            (void)puts(cell);
        else
            (void)printf("%s%*s", cell, (int)(table->widths[column] - width_of(cell) + 2), "");
    }
}
