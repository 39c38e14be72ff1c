// Packed weights, against the same quantised weights in floats.
#include "tests/compression/configs.h"

#include "runtime/compile/compile.h"
#include "tests/generate/texts.h"

#include <math.h>

static const char NETWORK[] =
    "const width = 7\nconst hidden = 10\ndim count\ninput ids: i64[count]\nlayer table = embedding(21, "
    "width)\n"
    "layer up = conv1d(width, 2 * hidden)\nlayer down = linear(hidden, width)\nlayer head = linear(width, "
    "21, tie = table)\n"
    "gate, x = split(up(50 * table(ids)), 2)\ny = 50 * head(10 * down(tanh(gate) * x))\noutput y\n"
    "shard \"table\": vocab\nshard \"up\": column\nshard \"down\": row";

// One vector, a few and many take different ways.
static const char *const IDS[] = {"ids: i64[1] = 20", "ids: i64[16] = 0 20 7 13 2",
                                  "ids: i64[17] = 0 20 7 13 2", "ids: i64[25] = 0 20 7 13 2"};

static const struct {
    int bits;
    bool asymmetric;
    int groups;
    const char *sizes, *mesh;
} TRIALS[] = {
    {8, false, 1, "", "tp=3"},
    {4, true, 1, "", "tp=2 dp=2 zero=3"},
    {4, false, 2, "D=width=136 D=hidden=150", "tp=2"},
    {7, true, 2, "D=width=68 D=hidden=1100", "tp=1"},
    {2, false, 7, "", "tp=8"},
    {8, true, 4, "D=width=12 D=hidden=5", "tp=3"},
    {4, false, 14, "D=width=8 D=hidden=7", "tp=2"},
    {4, true, 1, "D=width=544 D=hidden=16", "tp=1"},
    {8, true, 42, "D=width=42 D=hidden=35", "tp=4"},
};

static const char *trial_options(int trial) {
    return TEXT("%s %s", TRIALS[trial].sizes,
                config_option(TEXT("%s%s",
                                   weights_in_forward(TRIALS[trial].bits, TRIALS[trial].asymmetric,
                                                      TRIALS[trial].groups, "['head', 'up', 'down']"),
                                   pruning("sparse", "l1", 0.7, "", "['down']"))));
}

TEST(packed_weights_give_what_their_floats_do) {
    const char *floats = exported(open_text(NETWORK, trial_options(_i)), NULL),
               *packed = exported(open_text(NETWORK, TEXT("%s packed", trial_options(_i))), NULL);
    ck_assert_ptr_null(strstr(notices(), "stays in floats"));
    ck_assert(has_tensor(open_tensors(packed), "down.weight_scale"));
    shardc_model *reference = open_path(floats, "device=cpu"),
                 *model = open_path(packed, TEXT("%s isolate-buffers", TRIALS[_i].mesh));
    for (int i = 0; i < COUNT_OF(IDS); i++)
        assert_tensors(run_model(model, NULL, make_tensors(IDS[i])),
                       run_model(reference, NULL, make_tensors(IDS[i])), IDS[i]);
}

TEST(older_vector_units_give_the_same) {
    static const char *const architectures[] = {"x86-64", "x86-64-v3"};
    const char *packed = exported(open_text(NETWORK, TEXT("%s packed", trial_options(2 + _i))), NULL);
    must(shardc_model_save(
        open_path(packed,
                  TEXT("arch=%s", host_can_run(architectures[_i]) ? architectures[_i] : host_architecture())),
        NULL, scratch_path("program")));
    assert_tensors(
        run_model(open_path(scratch_path("program"), ""), open_tensors(packed), make_tensors(IDS[1])),
        run_model(open_path(packed, ""), NULL, make_tensors(IDS[1])), architectures[_i]);
}

TEST(the_file_has_codes_in_twos_complement) {
    const char *source =
        "input x: f32[1, 3]\nlayer a = linear(3, 2, bias = false, bits = 4)\ny = a(x)\noutput y";
    const char *folder =
        exported(open_text("input x: f32[1, 3]\nlayer a = linear(3, 2, bias = false)\ny = a(x)\noutput y",
                           TEXT("packed %s", config_option(weights_in_forward(4, false, 2, "['a']")))),
                 make_tensors("a.weight: f32[2, 3] = -8 1 7 2 -4 0.5"));
    assert_tensors(open_tensors(folder),
                   make_tensors("a.weight: f32[2, 2] = 0x18 0x07 0x84 0x01; a.weight_scale: f32[2] = 1 0.5; "
                                "a.weight_zero: f32[2] = 0"),
                   "the file");
    assert_tensors(
        run_model(open_text(source, "grad=y"), open_tensors(folder), make_tensors("x: f32[1, 3] = 1 10 100")),
        make_tensors("y: f32[1, 2] = 702 12; grad.x: f32[1, 3] = -6 -3 7.5"), "a run");
}

TEST(a_packed_weight_is_small_in_the_file_and_on_the_device) {
    const char *source = "input x: f32[1, 64]\nlayer a = linear(64, 64, bias = false)\ny = a(x)\noutput y";
    shardc_export_sizes sizes;
    must(shardc_model_export(
        open_text(source,
                  TEXT("packed %s", _i ? config_option(weights_in_forward(4, false, 1, "['a']")) : "")),
        NULL, scratch_path("small"), &sizes));
    ck_assert_int_eq(sizes.bytes_before, 16384);
    ck_assert_int_eq(sizes.bytes_after, (4096 >> _i) + 512);
    shardc_session *session = NULL;
    shardc_tensors *outputs = NULL;
    must(shardc_session_create(open_path(scratch_path("small"), ""), NULL, &session));
    must(shardc_session_run(session, make_tensors("x: f32[1, 64] = 1"), &outputs));
    ck_assert_int_le(shardc_session_usage(session, 0).allocated_bytes, sizes.bytes_after + 1024);
    shardc_tensors_free(outputs);
    shardc_session_free(session);
}

