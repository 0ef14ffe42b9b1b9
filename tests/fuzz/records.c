/* What the agent reads on its node: its stored formats, its control socket, and what the kernel and drives
 * say of disks. */
#include "provisioner/csi/node/records.h"
#include "agent/control_socket.h"
#include "cleaner/checkpoint.h"
#include "cleaner/nvme.h"
#include "lib/block/content.h"
#include "lib/block/health.h"
#include "lib/block/identify.h"
#include "lib/block/scsi.h"
#include "lib/iscsi/names.h"
#include "provisioner/local/receipts.h"
#include "provisioner/local/state_dirs.h"
#include "provisioner/local/store.h"
#include "tests/fuzz/fuzz.h"

#include <sys/socket.h>

#define DISK_DIR "sys/devices/pci0000:00/host2/2:0:0:1/block/sdx"

static json_object *rewrite(json_object *object)
{
    const char *text = json_format(object);
    json_object *again = json_parse(text, strlen(text), NULL);

    require(again);
    return again;
}

static void require_storable(const Identity *identity)
{
    g_autoptr(json_object) stored = identity_to_json(identity);
    g_autoptr(json_object) read = rewrite(stored);
    g_autoptr(Identity) again = identity_from_json(read, NULL);

    require(identity_equal(identity, again) && identity_overlaps(identity, again));
    require(again->start == identity->start && again->length == identity->length);
    require(again->weak == identity->weak && text_equal(again->disk, identity->disk));
    require(text_equal(again->filesystem, identity->filesystem) && text_equal(again->root, identity->root));
}

/* Two identities, as members a and b. */
static bool fuzz_identities(const char *text, size_t length)
{
    g_autoptr(json_object) both = json_parse(text, length, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(Identity) a = identity_from_json(json_at(both, "a"), &error);
    g_autoptr(Identity) b = identity_from_json(json_at(both, "b"), NULL);

    if (!succeeded(a, &error))
        return false;
    require_storable(a);
    require(identity_overlaps(a, b) == identity_overlaps(b, a));
    return true;
}

/* No record belongs under this name, so whatever the file holds, it must hold its disk. */
static bool fuzz_misfiled(const char *text, size_t length)
{
    Store *store = store_new(true, NULL, NULL);

    fuzz_write("state/" RECORDS_DIR "/key.json", text, length);
    g_autoptr(StateFiles) files = state_files_load("state", true, NULL);

    require(files);
    store_attach(store, "state", files);
    g_autoptr(GPtrArray) records = store_list(store);

    require(records->len == 1);
    const Record *record = records->pdata[0];

    require(record->state == RECORD_DAMAGED && record->problem);
    require(record_is_dirty(record) && !record_wants_wipe(record));
    store_free(store);
    return true;
}

static bool fuzz_record(const char *text, size_t length)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) object = json_parse(text, length, &error);
    g_autoptr(Record) record = object ? record_from_json(object, &error) : NULL;

    if (!succeeded(record, &error))
        return false;
    g_autoptr(json_object) stored = record_to_json(record);
    g_autoptr(json_object) read = rewrite(stored);
    g_autoptr(Record) again = record_from_json(read, NULL);

    require(again && record->state != RECORD_DAMAGED);
    g_autoptr(json_object) stored_again = record_to_json(again);

    require_text(json_format(read), json_format(stored_again));
    require(record_is_dirty(again) == record_is_dirty(record));
    require(json_object_is_type(json_at(object, "retain"), json_type_boolean));
    /* Only a PV's path names a record, and that is text. */
    if (record->identity || g_utf8_validate(record->path, -1, NULL))
        require_text(again->key, record->key);
    return true;
}

/* Damage costs no receipt that is appended after it. */
static bool fuzz_receipts(const char *text, size_t length)
{
    static const char last[] = "\n{\"version\":1,\"entry\":\"last\"}\n";
    g_autoptr(GString) file = g_string_append(g_string_new_len(text, (gssize)length), last);

    fuzz_write("state/receipts/current.jsonl", file->str, file->len);
    g_autoptr(json_object) receipts = receipts_read((const char *[]){ "state", NULL }, NULL);
    size_t count = json_length(receipts);

    require(count > 0);
    require_text(json_text(json_object_array_get_idx(receipts, count - 1), "entry"), "last");
    for (size_t i = 0; i < count; i++)
        require(json_number(json_object_array_get_idx(receipts, i), "version") > 0);
    return count > 1;
}

static bool fuzz_checkpoint(const char *text, size_t length)
{
    static const EraseRequest fresh = { .method = WIPE_SHRED, .passes = 2, .size = 1 << 30, .sector = 4096 };
    g_autoptr(json_object) checkpoint = json_parse(text, length, NULL);
    EraseRequest request = fresh, again = fresh;
    int64_t started = 0;

    if (!checkpoint_apply(checkpoint, "wwid:a", &request, &started)) {
        require(request.start.offset == 0 && request.start.pass == 0 && started == 0);
        return false;
    }
    require(request.start.offset <= request.size && request.start.offset % request.sector == 0 &&
            started >= 0);
    require(request.start.pass == json_number(checkpoint, "pass"));
    require(!checkpoint_apply(checkpoint, "wwid:b", &again, &started));
    g_autoptr(json_object) stored = checkpoint_to_json(&request, "wwid:a", request.start, started);

    require(checkpoint_apply(stored, "wwid:a", &again, &started));
    require(again.start.offset == request.start.offset && again.start.pass == request.start.pass);
    require(again.start.unsupported == request.start.unsupported);
    require(again.start.left_data == request.start.left_data &&
            !memcmp(again.seed, request.seed, SEED_BYTES));
    return true;
}

