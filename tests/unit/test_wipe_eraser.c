/* The methods on a disk in memory whose own erase commands misbehave in every way that we know of. */
#include "cleaner/eraser.h"
#include "cleaner/pattern.h"
#include "tests/unit/unit.h"

#include <sys/mman.h>
#include <unistd.h>

#define SIZE ((6 << 20) + 512)
#define SECRET 0x5a

typedef enum {
    HONEST,
    UNSUPPORTED,
    IGNORES,
    GARBLES,
    SPARES_A_SECTOR,
    FAILS,
    FAILS_HALFWAY,     /* and garbles what it has reached */
    UNCOVERS_A_SECRET, /* such as one of the image that it was cloned from */
    MANNERS
} Manner;

static struct {
    int fd;
    uint8_t *bytes;
    Manner manners[ZERO_BY_COUNT];
    uint64_t spared;   /* lies in no sample */
    unsigned failed;   /* a bit for each mechanism that has returned an error */
    unsigned patience; /* so many requests are honest whatever the manner */
    unsigned heard;    /* a bit for each MessageKind */
} drive;

static int open_drive(void **state G_GNUC_UNUSED)
{
    drive.fd = memfd_create("disk", MFD_CLOEXEC);
    if (ftruncate(drive.fd, SIZE) < 0)
        return -1;
    drive.bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, drive.fd, 0);
    return drive.bytes == MAP_FAILED ? -1 : 0;
}

static int erase(int fd G_GNUC_UNUSED, ZeroMechanism mechanism, Extent extent)
{
    Manner manner = drive.patience > 0 ? HONEST : drive.manners[mechanism];
    bool reaches_spared = drive.spared - extent.offset < extent.length;
    uint8_t kept = drive.bytes[drive.spared];

    assert_true(extent.offset % 512 == 0 && extent.offset + extent.length <= SIZE);
    drive.patience -= drive.patience > 0;
    if (manner == UNSUPPORTED)
        return EOPNOTSUPP;
    if (manner == FAILS || manner == FAILS_HALFWAY) {
        memset(drive.bytes + extent.offset, 0xff, manner == FAILS ? 0 : extent.length / 2);
        drive.failed |= 1U << mechanism;
        return EREMOTEIO;
    }
    if (manner != IGNORES)
        memset(drive.bytes + extent.offset, manner == GARBLES ? 0xff : 0, extent.length);
    if (reaches_spared && (manner == SPARES_A_SECTOR || manner == UNCOVERS_A_SECRET))
        drive.bytes[drive.spared] = manner == SPARES_A_SECTOR ? kept : SECRET;
    return 0;
}

static bool hear(const EraserMessage *message, void *data G_GNUC_UNUSED)
{
    assert_true(message->done <= message->total);
    drive.heard |= 1U << message->kind;
    return true;
}

static bool is_zero(void)
{
    return drive.bytes[0] == 0 && memcmp(drive.bytes, drive.bytes + 1, SIZE - 1) == 0;
}

/* A blank disk but for one secret, so that only markers and full reads can expose a lie. */
static EraseRequest new_order(GRand *random, WipeMethod method, WipeVerify verify)
{
    EraseRequest request = { 0, method, g_rand_int_range(random, 1, 3), verify, .size = SIZE, .sector = 512 };

    for (int i = 0; i < SEED_BYTES; i++)
        request.seed[i] = g_rand_int(random);
    g_autoptr(GArray) samples = samples_spread(SIZE, 4096, request.seed);
    Extent sample = g_array_index(samples, Extent, g_rand_int_range(random, 0, (int)samples->len - 1));

    drive.spared = sample.offset + sample.length;
    drive.patience = 0;
    memset(drive.bytes, 0, SIZE);
    drive.bytes[drive.spared] = SECRET;
    return request;
}

static EraserMessage run(const EraseRequest *request)
{
    g_autoptr(Patterns) patterns = patterns_new(request->seed, eraser_random_passes(request), NULL);
    g_autoptr(DirectIo) disk = direct_io_new(drive.fd, patterns);

    drive.heard = 0;
    drive.failed = 0;
    return eraser_run(&(EraserSetup){ request, drive.fd, disk, erase, hear });
}

