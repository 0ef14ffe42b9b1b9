/* What libFuzzer calls in a campaign. Its last argument is the corpus, as an absolute path. */
#include "tests/fuzz/seeds.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);
size_t LLVMFuzzerCustomMutator(uint8_t *input, size_t length, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *input, size_t length, size_t room);

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    const char *corpus = (*argv)[*argc - 1];

    if (g_file_test(corpus, G_FILE_TEST_IS_DIR)) {
        g_autoptr(GPtrArray) seeds = seeds_load();

        for (guint i = 0; i < seeds->len; i++) {
            const Seed *seed = seeds->pdata[i];
            g_autofree char *path = g_strdup_printf("%s/seed-%u", corpus, i);

            fuzz_write(path, seed->input->str, seed->input->len);
        }
    }
    fuzz_start();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
    (void)fuzz_run(input, length);
    return 0;
}

/* Half of the changes are libFuzzer's own. None touches the name of the part. */
size_t LLVMFuzzerCustomMutator(uint8_t *input, size_t length, size_t room, unsigned seed)
{
    static GRand *random;
    const uint8_t *end = memchr(input, '\n', length);
    size_t start = end ? (size_t)(end - input) + 1 : 0;

    if (seed % 2 && start < room)
        return start + LLVMFuzzerMutate(input + start, length - start, room - start);
    g_autoptr(GString) text = g_string_new_len((const char *)input, (gssize)length);

    random = random ?: g_rand_new_with_seed(seed);
    seed_mutate(text, random);
    memcpy(input, text->str, MIN(text->len, room));
    return MIN(text->len, room);
}
