// Weights of several MiB, which several threads load. tests/cuda/loading.c compares their bits.
#include "tests/models/run.h"

#include <sys/stat.h>
#include <unistd.h>

enum { ROWS = 1024, WIDTH = 800, ELEMENTS = ROWS * WIDTH };

static const char MODEL[] = "input ids: i64[4]\n"
                            "layer table = embedding(1024, 800)\n"
                            "y = table(ids)\n"
                            "output y\n";
static const char INPUTS[] = "ids: i64[4] = 0 400 700 1023";

static shardc_tensors *file_of(const float *values) {
    shardc_tensors *tensors = make_tensors("");
    must(shardc_tensors_add_memory(tensors, "table.weight", SHARDC_F32, 2, (int64_t[]){ROWS, WIDTH}, values));
    must(shardc_tensors_save(tensors, scratch_path("weights")));
    return open_tensors(scratch_path("weights"));
}

TEST(a_file_that_is_cut_short_is_named_and_a_later_run_works) {
    float *values = NEW_ARRAY(test_context, float, ELEMENTS);
    for (int i = 0; i < ELEMENTS; i++)
        values[i] = (float)i;
    shardc_tensors *weights = file_of(values), *inputs = make_tensors(INPUTS), *outputs = NULL;
    const char *path = scratch_path("weights");
    shardc_session *session = NULL;
    must(shardc_session_create(open_text(MODEL, "threads=3"), weights, &session));
    struct stat file;
    ck_assert(stat(path, &file) == 0 && truncate(path, file.st_size - sizeof(float)) == 0);
    assert_contains(message_of(shardc_session_run(session, inputs, &outputs)),
                    "weights was truncated while it was being read");
    ck_assert_int_eq(truncate(path, file.st_size), 0);
    must(shardc_session_run(session, inputs, &outputs));
    const float *rows = floats_of(outputs, "y").values;
    ck_assert_mem_eq(rows + WIDTH, values + 400 * WIDTH, WIDTH * sizeof(float));
    ck_assert_mem_eq(rows + 3 * WIDTH, values + 1023 * WIDTH, (WIDTH - 1) * sizeof(float));
    shardc_tensors_free(outputs);
    shardc_session_free(session);
}

TEST(drawn_weights_do_not_depend_on_the_threads) {
    assert_same_bits(run_text(MODEL, "threads=3", NULL, INPUTS),
                     run_text(MODEL, "no-tuning=parallel-load", NULL, INPUTS));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_file_that_is_cut_short_is_named_and_a_later_run_works);
    tcase_add_test(tests, drawn_weights_do_not_depend_on_the_threads);
}
