#include "cleaner/eraser.h"

#include "cleaner/plan.h"

#include <inttypes.h>

#define PROGRESS_USEC (100 * G_TIME_SPAN_MILLISECOND)
#define HEARTBEAT_USEC (500 * G_TIME_SPAN_MILLISECOND)
#define CHECKPOINT_LATEST_USEC (5 * G_TIME_SPAN_SECOND)
#define CHECKPOINT_SOONEST_USEC (200 * G_TIME_SPAN_MILLISECOND)
#define CHECKPOINT_PERCENT 2
#define CHUNK_USEC (500 * G_TIME_SPAN_MILLISECOND)
#define FIRST_CHUNK_BYTES (UINT64_C(64) << 20)
#define LARGEST_CHUNK_BYTES (UINT64_C(1) << 30)
#define TRIAL_BYTES (UINT64_C(16) << 20)
#define THIN_WINDOW_BYTES (UINT64_C(64) << 20)
#define RESUME_READ_BYTES (UINT64_C(1) << 30)

typedef struct {
    const EraserSetup *setup;
    const EraseRequest *request;
    unsigned block;
    unsigned random_passes;
    unsigned passes; /* random and zero */
    GArray *samples;
    ErasePosition at;
    ErasePhase phase;
    uint64_t verified;
    uint64_t unproven; /* a trim may have changed so many bytes from the start since they were zeroed */
    bool trimmed;
    int trim_errnum;
    uint64_t unflushed, flush_chunk;
    int64_t progress_time;
    int64_t checkpoint_time;
    uint64_t checkpoint_done;
    int64_t paid_until; /* when the rate limit has covered the work so far */
} Eraser;

static ErasePlan plan_of(const Eraser *eraser)
{
    return erase_plan(eraser->request, &eraser->at);
}

unsigned eraser_random_passes(const EraseRequest *request)
{
    return erase_plan(request, &request->start).random_passes;
}

static EraserMessage describe(const Eraser *eraser, MessageKind kind)
{
    uint64_t size = eraser->request->size;
    ErasePlan plan = plan_of(eraser);

    return (EraserMessage){
        .kind = kind,
        .phase = eraser->phase,
        .position = eraser->at,
        .done = eraser->at.pass * size + eraser->at.offset,
        .total = eraser->request->thin ? size : plan_steps(&plan) * size,
        .verified = eraser->verified,
        .mechanism = plan.mechanism,
        .trimmed = eraser->trimmed,
        .trim_errnum = eraser->trim_errnum,
    };
}

static int tell(Eraser *eraser, MessageKind kind, GError **error)
{
    EraserMessage message = describe(eraser, kind);

    eraser->progress_time = g_get_monotonic_time();
    if (kind == MESSAGE_CHECKPOINT || kind == MESSAGE_RESUMED) {
        eraser->checkpoint_time = eraser->progress_time;
        eraser->checkpoint_done = message.done;
    }
    if (!eraser->setup->send(&message, eraser->setup->data))
        return dw_fail(error, ECANCELED, "the agent has gone");
    return 0;
}

static int enter(Eraser *eraser, ErasePhase phase, GError **error)
{
    eraser->phase = phase;
    return tell(eraser, MESSAGE_PROGRESS, error);
}

/* The agent takes a long silence for a disk that hangs. */
static void heartbeat(void *data)
{
    Eraser *eraser = data;

    if (g_get_monotonic_time() - eraser->progress_time >= HEARTBEAT_USEC)
        (void)tell(eraser, MESSAGE_PROGRESS, NULL);
}

static void pace(Eraser *eraser, uint64_t bytes)
{
    int64_t now = g_get_monotonic_time();

    if (eraser->request->rate_limit == 0)
        return;
    int64_t cost = (int64_t)((double)bytes * G_USEC_PER_SEC / (double)eraser->request->rate_limit);

    /* Time lost to a stall is not made up for in a burst. */
    eraser->paid_until = MAX(eraser->paid_until, now - cost - PROGRESS_USEC) + cost;
    for (; eraser->paid_until > now; now = g_get_monotonic_time()) {
        g_usleep(MIN(eraser->paid_until - now, HEARTBEAT_USEC));
        heartbeat(eraser);
    }
}

