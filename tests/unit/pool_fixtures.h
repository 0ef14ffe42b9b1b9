/* Reports in the form of `lvm fullreport`, written with ' for ". */
#pragma once

#include "provisioner/drivers/pool/report.h"

#define MIB (UINT64_C(1) << 20)
#define GROUP_UUID "aaaaaabbbbccccddddeeeeffffgggggg"
#define VG_ROW(size, free)                                                                                   \
    "'vg': [{'vg_name': 'my-vg', 'vg_uuid': 'aaaaaa-bbbb-cccc-dddd-eeee-ffff-gggggg', "                      \
    "'vg_tags': 'diskwarden.pool=fast', 'vg_extent_size': '4194304', 'vg_size': '" size "', "                \
    "'vg_free': '" free "', 'vg_mda_free': '500000', 'vg_exported': '0', 'vg_shared': '0'}]"
#define PV_ROW(name, uuid, missing, major, minor)                                                            \
    "{'pv_name': '" name "', 'pv_uuid': '" uuid "', 'pv_missing': '" missing "', 'pv_major': '" major "', "  \
    "'pv_minor': '" minor "'}"
#define ONE_DISK "'pv': [" PV_ROW("/dev/sdb", "b", "0", "8", "16") "]"

static inline GPtrArray *parse_report(const char *quoted, GError **error)
{
    g_autofree char *text = g_strdelimit(g_strdup(quoted), "'", '"');

    return report_parse(text, strlen(text), error);
}

/* An array with one group of 1 GiB, made for the pool "fast". */
static inline GPtrArray *one_empty_group(void)
{
    return parse_report("{'report': [{" VG_ROW("1073741824", "1073741824") ", " ONE_DISK ", 'lv': []}]}",
                        NULL);
}
