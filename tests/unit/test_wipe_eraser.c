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
    MANNERS
} Manner;

static struct {
    int fd;
    uint8_t *bytes;
    Manner manners[ZERO_BY_COUNT];
    uint64_t spared; /* lies in no sample */
    bool failed;
    unsigned heard; /* a bit for each MessageKind */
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
    Manner manner = drive.manners[mechanism];

    assert_true(extent.offset % 512 == 0 && extent.offset + extent.length <= SIZE);
    drive.failed |= manner == FAILS;
    if (manner == UNSUPPORTED || manner == FAILS)
        return manner == FAILS ? EIO : EOPNOTSUPP;
    uint8_t kept = drive.bytes[drive.spared];

    if (manner != IGNORES)
        memset(drive.bytes + extent.offset, manner == GARBLES ? 0xff : 0, extent.length);
    if (manner == SPARES_A_SECTOR)
        drive.bytes[drive.spared] = kept;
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
    memset(drive.bytes, 0, SIZE);
    drive.bytes[drive.spared] = SECRET;
    return request;
}

static EraserMessage run(const EraseRequest *request)
{
    g_autoptr(Patterns) patterns = patterns_new(request->seed, eraser_random_passes(request), NULL);
    g_autoptr(DirectIo) disk = direct_io_new(drive.fd, patterns);

    drive.heard = 0;
    drive.failed = false;
    return eraser_run(&(EraserSetup){ request, drive.fd, disk, erase, hear });
}

static void check_manners(GRand *random, WipeMethod method, WipeVerify verify, Manner offload, Manner discard)
{
    EraseRequest request = new_order(random, method, verify);

    drive.manners[ZERO_BY_OFFLOAD] = offload;
    drive.manners[ZERO_BY_DISCARD] = drive.manners[ZERO_BY_SECURE_DISCARD] = discard;
    EraserMessage last = run(&request);
    /* What docs/cleaning.md says that samples cannot find. */
    bool beyond_samples = offload == SPARES_A_SECTOR && verify == WIPE_VERIFY_SAMPLE;

    if (last.kind != (drive.failed ? MESSAGE_FAILED : MESSAGE_DONE) ||
        (!drive.failed && !beyond_samples && !is_zero()))
        fail_msg("%s, %s, offload %d, discard %d: kind %u %s", wipe_method_name(method),
                 wipe_verify_name(verify), offload, discard, last.kind, last.text);
    if (!drive.failed && verify == WIPE_VERIFY_FULL)
        assert_int_equal(last.verified, SIZE);
}

static void test_done_means_zeroes_and_an_io_error_is_never_passed_over(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (Manner offload = HONEST; offload < MANNERS; offload++) {
        for (Manner discard = HONEST; discard < MANNERS; discard++) {
            check_manners(random, WIPE_AUTO, g_rand_boolean(random), offload, discard);
            check_manners(random, g_rand_boolean(random) ? WIPE_DISCARD : WIPE_SECURE_DISCARD,
                          WIPE_VERIFY_SAMPLE, offload, discard);
        }
        check_manners(random, WIPE_ZERO, WIPE_VERIFY_FULL, offload, FAILS);
        check_manners(random, WIPE_SHRED, WIPE_VERIFY_SAMPLE, offload, FAILS);
    }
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

        drive.manners[ZERO_BY_OFFLOAD] = g_rand_boolean(random) ? HONEST : UNSUPPORTED;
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
        cmocka_unit_test(test_done_means_zeroes_and_an_io_error_is_never_passed_over),
        cmocka_unit_test(test_a_discard_that_spares_one_sector_is_found_at_any_level),
        cmocka_unit_test(test_a_format_that_leaves_the_markers_goes_on_to_zeroing),
        cmocka_unit_test(test_a_resumed_wipe_ends_in_zeroes_whatever_was_written_meanwhile),
    };

    return cmocka_run_group_tests(tests, open_drive, NULL);
}
