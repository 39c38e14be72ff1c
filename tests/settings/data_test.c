#include "api/internal.h"
#include "runtime/train/data.h"
#include "runtime/train/shuffle.h"
#include "tests/io/files.h"
#include "tests/models/run.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define LANGUAGE_OF(shape, more)                                                                    \
    "dim batch\ninput input_ids: i64" shape "\ninput targets: i64" shape "\n"                       \
    "layer embed = embedding(70000, 70000)\nloss = cross_entropy(embed(input_ids), targets)\n" more \
    "output loss"

static const char LANGUAGE[] = "dim seq\n" LANGUAGE_OF("[batch, seq]", "");
static const char REGRESSION[] = "dim batch\ninput x: f32[batch, 2]\ninput y: i32[batch]\ninput gain: f32[]\n"
                                 "input unused: f32[batch]\n"
                                 "loss = cross_entropy(x * gain, y)\noutput loss";

typedef struct {
    const char *model, *options, *path;
    int64_t batch;
    bool shuffles;
} Opening;

static Dataset *open_data(Opening source) {
    return dataset_open(test_context, source.path, model_runnable(open_text(source.model, source.options)),
                        source.batch, source.shuffles, 7);
}

static void try_first_batch(Context *context, void *source) {
    dataset_read(context, open_data(*(Opening *)source), 0);
}

static const char *batch_text(const Dataset *dataset, int64_t position, const char *name) {
    const StoredTensor *tensor = tensor_set_find(dataset_read(test_context, dataset, position), name);
    const int64_t *values = read_all(tensor, DTYPE_I64);
    Text text = {.context = test_context};
    text_add(&text, extents_text(test_context, &tensor->extents));
    for (int64_t i = 0; i < extents_elements(&tensor->extents); i++)
        text_printf(&text, " %" PRId64, values[i]);
    return text_string(&text);
}

static const char *write_llmc(const char *name, int32_t magic, int32_t version, int32_t count, Bytes ids) {
    Text text = {.context = test_context};
    text_append(&text, (int32_t[256]){magic, version, count}, 1024);
    text_append(&text, ids.data, ids.length);
    return write_bytes(name, (Bytes){text.bytes, text.length});
}

static const char *write_regression(const char *x_shape, const char *y_shape) {
    static const float values[] = {10, 11, 20, 21, 30, 31, 1, 0, 1, 5};
    return write_safetensors(
        "renamed.dat",
        format_string(test_context,
                      "{'x':{'dtype':'F32','shape':%s,'data_offsets':[0,24]},'y':{'dtype':'F32','shape':%s,"
                      "'data_offsets':[24,36]},'gain':{'dtype':'F32','shape':[],'data_offsets':[36,40]}}",
                      x_shape, y_shape),
        BYTES_OF(values));
}

TEST(rows_are_read_in_order_and_start_over) {
    Dataset *dataset = open_data((Opening){REGRESSION, "", write_regression("[3,2]", "[3]"), 4, false});
    ck_assert_str_eq(batch_text(dataset, 0, "x"), "[4, 2] 10 11 20 21 30 31 10 11");
    ck_assert_str_eq(batch_text(dataset, 8, "x"), "[4, 2] 30 31 10 11 20 21 30 31");
    ck_assert_str_eq(batch_text(dataset, 4, "y"), "[4] 0 1 1 0");
    ck_assert_str_eq(batch_text(dataset, 4, "gain"), "[] 5");
    ck_assert(dataset_samples(dataset) == 3 && dataset_tokens_per_sample(dataset) == 0);
    assert_contains(dataset_locate(test_context, dataset, 8), "row 2 of ");
}

#define IDS 97, 98, 99, 100, 101, 102, 103, 104, 200
static const uint16_t SHORT_IDS[] = {IDS};
static const uint32_t WIDE_IDS[] = {IDS};

