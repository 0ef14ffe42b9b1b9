/* Linked into the coverage build. A sandboxed child may open no file, so it writes its counts before it
 * enters the sandbox, and what it does inside goes uncounted. */
#include <seccomp.h>

void gcov_dump(void) __asm__("__gcov_dump");
int real_load(scmp_filter_ctx filter) __asm__("__real_seccomp_load");
int dump_and_load(scmp_filter_ctx filter) __asm__("__wrap_seccomp_load");

int dump_and_load(scmp_filter_ctx filter)
{
    gcov_dump();
    return real_load(filter);
}
