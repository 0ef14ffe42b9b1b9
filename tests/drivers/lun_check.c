/* lun_check PORTAL TARGET LUN TIMEOUT_MS: prints what libiscsi finds, as JSON. A TARGET of "-" discovers.
 * CHAP_USER, CHAP_SECRET, MUTUAL_USER and MUTUAL_SECRET come from the environment. */
#include "lib/base/json.h"
#include "lib/iscsi/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void ask(const char *portal, const IscsiCredentials *credentials, int number, json_object *out,
                GError **error)
{
    LunFacts facts;

    if (strcmp(credentials->target, "-") == 0) {
        g_auto(GStrv) targets = portal_discover(portal, credentials, error);

        for (char **target = targets; target && *target; target++)
            json_append_text(json_list(out, "targets"), *target);
    } else if (lun_check(portal, credentials, number, &facts, error) == 0) {
        json_set_number(out, "lun", facts.number);
        json_set_text(out, "naa", facts.naa);
        json_set_number(out, "size", facts.size);
        json_set_number(out, "blockSize", facts.block_size);
        json_set_flag(out, "unmap", facts.unmap);
        json_set_text(out, "address", facts.address);
    }
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    g_autoptr(json_object) out = json_object_new_object();
    g_autoptr(GError) error = NULL;
    g_autofree char *portal = portal_parse(argv[1], &error);
    const ChapAccount ours = { getenv("CHAP_USER"), NULL, "CHAP_SECRET" };
    const ChapAccount theirs = { getenv("MUTUAL_USER"), NULL, "MUTUAL_SECRET" };
    g_auto(Chap) chap = { 0 };
    const IscsiCredentials credentials = { "iqn.2026-01.test.rig:driver", argv[2], &chap,
                                           strtol(argv[4], NULL, 10) };

    if (portal && chap_load(&ours, &theirs, &chap, &error) == 0)
        ask(portal, &credentials, strtol(argv[3], NULL, 10), out, &error);
    if (error) {
        json_set_text(out, "reason",
                      lun_error_name(error->domain == LUN_ERROR ? error->code : LUN_ERROR_FAILED));
        json_set_text(out, "message", error->message);
    }
    return puts(json_format(out)) < 0;
}