TEST(every_format_of_tokens_gives_the_same_batches) {
    const char *paths[] = {
        scratch_file("corpus.txt", "abcdefgh\xC8"),
        scratch_file("notepad.md", "\xEF\xBB\xBF"
                                   "abcdefgh\xC8"),
        write_bytes("nano.BIN", BYTES_OF(SHORT_IDS)),
        write_llmc("gpt2.bin", 20240520, 1, 9, BYTES_OF(SHORT_IDS)),
        write_llmc("fork.bin", 20240520, 1, 9, BYTES_OF(WIDE_IDS)),
        write_llmc("llama", 20240801, 7, 9, BYTES_OF(WIDE_IDS)),
        write_npy("saved.bin", 1, "{'descr':'<u4','fortran_order':False,'shape':(9,)}", BYTES_OF(WIDE_IDS)),
    };
    for (int i = 0; i < COUNT_OF(paths); i++) {
        Dataset *dataset = open_data((Opening){LANGUAGE, "D=seq=2", paths[i], 3, false});
        ck_assert_str_eq(batch_text(dataset, 2, "input_ids"), "[3, 2] 101 102 103 104 97 98");
        ck_assert_str_eq(batch_text(dataset, 2, "targets"), "[3, 2] 102 103 104 200 98 99");
    }
    Dataset *fixed = open_data((Opening){LANGUAGE_OF("[batch, 3]", ""), "", paths[0], 1, false});
    assert_contains(dataset_describe(test_context, fixed), "corpus.txt: 9 bytes of text, 2 samples of 3");
    assert_contains(dataset_locate(test_context, fixed, 3), "tokens 3 to 6 of ");
    ck_assert_int_eq(dataset_tokens_per_sample(fixed), 3);
    ck_assert_str_eq(notices(), "");
}

TEST(data_that_only_looks_like_another_format_is_read) {
    static const uint16_t like_a_pickle[] = {0x0480, 0x95, 3};
    const char *path = write_bytes("a.bin", BYTES_OF(like_a_pickle));
    ck_assert_str_eq(batch_text(open_data((Opening){LANGUAGE, "D=seq=2", path, 1, false}), 0, "targets"),
                     "[1, 2] 149 3");
    path = scratch_file("page.html", "<html>\r\n");
    ck_assert_str_eq(batch_text(open_data((Opening){LANGUAGE, "D=seq=2", path, 1, false}), 2, "targets"),
                     "[1, 2] 62 13");
    assert_contains(notices(), "end in CR LF");
    open_data((Opening){LANGUAGE, "D=seq=2", write_bytes("ids.dat", BYTES_OF(SHORT_IDS)), 1, false});
    assert_contains(notices(), "ids.dat is not text");
}

TEST(tokens_past_4_gib_are_read) {
    const char *path = scratch_path("sparse.bin");
    int descriptor = open(path, O_WRONLY | O_CREAT, 0600);
    ck_assert_int_eq(pwrite(descriptor, SHORT_IDS, sizeof SHORT_IDS, INT64_C(9) << 30), sizeof SHORT_IDS);
    close(descriptor);
    Dataset *dataset = open_data((Opening){LANGUAGE, "D=seq=2", path, 1, false});
    ck_assert_int_eq(dataset_samples(dataset), (INT64_C(9) << 28) + 4);
    ck_assert_str_eq(batch_text(dataset, dataset_samples(dataset) - 1, "targets"), "[1, 2] 104 200");
}

static const int64_t COUNTS[] = {1, 2, 3, 255, 256, 257, 1025};

TEST(an_epoch_is_a_permutation) {
    int64_t count = COUNTS[_i], same_as_next_epoch = 0, same_as_other_seed = 0;
    bool *seen = NEW_ARRAY(test_context, bool, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = shuffled_index(1, 0, i, count);
        ck_assert(index >= 0 && index < count && !seen[index]);
        seen[index] = true;
        same_as_next_epoch += index == shuffled_index(1, 1, i, count);
        same_as_other_seed += index == shuffled_index(2, 0, i, count);
    }
    ck_assert(same_as_next_epoch <= 6 && same_as_other_seed <= 6);
}

TEST(every_order_is_about_as_likely) {
    int orders[3][3] = {{0}};
    for (int epoch = 0; epoch < 600; epoch++)
        orders[shuffled_index(0, epoch, 0, 3)][shuffled_index(0, epoch, 1, 3)]++;
    for (int first = 0; first < 3; first++)
        for (int second = 0; second < 3; second++)
            ck_assert(first == second || (orders[first][second] > 65 && orders[first][second] < 135));
}

// A resumed run relies on the order staying as it is.
TEST(shuffled_samples_stay_whole_and_in_their_order) {
    Dataset *dataset = open_data((Opening){LANGUAGE, "D=seq=2", scratch_file("a", "abcdefghi"), 4, true});
    ck_assert_str_eq(batch_text(dataset, 2, "input_ids"), "[4, 2] 99 100 103 104 101 102 97 98");
    ck_assert_str_eq(batch_text(dataset, 2, "targets"), "[4, 2] 100 101 104 105 102 103 98 99");
    ck_assert_int_eq(shuffled_index(7, 3, 5, INT64_C(1) << 40), 457591084149);
}

