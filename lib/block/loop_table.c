/* Only an ioctl tells which file a loop device has, and it waits for the device's locks and for that file's
 * server. The answer holds for as long as the attachment, so the process remembers it. */
#include "lib/block/loop_table.h"

#include <dirent.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/utsname.h>

#define PATIENCE (2 * G_TIME_SPAN_SECOND)
/* After this long at one device, another thread takes over the queue. */
#define TURN (20 * G_TIME_SPAN_MILLISECOND)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

typedef struct {
    uint64_t attachment;
    char name[16];
} Listed;

typedef enum {
    ANSWER_NONE,
    ANSWER_GIVEN,
    ANSWER_DETACHED,
    ANSWER_SILENT,  /* the device or its file is sick */
    ANSWER_REFUSED, /* the fault is ours, such as a missing right */
} AnswerKind;

typedef struct {
    AnswerKind kind;
    Loop loop;        /* without its names */
    uint64_t diskseq; /* of a read-only device, or 0 */
    GError *error;    /* ANSWER_REFUSED */
} Answer;

/* Reference-counted, and guarded by known.lock. */
typedef struct {
    Listed listed;
    gint64 seen_at;
    bool pending;
    gint64 asked_at;    /* 0 while it is in the queue */
    atomic_bool opened; /* when it was last asked; needs no lock */
    Answer answer;
} Attachment;

static struct {
    GMutex lock;
    GCond answered;
    GHashTable *attachments; /* by Listed.attachment */
    GQueue queue;
    gint64 served_at; /* when a thread last took from the queue; 0 if that thread has left */
} known;

struct LoopTable {
    GArray *loops;
    GArray *listed; /* in the same order */
    GMutex lock;
    GHashTable *whole; /* index -> Loop, or NULL for a device that has been detached since */
};

static char *directory_of(const Listed *listed)
{
    return g_strconcat(sysfs_root(), "/block/", listed->name, NULL);
}

static GArray *list_attached(GError **error)
{
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(Listed));
    g_autofree char *links = g_strconcat(sysfs_root(), "/block", NULL);
    g_autofree char *real = g_strconcat(sysfs_root(), "/devices/virtual/block", NULL);
    /* Following the links would take three times as long. */
    g_autoptr(DIR) listing = opendir(real) ?: opendir(links);
    const struct dirent *entry;

    if (!listing && errno == ENOENT)
        return g_steal_pointer(&all);
    while (listing && (errno = 0, entry = readdir(listing))) {
        Listed listed;

        if (!loop_is_name(entry->d_name) ||
            g_strlcpy(listed.name, entry->d_name, sizeof(listed.name)) >= sizeof(listed.name))
            continue;
        if (loop_attachment(dirfd(listing), listed.name, &listed.attachment) < 0)
            break;
        if (listed.attachment)
            g_array_append_val(all, listed);
    }
    if (errno != 0) {
        dw_fail_errno(error, errno, "cannot list the loop devices in %s", links);
        return NULL;
    }
    return g_steal_pointer(&all);
}

/* The number of the kernel's last uevent, or 0 if an attachment may have sent none, as from Linux 5.19
 * to 6.14.
 */
static uint64_t last_uevent(void)
{
    struct utsname system;
    uint64_t number = 0;

    return uname(&system) == 0 && strverscmp(system.release, "6.15") >= 0 &&
                   sysfs_number(sysfs_root(), "kernel/uevent_seqnum", &number)
               ? number
               : 0;
}

/* A listing holds until the next uevent. The array is shared, and never changes. */
static GArray *list_unless_known(GError **error)
{
    static GMutex lock;
    static GArray *last;
    static uint64_t listed_after;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    uint64_t uevent = last_uevent();

    /* guard: loops-are-current */
    if (!uevent || uevent != listed_after)
        g_clear_pointer(&last, g_array_unref);
    listed_after = uevent;
    last = last ?: list_attached(error);
    return last ? g_array_ref(last) : NULL;
}