static void check_manners(GRand *random, WipeMethod method, WipeVerify verify, Manner offload, Manner discard)
{
    EraseRequest request = new_order(random, method, verify);

    request.traits =
        (DiskTraits){ .discards = g_rand_boolean(random), .offload_unmaps = g_rand_boolean(random) };
    drive.manners[ZERO_BY_OFFLOAD] = offload;
    drive.manners[ZERO_BY_DISCARD] = drive.manners[ZERO_BY_SECURE_DISCARD] = discard;
    drive.patience = g_rand_int_range(random, 0, 4) == 0;
    EraserMessage last = run(&request);
    /* What docs/cleaning.md says that samples cannot find. */
    bool beyond_samples =
        (offload == SPARES_A_SECTOR || offload == UNCOVERS_A_SECRET) && last.verified < SIZE;

    if (last.kind != MESSAGE_DONE || (!beyond_samples && !is_zero()))
        fail_msg("%s, %s, offload %d, discard %d: kind %u %s", wipe_method_name(method),
                 wipe_verify_name(verify), offload, discard, last.kind, last.text);
    if (verify == WIPE_VERIFY_FULL)
        assert_int_equal(last.verified, SIZE);
    for (int mechanism = 0; mechanism < ZERO_BY_COUNT; mechanism++)
        assert_int_equal(drive.failed >> mechanism & 1,
                         last.position.errors[mechanism] == EREMOTEIO ||
                             (mechanism == ZERO_BY_DISCARD && last.trim_errnum == EREMOTEIO));
    assert_int_equal(last.position.errors[last.mechanism], 0);
}

static void test_every_wipe_ends_in_zeroes_and_tells_what_failed(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (Manner offload = HONEST; offload < MANNERS; offload++) {
        for (Manner discard = HONEST; discard < MANNERS; discard++) {
            static const WipeMethod others[] = { WIPE_DISCARD, WIPE_SECURE_DISCARD, WIPE_ZERO, WIPE_SHRED };

            check_manners(random, WIPE_AUTO, g_rand_boolean(random), offload, discard);
            check_manners(random, others[g_rand_int_range(random, 0, 2)], WIPE_VERIFY_SAMPLE, offload,
                          discard);
            check_manners(random, others[g_rand_int_range(random, 2, 4)], g_rand_boolean(random), offload,
                          discard);
        }
    }
}

static void test_no_trim_leaves_anything_but_zeroes(void **state G_GNUC_UNUSED)
{
    static const int errnums[MANNERS] = {
        [UNSUPPORTED] = EOPNOTSUPP,  [GARBLES] = EILSEQ,           [FAILS] = EREMOTEIO,
        [FAILS_HALFWAY] = EREMOTEIO, [UNCOVERS_A_SECRET] = EILSEQ,
    };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 4 * MANNERS; round++) {
        EraseRequest request = new_order(random, WIPE_ZERO, WIPE_VERIFY_SAMPLE);
        Manner manner = round / 4;

        request.passes = 1;
        request.traits.discards = true;
        drive.manners[ZERO_BY_OFFLOAD] = round & 1 ? HONEST : UNSUPPORTED;
        drive.manners[ZERO_BY_DISCARD] = manner;
        /* Through the zero pass and the trial of the trim. */
        drive.patience = round % 4 == 3 ? 2 : 0;
        EraserMessage last = run(&request);

        assert_true(last.kind == MESSAGE_DONE && is_zero());
        assert_int_equal(last.trim_errnum, errnums[manner]);
        assert_int_equal(last.trimmed, errnums[manner] == 0);
        assert_true(!last.trimmed || last.verified == SIZE);
    }
}

static void
test_a_promise_of_zeroes_spares_the_read_and_an_offload_that_unmaps_the_trim(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    EraseRequest request = new_order(random, WIPE_AUTO, WIPE_VERIFY_SAMPLE);

    request.traits = (DiskTraits){ .discards = true, .unmapped_zero = true };
    drive.manners[ZERO_BY_OFFLOAD] = drive.manners[ZERO_BY_DISCARD] = HONEST;
    EraserMessage last = run(&request);

    assert_true(last.trimmed && last.verified < SIZE);
    drive.manners[ZERO_BY_DISCARD] = GARBLES;
    last = run(&request);
    assert_true(last.kind == MESSAGE_DONE && last.trim_errnum == EILSEQ && is_zero());
    request.traits.offload_unmaps = true;
    last = run(&request);
    assert_true(last.kind == MESSAGE_DONE && !last.trimmed && last.trim_errnum == 0);
}

static void test_a_trim_that_was_cut_short_is_not_trusted_when_the_next_is_refused(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    EraseRequest request = new_order(random, WIPE_ZERO, WIPE_VERIFY_SAMPLE);

    while (drive.spared < 4 << 20)
        request = new_order(random, WIPE_ZERO, WIPE_VERIFY_SAMPLE);
    request.rate_limit = 64 << 20; /* which ends the trial before the secret */
    request.traits.discards = true;
    request.unwritten = true;
    request.start = (ErasePosition){ 0, request.passes, 1U << ZERO_BY_OFFLOAD };
    drive.manners[ZERO_BY_DISCARD] = UNSUPPORTED;
    assert_int_equal(run(&request).kind, MESSAGE_DONE);
    assert_true((drive.heard & 1U << MESSAGE_RESUMED) && is_zero());
}

