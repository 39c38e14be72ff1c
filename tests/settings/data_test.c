#include "api/internal.h"
#include "runtime/random.h"
#include "runtime/train/data.h"
#include "tests/io/files.h"
#include "tests/models/run.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/resource.h>
#include <unistd.h>

#define LANGUAGE_OF(shape, more)                                                                    \
    "const vocab = 65536\ndim batch\ninput input_ids: i64" shape "\ninput targets: i64" shape "\n"  \
    "layer embed = embedding(vocab, vocab)\nloss = cross_entropy(embed(input_ids), targets)\n" more \
    "output loss"

static const char LANGUAGE[] = "dim seq\n" LANGUAGE_OF("[batch, seq]", "");
static const char REGRESSION[] = "dim batch\ninput x: f32[batch, 2]\ninput y: i32[batch]\ninput gain: f32[]\n"
                                 "input unused: f32[batch]\n"
                                 "loss = cross_entropy(x * gain, y)\noutput loss";

typedef struct {
    const char *model, *options, *path; // several paths have commas between them
    int64_t batch;
    bool shuffles;
    const char *type, *tokenizer;
} Opening;

static Dataset *open_data(Opening source) {
    Names paths = {0};
    for (char *list = format_string(test_context, "%s", source.path), *path; (path = strsep(&list, ","));)
        VEC_PUSH(test_context, &paths, path);
    LoadedModel *model = open_text(source.model, source.options)->loaded;
    DataReading reading = {model_executable(model, model_target(model)), source.batch, source.type,
                           .tokenizer = source.tokenizer};
    return dataset_open(test_context, &paths, &reading, source.shuffles, 7);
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

// One sequence in one document. Gives the path of the tokens.
static const char *write_megatron(const char *stem, uint8_t code, int32_t count, Bytes ids) {
    Text index = {.context = test_context};
    text_append(&index, "MMIDIDX\0\0\1\0\0\0\0\0\0", 17);
    text_append(&index, &code, 1);
    text_append(&index, (int64_t[]){1, 2}, 16);
    text_append(&index, &count, 4);
    text_append(&index, (int64_t[]){0, 0, 1}, 24);
    write_bytes(format_string(test_context, "%s.idx", stem), (Bytes){index.bytes, index.length});
    return write_bytes(format_string(test_context, "%s.bin", stem), ids);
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
    Dataset *dataset =
        open_data((Opening){REGRESSION, "", write_regression("[3,2]", "[3]"), 4, .shuffles = false});
    ck_assert_str_eq(batch_text(dataset, 0, "x"), "[4, 2] 10 11 20 21 30 31 10 11");
    ck_assert_str_eq(batch_text(dataset, 8, "x"), "[4, 2] 30 31 10 11 20 21 30 31");
    ck_assert_str_eq(batch_text(dataset, 4, "y"), "[4] 0 1 1 0");
    ck_assert_str_eq(batch_text(dataset, 4, "gain"), "[] 5");
    ck_assert(dataset->samples == 3 && dataset_tokens_per_sample(dataset) == 0);
    assert_contains(dataset_locate(test_context, dataset, 8), "row 2 of ");
}

#define IDS 97, 98, 99, 100, 101, 102, 103, 104, 200
static const uint16_t SHORT_IDS[] = {IDS};
static const uint32_t WIDE_IDS[] = {IDS};
static const int64_t LONG_IDS[] = {IDS};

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
        write_megatron("narrow", 8, 9, BYTES_OF(SHORT_IDS)),
        write_megatron("wide", 4, 9, BYTES_OF(WIDE_IDS)),
        scratch_path("wide"),
        scratch_path("wide.idx"),
    };
    for (int i = 0; i < COUNT_OF(paths); i++) {
        Dataset *dataset = open_data((Opening){LANGUAGE, "D=seq=2", paths[i], 3, .shuffles = false});
        ck_assert_str_eq(batch_text(dataset, 2, "input_ids"), "[3, 2] 101 102 103 104 97 98");
        ck_assert_str_eq(batch_text(dataset, 2, "targets"), "[3, 2] 102 103 104 200 98 99");
    }
    Dataset *fixed = open_data((Opening){LANGUAGE_OF("[batch, 3]", ""), "", paths[0], 1, .shuffles = false});
    assert_contains(dataset_describe(test_context, fixed), "corpus.txt: 9 bytes of text, 2 samples of 3");
    assert_contains(dataset_locate(test_context, fixed, 3), "tokens 3 to 6 of ");
    ck_assert_int_eq(dataset_tokens_per_sample(fixed), 3);
    ck_assert_str_eq(notices(), "");
}

