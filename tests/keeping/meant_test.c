// The model that runs is the one that was meant: with its weights, its consts and its compression.
#include "tests/keeping/folders.h"

#include <stdlib.h>
#include <unistd.h>

static const char *logits_of(const char *words) {
    EXPECT(0, TEXT("run %s" RUN_ON_IDS, words));
    return listing_of("out.safetensors", false);
}

TEST(a_pretrained_model_needs_its_weights) {
    write_llama();
    EXPECT(0, "compile m -o program" ON_CPU);
    EXPECT(0, "import m -o import.sg");
    EXPECT(0, "compile import.sg -o second" ON_CPU);
    EXPECT(0, "import m --random-weights -o plain.sg");
    EXPECT(0, "compile plain.sg --weights m -o third" ON_CPU);
    EXPECT(0, "export plain.sg --weights m -o export");
    scratch_file("moved.sg", text_of("export/model.sg"));
    const char *want = logits_of("m"), *drawn = logits_of("plain.sg");
    ck_assert_str_ne(want, drawn);
    static const char *const models[] = {"program", "import.sg",       "second",
                                         "third",   "export/model.sg", "moved.sg"};
    for (int i = 0; i < COUNT_OF(models); i++) {
        assert_contains(EXPECT(2, TEXT("run %s" RUN_ON_IDS, models[i])).err, "give them with --weights");
        ck_assert_str_eq(logits_of(TEXT("%s --weights m", models[i])), want);
        ck_assert_str_eq(logits_of(TEXT("%s --random-weights", models[i])), drawn);
    }
    ck_assert_str_eq(logits_of("m --random-weights"), drawn);
    static const char *const commands[] = {"train import.sg --steps 1" TRAIN_ON_IDS,
                                           "verify import.sg" ON_CPU, "export import.sg -o other",
                                           "generate import.sg --tokens 1 --max-new-tokens 1" ON_CPU};
    for (int i = 0; i < COUNT_OF(commands); i++)
        assert_contains(EXPECT(2, commands[i]).err, "--random-weights");
    assert_contains(EXPECT(2, "run m --weights m --random-weights" RUN_ON_IDS).err, "cannot go with");
}

TEST(a_source_beside_exported_weights_needs_them) {
    shardc_model *model = open_path(PROJECT_FOLDER "/tests/compatibility/0.1/packed/model.sg", "");
    assert_contains(message_of(shardc_session_create(model, NULL, &(shardc_session *){0})), "--weights");
}

static double last_loss(const char *log) {
    const char *key = "\"loss\": ", *last = strstr(text_of(log), key);
    while (strstr(last + 1, key))
        last = strstr(last + 1, key);
    return strtod(last + strlen(key), NULL);
}

TEST(a_pruned_checkpoint_runs_pruned_or_not_at_all) {
    write_llama();
    EXPECT(0, "train m --config rows.json --steps 4 --save out" TRAIN_ON_IDS);
    const char *want = logits_of("out --config rows.json --step 4");
    ck_assert_str_ne(logits_of("out --config rows.json --step 0"), want);
    assert_contains(EXPECT(1, "train m --resume out --steps 5" TRAIN_ON_IDS).err, "give the --config");
    // A new run from its weights does not start the schedule again, and neither does that run's resume.
    EXPECT(0, "train out --config rows.json --lr 0 --steps 1 --save again" TRAIN_ON_IDS);
    ck_assert_str_eq(logits_of("again --config rows.json"), want);
    EXPECT(0, "train out --config rows.json --steps 2 --resume again --log resumed" TRAIN_ON_IDS);
    EXPECT(0, "export out --config rows.json -o small");
    EXPECT(0, "train small --lr 0 --steps 2 --log exported" TRAIN_ON_IDS);
    assert_close(last_loss("resumed"), last_loss("exported"), 1e-5);
    char *other = TEXT("%s", text_of("rows.json"));
    strstr(other, "0.25")[2] = '7';
    scratch_file("other.json", other);
    assert_contains(EXPECT(1, "run out --config other.json --step 4" RUN_ON_IDS).err,
                    "with another compression_training");
    assert_contains(EXPECT(1, "run m --weights inputs --weights out" RUN_ON_IDS).err, "give the --config");
    ck_assert_int_eq(unlink(state_file_of("out")), 0);
    ck_assert_str_eq(logits_of("out --config rows.json"), want);
    ck_assert_str_eq(logits_of("m --weights out --config rows.json"), want);
    static const char *const commands[] = {"run out" RUN_ON_IDS, "run m --weights out --step 4" RUN_ON_IDS,
                                           "export out -o export", "train out --steps 1" TRAIN_ON_IDS,
                                           "generate out --tokens 1 --max-new-tokens 1" ON_CPU};
    for (int i = 0; i < COUNT_OF(commands); i++)
        assert_contains(EXPECT(1, commands[i]).err, "give the --config");
}