static uint64_t diskseq_of(const Listed *listed)
{
    g_autofree char *dir = directory_of(listed);
    uint64_t diskseq = 0;

    return sysfs_number(dir, "diskseq", &diskseq) ? diskseq : 0;
}

static Answer ask(const Listed *listed, atomic_bool *opened)
{
    g_autofree char *dir = directory_of(listed);
    g_autoptr(GError) error = NULL;
    g_autoptr(BlockDevice) disk = block_device_at(dir, &error);
    Answer answer = { ANSWER_GIVEN, .diskseq = diskseq_of(listed) };
    dw_autoclose int fd = disk ? block_device_open(disk, &error) : -1;

    *opened = fd >= 0;
    if (fd >= 0 && loop_ask(disk, fd, &answer.loop, &error) == 0)
        return answer;
    if (error->code == ENXIO)
        return (Answer){ ANSWER_DETACHED };
    return fd >= 0 ? (Answer){ ANSWER_SILENT } : (Answer){ ANSWER_REFUSED, .error = g_steal_pointer(&error) };
}

static void attachment_clear(void *data)
{
    g_clear_error(&((Attachment *)data)->answer.error);
}

static void attachment_unref(void *data)
{
    g_atomic_rc_box_release_full(data, attachment_clear);
}

static void *serve_queue(void *unused G_GNUC_UNUSED)
{
    g_mutex_lock(&known.lock);
    for (Attachment *attachment; (attachment = g_queue_pop_head(&known.queue));) {
        attachment->asked_at = known.served_at = g_get_monotonic_time();
        g_mutex_unlock(&known.lock);
        Answer answer = ask(&attachment->listed, &attachment->opened);

        g_mutex_lock(&known.lock);
        attachment_clear(attachment);
        attachment->answer = answer;
        attachment->pending = false;
        attachment_unref(attachment);
    }
    known.served_at = 0;
    g_cond_broadcast(&known.answered);
    g_mutex_unlock(&known.lock);
    return NULL;
}

static int keep_queue_moving(GError **error)
{
    gint64 now = g_get_monotonic_time();

    if (known.queue.length == 0 || now - known.served_at < TURN)
        return 0;
    GThread *thread = g_thread_try_new("loops", serve_queue, NULL, NULL);

    if (!thread)
        return dw_fail(error, EAGAIN, "cannot start a thread to look at the loop devices");
    known.served_at = now;
    g_thread_unref(thread);
    return 0;
}

/* LOOP_CHANGE_FD gives a read-only device another file, and from Linux 5.15 another diskseq. */
static bool is_answered(const Attachment *attachment)
{
    const Answer *answer = &attachment->answer;

    return answer->kind == ANSWER_GIVEN &&
           (!answer->loop.read_only ||
            (answer->diskseq && answer->diskseq == diskseq_of(&attachment->listed)));
}

/* Returns a reference, and has the device asked if need be. */
static Attachment *attachment_of(const Listed *listed, gint64 now)
{
    Attachment *attachment = g_hash_table_lookup(known.attachments, &listed->attachment);

    if (!attachment) {
        attachment = g_atomic_rc_box_new0(Attachment);
        attachment->listed = *listed;
        g_hash_table_insert(known.attachments, &attachment->listed.attachment, attachment);
    }
    attachment->seen_at = now;
    if (!attachment->pending && !is_answered(attachment)) {
        /* Nobody waits a second time for one that is sick. */
        if (attachment->answer.kind != ANSWER_SILENT)
            attachment->answer.kind = ANSWER_NONE;
        attachment->pending = true;
        attachment->asked_at = 0;
        g_queue_push_tail(&known.queue, g_atomic_rc_box_acquire(attachment));
    }
    return g_atomic_rc_box_acquire(attachment);
}

static int await_answer(Attachment *attachment, GError **error)
{
    for (unsigned turns = 0; attachment->answer.kind == ANSWER_NONE; turns += attachment->asked_at != 0) {
        gint64 now = g_get_monotonic_time();

        if (keep_queue_moving(error) < 0)
            return -1;
        /* The clock alone would blame the device for a time in which the whole process stood still. */
        if (attachment->asked_at && now - attachment->asked_at > PATIENCE && turns >= 10)
            attachment->answer.kind = ANSWER_SILENT;
        else
            (void)g_cond_wait_until(&known.answered, &known.lock, now + TURN);
    }
    if (attachment->answer.kind != ANSWER_REFUSED)
        return 0;
    g_propagate_error(error, g_error_copy(attachment->answer.error));
    return -1;
}