static int advanced(uint64_t offset, void *data, GError **error)
{
    Eraser *eraser = data;

    pace(eraser, offset - eraser->at.offset);
    eraser->at.offset = offset;

    EraserMessage state = describe(eraser, MESSAGE_PROGRESS);
    int64_t now = g_get_monotonic_time();
    bool far = state.done - eraser->checkpoint_done >= state.total / 100 * CHECKPOINT_PERCENT;

    if (now - eraser->checkpoint_time >= (far ? CHECKPOINT_SOONEST_USEC : CHECKPOINT_LATEST_USEC))
        return direct_io_flush(eraser->setup->io, error) < 0 ? -1 : tell(eraser, MESSAGE_CHECKPOINT, error);
    return now - eraser->progress_time >= PROGRESS_USEC ? tell(eraser, MESSAGE_PROGRESS, error) : 0;
}

/* Under a rate limit, no request is worth more than a moment: neighbours feel bursts, not averages. A power
 * of two, because a thin device discards only whole blocks of its own. */
static uint64_t limit_request(const Eraser *eraser, uint64_t bytes)
{
    uint64_t most = eraser->request->rate_limit / 16;

    while (eraser->request->rate_limit != 0 && bytes > most && bytes > eraser->block)
        bytes /= 2;
    return bytes;
}

/* Nothing can be seen of a command until it ends, and the kernel may not let go of it, so each is sized by
 * the time of the last. Growth is capped: the next stretch may be full where this one was already unmapped.
 */
static uint64_t next_chunk(uint64_t chunk, int64_t began)
{
    int64_t took = g_get_monotonic_time() - began;

    if (took < CHUNK_USEC / 4)
        return MIN(4 * chunk, LARGEST_CHUNK_BYTES);
    for (; took > CHUNK_USEC && chunk > IO_PIECE_BYTES; took /= 2)
        chunk /= 2;
    return chunk;
}

/* A large cache over a slow disk would otherwise take in more than one flush can write in a moment. */
static int wrote(uint64_t offset, void *data, GError **error)
{
    Eraser *eraser = data;

    eraser->unflushed += offset - eraser->at.offset;
    if (eraser->unflushed >= eraser->flush_chunk) {
        int64_t began = g_get_monotonic_time();

        if (direct_io_flush(eraser->setup->io, error) < 0)
            return -1;
        eraser->flush_chunk = next_chunk(eraser->flush_chunk, began);
        eraser->unflushed = 0;
    }
    return advanced(offset, eraser, error);
}

/* Writes or compares from the present offset to `end`. */
static int sweep(Eraser *eraser, ErasePhase phase, Pattern pattern, uint64_t end, GError **error)
{
    Extent rest = { eraser->at.offset, end - eraser->at.offset };
    unsigned piece = limit_request(eraser, IO_PIECE_BYTES);
    bool reads = phase == PHASE_VERIFY;
    Transfer transfer = { pattern, &rest, rest.length > 0, piece, reads ? advanced : wrote, eraser };

    if (enter(eraser, phase, error) < 0)
        return -1;
    return (reads ? direct_io_compare : direct_io_write)(eraser->setup->io, &transfer, error);
}

static int read_zeroes(Eraser *eraser, uint64_t end, GError **error)
{
    eraser->at.offset = 0;
    return sweep(eraser, PHASE_VERIFY, (Pattern){ PATTERN_ZERO }, end, error);
}

/* Fails with EOPNOTSUPP if the device cannot. Its EILSEQ must not pass for leftover data. */
static int ask_device(Eraser *eraser, ZeroMechanism mechanism, Extent extent, GError **error)
{
    int errnum = eraser->setup->erase(eraser->setup->fd, mechanism, extent);

    if (errnum == 0)
        return 0;
    return dw_fail_errno(error, errnum == EILSEQ ? EIO : errnum, "cannot %s at byte %" PRIu64,
                         mechanism == ZERO_BY_OFFLOAD ? "zero" : "discard", extent.offset);
}