static void test_a_discard_that_spares_one_sector_is_found_at_any_level(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    EraseRequest request = new_order(random, WIPE_AUTO, WIPE_VERIFY_SAMPLE);

    drive.manners[ZERO_BY_OFFLOAD] = UNSUPPORTED;
    drive.manners[ZERO_BY_DISCARD] = SPARES_A_SECTOR;
    EraserMessage last = run(&request);

    assert_true(last.kind == MESSAGE_DONE && last.mechanism == ZERO_BY_WRITE && is_zero());
    assert_int_equal(last.position.left_data, 1U << ZERO_BY_DISCARD);
}

static void test_a_format_that_leaves_the_markers_goes_on_to_zeroing(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    EraseRequest request = new_order(random, WIPE_NVME_FORMAT, WIPE_VERIFY_SAMPLE);

    drive.manners[ZERO_BY_OFFLOAD] = HONEST;
    assert_int_equal(run(&request).kind, MESSAGE_FORMAT);
    request.formatted = true;
    EraserMessage last = run(&request);

    assert_true(last.kind == MESSAGE_DONE && last.mechanism == ZERO_BY_OFFLOAD && is_zero());
    assert_int_equal(last.position.left_data, 1U << ZERO_BY_FORMAT);
}

/* Leaves the disk as a wipe does that is killed `reached` bytes into all its passes. */
static void wipe_until(const EraseRequest *request, uint64_t reached)
{
    unsigned random_passes = eraser_random_passes(request);
    g_autoptr(Patterns) patterns = patterns_new(request->seed, random_passes, NULL);
    g_autoptr(GArray) samples = samples_spread(SIZE, 4096, request->seed);

    memset(drive.bytes, SECRET, SIZE);
    for (unsigned i = 0; i < samples->len; i++) {
        Extent sample = g_array_index(samples, Extent, i);

        pattern_fill(patterns, (Pattern){ PATTERN_MARKER }, sample, drive.bytes + sample.offset);
    }
    for (unsigned pass = 0; pass <= reached / SIZE; pass++)
        pattern_fill(patterns, (Pattern){ pass < random_passes ? PATTERN_RANDOM : PATTERN_ZERO, pass },
                     (Extent){ 0, MIN(SIZE, reached - pass * SIZE) }, drive.bytes);
}

static uint64_t any_place(GRand *random, const EraseRequest *request)
{
    return (uint64_t)g_rand_int_range(random, 0, (int)eraser_random_passes(request) + 1) * SIZE +
           g_rand_int_range(random, 1, SIZE / 4096) * 4096;
}

static void test_a_resumed_wipe_ends_in_zeroes_whatever_was_written_meanwhile(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 45; round++) {
        EraseRequest request = new_order(random, round % 2 ? WIPE_SHRED : WIPE_ZERO, g_rand_boolean(random));
        uint64_t one = any_place(random, &request), other = any_place(random, &request);
        enum {
            UNTOUCHED,
            AT_THE_END,
            ANYWHERE
        } touched = round % 3;

        drive.manners[ZERO_BY_OFFLOAD] =
            (Manner[]){ HONEST, UNSUPPORTED, FAILS_HALFWAY }[g_rand_int_range(random, 0, 3)];
        wipe_until(&request, MAX(one, other));
        request.start = (ErasePosition){ MIN(one, other) % SIZE, MIN(one, other) / SIZE };
        if (touched != UNTOUCHED)
            drive.bytes[touched == AT_THE_END ? SIZE - 1 : g_rand_int_range(random, 0, SIZE)] ^= SECRET;
        assert_int_equal(run(&request).kind, MESSAGE_DONE);
        assert_true(is_zero());
        if (touched != ANYWHERE)
            assert_true(drive.heard & 1U << (touched == UNTOUCHED ? MESSAGE_RESUMED : MESSAGE_RESTARTED));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_wipe_ends_in_zeroes_and_tells_what_failed),
        cmocka_unit_test(test_no_trim_leaves_anything_but_zeroes),
        cmocka_unit_test(test_a_promise_of_zeroes_spares_the_read_and_an_offload_that_unmaps_the_trim),
        cmocka_unit_test(test_a_trim_that_was_cut_short_is_not_trusted_when_the_next_is_refused),
        cmocka_unit_test(test_a_discard_that_spares_one_sector_is_found_at_any_level),
        cmocka_unit_test(test_a_format_that_leaves_the_markers_goes_on_to_zeroing),
        cmocka_unit_test(test_a_resumed_wipe_ends_in_zeroes_whatever_was_written_meanwhile),
    };

    return cmocka_run_group_tests(tests, open_drive, NULL);
}