static gboolean was_seen_before(void *key G_GNUC_UNUSED, void *attachment, void *time)
{
    return ((Attachment *)attachment)->seen_at < *(gint64 *)time;
}

/* `began` is when the listing did: what another thread has seen since may be missing from it. */
static int add_answers(LoopTable *table, const GArray *listed, gint64 began, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&known.lock);
    g_autoptr(GPtrArray) attachments = g_ptr_array_new_full(listed->len, attachment_unref);
    gint64 now = g_get_monotonic_time();

    if (!known.attachments)
        known.attachments = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, attachment_unref);
    for (guint i = 0; i < listed->len; i++)
        g_ptr_array_add(attachments, attachment_of(&g_array_index(listed, Listed, i), now));
    if (g_hash_table_size(known.attachments) > listed->len)
        g_hash_table_foreach_remove(known.attachments, was_seen_before, &began);
    if (keep_queue_moving(error) < 0)
        return -1;
    for (guint i = 0; i < attachments->len; i++) {
        Attachment *attachment = attachments->pdata[i];

        if (await_answer(attachment, error) < 0)
            return -1;
        if (attachment->answer.kind == ANSWER_DETACHED)
            continue;
        Loop loop = attachment->answer.kind == ANSWER_GIVEN
                        ? attachment->answer.loop
                        : (Loop){ .silent = true, .opens = attachment->opened };

        loop.attachment = attachment->listed.attachment;
        loop.offset = loop.length = 0;
        g_array_append_val(table->loops, loop);
        g_array_append_val(table->listed, attachment->listed);
    }
    return 0;
}

LoopTable *loop_table_read(GError **error)
{
    gint64 began = g_get_monotonic_time();
    g_autoptr(GArray) listed = list_unless_known(error);

    if (!listed)
        return NULL;
    g_autoptr(LoopTable) table = g_new(LoopTable, 1);

    *table = (LoopTable){
        .loops = g_array_sized_new(FALSE, FALSE, sizeof(Loop), listed->len),
        .listed = g_array_sized_new(FALSE, FALSE, sizeof(Listed), listed->len),
        .whole = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)loop_free),
    };
    g_mutex_init(&table->lock);
    return add_answers(table, listed, began, error) < 0 ? NULL : g_steal_pointer(&table);
}

void loop_table_free(LoopTable *table)
{
    if (!table)
        return;
    g_array_unref(table->loops);
    g_array_unref(table->listed);
    g_hash_table_unref(table->whole);
    g_mutex_clear(&table->lock);
    g_free(table);
}

const GArray *loop_table_all(const LoopTable *table)
{
    return table->loops;
}

GPtrArray *loop_table_select(LoopTable *table, LoopFilter wanted, const void *data, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table->lock);
    g_autoptr(GPtrArray) selected = g_ptr_array_new();

    for (guint i = 0; i < table->loops->len; i++) {
        const Loop *loop = &g_array_index(table->loops, Loop, i);
        void *whole = NULL;

        if (!loop->silent && !wanted(loop, data))
            continue;
        if (!g_hash_table_lookup_extended(table->whole, GUINT_TO_POINTER(i), NULL, &whole)) {
            g_autofree char *dir = directory_of(&g_array_index(table->listed, Listed, i));
            g_autoptr(GError) failure = NULL;

            whole = loop_complete(loop, dir, &failure);
            if (!whole && failure->code != ENXIO) {
                g_propagate_error(error, g_steal_pointer(&failure));
                return NULL;
            }
            g_hash_table_insert(table->whole, GUINT_TO_POINTER(i), whole);
        }
        if (whole)
            g_ptr_array_add(selected, whole);
    }
    return g_steal_pointer(&selected);
}