TEST(without_a_configuration_nothing_is_clipped_and_zeros_stay) {
    const char *folder = exported(
        open_text("input x: f32[3, 3]\nlayer a = conv1d(3, 3, bias = false)\ny = a(x)\noutput y", "packed"),
        make_tensors("a.weight: f32[3, 3] = 0 510 0 -255 0 0 -7.2 3.1 0"));
    assert_same_bits(make_tensors("y: f32[3, 3] = 0 510 0 -255 0 0 -7 4 0"),
                     run_model(open_path(folder, ""), NULL, make_tensors("x: f32[3, 3] = 1 0 0 0")));
}

TEST(generation_reads_packed_weights) {
    const char *options = config_option(weights_in_forward(8, true, 1, "['.']")),
               *gpt2 = PROJECT_FOLDER "/tests/hub/folders/gpt2/model";
    Texts wanted = generate(generator_of(open_path(gpt2, TEXT("%s device=cpu", options)), NULL),
                            "max-new-tokens=5", "5,11,2,40,7,1,9,3,8;3");
    const char *packed = exported(open_path(gpt2, TEXT("%s packed", options)), NULL);
    Texts got = generate(generator_of(open_path(packed, _i ? "tp=2 dtype=bf16" : "tp=3"), NULL),
                         "max-new-tokens=5", "5,11,2,40,7,1,9,3,8;3");
    ck_assert_ptr_null(strstr(notices(), "recomputes"));
    for (int step = 0; step < (_i ? 1 : 5); step++) {
        float largest = 0, error = 0;
        for (int id = 0; id < got.vocabulary; id++) {
            largest = fmaxf(largest, fabsf(wanted.logits[0].items[step][id]));
            error = fmaxf(error, fabsf(got.logits[0].items[step][id] - wanted.logits[0].items[step][id]));
        }
        ck_assert_float_le(error, (_i ? 0.03F : 3e-5F) * largest);
    }
}

TEST(codes_and_floats_are_not_confused) {
    const char *floats = exported(open_text(NETWORK, "conv1d-to-linear"), NULL),
               *packed = exported(open_text(NETWORK, "packed"), NULL);
    shardc_tensors *outputs = NULL, *ids = make_tensors(IDS[0]);
    assert_contains(message_of(try_run(open_path(floats, ""), open_tensors(packed), ids, &outputs)),
                    "is packed, but the model takes floats");
    assert_contains(message_of(try_run(open_path(packed, ""), open_tensors(floats), ids, &outputs)),
                    "weight_scale' is missing");
    assert_contains(
        run_error("input x: f32[1, 1]\nlayer a = linear(1, 1, bias = false, bits = 8)\ny = a(x)\noutput y",
                  "", "a.weight: f32[1, 1] = 0.5; a.weight_scale: f32[1] = 1; a.weight_zero: f32[1] = 0",
                  "x: f32[1, 1] = 1"),
        "is F32, but the model has it packed in 8 bits");
    assert_contains(
        start_error(
            open_with_data("input x: f32[1, 1]\nlayer a = linear(1, 1, bits = 8)\nloss = a(x)\noutput loss",
                           "x: f32[1, 1] = 1", ""),
            NULL),
        "a.weight is packed, so it cannot be trained");
    assert_same_bits(open_tensors(packed), open_tensors(exported(open_path(packed, "packed"), NULL)));
}

TEST(what_codes_cannot_hold_stays_in_floats) {
    const char *source = "input x: f32[1, 4]\nlayer a = linear(4, 1, bias = false)\ny = a(x)\noutput y";
    const char *keys =
        _i ? weights_in_forward(9, false, 1, "['a']")
           : TEXT("%s%s", weights_in_forward(4, true, 1, "['a']"), pruning("sparse", "l1", 0.5, "", "['a']"));
    shardc_tensors *weights = make_tensors("a.weight: f32[1, 4] = 5 6 7 9");
    assert_same_bits(
        open_tensors(exported(open_text(source, TEXT("packed %s", config_option(keys))), weights)),
        open_tensors(exported(open_text(source, config_option(keys)), weights)));
    assert_contains(notices(), _i ? "since it has more than 8 bits" : "0 is not among its levels");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, packed_weights_give_what_their_floats_do, 0, COUNT_OF(TRIALS));
    tcase_add_test(tests, the_file_has_codes_in_twos_complement);
    tcase_add_loop_test(tests, a_packed_weight_is_small_in_the_file_and_on_the_device, 0, 2);
    tcase_add_loop_test(tests, generation_reads_packed_weights, 0, 2);
    if (on_cuda())
        return;
    tcase_add_loop_test(tests, older_vector_units_give_the_same, 0, 2);
    tcase_add_test(tests, without_a_configuration_nothing_is_clipped_and_zeros_stay);
    tcase_add_test(tests, codes_and_floats_are_not_confused);
    tcase_add_loop_test(tests, what_codes_cannot_hold_stays_in_floats, 0, 2);
}
