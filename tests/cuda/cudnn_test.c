// When a session takes cuDNN, and what it does without, on the simulated GPUs. The self-test has the results.
#include "tests/training/trainers.h"

#include "tests/gpusim/counts.h"

#include <math.h>
#include <stdlib.h>

#define MODEL                                                                                                \
    "dim batch, seq\ninput x: f32[batch, seq, 8]\ninput mask: f32[batch, seq] = ones()\n"                    \
    "module Block(x, mask) {\n  layer q = linear(8, 48)\n  layer k = linear(8, 24)\n  layer v = linear(8, "  \
    "24)\n"                                                                                                  \
    "  layer o = linear(48, 8)\n  return x + o(attention(q(x), k(x), v(x), 6, kv_heads = 3, causal = true, " \
    "mask = mask))\n}\n"                                                                                     \
    "layer a = Block()\nlayer b = Block()\ny = b(a(x, mask), mask)\nloss = mean(y * y)\noutput loss\n"
#define WEIGHTS_OF(block)                                                                        \
    block ".q.weight: f32[48, 8] = 0.3 -0.2 0.1 0.7 -0.5; " block                                \
          ".k.weight: f32[24, 8] = -0.4 0.2 0.6; " block                                         \
          ".v.weight: f32[24, 8] = 0.5 0.1 -0.3 0.2 -0.6 0.4 0.3; " block                        \
          ".o.weight: f32[8, 48] = 0.2 -0.1 0.3 -0.3 0.1; " block ".q.bias: f32[48] = 0; " block \
          ".k.bias: f32[24] = 0; " block ".v.bias: f32[24] = 0; " block ".o.bias: f32[8] = 0"
#define WEIGHTS WEIGHTS_OF("a") "; " WEIGHTS_OF("b")
#define ON_GPU "device=cuda dtype=bf16 "

static const char *data_of(int batch, int length) {
    return TEXT("x: f32[%d, %d, 8] = 0.5 -1 2 0.25 -3 1.5 0.75 -0.125 1 -2 3", batch, length);
}

static void free_session(void *session) {
    shardc_session_free(session);
}

static shardc_session *open_session(shardc_model *model) {
    shardc_session *session = NULL;
    must(shardc_session_create(model, make_tensors(WEIGHTS), &session));
    defer(test_context, free_session, session);
    return session;
}

// Gives the plans that it built.
static int64_t run_on(shardc_session *session, int batch, int length) {
    shardc_tensors *outputs = NULL;
    must(shardc_session_run(session, make_tensors(data_of(batch, length)), &outputs));
    shardc_tensors_free(outputs);
    return take_sim_counts().cudnn_plans;
}

TEST(layers_and_later_dims_share_plans_and_small_odd_lengths_need_none) {
    shardc_session *session = open_session(open_text(MODEL, ON_GPU "grad=loss"));
    ck_assert_int_eq(run_on(session, 1, 128), 2);
    ck_assert_int_eq(run_on(session, 1, 129), 0);
    ck_assert_int_eq(run_on(session, 1, 64), 0);
    ck_assert_int_eq(run_on(session, 2, 128), 2);
    ck_assert_int_eq(run_on(session, 1, 128), 0);
    ck_assert_ptr_null(strstr(notices(), "own kernels"));
}

TEST(nothing_of_the_library_is_left) {
    shardc_tensors *outputs = run_text(MODEL, ON_GPU "grad=loss", WEIGHTS, data_of(1, 128));
    SimCounts counts = take_sim_counts();
    ck_assert(outputs && counts.cudnn_plans == 2 && counts.cudnn_objects == 0);
}

static int64_t planned_bytes(shardc_model *model) {
    const char *text = NULL;
    must(shardc_model_plan(model, "json", NULL, &text));
    json_t *plan = parse_json_object(test_context, (Bytes){text, strlen(text)}, "the plan");
    return json_integer_value(json_object_get(plan, "peak_bytes"));
}

static int64_t allocated_bytes(const char *options) {
    shardc_session *session = open_session(open_text(MODEL, options));
    run_on(session, 1, 128);
    return shardc_session_usage(session, 0).allocated_bytes;
}

#define PLANNED ON_GPU "grad=loss D=batch=1 D=seq=128 "

TEST(the_workspace_is_planned) {
    int64_t repeatable = allocated_bytes(PLANNED);
    ck_assert_int_eq(repeatable, planned_bytes(open_text(MODEL, PLANNED)));
    ck_assert_int_lt(planned_bytes(open_text(MODEL, PLANNED "atomics")), repeatable);
}

static const struct {
    const char *variable, *value, *notice;
} OBSTACLES[] = {
    {"GPUSIM_CUDNN", "91800", "attention takes shardc's own kernels, which are slower: cuDNN 9.18.0"},
    {"GPUSIM_FAULT", "cudnn-no-handle", "cuDNN declines, as it does not start (CUDNN_STATUS_NOT_INITIALIZED"},
    {"GPUSIM_FAULT", "cudnn-no-engine",
     "attention takes shardc's own kernels, which are slower: cuDNN declines, as it has no engine"},
};