TEST(a_file_that_does_not_fit_is_refused) {
    const char *text = scratch_file("a.txt", "abcd"),
               *floats = "{'descr':'<f4','fortran_order':False,'shape':(9,)}",
               *rows = "{'descr':'<u4','fortran_order':False,'shape':(3,3)}";
    const struct {
        const char *model, *options, *path, *message;
    } cases[] = {
        {LANGUAGE, "", text, "give the length of a sample, as in -D seq=128"},
        {LANGUAGE, "D=seq=0", text, "has samples of no tokens"},
        {LANGUAGE, "D=seq=4", text, "a.txt has only 4 bytes of text, but a sample of 4"},
        {LANGUAGE, "D=seq=2 D=batch=3", text, "counts samples and is 3, but the batch is 2"},
        {LANGUAGE_OF("[batch, 2]", "input w: f32[batch]\nloss = loss * sum(w)\n"), "", text,
         "the loss needs w: f32[batch]"},
        {REGRESSION, "", text, "needs an input such as input_ids"},
        {LANGUAGE, "D=seq=2", scratch_file("empty", ""), "empty is empty"},
        {LANGUAGE, "D=seq=2", scratch_path(""), "folder"},
        {LANGUAGE, "D=seq=2", scratch_file("odd.bin", "abcdefg"), "odd.bin has 7 bytes"},
        {LANGUAGE, "D=seq=2", scratch_file("a.txt.gz", "\x1F\x8B\x08 and more"), "is a gzip archive"},
        {LANGUAGE, "D=seq=2", scratch_file("lfs.bin", "version https://git-lfs..."), "is a Git LFS pointer"},
        {LANGUAGE, "D=seq=2", scratch_file("wide.txt", "\xFF\xFE and more"), "is UTF-16"},
        {LANGUAGE, "D=seq=2", scratch_file("text.npy", "some more text"), "is not a .npy file"},
        {LANGUAGE, "D=seq=2", write_npy("f.npy", 1, floats, BYTES_OF(WIDE_IDS)), "holds F32[9]"},
        {LANGUAGE, "D=seq=2", write_npy("r.npy", 1, rows, BYTES_OF(WIDE_IDS)), "holds U32[3, 3]"},
        {LANGUAGE, "D=seq=2", write_llmc("cut.bin", 20240520, 1, 10, BYTES_OF(SHORT_IDS)),
         "is truncated: its header counts 10 tokens of 2 bytes, but 18 bytes follow"},
        {LANGUAGE, "D=seq=2", write_llmc("long.bin", 20240520, 1, 8, BYTES_OF(SHORT_IDS)), "is damaged"},
        {LANGUAGE, "D=seq=2", write_llmc("eval.bin", 20240522, 1, 9, BYTES_OF(SHORT_IDS)),
         "the magic number 20240522"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_contains(
            thrown_by(try_first_batch, &(Opening){cases[i].model, cases[i].options, cases[i].path, 2, false}),
            cases[i].message);
}

static const struct {
    const char *model, *x_shape, *y_shape, *message;
} MISFITS[] = {
    {REGRESSION, "[2,3]", "[3]", "has 2 samples of x but 3 of y"},
    {REGRESSION, "[3,2]", "[3,1]", "y is [3, 1] in "},
    {"dim n\ninput x: f32[n, 3]\nloss = sum(x)\noutput loss", "[3,2]", "[3]",
     "gives batches of [2, 2] for the input x: f32[n, 3], which takes [2, 3]"},
    {LANGUAGE, "[3,2]", "[3]", "renamed.dat, which has x, y, gain"},
};

TEST(tensors_that_do_not_fit_are_refused) {
    const char *path = write_regression(MISFITS[_i].x_shape, MISFITS[_i].y_shape);
    assert_contains(thrown_by(try_first_batch, &(Opening){MISFITS[_i].model, "", path, 2, false}),
                    MISFITS[_i].message);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, rows_are_read_in_order_and_start_over);
    tcase_add_test(tests, every_format_of_tokens_gives_the_same_batches);
    tcase_add_test(tests, data_that_only_looks_like_another_format_is_read);
    tcase_add_test(tests, tokens_past_4_gib_are_read);
    ADD_ROW_TESTS(tests, an_epoch_is_a_permutation, COUNTS);
    tcase_add_test(tests, every_order_is_about_as_likely);
    tcase_add_test(tests, shuffled_samples_stay_whole_and_in_their_order);
    tcase_add_test(tests, a_file_that_does_not_fit_is_refused);
    ADD_ROW_TESTS(tests, tensors_that_do_not_fit_are_refused, MISFITS);
}