/* Leaves the work to the device, from the present offset to its end. */
static int sweep_by_device(Eraser *eraser, ErasePhase phase, ZeroMechanism mechanism, GError **error)
{
    uint64_t chunk = FIRST_CHUNK_BYTES;

    if (enter(eraser, phase, error) < 0)
        return -1;
    while (eraser->at.offset < eraser->request->size) {
        Extent extent = { eraser->at.offset,
                          MIN(limit_request(eraser, chunk), eraser->request->size - eraser->at.offset) };
        int64_t began = g_get_monotonic_time();

        if (ask_device(eraser, mechanism, extent, error) < 0)
            return -1;
        chunk = next_chunk(chunk, began);
        if (advanced(extent.offset + extent.length, eraser, error) < 0)
            return -1;
    }
    return 0;
}

static Transfer over_samples(const GArray *samples, Pattern pattern)
{
    return (Transfer){ pattern, (const Extent *)samples->data, samples->len, IO_SAMPLE_PIECE_BYTES };
}

static int check_samples(Eraser *eraser, Pattern pattern, GError **error)
{
    Transfer transfer = over_samples(eraser->samples, pattern);

    if (direct_io_flush(eraser->setup->io, error) < 0)
        return -1;
    return direct_io_compare(eraser->setup->io, &transfer, error);
}

/* Without markers, a sample that the tenant never wrote would pass whatever the device did. */
static int place_markers(Eraser *eraser, GError **error)
{
    Transfer transfer = over_samples(eraser->samples, (Pattern){ PATTERN_MARKER });

    if (enter(eraser, PHASE_PREPARE, error) < 0 || direct_io_write(eraser->setup->io, &transfer, error) < 0)
        return -1;
    /* Flushed, or a device that erases its cache and not its medium would pass. */
    return check_samples(eraser, transfer.pattern, error);
}

/* Checks that a pass has covered the first `length` bytes. The last child may have gone on after it. */
static int check_finished(Eraser *eraser, unsigned pass, uint64_t length, GError **error)
{
    Pattern pattern = { pass < eraser->random_passes ? PATTERN_RANDOM : PATTERN_ZERO, pass, true };
    g_autoptr(GArray) samples = samples_spread(length, eraser->block, eraser->request->seed);
    Transfer transfer = over_samples(samples, pattern);

    return direct_io_compare(eraser->setup->io, &transfer, error);
}

/* Fails with EFBIG for more than is worth reading. */
static int check_zeroed(Eraser *eraser, uint64_t length, GError **error)
{
    Extent done = { 0, length };
    Transfer transfer = { { PATTERN_ZERO }, &done, done.length > 0, IO_PIECE_BYTES };

    if (done.length > RESUME_READ_BYTES)
        return dw_fail(error, EFBIG, "to zero it again is no slower than to read it");
    return direct_io_compare(eraser->setup->io, &transfer, error);
}

static int check_untouched(Eraser *eraser, GError **error)
{
    const ErasePosition *at = &eraser->at;
    uint64_t size = eraser->request->size;
    Transfer markers = over_samples(eraser->samples, (Pattern){ PATTERN_MARKER, .or_later = true });

    /* The part that is still to do must be as it was left too: the final check counts on its markers. */
    if (enter(eraser, PHASE_PREPARE, error) < 0 ||
        (at->pass > 0 ? check_finished(eraser, at->pass - 1, size, error)
                      : direct_io_compare(eraser->setup->io, &markers, error)) < 0 ||
        check_finished(eraser, at->pass, at->offset, error) < 0)
        return -1;
    /* No later pass covers what a stranger wrote to the part of the last one that is done. */
    /* guard: resume-is-proven */
    if (at->pass + 1 >= eraser->passes && !eraser->request->unwritten)
        return check_zeroed(eraser, at->pass < eraser->passes ? at->offset : size, error);
    return 0;
}