TEST(data_that_only_looks_like_another_format_is_read) {
    static const uint16_t like_a_pickle[] = {0x0480, 0x95, 3};
    const char *path = write_bytes("a.bin", BYTES_OF(like_a_pickle));
    ck_assert_str_eq(
        batch_text(open_data((Opening){LANGUAGE, "D=seq=2", path, 1, .shuffles = false}), 0, "targets"),
        "[1, 2] 149 3");
    path = scratch_file("page.html", "<html>\n");
    ck_assert_str_eq(
        batch_text(open_data((Opening){LANGUAGE, "D=seq=2", path, 1, .shuffles = false}), 2, "targets"),
        "[1, 2] 62 10");
}

TEST(a_file_that_states_no_type_is_read_as_the_option_says) {
    const struct {
        const char *type, *path;
    } files[] = {{"u8", scratch_file("bytes.txt", "abcdefgh\xC8")},
                 {"u16", write_bytes("ids.dat", BYTES_OF(SHORT_IDS))},
                 {"u32", write_bytes("wide.bin", BYTES_OF(WIDE_IDS))},
                 {"i32", scratch_path("wide.bin")},
                 {"i64", write_bytes("long.bin", BYTES_OF(LONG_IDS))},
                 {"i64", write_llmc("stated.bin", 20240520, 1, 9, BYTES_OF(SHORT_IDS))}};
    for (int i = 0; i < COUNT_OF(files); i++) {
        Opening opening = {LANGUAGE, "D=seq=2 D=vocab=70000", files[i].path, 2, .type = files[i].type};
        ck_assert_str_eq(batch_text(open_data(opening), 3, "targets"), "[2, 2] 104 200 98 99");
    }
}

TEST(text_is_not_taken_for_a_tokenizers_ids) {
    Opening opening = {LANGUAGE, "D=seq=2", scratch_file("chat.jsonl", "{\"text\": \"Words.\"}\n"), 1,
                       .tokenizer = "tokenizer.json"};
    assert_contains(thrown_by(try_first_batch, &opening),
                    "is text, whose bytes are not this model's token ids");
    opening.type = "u16";
    assert_contains(thrown_by(try_first_batch, &opening), "is text");
    opening.path = write_bytes("ids.bin", BYTES_OF(SHORT_IDS));
    ck_assert_int_eq(open_data(opening)->samples, 4);
}

// Lines of every length put a CR LF across the ends of blocks. A lone CR is a token.
TEST(lines_that_end_in_cr_lf_give_the_tokens_of_lf) {
    Text plain = {.context = test_context}, windows = {.context = test_context};
    text_add(&windows, "\xEF\xBB\xBF");
    for (int line = 0; plain.length < 200000; line++) {
        const char *words =
            format_string(test_context, "%.*s", line < 40000 ? line % 2 : line % 7, "a\rcdef");
        words = ends_with(words, "\r") ? "" : words;
        text_printf(&plain, "%s\n", words);
        text_printf(&windows, "%s%s", words, line > 99 && line < 30000 ? "\r\n" : line % 3 ? "\r\n" : "\n");
    }
    Opening opening = {LANGUAGE, "D=seq=999", scratch_file("lf.txt", text_string(&plain)), 67,
                       .shuffles = true};
    Dataset *want = open_data(opening);
    opening.path = scratch_file("crlf.txt", text_string(&windows));
    Dataset *got = open_data(opening);
    ck_assert_int_eq(got->samples, want->samples);
    for (int64_t position = 0; position < want->samples; position += 67)
        ck_assert(strcmp(batch_text(got, position, "targets"), batch_text(want, position, "targets")) == 0);
}

