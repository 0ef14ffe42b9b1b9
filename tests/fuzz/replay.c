/* A target as a unit test: its seeds, and seeded changes to them. Linked only where libFuzzer is not. */
#include "tests/fuzz/seeds.h"
#include "tests/unit/unit.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define MUTANTS 3000
#define MOST_CHANGES 3

const char *__asan_default_options(void);
const char *__ubsan_default_options(void);

static char *running;

/* So that every kind of finding but a leak passes through show_input(). */
const char *__asan_default_options(void)
{
    return "abort_on_error=1";
}

const char *__ubsan_default_options(void)
{
    return "abort_on_error=1";
}

static void show_input(int number G_GNUC_UNUSED)
{
    if (running)
        (void)!write(STDERR_FILENO, running, strlen(running));
}

static bool run(const GString *input)
{
    running = seed_format(input);
    bool accepted = fuzz_run(input->str, input->len);

    g_clear_pointer(&running, g_free);
    return accepted;
}

static bool has_accepted_seed(const GPtrArray *seeds, const FuzzPart *part)
{
    g_autofree char *line = g_strconcat(part->name, "\n", NULL);

    for (guint i = 0; i < seeds->len; i++) {
        const Seed *seed = seeds->pdata[i];

        if (seed->accepted && g_str_has_prefix(seed->input->str, line))
            return true;
    }
    return false;
}

int main(void)
{
    g_autoptr(GPtrArray) seeds = seeds_load();
    g_autoptr(GRand) random = unit_random();
    unsigned accepted = 0, wrong = 0;

    (void)signal(SIGABRT, show_input);
    fuzz_start();
    for (const FuzzPart *part = fuzz_parts; part->name; part++)
        if (!has_accepted_seed(seeds, part))
            fuzz_fail(part->name, "this part has no seed that it accepts");
    for (guint i = 0; i < seeds->len; i++) {
        const Seed *seed = seeds->pdata[i];

        if (run(seed->input) == seed->accepted)
            continue;
        g_printerr("%s: this seed was %s\n", seed->place, seed->accepted ? "refused" : "accepted");
        log_configure(LOG_LEVEL_DEBUG, false);
        (void)run(seed->input);
        log_configure(LOG_LEVEL_ERROR, false);
        wrong++;
    }
    for (unsigned i = 0; i < MUTANTS && seeds->len > 0; i++) {
        const Seed *seed = seeds->pdata[i % seeds->len];
        g_autoptr(GString) input = g_string_new_len(seed->input->str, (gssize)seed->input->len);

        for (int left = g_rand_int_range(random, 0, MOST_CHANGES); left >= 0; left--)
            seed_mutate(input, random);
        accepted += run(input);
    }
    printf("%s: %u seeds, and %d mutants of which %u were accepted\n", fuzz_target, seeds->len, MUTANTS,
           accepted);
    return wrong > 0;
}
