// What --trace writes and prints.
#include "tests/cli/spawn.h"
#include "tests/models/run.h"

#include "runtime/trace/state.h"
#include "support/file.h"
#include "support/json.h"

#include <unistd.h>

#define TEXT(...) format_string(test_context, __VA_ARGS__)
// Its name needs escapes, and is not UTF-8.
#define MODEL "m\"\\\xff\033.sg"
#define TRAIN "train " MODEL " --data text.txt -D seq=4 --batch 4 --steps 3 --tp 2 --dp 2 "

static const char *on_device(const char *line) {
    scratch_file(MODEL, "dim batch, seq\ninput input_ids: i64[batch, seq]\ninput targets: i64[batch, seq]\n"
                        "layer table = embedding(128, 6)\nlayer head = linear(6, 128)\n"
                        "logits = head(table(input_ids))\nloss = cross_entropy(logits, targets)\n"
                        "output logits, loss\nshard \"head\": column\n");
    scratch_file("text.txt", "abcdabcdabcdabcdabcdabcda");
    return TEXT("%s --device %s", line, on_cuda() ? "cuda" : "cpu");
}

static const json_t *read_events(const char *name) {
    Bytes text = file_read(test_context, scratch_path(name), 1 << 26);
    return json_object_get(parse_json_object(test_context, text, name), "traceEvents");
}

static const json_t *field(const json_t *event, const char *key) {
    const json_t *value = json_object_get(event, key);
    value = value ? value : json_object_get(json_object_get(event, "args"), key);
    ck_assert_msg(value, "an event lacks %s", key);
    return value;
}

static double number(const json_t *event, const char *key) {
    return json_number_value(field(event, key));
}

static bool is(const json_t *event, const char *key, const char *text) {
    return strcmp(json_string_value(field(event, key)), text) == 0;
}

// Checks that each track is named and has its events one after another, and counts the events of a rank's
// run.
static int count_events(const json_t *events, int rank, int run) {
    double ends[STREAMS] = {0};
    bool is_named[STREAMS] = {false};
    int count = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        int stream = (int)number(event, "tid");
        if (number(event, "pid") != rank)
            continue;
        if (is(event, "ph", "M")) {
            is_named[stream] |= is(event, "name", "thread_name");
            continue;
        }
        ck_assert(is(event, "ph", "X") && is_named[stream]);
        ck_assert(stream == STREAM_COMPUTE || is(event, "cat", "collective"));
        ck_assert_double_ge(number(event, "ts"), ends[stream] - 1e-4);
        ends[stream] = number(event, "ts") + number(event, "dur");
        count += number(event, "run") == run;
    }
    return count;
}

static const json_t *find_event(const json_t *events, const char *key, const char *text) {
    for (size_t i = 0; i < json_array_size(events); i++)
        if (is(json_array_get(events, i), "ph", "X") && is(json_array_get(events, i), key, text))
            return json_array_get(events, i);
    ck_abort_msg("no event has the %s %s", key, text);
}

static void assert_same_bytes(const char *name, const char *other) {
    Bytes a = file_read(test_context, scratch_path(name), 1 << 26);
    Bytes b = file_read(test_context, scratch_path(other), 1 << 26);
    ck_assert(a.length == b.length && memcmp(a.data, b.data, a.length) == 0);
}

