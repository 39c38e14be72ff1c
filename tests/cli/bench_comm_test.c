// The command bench-comm. Nothing here depends on how long a collective takes.
#include "plan/machine.h"
#include "support/json.h"
#include "tests/cli/spawn.h"
#include "tests/models/run.h"

#include <math.h>

static const char *device(void) {
    return on_cuda() ? "cuda" : "cpu";
}

static const char *bench(const char *flags) {
    return EXPECT(0, format_string(test_context, "bench-comm --device %s --iterations 2 %s", device(), flags))
        .out;
}

static json_t *parsed(const char *text) {
    return parse_json_object(test_context, (Bytes){text, strlen(text)}, "the report");
}

static double number(const json_t *object, const char *key) {
    ck_assert_msg(json_is_number(json_object_get(object, key)), "%s is no number", key);
    return json_number_value(json_object_get(object, key));
}

static const char *string(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

TEST(rows_have_the_sizes_and_factors_of_nccl_tests) {
    static const struct {
        const char *axis, *collective;
        double bytes, count, bus_factor;
    } expected[] = {
        {"tp", "all-reduce", 8, 2, 4. / 3},      {"tp", "all-reduce", 1024, 256, 4. / 3},
        {"tp", "all-gather", 12, 1, 2. / 3},     {"tp", "all-gather", 1032, 86, 2. / 3},
        {"tp", "reduce-scatter", 12, 1, 2. / 3}, {"tp", "reduce-scatter", 1032, 86, 2. / 3},
        {"dp", "all-reduce", 8, 2, 1},           {"dp", "all-reduce", 1024, 256, 1},
        {"dp", "all-gather", 8, 1, 0.5},         {"dp", "all-gather", 1024, 128, 0.5},
        {"dp", "reduce-scatter", 8, 1, 0.5},     {"dp", "reduce-scatter", 1024, 128, 0.5},
    };
    json_t *report = parsed(bench("--tp 3 --dp 2 --max-bytes 1K --factor 128 --json"));
    json_t *rows = json_object_get(report, "rows");
    ck_assert_str_eq(string(report, "device"), device());
    ck_assert(json_is_null(json_object_get(report, "machine")));
    ck_assert_int_eq((int)json_array_size(rows), COUNT_OF(expected));
    for (int i = 0; i < COUNT_OF(expected); i++) {
        const json_t *row = json_array_get(rows, (size_t)i);
        ck_assert_str_eq(string(row, "mesh_axis"), expected[i].axis);
        ck_assert_str_eq(string(row, "collective"), expected[i].collective);
        ck_assert_double_eq(number(row, "bytes"), expected[i].bytes);
        ck_assert_double_eq(number(row, "count"), expected[i].count);
        ck_assert_double_eq(number(row, "wrong"), 0);
        ck_assert_double_eq_tol(number(row, "algbw") * number(row, "seconds") / expected[i].bytes, 1, 1e-4);
        ck_assert_double_eq_tol(number(row, "busbw") / number(row, "algbw"), expected[i].bus_factor, 1e-4);
    }
}

TEST(a_table_lists_each_size_once) {
    const char *text = bench("--dp 4 --min-bytes 4 --max-bytes 32 --collectives all-gather");
    assert_contains(text, "--tp 1 --dp 4, with threads on 1 node\n#\n# all-gather on dp, in groups of 4\n");
    assert_contains(text, "(GB/s)\n            16            1   f32 ");
    assert_contains(text, " 0\n            32            2   f32 ");
    ck_assert_ptr_null(strstr(text, "reduce"));
}

static void assert_measured_or_kept(const json_t *measured, const char *key, double written, double kept) {
    double expected = json_object_get(measured, key) ? number(measured, key) : kept;
    ck_assert_double_le(fabs(written - expected), 1e-5 * expected);
}

TEST(the_machine_file_differs_from_its_base_in_what_is_said_to_be_measured) {
    const char *name = on_cuda() ? "a100" : "cpu";
    json_t *report = parsed(bench(format_string(
        test_context, "--tp 2 --max-bytes 256K --factor 32 --json -o m.json --machine %s", name)));
    json_t *measured = json_object_get(json_object_get(report, "machine"), "measured");
    const Machine *base = machine_load(test_context, name);
    const Machine *written = machine_load(test_context, scratch_path("m.json"));
    ck_assert_uint_ge(json_object_size(measured), 1);
    ck_assert_ptr_null(json_object_get(measured, "between_nodes.latency"));
    assert_measured_or_kept(measured, "inside_node.latency", written->inside_node.latency,
                            base->inside_node.latency);
    assert_measured_or_kept(measured, "inside_node.bandwidth", written->inside_node.bandwidth,
                            base->inside_node.bandwidth);
    ck_assert_int_eq(written->memory_bytes, base->memory_bytes);
    ck_assert_str_eq(scratch_names(), "m.json");
    assert_contains(
        EXPECT(0, "plan " PROJECT_FOLDER "/tests/cases/gpt2/model.sg --tp 2 --machine m.json").out,
        format_string(test_context, "# machine: %s with measured links", name));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, rows_have_the_sizes_and_factors_of_nccl_tests);
    tcase_add_test(tests, a_table_lists_each_size_once);
    tcase_add_test(tests, the_machine_file_differs_from_its_base_in_what_is_said_to_be_measured);
}