static int begin(Eraser *eraser, GError **error)
{
    g_autoptr(GError) cause = NULL;
    const ErasePosition *at = &eraser->at;

    if (eraser->request->formatted)
        return 0;
    if (at->pass == 0 && at->offset == 0)
        return place_markers(eraser, error);
    ErasePlan plan = plan_of(eraser);
    bool goes_on = at->pass < plan_steps(&plan) && check_untouched(eraser, &cause) == 0;

    /* The passes before the last need not be repeated with it. */
    if (cause && cause->code == EFBIG && eraser->passes > 1) {
        eraser->at.pass = eraser->passes - 1;
        eraser->at.offset = 0;
        goes_on = true;
    }
    if (goes_on) {
        /* What was read before the claim lapsed proves nothing now. */
        if (at->pass >= eraser->passes) {
            eraser->at.pass = eraser->passes;
            eraser->at.offset = 0;
            eraser->unproven = eraser->request->size;
        }
        return tell(eraser, MESSAGE_RESUMED, error);
    }
    /* A block that cannot be read may well be mended by writing it, so that is a fresh start too. */
    eraser->at = (ErasePosition){ .unsupported = at->unsupported & 1U << ZERO_BY_FORMAT,
                                  .errors[ZERO_BY_FORMAT] = at->errors[ZERO_BY_FORMAT] };
    if (tell(eraser, MESSAGE_RESTARTED, error) < 0 || tell(eraser, MESSAGE_CHECKPOINT, error) < 0)
        return -1;
    return place_markers(eraser, error);
}

static void next_pass(Eraser *eraser)
{
    eraser->at.pass++;
    eraser->at.offset = 0;
}

static int shred(Eraser *eraser, GError **error)
{
    for (; eraser->at.pass < eraser->random_passes; next_pass(eraser)) {
        Pattern pattern = { PATTERN_RANDOM, eraser->at.pass, .or_later = eraser->at.offset > 0 };

        if (sweep(eraser, PHASE_SHRED, pattern, eraser->request->size, error) < 0 ||
            check_samples(eraser, pattern, error) < 0)
            return -1;
    }
    return 0;
}

/* The discard has taken the markers, so this gets its own. A failure leaves none. */
static int offload_again(Eraser *eraser, GError **error)
{
    Transfer unmark = over_samples(eraser->samples, (Pattern){ PATTERN_ZERO });

    if (ask_device(eraser, ZERO_BY_OFFLOAD, (Extent){ 0, eraser->request->sector }, error) < 0)
        return -1;
    if (place_markers(eraser, error) == 0 &&
        sweep_by_device(eraser, PHASE_ZERO, ZERO_BY_OFFLOAD, error) == 0 &&
        check_samples(eraser, unmark.pattern, error) == 0)
        return 0;
    /* If this fails too, the read that follows finds the markers. */
    if (direct_io_write(eraser->setup->io, &unmark, NULL) == 0)
        (void)direct_io_flush(eraser->setup->io, NULL);
    return -1;
}

/* The device's own commands are only faster ways, so no failure of theirs ends the wipe. If the disk itself
 * is at fault, the plain writes at the end of every ladder say so. */
static void rule_out(Eraser *eraser, ZeroMechanism mechanism, const GError *cause)
{
    if (cause->code == EILSEQ)
        eraser->at.left_data |= 1U << mechanism;
    else if (cause->code == EOPNOTSUPP)
        eraser->at.unsupported |= 1U << mechanism;
    else
        eraser->at.errors[mechanism] = cause->code;
}

/* Turns a discard that looks complete into a promise of zeroes or, failing that, reads every block. */
static int confirm(Eraser *eraser, GError **error)
{
    if (plan_of(eraser).confirmation == CONFIRM_BY_OFFLOAD) {
        g_autoptr(GError) cause = NULL;

        if (offload_again(eraser, &cause) == 0)
            return 0;
        rule_out(eraser, ZERO_BY_OFFLOAD, cause);
        eraser->checkpoint_done = 0;
    }
    eraser->verified = eraser->request->size;
    return read_zeroes(eraser, eraser->request->size, error);
}

static int zero_once(Eraser *eraser, ZeroMechanism mechanism, GError **error)
{
    if (mechanism == ZERO_BY_WRITE)
        return sweep(eraser, PHASE_ZERO, (Pattern){ PATTERN_ZERO }, eraser->request->size, error);
    if (mechanism == ZERO_BY_FORMAT)
        return 0;
    return sweep_by_device(eraser, mechanism == ZERO_BY_OFFLOAD ? PHASE_ZERO : PHASE_DISCARD, mechanism,
                           error);
}

