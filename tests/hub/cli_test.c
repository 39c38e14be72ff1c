// `import` and `generate` on the command line.
#include "tests/cli/spawn.h"
#include "tests/hub/folders.h"

#define GENERATE "generate tiny --tp 2 --device cpu --max-new-tokens 8 "

TEST(an_imported_source_generates_from_the_folder) {
    copy_folder("gpt2", "tiny", "{}");
    EXPECT(0, "import tiny -o tiny.sg");
    ck_assert_str_eq(file_read(test_context, scratch_path("tiny.sg"), 1 << 20).data,
                     EXPECT(0, "import tiny").out);
    Printed printed = EXPECT(
        0, "generate tiny.sg --weights tiny --tp 2 --device cpu --max-new-tokens 8 --tokens " HUB_PROMPT);
    ck_assert_str_eq(printed.out, continuation_of("gpt2"));
    assert_contains(printed.err, "7 new tokens: the first after ");
    assert_contains(printed.err, " tokens/s\n");
}

TEST(each_prompt_gets_a_line) {
    copy_folder("gpt2", "tiny", "{}");
    const char *alone = EXPECT(0, GENERATE "--tokens 9").out, *known = continuation_of("gpt2");
    ck_assert_str_eq(EXPECT(0, GENERATE "--tokens 9 --tokens [5,~11,~2,~40,~7] --tokens 9").out,
                     format_string(test_context, "%s%s%s", alone, known, alone));
    int first_id = (int)strcspn(known, ",");
    ck_assert_str_eq(
        EXPECT(0, format_string(test_context, GENERATE "--tokens " HUB_PROMPT " --eos %.*s", first_id, known))
            .out,
        format_string(test_context, "%.*s\n", first_id, known));
    ck_assert_str_eq(EXPECT(0, GENERATE "--tokens 9 --max-new-tokens 0").out, "\n");
    ck_assert_str_eq(EXPECT(0, GENERATE "--tokens 9 --top-k 1").out, alone);
    ck_assert_str_ne(EXPECT(0, GENERATE "--tokens 9 --top-p 1").out, alone);
    ck_assert_str_ne(EXPECT(0, GENERATE "--tokens 9 --min-p 0.001").out, alone);
}

// The ids are transformers'.
TEST(the_penalty_covers_the_prompt_and_the_new_ids) {
    copy_folder("gpt2", "tiny", "{}");
    ck_assert_str_eq(EXPECT(0, GENERATE "--tokens " HUB_PROMPT " --repetition-penalty 1.3").out,
                     "14,38,4,51,46,25,25,25\n");
    ck_assert_str_eq(EXPECT(0, GENERATE "--tokens " HUB_PROMPT " --repetition-penalty 0.5").out,
                     "2,2,2,2,2,2,2,2\n");
}

// Some 4 MB each: a start, an item that repeats with its number, and an end.
static const char *const DAMAGED[][4] = {
    {"w.safetensors", "{'a':[", "{},", "{}]}"},
    {"w.safetensors", "{'a':{'dtype':'U8','shape':[", "1,", "1]}}"},
    {"w.safetensors", "{'a':", "[", ""},
    {"w.safetensors", "{", "'#':{},", "}"},
    {"w.safetensors", "{", "'#':{'dtype':'U8','shape':[0],'data_offsets':[0,0]},", "}"},
    {"w.safetensors", "{'__metadata__':{", "'#':'',", "}}"},
    {"w.json", "{'weight_map':{", "'#':'w',", "}}"},
    {"w.json", "{'metadata':[", "{},", "{}]}"},
    {"tiny/config.json", "{'a':[", "{},", "{}]}"},
};

#ifdef __SANITIZE_ADDRESS__
enum { KEEPS_FREED_MEMORY = true };
#else
enum { KEEPS_FREED_MEMORY = false };
#endif

static long peak_kilobytes_of_children(void) {
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    return usage.ru_maxrss;
}

TEST(damage_is_refused_in_little_memory) {
    enum { LENGTH = 4 << 20 };
    const char *name = DAMAGED[_i][0], *item = double_quoted(DAMAGED[_i][2]), *number = strchr(item, '#');
    const char *line = format_string(test_context, GENERATE "--tokens 1 --weights %s", name);
    copy_folder("gpt2", "tiny", "{}");
    EXPECT(1, line);
    long before = peak_kilobytes_of_children();
    Text text = {.context = test_context};
    size_t start = ends_with(name, ".json") ? 0 : sizeof(uint64_t);
    text_append(&text, "12345678", start);
    text_add(&text, double_quoted(DAMAGED[_i][1]));
    for (int i = 0; text.length < LENGTH; i++) {
        if (number)
            text_printf(&text, "\"%d%s", i, number + 1);
        else
            text_add(&text, item);
    }
    text_add(&text, double_quoted(DAMAGED[_i][3]));
    memcpy(text.bytes, &(uint64_t){text.length - start}, start);
    file_write(test_context, scratch_path(name), (Bytes){text.bytes, text.length});
    assert_contains(EXPECT(1, line).err, name);
    if (!KEEPS_FREED_MEMORY)
        ck_assert_int_lt(peak_kilobytes_of_children() - before, 10 * LENGTH / 1024);
}

static const struct {
    int status;
    const char *line, *message;
} MISTAKES[] = {
    {2, "generate tiny", "generate needs --tokens"},
    {2, GENERATE "--tokens Hello~there", "not 'Hello'; a tokenizer"},
    {2, GENERATE "--tokens 1,,2", "not '1,,2'"},
    {2, GENERATE "--tokens 1 --eos never", "or none"},
    {1, GENERATE "--tokens 1 --eos 53", "--eos has the id 53"},
    {2, GENERATE "--tokens 1 --top-p 0", "--top-p takes a number above 0"},
    {2, GENERATE "--tokens 1 --min-p 1.5", "--min-p takes a number from 0 to 1"},
    {2, GENERATE "--tokens 1 --repetition-penalty 0", "--repetition-penalty takes a number from 1e-9"},
    {2, GENERATE "--tokens 1 --temperature -1", "--temperature takes"},
    {2, GENERATE "--tokens 1 --fetch loss", "which --fetch leaves out"},
    {1, GENERATE "--tokens 1,-1", "has the id -1"},
    {2, "import tiny -o tiny/config.json", "would overwrite"},
    {2, "run tiny -o tiny/model.safetensors", "would overwrite"},
    {2, "import " PROJECT_FOLDER "/examples/mlp.sg", "nothing to import"},
    {2, "train tiny --data tiny/config.json --batch 1 --steps 1 -D activation=relu --save out",
     "cannot be written into the saved config"},
};

TEST(mistakes_print_no_ids) {
    copy_folder("gpt2", "tiny", "{}");
    Printed printed = EXPECT(MISTAKES[_i].status, MISTAKES[_i].line);
    assert_contains(printed.err, MISTAKES[_i].message);
    ck_assert_str_eq(printed.out, "");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, an_imported_source_generates_from_the_folder);
    tcase_add_test(tests, each_prompt_gets_a_line);
    tcase_add_test(tests, the_penalty_covers_the_prompt_and_the_new_ids);
    tcase_add_loop_test(tests, damage_is_refused_in_little_memory, 0, COUNT_OF(DAMAGED));
    tcase_add_loop_test(tests, mistakes_print_no_ids, 0, COUNT_OF(MISTAKES));
}