TEST(no_sample_spans_two_files) {
    mkdir(scratch_path("shards"), 0700);
    const char *second = write_megatron("shards/b", 4, 4, (Bytes){WIDE_IDS + 5, 16}),
               *first = write_bytes("shards/a.bin", (Bytes){SHORT_IDS, 12});
    write_bytes("shards/ab.bin", (Bytes){SHORT_IDS, 4});
    scratch_file("shards/README.md", "Two shards.");
    scratch_file("shards/meta.pkl", "\x80\x04");
    const char *paths[] = {scratch_path("shards"), format_string(test_context, "%s,%s", first, second)};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        Dataset *dataset = open_data((Opening){LANGUAGE, "D=seq=2", paths[i], 4, .shuffles = false});
        ck_assert_str_eq(batch_text(dataset, 0, "input_ids"), "[4, 2] 97 98 99 100 102 103 97 98");
        ck_assert_str_eq(batch_text(dataset, 1, "targets"), "[4, 2] 100 101 103 104 98 99 100 101");
        assert_contains(dataset_locate(test_context, dataset, 2),
                        format_string(test_context, "tokens 0 to 2 of %s", second));
    }
    assert_contains(notices(), "not taken for data: README.md, meta.pkl");
    assert_contains(notices(), "ab.bin has only 2 16-bit tokens");
    Names trained = data_paths(test_context, &(Names){paths, 1, 1}, &(Names){&first, 1, 1});
    ck_assert(trained.count == 2 && ends_with(trained.items[0], "ab.bin"));
    ck_assert_int_eq(unlink(second), 0);
    assert_contains(thrown_by(try_first_batch, &(Opening){LANGUAGE, "D=seq=2", paths[0], .batch = 1}),
                    "b.bin is missing");
}

TEST(more_files_are_read_than_can_be_open) {
    enum { FILES = 200 };
    mkdir(scratch_path("many"), 0700);
    for (int i = 0; i < FILES; i++)
        write_bytes(format_string(test_context, "many/%03d.bin", i),
                    (Bytes){(uint16_t[]){1, (uint16_t)i}, 4});
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){FILES / 2, usual.rlim_max});
    Dataset *dataset =
        open_data((Opening){LANGUAGE, "D=seq=1", scratch_path("many"), FILES, .shuffles = true});
    const int64_t *ids =
        read_all(tensor_set_find(dataset_read(test_context, dataset, 0), "targets"), DTYPE_I64);
    for (int i = 0; i < FILES; i++)
        ck_assert_int_eq(ids[i], shuffled_index(7, 0, i, FILES));
    setrlimit(RLIMIT_NOFILE, &usual);
}

TEST(files_of_samples_follow_each_other_if_they_agree) {
    const char *first = scratch_path("first.safetensors");
    rename(write_regression("[3,2]", "[3]"), first);
    Opening opening = {REGRESSION, "",
                       format_string(test_context, "%s,%s", first, write_regression("[3,2]", "[3]")),
                       .batch = 4};
    Dataset *dataset = open_data(opening);
    ck_assert_int_eq(dataset->samples, 6);
    ck_assert_str_eq(batch_text(dataset, 2, "x"), "[4, 2] 30 31 10 11 20 21 30 31");
    ck_assert_str_eq(batch_text(dataset, 2, "gain"), "[] 5");
    int descriptor = open(first, O_WRONLY);
    ck_assert_int_eq(pwrite(descriptor, &(float){6}, 4, lseek(descriptor, -4, SEEK_END)), 4);
    close(descriptor);
    assert_contains(thrown_by(try_first_batch, &opening), "has another gain than");
}

TEST(tokens_past_4_gib_are_read) {
    const char *path = scratch_path("sparse.bin");
    int descriptor = open(path, O_WRONLY | O_CREAT, 0600);
    ck_assert_int_eq(pwrite(descriptor, SHORT_IDS, sizeof SHORT_IDS, INT64_C(9) << 30), sizeof SHORT_IDS);
    close(descriptor);
    Dataset *dataset = open_data((Opening){LANGUAGE, "D=seq=2", path, 1, .shuffles = false});
    ck_assert_int_eq(dataset->samples, (INT64_C(9) << 28) + 4);
    ck_assert_str_eq(batch_text(dataset, dataset->samples - 1, "targets"), "[1, 2] 104 200");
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
    Dataset *dataset =
        open_data((Opening){LANGUAGE, "D=seq=2", scratch_file("a", "abcdefghi"), 4, .shuffles = true});
    ck_assert_str_eq(batch_text(dataset, 2, "input_ids"), "[4, 2] 99 100 103 104 101 102 97 98");
    ck_assert_str_eq(batch_text(dataset, 2, "targets"), "[4, 2] 100 101 104 105 102 103 98 99");
    ck_assert_int_eq(shuffled_index(7, 3, 5, INT64_C(1) << 40), 457591084149);
}