TEST(training_is_traced_on_every_rank_and_changes_no_bit) {
    Printed printed = EXPECT(0, on_device(TRAIN "--trace t.json --save traced"));
    ck_assert_ptr_null(strstr(EXPECT(0, on_device(TRAIN "--save plain")).err, "time by kernel"));
    assert_same_bytes("traced/model.safetensors", "plain/model.safetensors");

    const json_t *events = read_events("t.json");
    int each = count_events(events, 0, 0);
    ck_assert_int_gt(each, 10);
    for (int rank = 0; rank < 4; rank++)
        for (int run = 0; run < 4; run++)
            ck_assert_int_eq(count_events(events, rank, run), run < 3 ? each : 0);
    const json_t *product = find_event(events, "name", "matmul 8x64x6 NT");
    ck_assert(is(product, "cat", "matmul") && is(product, "layer", "head") && number(product, "dur") > 0);
    assert_contains(json_string_value(field(product, "site")), "m\"\\?\033.sg:6:");
    ck_assert_double_eq(number(product, "flops"), 2 * 8 * 64 * 6);
    int bias = on_cuda() ? 64 : 0;
    ck_assert_double_eq(number(product, "bytes"), 4 * (8 * 6 + 64 * 6 + 8 * 64 + bias));
    ck_assert_double_gt(number(find_event(events, "cat", "kernel"), "bytes"), 0);
    const json_t *sum = find_event(events, "name", "c_allreduce_sum");
    ck_assert(is(sum, "cat", "collective") && number(sum, "bytes") > 0);
    ck_assert_int_eq((int)number(sum, "tid"), on_cuda() ? STREAM_COLLECTIVES : STREAM_COMPUTE);

    assert_contains(printed.err, "time by kernel on rank 0, in 2 executions after the first:\n");
    const char *row = strstr(printed.err, "\nmatmul 8x64x6 NT ");
    ck_assert_ptr_nonnull(row);
    row = TEXT("%.*s", (int)strcspn(row + 1, "\n") + 1, row);
    assert_contains(row, "  2  ");
    assert_contains(row, " GB/s     m\"\\\xff?.sg:6:");
    assert_contains(printed.err, TEXT(" %d  ", 2 * each));
}

TEST(a_run_and_a_text_are_traced) {
    must(shardc_tensors_save(make_tensors("input_ids: i64[1, 2] = 3 4"), scratch_path("in")));
    assert_contains(
        EXPECT(0, on_device("run " MODEL " --inputs in --fetch logits -o out --trace r.json")).err,
        "in 1 execution:\n");
    find_event(read_events("r.json"), "name", "matmul 2x128x6 NT");
    assert_contains(
        EXPECT(0, on_device("generate " MODEL " --tokens 1,2 --max-new-tokens 4 --trace g.json")).err,
        "in 3 executions after the first:\n");
    ck_assert_int_gt(count_events(read_events("g.json"), 0, 3), 1);
}

TEST(attention_counts_the_part_of_the_cache_that_is_filled) {
    scratch_file("a.sg",
                 "dim batch, seq\ninput input_ids: i64[batch, seq]\nlayer table = embedding(9, 8)\n"
                 "x = table(input_ids)\nlogits = attention(x, x, x, 2, causal = true)\noutput logits\n");
    EXPECT(0, on_device("generate a.sg --tokens 1,2 --tokens 3 --max-new-tokens 4 --trace g.json"));
    const json_t *events = read_events("g.json");
    double bytes[4] = {0};
    for (size_t i = 0; i < json_array_size(events); i++)
        if (is(json_array_get(events, i), "ph", "X"))
            bytes[(int)number(json_array_get(events, i), "run")] +=
                number(json_array_get(events, i), "bytes");
    // A key and a value of each text.
    for (int run = 2; run < 4; run++)
        ck_assert_double_eq(bytes[run] - bytes[run - 1], 2 * 2 * sizeof(float[8]));
}

TEST(a_bad_path_is_refused_before_the_work) {
    const char *errors = EXPECT(1, on_device(TRAIN "--trace none/t.json")).err;
    assert_contains(errors, "none/t.json");
    ck_assert_ptr_null(strstr(errors, "step 1"));
    assert_contains(EXPECT(2, on_device(TRAIN "--trace text.txt")).err, "would overwrite a file");
    assert_contains(EXPECT(2, on_device(TRAIN "--trace ./log --log log")).err, "--trace and --log both name");
    assert_contains(EXPECT(2, on_device(TRAIN "--trace model.safetensors")).err, "could overwrite tensors");
    assert_contains(EXPECT(2, on_device("generate " MODEL " --tokens 1 --trace " MODEL)).err,
                    "would overwrite");
}

