// No command replaces a file of the user's without --overwrite.
#include "tests/keeping/folders.h"

#include <sys/stat.h>
#include <unistd.h>

static const char *const WRITERS[] = {
    "run m --inputs inputs -o %s" ON_CPU,
    "run m --inputs inputs -o /dev/null --trace %s" ON_CPU,
    "compile m -o %s" ON_CPU,
    "compile m --emit ir -o %s",
    "compile m --emit c -o %s",
    "compile m --emit cuda -o %s",
    "compile m --emit dot -o %s",
    "import m -o %s",
    "plan m --machine h100 -o %s",
    "plan m --machine h100 --json -o %s",
    "plan m --machine h100 --html %s",
    "bench-comm --tp 2 --machine " PROJECT_FOLDER
    "/plan/machines/cpu.json --max-bytes 4K --iterations 2 -o %s" ON_CPU,
};

TEST(only_a_result_is_replaced) {
    write_llama();
    EXPECT(0, "train m --steps 1 --save out --log log" TRAIN_ON_IDS);
    scratch_file("mine.sg", "input x: f32[1]\noutput x\n");
    must(shardc_tensors_save(make_tensors("w: f32[1] = 1"), "weights"));
    const char *const kept[] = {"out/model.safetensors",
                                state_file_of("out"),
                                "out/config.json",
                                "m/tokenizer.json",
                                "mine.sg",
                                "log",
                                "ids.bin",
                                "weights"};
    const char *before = listing_of(".", true);
    for (int i = 0; i < COUNT_OF(kept); i++)
        assert_contains(EXPECT(2, TEXT(WRITERS[_i], kept[i])).err, kept[i]);
    ck_assert_str_eq(listing_of(".", true), before);
    EXPECT(0, TEXT("%s --overwrite", TEXT(WRITERS[_i], "mine.sg")));
    ck_assert_ptr_null(strstr(text_of("mine.sg"), "input x: f32[1]\n"));
    EXPECT(0, TEXT(WRITERS[_i], "mine.sg"));
}

TEST(a_plot_replaces_only_a_plot) {
    write_llama();
    const char *line = "train m --steps 1 --plot loss.svg" TRAIN_ON_IDS;
    EXPECT(0, line);
    EXPECT(0, line);
    scratch_file("loss.svg", "<svg><title>A drawing</title></svg>");
    assert_contains(EXPECT(2, line).err, "--overwrite");
}

TEST(an_edited_import_stays) {
    write_llama();
    EXPECT(0, "import m -o llama.sg");
    scratch_file("llama.sg", TEXT("%s# mine\n", text_of("llama.sg")));
    assert_contains(EXPECT(2, "import m -o llama.sg").err, "--overwrite");
    assert_contains(EXPECT(2, "run m --inputs inputs -o m/model.safetensors").err, "would hide the weights");
}

TEST(a_program_saves_over_its_own_tensors_only) {
    write_llama();
    shardc_tensors *tensors = make_tensors("w: f32[1] = 1");
    must(shardc_tensors_save(tensors, "w"));
    must(shardc_tensors_save(tensors, "w"));
    assert_contains(message_of(shardc_tensors_save(tensors, "m/model-00001-of-00002.safetensors")),
                    "remove it first");
    assert_contains(message_of(shardc_model_save(open_path("m", ""), "ir", "w")), "--overwrite");
    assert_contains(
        message_of(shardc_tensors_save(run_model(open_path("m", ""), NULL, open_tensors("inputs")), "w")),
        "--overwrite");
    must(shardc_tensors_save(run_model(open_path("m", "overwrite"), NULL, open_tensors("inputs")), "w"));
}

static int lines_of(const char *path) {
    int count = 0;
    for (const char *at = text_of(path); *at; at++)
        count += *at == '\n';
    return count;
}

TEST(a_rerun_keeps_the_checkpoint_and_the_log) {
    write_llama();
    EXPECT(0, "train m --steps 2 --save old" TRAIN_ON_IDS);
    EXPECT(0, "train m --steps 3 --lr 0.1 --save out --log out/log" TRAIN_ON_IDS);
    const char *before = listing_of(".", true);
    static const char *const reruns[] = {"--save out",
                                         "--log out/log",
                                         "--save out --resume old",
                                         "--save m",
                                         "--resume old --log out/log",
                                         "--resume old --log m/tokenizer.json",
                                         "--auto-resume --save new --log out/log"};
    for (int i = 0; i < COUNT_OF(reruns); i++)
        assert_contains(EXPECT(2, TEXT("train m --steps 2 %s" TRAIN_ON_IDS, reruns[i])).err, "--overwrite");
    ck_assert_str_eq(listing_of(".", true), before);
    EXPECT(0, "train m --steps 4 --save out --resume out/ --log out/log" TRAIN_ON_IDS);
    ck_assert(saved_number("out", "steps") == 4 && lines_of("out/log") == 4);
    EXPECT(0, "train m --steps 2 --lr 0.1 --save early" TRAIN_ON_IDS);
    assert_contains(EXPECT(2, "train m --steps 3 --resume early --save fork --log out/log" TRAIN_ON_IDS).err,
                    "has the steps of another run");
    EXPECT(0, "train m --steps 3 --resume early --log out/log" TRAIN_ON_IDS);
    ck_assert(lines_of("out/log") == 3 && lines_of("out/log.dropped") == 2);
    EXPECT(0, "train m --steps 1 --save out --log out/log --overwrite" TRAIN_ON_IDS);
    ck_assert(saved_number("out", "steps") == 1 && lines_of("out/log") == 1);
}