TEST(without_cudnn_a_run_is_as_with_its_switch_off) {
    setenv(OBSTACLES[_i].variable, OBSTACLES[_i].value, true);
    assert_same_bits(run_text(MODEL, PLANNED, WEIGHTS, data_of(1, 128)),
                     run_text(MODEL, PLANNED "no-tuning=cudnn", WEIGHTS, data_of(1, 128)));
    assert_contains(notices(), OBSTACLES[_i].notice);
    ck_assert_int_eq(allocated_bytes(PLANNED), planned_bytes(open_text(MODEL, PLANNED "no-tuning=cudnn")));
}

static void assert_near(shardc_tensors *got, shardc_tensors *expected, const char *name, float tolerance) {
    Floats own = floats_of(got, name), wanted = floats_of(expected, name);
    float largest = 0;
    for (int64_t i = 0; i < wanted.count; i++)
        largest = fmaxf(largest, fabsf(wanted.values[i]));
    for (int64_t i = 0; i < wanted.count; i++)
        ck_assert_float_eq_tol(own.values[i], wanted.values[i], tolerance * largest);
}

// On Ampere, cuDNN has no repeatable gradient that takes lengths.
TEST(the_own_gradient_reads_the_log_sums_of_cudnn) {
    setenv("GPUSIM_ARCH", "sm_80", true);
    shardc_tensors *got = run_text(MODEL, PLANNED, WEIGHTS, data_of(1, 128));
    assert_contains(notices(), "attention's gradient takes shardc's own kernels");
    ck_assert_int_eq(take_sim_counts().cudnn_plans, 1);
    assert_near(got, run_text(MODEL, "device=cpu dtype=bf16 grad=loss", WEIGHTS, data_of(1, 128)),
                "grad.a.q.weight", 0x1p-6F);
}

#define BY_HEADS "shard \"*.q\": column\nshard \"*.k\": column\nshard \"*.v\": column\nshard \"*.o\": row\n"

// The micro-batches have two lengths.
TEST(a_mesh_trains_as_the_cpu_does) {
    static const char *const options[] = {"device=cpu dtype=bf16", ON_GPU "tp=3 accumulate=2 recompute"};
    double norms[2];
    for (int i = 0; i < COUNT_OF(options); i++) {
        shardc_model *model = open_with_data(MODEL BY_HEADS, data_of(3, 128),
                                             TEXT("%s batch=3 optimizer=sgd lr=0.01 steps=2", options[i]));
        shardc_trainer *trainer = start(model, make_tensors(WEIGHTS));
        norms[i] = take_steps(trainer, 2)->grad_norm;
        stop(trainer);
    }
    assert_close(norms[1], norms[0], 0x1p-7);
    ck_assert_int_eq(take_sim_counts().cudnn_plans, 12);
}

// Four ranks have 2, 2, 1 and 1 query heads, each of one KV head. On two, each reads two KV heads.
TEST(ranks_that_share_kv_heads_take_cudnn_if_they_read_one) {
    const char *data = TEXT("%s; mask: f32[2, 128] = 1 1 0", data_of(2, 128));
    data = _i == 1 ? data : data_of(2, 128);
    shardc_tensors *got =
        run_text(MODEL BY_HEADS, _i == 2 ? ON_GPU "grad=loss tp=2" : ON_GPU "grad=loss tp=4", WEIGHTS, data);
    ck_assert_int_eq(take_sim_counts().cudnn_plans, _i == 2 ? 0 : 8);
    shardc_tensors *expected = run_text(MODEL, "device=cpu dtype=bf16 grad=loss", WEIGHTS, data);
    for (const char *layer = "qkv"; *layer; layer++)
        assert_near(got, expected, TEXT("grad.a.%c.weight", *layer), 0x1p-6F);
}

TEST(a_stored_program_calls_cudnn) {
    shardc_model *model = open_text(MODEL, ON_GPU "grad=loss atomics");
    must(shardc_model_save(model, NULL, scratch_path("model.shardc")));
    ck_assert_int_eq(
        run_on(open_session(open_path(scratch_path("model.shardc"), "device=cuda grad=loss")), 1, 128), 2);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, layers_and_later_dims_share_plans_and_small_odd_lengths_need_none);
    tcase_add_test(tests, nothing_of_the_library_is_left);
    tcase_add_test(tests, the_workspace_is_planned);
    tcase_add_loop_test(tests, without_cudnn_a_run_is_as_with_its_switch_off, 0, COUNT_OF(OBSTACLES));
    tcase_add_test(tests, the_own_gradient_reads_the_log_sums_of_cudnn);
    tcase_add_test(tests, a_mesh_trains_as_the_cpu_does);
    tcase_add_loop_test(tests, ranks_that_share_kv_heads_take_cudnn_if_they_read_one, 0, 3);
    tcase_add_test(tests, a_stored_program_calls_cudnn);
}
