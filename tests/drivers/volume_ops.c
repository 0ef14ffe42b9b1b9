/* volume_ops BACKEND CONFIG create|find|discard|discard-unfinished NAME PARAMETERS: calls a driver, since
 * gRPC has only the first, and prints the result as JSON. CONFIG may be empty, and PARAMETERS is a JSON
 * object. */
#include "lib/base/text.h"
#include "lib/net/grpc_wire.h"
#include "provisioner/drivers/driver.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc != 6)
        return 2;
    const VolumeOps *ops = driver_find(argv[1])->volumes;
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) out = json_object_new_object(),
                           parameters = json_parse(argv[5], strlen(argv[5]), NULL);
    void *self = ops->open(&(DriverOptions){ .config = *argv[2] ? argv[2] : NULL }, &error);

    if (self) {
        g_autoptr(Call) call = call_new(0);
        g_autoptr(RemoteVolume) volume = NULL;
        g_autoptr(GPtrArray) found = NULL;

        if (text_equal(argv[3], "find"))
            found = ops->find(self, call, argv[4], parameters, false, &error);
        else if (text_equal(argv[3], "create"))
            volume = ops->create(self, call, &(CreateRequest){ argv[4], .parameters = parameters }, &error);
        else
            (void)ops->discard(self, call, argv[4], parameters, text_equal(argv[3], "discard"), &error);
        json_set_text(out, "handle", volume ? volume->handle : NULL);
        for (guint i = 0; found && i < found->len; i++)
            json_append_text(json_list(out, "found"), ((RemoteVolume *)found->pdata[i])->handle);
    }
    if (self)
        ops->close(self);
    json_set_text(out, "code", grpc_status_name(error ? (GrpcStatus)error->code : GRPC_OK));
    json_set_text(out, "message", error ? error->message : NULL);
    return puts(json_format(out)) < 0;
}