static int zero_by(Eraser *eraser, ZeroMechanism mechanism, GError **error)
{
    for (; eraser->at.pass < eraser->passes; next_pass(eraser)) {
        if (zero_once(eraser, mechanism, error) < 0)
            return -1;
        /* Or the drive's cache would fold two passes into one. */
        if (eraser->at.pass + 1 < eraser->passes && direct_io_flush(eraser->setup->io, error) < 0)
            return -1;
    }
    eraser->verified = samples_bytes(eraser->samples);
    if (enter(eraser, PHASE_VERIFY, error) < 0 || check_samples(eraser, (Pattern){ PATTERN_ZERO }, error) < 0)
        return -1;
    if (plan_of(eraser).confirmation == CONFIRM_NOTHING)
        return 0;
    if (confirm(eraser, error) < 0)
        return -1;
    next_pass(eraser);
    return 0;
}

/* Goes down the method's ladder. */
static int zero(Eraser *eraser, GError **error)
{
    for (;;) {
        g_autoptr(GError) cause = NULL;
        ZeroMechanism mechanism = plan_of(eraser).mechanism;

        if (zero_by(eraser, mechanism, &cause) == 0)
            return 0;
        if (mechanism == ZERO_BY_WRITE)
            return dw_fail(error, cause->code, "%s", cause->message);
        rule_out(eraser, mechanism, cause);
        /* A command that fails may have done any part of its work. */
        bool markers_intact =
            cause->code == EOPNOTSUPP && eraser->at.pass == eraser->random_passes && eraser->at.offset == 0;

        eraser->at.pass = eraser->random_passes;
        eraser->at.offset = 0;
        if (!markers_intact &&
            (tell(eraser, MESSAGE_CHECKPOINT, error) < 0 || place_markers(eraser, error) < 0))
            return -1;
    }
}

/* A trial at the start of the device comes first, so that one whose trimmed blocks are not zeroes need not
 * be written all over again. */
static int try_trim(Eraser *eraser, GError **error)
{
    uint64_t size = eraser->request->size;
    Extent trial = { 0, MIN(limit_request(eraser, TRIAL_BYTES), size) };

    eraser->unproven = MAX(eraser->unproven, trial.length);
    if (ask_device(eraser, ZERO_BY_DISCARD, trial, error) < 0 ||
        direct_io_flush(eraser->setup->io, error) < 0 || check_zeroed(eraser, trial.length, error) < 0)
        return -1;
    int result = sweep_by_device(eraser, PHASE_TRIM, ZERO_BY_DISCARD, error);

    eraser->unproven = MAX(eraser->unproven, MIN(eraser->at.offset + LARGEST_CHUNK_BYTES, size));
    if (result < 0 || check_samples(eraser, (Pattern){ PATTERN_ZERO }, error) < 0)
        return -1;
    /* guard: trim-is-read-back */
    if (plan_of(eraser).reads_after_trim) {
        next_pass(eraser);
        if (read_zeroes(eraser, size, error) < 0)
            return -1;
        eraser->verified = size;
    }
    return 0;
}

/* What a trim that was given up has reached is read, and unless it is zeroes, written and read again. */
static int undo_trim(Eraser *eraser, GError **error)
{
    DirectIo *io = eraser->setup->io;

    if (eraser->trim_errnum != EILSEQ && direct_io_flush(io, NULL) == 0 &&
        read_zeroes(eraser, eraser->unproven, NULL) == 0)
        return 0;
    eraser->at.offset = 0;
    if (sweep(eraser, PHASE_ZERO, (Pattern){ PATTERN_ZERO }, eraser->unproven, error) < 0 ||
        direct_io_flush(io, error) < 0)
        return -1;
    return read_zeroes(eraser, eraser->unproven, error);
}

/* Gives back the blocks of a device that is already wiped and verified. */
static int trim(Eraser *eraser, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (!plan_of(eraser).trims)
        return 0;
    /* A try that resumes must know that the zeroes are in doubt. */
    eraser->phase = PHASE_TRIM;
    if (tell(eraser, MESSAGE_CHECKPOINT, error) < 0)
        return -1;
    eraser->trimmed = try_trim(eraser, &cause) == 0;
    eraser->trim_errnum = cause ? cause->code : 0;
    /* guard: failed-trim-is-undone */
    if (!eraser->trimmed)
        return undo_trim(eraser, error);
    return 0;
}

/* Returns 1 if the extent holds anything but zeroes. */
static int holds_data(Eraser *eraser, Extent extent, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (direct_io_compare(eraser->setup->io, &(Transfer){ { PATTERN_ZERO }, &extent, 1, IO_PIECE_BYTES },
                          &cause) == 0)
        return 0;
    return cause->code == EILSEQ ? 1 : dw_fail(error, cause->code, "%s", cause->message);
}