static void execute_nothing(DeviceRank *rank, const Command *command) {
    (void)rank;
    (void)command;
}

static int finishes;

static void count_finish(DeviceRank *rank) {
    (void)rank;
    finishes++;
}

// Executions of these lengths, up to a 0.
static Trace *trace_of(int64_t most_events, const int *lengths) {
    static Step step = {.kind = STEP_ALLGATHER, .layer = "", .site = "m.sg:1:1"};
    static const Executable executable = {.mesh = {.tp = 1, .dp = 1}, .steps = {&step, 1, 1}};
    static const DeviceKind kind = {.execute = execute_nothing, .finish = count_finish};
    Trace *trace = trace_create(test_context, &executable, NULL, scratch_path("t.json"));
    Recorder *recorder = trace_recorder(trace, 0);
    recorder->most_events = most_events;
    recorder_attach(recorder, test_context, &kind, NULL);
    for (; *lengths; lengths++) {
        recorder_begin(recorder, ROUTINE_RUN);
        for (int i = 0; i < *lengths; i++)
            recorder_execute(recorder, &(Command){.step = &step}, (CommandWork){.fixed = {5, 1}});
        recorder_end(recorder);
    }
    return trace;
}

TEST(a_full_trace_keeps_whole_executions_and_counts_the_rest) {
    const char *table = trace_save(trace_of(7, (int[]){3, 3, 3, 1, 0}));
    assert_contains(table, "  7  ");
    assert_contains(table, " GFLOP/s  m.sg:1:1");
    assert_contains(notices(), "only the first 2 of 4 executions");
    for (int run = 0; run < 4; run++)
        ck_assert_int_eq(count_events(read_events("t.json"), 0, run), run < 2 ? 3 : 0);
}

TEST(a_long_execution_is_collected_in_parts) {
    enum { LONG = 2 * MOST_PENDING_EVENTS + 1 };
    const Recorder *recorder = trace_recorder(trace_of(2 * LONG - 1, (int[]){LONG, LONG, 0}), 0);
    ck_assert_int_eq(finishes, 4);
    ck_assert_int_le(recorder->pending.capacity, MOST_PENDING_EVENTS);
    ck_assert_int_eq(recorder->event_count, LONG);
    ck_assert(recorder->totals[COLD]->calls == LONG && recorder->totals[WARM]->calls == LONG);
    bool is_in_order = true;
    for (int i = 1; i < LONG; i++)
        is_in_order &= recorder->events[i].timing.start >= recorder->events[i - 1].timing.end - 1e-9;
    ck_assert(is_in_order);
}

TEST(a_profiler_gets_ranges_without_a_trace) {
    const char *errors =
        EXPECT(0, on_device(TRAIN "--lr 0.1"), .variable = "NVTX_INJECTION64_PATH=" PROFILER).err;
    int steps = 0;
    for (const char *rest = errors; (rest = strstr(rest, "nvtx 0: step\n")); rest++)
        steps++;
    ck_assert_int_eq(steps, 4 * 3);
    assert_contains(errors, "nvtx 1: matmul in head at " MODEL ":6:");
    assert_contains(errors, "nvtx 1: c_allreduce_sum ");
    ck_assert_ptr_null(strstr(errors, "nvtx 2"));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, training_is_traced_on_every_rank_and_changes_no_bit);
    tcase_add_test(tests, a_run_and_a_text_are_traced);
    tcase_add_test(tests, attention_counts_the_part_of_the_cache_that_is_filled);
    tcase_add_test(tests, a_long_execution_is_collected_in_parts);
    tcase_add_test(tests, a_bad_path_is_refused_before_the_work);
    tcase_add_test(tests, a_full_trace_keeps_whole_executions_and_counts_the_rest);
    if (on_cuda() && access(PROFILER, F_OK) == 0)
        tcase_add_test(tests, a_profiler_gets_ranges_without_a_trace);
}
