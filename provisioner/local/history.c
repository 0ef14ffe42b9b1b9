/* The receipts that the agent writes: for a wipe, and for a disk that is forgotten without one. */
#include "provisioner/local/pass.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/receipts.h"

typedef struct {
    Provisioner *provisioner;
    char *dir;
    json_object *receipt;
    GError *error;
} ReceiptWrite;

static void write_receipt(void *data)
{
    ReceiptWrite *write = data;

    (void)receipts_append(write->dir, write->receipt, &write->error);
}

static void on_receipt_written(void *data)
{
    g_autofree ReceiptWrite *write = data;

    if (write->error)
        log_warning("cannot keep a receipt: %s", write->error->message);
    g_clear_error(&write->error);
    json_object_put(write->receipt);
    g_free(write->dir);
    write->provisioner->receipt_writes--;
    orders_answer(write->provisioner);
}

void history_file(Provisioner *provisioner, const Record *record, json_object *receipt)
{
    static const WorkType type = { .run = write_receipt, .done = on_receipt_written };
    ReceiptWrite *write = g_new(ReceiptWrite, 1);

    *write = (ReceiptWrite){ provisioner, g_strdup(record->dir), json_copy(receipt) };
    provisioner->receipt_writes++;
    work_start(&type, write);
}

json_object *history_begin(const Volume *volume, const Record *record, const char *trigger)
{
    json_object *receipt = json_object_new_object();
    g_autofree char *claim = record_tenant(record);

    json_set_number(receipt, "version", RECEIPT_VERSION);
    json_set_text(receipt, "node", volume->owner->options.node_name);
    json_set_text(receipt, "entry", volume->entry);
    json_set_text(receipt, "class", volume_class_name(volume));
    json_set(receipt, "identity", identity_to_json(record->identity));
    json_set_text(receipt, "trigger", trigger);
    json_set_text(receipt, "pv", record->pv_name);
    json_set_text(receipt, "claim", claim);
    return receipt;
}

void history_note_forgotten(const Volume *volume, const Record *record)
{
    g_autoptr(json_object) receipt = history_begin(volume, record, "forget");
    g_autofree char *now = text_time(g_get_real_time());

    json_set_text(receipt, "method", "none");
    json_set_flag(receipt, "wiped", false);
    json_set_text(receipt, "note",
                  "forgotten, and never wiped by the agent: the data may still be on the disk");
    json_set_text(receipt, "finished", now);
    log_write(LOG_LEVEL_WARNING, receipt, "%s: forgotten, and never wiped by the agent", volume->path);
    history_file(volume->owner, record, receipt);
}