static int overwrite_data(Eraser *eraser, Extent window, GError **error)
{
    for (uint64_t done = 0; done < window.length; done += IO_PIECE_BYTES) {
        Extent piece = { window.offset + done, MIN(IO_PIECE_BYTES, window.length - done) };
        int found = holds_data(eraser, piece, error);

        if (found < 0 ||
            (found && direct_io_write(eraser->setup->io,
                                      &(Transfer){ { PATTERN_ZERO }, &piece, 1, IO_PIECE_BYTES }, error) < 0))
            return -1;
    }
    return direct_io_flush(eraser->setup->io, error);
}

/* It goes by windows, so that the space which the writes take is soon given back. */
static int erase_thin(Eraser *eraser, GError **error)
{
    uint64_t size = eraser->request->size;

    if (enter(eraser, PHASE_ZERO, error) < 0)
        return -1;
    while (eraser->at.offset < size) {
        Extent window = { eraser->at.offset, MIN(THIN_WINDOW_BYTES, size - eraser->at.offset) };
        int found = holds_data(eraser, window, error);

        if (found > 0 &&
            ((eraser->request->thin == WIPE_THIN_OVERWRITE && overwrite_data(eraser, window, error) < 0) ||
             ask_device(eraser, ZERO_BY_DISCARD, window, error) < 0))
            return -1;
        if (found > 0)
            found = holds_data(eraser, window, error);
        if (found > 0)
            return dw_fail(error, EILSEQ, "it still holds data after byte %" PRIu64, window.offset);
        if (found < 0 || advanced(window.offset + window.length, eraser, error) < 0)
            return -1;
    }
    eraser->verified = size;
    return direct_io_flush(eraser->setup->io, error);
}

/* Returns the kind of the last message, or -1. */
static int run(Eraser *eraser, GError **error)
{
    const EraserSetup *setup = eraser->setup;

    if (eraser->request->thin)
        return erase_thin(eraser, error) < 0 ? -1 : MESSAGE_DONE;
    if (eraser->request->method == WIPE_QUICK) {
        if (enter(eraser, PHASE_SIGNATURES, error) < 0 ||
            signatures_erase(setup->io, setup->probe, eraser->request, &eraser->verified, error) < 0)
            return -1;
        next_pass(eraser);
        return MESSAGE_DONE;
    }
    if (begin(eraser, error) < 0)
        return -1;
    if (plan_of(eraser).mechanism == ZERO_BY_FORMAT && eraser->at.pass == 0 && !eraser->request->formatted)
        return MESSAGE_FORMAT;
    return shred(eraser, error) < 0 || zero(eraser, error) < 0 || trim(eraser, error) < 0 ? -1 : MESSAGE_DONE;
}

EraserMessage eraser_run(const EraserSetup *setup)
{
    const EraseRequest *request = setup->request;
    unsigned block = MAX(request->sector, 4096);
    g_autoptr(GArray) samples = samples_spread(request->size, block, request->seed);
    g_autoptr(GError) error = NULL;
    ErasePlan plan = erase_plan(request, &request->start);
    Eraser eraser = { setup,  request, block, plan.random_passes, plan.random_passes + plan.zero_passes,
                      samples };

    eraser.at = request->start;
    eraser.flush_chunk = FIRST_CHUNK_BYTES;
    eraser.progress_time = eraser.checkpoint_time = eraser.paid_until = g_get_monotonic_time();
    direct_io_watch(setup->io, heartbeat, &eraser);

    int kind = run(&eraser, &error);

    direct_io_watch(setup->io, NULL, NULL);
    if (kind >= 0)
        return describe(&eraser, kind);
    /* What failed verification is not finished work that the next try could build on. */
    if (error->code == EILSEQ) {
        eraser.at = (ErasePosition){ 0 };
        (void)tell(&eraser, MESSAGE_CHECKPOINT, NULL);
    }
    EraserMessage failure = describe(&eraser, MESSAGE_FAILED);

    failure.errnum = error->code == EILSEQ ? EIO : error->code;
    (void)g_strlcpy(failure.text, error->message, sizeof(failure.text));
    return failure;
}