TEST(a_checkpoint_runs_with_the_consts_of_its_training) {
    write_llama();
    EXPECT(0, "import m -o llama.sg");
    EXPECT(0, "compile m -o program" ON_CPU);
    EXPECT(0, "train m -D eps=0.5 --steps 1 --save out" TRAIN_ON_IDS);
    assert_contains(EXPECT(1, "run llama.sg --weights out" RUN_ON_IDS).err,
                    "give -D eps=0.5, or give -D eps=1e-06 if");
    assert_contains(EXPECT(1, "run m --weights out/model.safetensors" RUN_ON_IDS).err, "give -D eps=0.5");
    assert_contains(EXPECT(1, "run program --weights out" RUN_ON_IDS).err,
                    "compile its source with -D eps=0.5");
    EXPECT(0, "export out -o export");
    assert_contains(EXPECT(1, "run m --weights export" RUN_ON_IDS).err, "give -D eps=0.5");
    const char *want = logits_of("out");
    ck_assert_str_eq(logits_of("llama.sg --weights out -D eps=0.5"), want);
    const char *changed = logits_of("llama.sg --weights out -D eps=1e-6");
    ck_assert_str_ne(changed, want);
    // The folder's own config says what the model is.
    scratch_file("out/config.json", text_of("m/config.json"));
    ck_assert_str_eq(logits_of("out"), changed);
}

TEST(a_const_that_only_training_reads_may_differ) {
    write_llama();
    EXPECT(0, "train m -D attention_dropout=0.5 --steps 1 --save out" TRAIN_ON_IDS);
    ck_assert_str_eq(logits_of("m --weights out"), logits_of("out"));
    train_and_save(open_small("D=drop=0.5 save=small"), NULL, 1);
    start(open_small(""), open_tensors("small"));
}

TEST(text_is_refused_wherever_the_tokenizer_lies) {
    write_llama();
    scratch_file("chat.jsonl", "!!!!!!!!!!!!!!!!!!!!\n");
    EXPECT(0, "import m -o llama.sg");
    EXPECT(0, "train llama.sg --weights m --steps 1 --save out" TRAIN_ON_IDS);
    EXPECT(0, "export m -o export");
    EXPECT(0, "export m -o bare");
    ck_assert_int_eq(unlink("bare/tokenizer.json"), 0);
    static const char *const models[] = {"m",
                                         "llama.sg --weights m",
                                         "llama.sg --weights out/model.safetensors",
                                         "llama.sg --resume out",
                                         "bare --weights m",
                                         "export/model.sg --random-weights"};
    for (int i = 0; i < COUNT_OF(models); i++)
        assert_contains(
            EXPECT(1, TEXT("train %s --data chat.jsonl -D seq=4 --batch 1 --steps 2" ON_CPU, models[i])).err,
            "tokenizer.json");
}

TEST(the_end_tokens_are_found_beside_a_file_of_weights) {
    write_llama();
    EXPECT(0, "export m -o export");
    const char *line =
        "generate export/model.sg --weights export/model.safetensors --tokens 5 --max-new-tokens 4" ON_CPU;
    long first = strtol(EXPECT(0, line).out, NULL, 10);
    scratch_file("export/generation_config.json", TEXT("{\"eos_token_id\": %ld}", first));
    ck_assert_str_eq(EXPECT(0, line).out, TEXT("%ld\n", first));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_end_tokens_are_found_beside_a_file_of_weights);
    tcase_add_test(tests, a_pretrained_model_needs_its_weights);
    tcase_add_test(tests, a_source_beside_exported_weights_needs_them);
    tcase_add_test(tests, a_pruned_checkpoint_runs_pruned_or_not_at_all);
    tcase_add_test(tests, a_checkpoint_runs_with_the_consts_of_its_training);
    tcase_add_test(tests, a_const_that_only_training_reads_may_differ);
    tcase_add_test(tests, text_is_refused_wherever_the_tokenizer_lies);
}