TEST(a_file_that_does_not_fit_is_refused) {
    static const int32_t large[] = {128000, 9906, -100, 1917, 70000};
    mkdir(scratch_path("hollow"), 0700);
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
        {LANGUAGE, "D=seq=2", scratch_path("hollow"), "holds no data"},
        {LANGUAGE, "D=seq=2", scratch_path(""), "hollow is a folder within a folder"},
        {LANGUAGE, "D=seq=2",
         format_string(test_context, "%s,%s", text, write_bytes("ids.bin", BYTES_OF(SHORT_IDS))),
         "ids.bin holds token ids, but"},
        {LANGUAGE, "D=seq=2 D=vocab=65537", scratch_path("ids.bin"),
         "a vocabulary of 65537 does not fit 16 bits; give --token-type"},
        {LANGUAGE, "D=seq=2", write_bytes("wide.bin", BYTES_OF(WIDE_IDS)), "looks like 32-bit or 64-bit ids"},
        {LANGUAGE, "D=seq=2", write_bytes("longs.bin", BYTES_OF(LONG_IDS)),
         "looks like 32-bit or 64-bit ids"},
        {LANGUAGE, "D=seq=2", write_bytes("large.bin", BYTES_OF(large)), "looks like 32-bit or 64-bit ids"},
        {LANGUAGE, "D=seq=2", scratch_file("words.bin", format_string(test_context, "%80s", "words")),
         "looks like text"},
        {LANGUAGE, "D=seq=2", write_bytes("ids.dat", BYTES_OF(SHORT_IDS)), "is neither text nor"},
        {LANGUAGE, "D=seq=2", scratch_file("data-0.arrow", "\xFF\xFF\xFF\xFF words"), "is an Arrow"},
        {LANGUAGE, "D=seq=2", scratch_file("table", "ARROW1 words"), "is an Arrow"},
        {LANGUAGE, "D=seq=2", write_megatron("stale", 4, 10, BYTES_OF(WIDE_IDS)), "stale.idx lists 40"},
        {LANGUAGE, "D=seq=2", write_megatron("floats", 7, 9, BYTES_OF(WIDE_IDS)), "not one of integers"},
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
        assert_contains(thrown_by(try_first_batch, &(Opening){cases[i].model, cases[i].options, cases[i].path,
                                                              2, .shuffles = false}),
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
    assert_contains(thrown_by(try_first_batch, &(Opening){MISFITS[_i].model, "", path, 2, .shuffles = false}),
                    MISFITS[_i].message);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, rows_are_read_in_order_and_start_over);
    tcase_add_test(tests, every_format_of_tokens_gives_the_same_batches);
    tcase_add_test(tests, data_that_only_looks_like_another_format_is_read);
    tcase_add_test(tests, a_file_that_states_no_type_is_read_as_the_option_says);
    tcase_add_test(tests, text_is_not_taken_for_a_tokenizers_ids);
    tcase_add_test(tests, lines_that_end_in_cr_lf_give_the_tokens_of_lf);
    tcase_add_test(tests, no_sample_spans_two_files);
    tcase_add_test(tests, more_files_are_read_than_can_be_open);
    tcase_add_test(tests, files_of_samples_follow_each_other_if_they_agree);
    tcase_add_test(tests, tokens_past_4_gib_are_read);
    ADD_ROW_TESTS(tests, an_epoch_is_a_permutation, COUNTS);
    tcase_add_test(tests, every_order_is_about_as_likely);
    tcase_add_test(tests, shuffled_samples_stay_whole_and_in_their_order);
    tcase_add_test(tests, a_file_that_does_not_fit_is_refused);
    ADD_ROW_TESTS(tests, tensors_that_do_not_fit_are_refused, MISFITS);
}