// As after a kill before the first save.
TEST(a_restart_without_a_checkpoint_keeps_the_earlier_log) {
    write_llama();
    ck_assert_int_eq(mkdir("out", 0777), 0);
    EXPECT(0, "train m --steps 3 --log out/log" TRAIN_ON_IDS);
    EXPECT(0, "train m --steps 2 --save out --auto-resume --log out/log" TRAIN_ON_IDS);
    ck_assert(lines_of("out/log") == 2 && lines_of("out/log.dropped") == 3);
}

TEST(a_replacement_is_as_private_as_the_file_was) {
    write_llama();
    EXPECT(0, "train m --steps 1 --save out" TRAIN_ON_IDS);
    EXPECT(0, "run m" RUN_ON_IDS);
    EXPECT(0, "export m -o export");
    static const char *const files[] = {"out/model.safetensors", "out.safetensors",
                                        "export/model.safetensors", "export/model.sg"};
    gid_t group = geteuid() == 0 ? 12345 : getegid();
    for (int i = 0; i < COUNT_OF(files); i++)
        ck_assert(chmod(files[i], 0640) == 0 && chown(files[i], (uid_t)-1, group) == 0);
    ck_assert(chmod("export", 0750) == 0 && chmod(state_file_of("out"), 0600) == 0);
    EXPECT(0, "train m --steps 2 --save out --resume out" TRAIN_ON_IDS);
    EXPECT(0, "run m" RUN_ON_IDS);
    EXPECT(0, "export m --packed -o export --overwrite");
    for (int i = 0; i < COUNT_OF(files); i++) {
        struct stat status;
        ck_assert(mode_of(files[i]) == 0640 && stat(files[i], &status) == 0 && status.st_gid == group);
    }
    ck_assert(mode_of("export") == 0750 && mode_of(state_file_of("out")) == 0600);
}

TEST(a_repeated_option_adds_or_is_refused) {
    write_llama();
    EXPECT(0, "run m" RUN_ON_IDS);
    const char *want = listing_of("out.safetensors", false);
    EXPECT(0, "run m --weights m/model-00001-of-00002.safetensors --weights "
              "m/model-00002-of-00002.safetensors" RUN_ON_IDS);
    ck_assert_str_eq(listing_of("out.safetensors", false), want);
    const char *compiled = EXPECT(0, "compile m --for run --for generate -o program" ON_CPU).err;
    ck_assert(strstr(compiled, "compiled a run") && strstr(compiled, "compiled generation"));
    const char *table = EXPECT(0, "bench-comm --tp 2 --collectives all-gather --collectives all-reduce "
                                  "--max-bytes 8 --iterations 1" ON_CPU)
                            .out;
    ck_assert(strstr(table, "all-gather") && strstr(table, "all-reduce") && !strstr(table, "reduce-scatter"));
    assert_contains(EXPECT(2, "ops m --config rows.json --config other.json").err, "--config is given twice");
    assert_contains(EXPECT(2, "ops m --grad loss --grad logits").err, "--grad is given twice");
    assert_contains(EXPECT(0, "train m --steps 1 --data ids.bin --eval-data ids.bin --eval-data ids.bin "
                              "--eval-batches 1" TRAIN_ON_IDS)
                        .err,
                    "held out: 2 files, from ids.bin to ids.bin: 800 16-bit tokens");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, only_a_result_is_replaced, 0, COUNT_OF(WRITERS));
    tcase_add_test(tests, a_plot_replaces_only_a_plot);
    tcase_add_test(tests, an_edited_import_stays);
    tcase_add_test(tests, a_program_saves_over_its_own_tensors_only);
    tcase_add_test(tests, a_rerun_keeps_the_checkpoint_and_the_log);
    tcase_add_test(tests, a_restart_without_a_checkpoint_keeps_the_earlier_log);
    tcase_add_test(tests, a_replacement_is_as_private_as_the_file_was);
    tcase_add_test(tests, a_repeated_option_adds_or_is_refused);
}
