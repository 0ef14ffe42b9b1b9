/* Prints disks_survey() for a config, with no agent and no cluster: enrol CONFIG */
#include "agent/config/config.h"
#include "provisioner/local/sources/selectors/survey.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) known = g_ptr_array_new();
    g_autoptr(Settings) settings = config_load(argv[1], &error);
    g_autoptr(json_object) rows = settings ? disks_survey(settings, known, &error) : NULL;

    if (!rows) {
        (void)fprintf(stderr, "%s\n", error->message);
        return 1;
    }
    puts(json_format_pretty(rows));
    return 0;
}