static bool fuzz_ledger(const char *text, size_t length)
{
    static char *path;
    NodeRecords *store;

    if (!path) {
        store = node_records_new("csi");
        path = node_records_path(store, "vol-1", ".json");
        node_records_free(store);
    }
    fuzz_write(path, text, length);
    store = node_records_new("csi");
    g_autoptr(json_object) record = node_records_load(store, "vol-1");
    g_autoptr(json_object) volumes = node_records_describe(store);

    require(json_length(volumes) <= (record ? 1 : 0));
    if (record) {
        require_text(json_text(record, "handle"), "vol-1");
        json_object_object_foreach (json_at(record, "paths"), mounted, use) {
            require(node_records_is_anothers(store, "vol-2", mounted) == (use != NULL));
            require(!node_records_is_anothers(store, "vol-1", mounted));
        }
    }
    node_records_free(store);
    return record;
}

/* Two fingerprints, a line each. */
static bool fuzz_fingerprints(const char *text, size_t length G_GNUC_UNUSED)
{
    g_auto(GStrv) lines = fuzz_lines(text, 2);

    if (content_compare(lines[0], lines[1]) == MATCH_CHANGED)
        return false;
    require(content_compare(lines[0], lines[0]) == MATCH_SAME &&
            content_compare(lines[1], lines[1]) == MATCH_SAME);
    return true;
}

/* A line for each attribute. Whatever a disk calls itself, its identity can be stored and read back. */
static bool fuzz_sysfs(const char *text, size_t length G_GNUC_UNUSED)
{
    static const char *const names[] = { "size",    "device/wwid", "device/serial", "device/model",
                                         "dm/name", "dm/uuid",     "md/uuid",       "device/ioerr_cnt" };
    static char *written[G_N_ELEMENTS(names)];
    g_auto(GStrv) values = fuzz_lines(text, G_N_ELEMENTS(names));
    g_autoptr(GError) error = NULL;
    Health health;

    if (!written[0])
        fuzz_write(DISK_DIR "/dev", "0:1", strlen("0:1"));
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = g_build_filename(DISK_DIR, names[i], NULL);

        if (text_set(&written[i], values[i]))
            fuzz_write(path, values[i], strlen(values[i]));
    }
    sysfs_set_root("sys");
    g_autoptr(BlockDevice) device = block_device_at(DISK_DIR, &error);
    g_autoptr(Identity) identity = device ? identity_of_device(device, &error) : NULL;

    if (!succeeded(identity, &error))
        return false;
    require_storable(identity);
    health_read(device, &health);
    return true;
}

/* The same bytes as a SCSI page, and as each of NVMe's answers. */
static bool fuzz_page(const char *text, size_t length)
{
    g_autofree uint8_t *page = fuzz_exact(text, length);
    g_autoptr(GBytes) names = scsi_unit_names(page, length);
    g_autoptr(GError) error = NULL;
    uint8_t answer[NVME_IDENTIFY_BYTES] = { 0 };
    char naa[NAA_SIZE], parsed[NAA_SIZE];
    Health health = { 0 };

    require(g_bytes_get_size(names) <= length);
    memcpy(answer, page, MIN(length, sizeof(answer)));
    (void)succeeded(nvme_judge_controller(answer, &error) >= 0, &error);
    if (succeeded(nvme_judge_namespaces(answer, 1, &error) == 0, &error))
        require(answer[0] == 1);
    /* Bits 9 to 11 choose the erase, and no answer may change that. */
    require((nvme_format_dword(answer) >> 9 & 7) == 1);
    health_add_nvme_log(&health, answer);
    if (!naa_of_page(page, length, naa))
        return false;
    require(naa_parse(naa, parsed));
    require_text(naa, parsed);
    return true;
}

static void echo(ControlCall *call, json_object *request, void *data G_GNUC_UNUSED)
{
    control_answer(call, request, NULL);
}

/* Whatever is sent, one answer comes back: an error, or here the request. */
static bool fuzz_control(const char *text, size_t length)
{
    static const struct sockaddr_un address = { AF_UNIX, CONTROL_SOCKET_NAME };
    static ControlServer *server;
    g_autoptr(GString) answer = g_string_new(NULL);
    dw_autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    server = server ?: control_server_new(".", echo, NULL, NULL);
    require(server && connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0);
    require(send(fd, text, length, 0) == (ssize_t)length && shutdown(fd, SHUT_WR) == 0);
    while (control_receive(fd, answer, CONTROL_MAX_ANSWER_BYTES) < 0)
        require(g_main_context_iteration(NULL, FALSE));
    g_autoptr(json_object) request = json_parse(text, length, NULL);
    bool valid = json_object_is_type(request, json_type_object);
    g_autofree char *start = valid ? g_strconcat("{\"answer\":", json_format(request), NULL) : NULL;

    require(g_str_has_prefix(answer->str, start ?: "{\"error\":"));
    return valid;
}

const char fuzz_target[] = "records";
const FuzzPart fuzz_parts[] = {
    { "identities", fuzz_identities },
    { "record", fuzz_record },
    { "misfiled", fuzz_misfiled },
    { "receipts", fuzz_receipts },
    { "checkpoint", fuzz_checkpoint },
    { "ledger", fuzz_ledger },
    { "fingerprints", fuzz_fingerprints },
    { "control", fuzz_control },
    { "sysfs", fuzz_sysfs },
    { "page", fuzz_page },
    { 0 },
};
