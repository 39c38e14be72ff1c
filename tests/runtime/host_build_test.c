#include "runtime/compile/compile.h"
#include "support/containers.h"
#include "support/file.h"
#include "tests/harness.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KERNELS = 7, CORES = 3 };

// Each kernel counts the calls of those in its part, and is long enough to be worth one.
static Bytes build(Context *context, const char *last_line) {
    Text source = {.context = context};
    text_add(&source, "static int calls;\n");
    for (int i = 0; i < KERNELS; i++)
        text_printf(&source, "\nvoid kernel_%d(int *count) {%20000s*count = ++calls; }\n", i, "");
    text_add(&source, last_line);
    Names compiler = {0};
    VEC_PUSH(context, &compiler, host_compiler(context));
    VEC_PUSH(context, &compiler, "-fPIC");
    return host_build(context, compiler, text_string(&source), CORES);
}

TEST(every_kernel_is_in_one_of_the_parts) {
    file_write(test_context, scratch_path("kernels.so"), build(test_context, ""));
    void *module = dlopen(scratch_path("kernels.so"), RTLD_NOW);
    ck_assert_ptr_nonnull(module);
    for (int i = 0; i < KERNELS; i++) {
        void (*kernel)(int *) = NULL;
        *(void **)&kernel = dlsym(module, format_string(test_context, "kernel_%d", i));
        ck_assert(kernel != NULL);
        int count = 0;
        kernel(&count);
        ck_assert_int_eq(count, 1 + i / CORES);
    }
    dlclose(module);
}

static void build_broken(Context *context, void *unused) {
    (void)unused;
    build(context, "#error planted\n");
}

TEST(a_failed_part_is_reported_and_leaves_nothing) {
    const char *folder = scratch_path("temporary");
    ck_assert_int_eq(mkdir(folder, 0700), 0);
    setenv("TMPDIR", folder, 1);
    Context *work = context_child(test_context);
    ck_assert_int_ne(context_try(work, build_broken, NULL), STATUS_OK);
    assert_contains(context_reason(work), "planted");
    context_destroy(work);
    ck_assert_int_eq(rmdir(folder), 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_kernel_is_in_one_of_the_parts);
    tcase_add_test(tests, a_failed_part_is_reported_and_leaves_nothing);
}
