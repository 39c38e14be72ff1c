// Attention through cuDNN, as a session runs it, against plain loops.
#include "tests/cuda/cudnn_cases.h"

#include "driver/driver.h"
#include "tests/cuda/plain_attention.h"
#include "tests/cuda/steps.h"

#include <math.h>

const CudnnCase CUDNN_CASES[] = {
    {CASES_HEADS, 1, 203, 203, 2, 1, 64, 64, IS_CAUSAL | IS_FUSED, 0},
    {CASES_HEADS, 1, 128, 128, 1, 2, 96, 96, IS_CAUSAL | IS_F16, 0},
    {CASES_HEADS, 2, 128, 128, 1, 2, 128, 128, IS_CAUSAL | IS_FUSED | HAS_ATOMICS, 0},
    {CASES_HEADS, 1, 130, 130, 1, 1, 256, 256, IS_CAUSAL, 0},
    {CASES_HEADS, 2, 129, 200, 1, 2, 32, 16, 0, 0},
    {CASES_HEADS, 1, 128, 192, 1, 1, 64, 64, HAS_LOW_SCORES | HAS_OWN_GRADIENT, 0},
    {CASES_HEADS, 1, 192, 192, 1, 1, 64, 64, IS_CAUSAL | HAS_LOW_SCORES, 0},
    {CASES_MASKS, 2, 192, 192, 1, 1, 64, 64, HAS_MASK | HAS_LOW_SCORES, 0},
    {CASES_MASKS, 6, 160, 160, 1, 2, 16, 16, IS_CAUSAL | HAS_MASK | IS_FUSED, 0},
    {CASES_MASKS, 6, 131, 131, 1, 1, 64, 64, HAS_MASK | IS_F16 | HAS_ATOMICS, 0},
    {CASES_GROUPS, 5, 128, 128, 2, 1, 16, 16, HAS_MASK | IS_FUSED, 5},
    {CASES_GROUPS, 2, 128, 128, 3, 2, 16, 16, IS_CAUSAL | IS_FUSED, 2},
    {CASES_GROUPS, 1, 129, 129, 6, 1, 16, 16, IS_CAUSAL | HAS_ATOMICS, 5},
};
const int CUDNN_CASE_COUNT = COUNT_OF(CUDNN_CASES);

// The first is executed, the second recorded as a graph, and the third replays that with another mask.
enum { RUNS = 3 };
enum { Q, K, V, OUT, TENSORS };

static const char *const NAMES[TENSORS] = {"q", "k", "v", "gains"};

static Extents extents_of(const CudnnCase *test, int tensor) {
    bool of_keys = tensor == K || tensor == V;
    return (Extents){
        3,
        {test->batch, of_keys ? test->keys : test->queries,
         test->kv_heads * (of_keys ? 1 : test->group) * (tensor < V ? test->key_size : test->value_size)}};
}

static int fused_width(const CudnnCase *test) {
    return test->kv_heads * ((test->group + 1) * test->key_size + test->value_size);
}

// A product with the identity puts them side by side, and has their gradients rounded.
static const char *source_of(Context *context, const CudnnCase *test) {
    Text text = {.context = context};
    int widths[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        Extents extents = extents_of(test, i);
        text_printf(&text, "input %s: f32%s\n", NAMES[i], extents_text(context, &extents));
        widths[i] = (int)extents.sizes[2];
    }
    text_printf(&text, "input mask: f32[%d, %d]\ninput identity: f32[%d, %d]\n", test->batch, test->keys,
                fused_width(test), fused_width(test));
    if (test->traits & IS_FUSED)
        text_printf(&text, "a, b, c = split(matmul(concat([q, k, v]), identity), [%d, %d, %d])\n", widths[Q],
                    widths[K], widths[V]);
    text_printf(
        &text, "y = attention(%s, %d, kv_heads = %d, causal = %s%s)\nloss = sum(y * gains)\noutput y, loss\n",
        test->traits & IS_FUSED ? "a, b, c" : "q, k, v", test->kv_heads * test->group, test->kv_heads,
        test->traits & IS_CAUSAL ? "true" : "false", test->traits & HAS_MASK ? ", mask = mask" : "");
    return text_string(&text);
}

static FormulaId add_formula(Context *context, Executable *executable, Formula formula) {
    VEC_PUSH(context, &executable->formulas, formula);
    return executable->formulas.count - 1;
}

static void cut_room(Context *context, Executable *executable, Step *step, int heads) {
    FormulaId count = add_formula(context, executable, (Formula){FORMULA_CONSTANT, .number = heads});
    FormulaId fixed =
        add_formula(context, executable, (Formula){FORMULA_CONSTANT, .number = ATTENTION_FIXED_BYTES});
    FormulaId room = step->sizes.items[ATTENTION_ROOM_BYTES] =
        add_formula(context, executable,
                    (Formula){FORMULA_MULTIPLY, .left = count, step->sizes.items[ATTENTION_HEAD_BYTES]});
    executable->buffers.items[step->addresses.items[ATTENTION_WORKSPACE_ADDRESS].buffer].bytes =
        add_formula(context, executable, (Formula){FORMULA_ADD, .left = room, fixed});
}

const Executable *compile_cudnn_case(Context *context, const CudnnCase *test) {
    Settings settings = settings_copy(context, NULL);
    settings.recipe.precision = test->traits & IS_F16 ? DTYPE_F16 : DTYPE_BF16;
    settings.strategy.atomics = test->traits & HAS_ATOMICS;
    const char *source = source_of(context, test);
    LoadedModel *model =
        model_open(context, "attention.sg", (Bytes){source, strlen(source)}, NULL, &settings);
    Recipe recipe = {settings.recipe.precision, .gradient = GRADIENT_OF_OUTPUT, .differentiated = "loss"};
    Executable *executable = model_compile(model, recipe, TARGET_CUDA);
    VEC_EACH (step, &executable->steps)
        if (step->kind == STEP_CUDNN_ATTENTION_GRAD && test->room)
            cut_room(context, executable, step, test->room);
    return executable;
}

// All keys, a first stretch, one key, a last stretch, holes, and none.
static bool is_shown(int pattern, int key, int keys) {
    const bool shown[] = {true, key < keys - 57, key == 0, key >= 70, key % 5 != 3, false};
    return shown[pattern % COUNT_OF(shown)];
}

static PlainAttention add_inputs(Context *context, const CudnnCase *test, DType dtype, int run,
                                 TensorSet *inputs) {
    Heads heads[TENSORS];
    uint64_t seed = 1;
    for (int i = 0; i < TENSORS; i++) {
        Extents extents = extents_of(test, i);
        float *values = random_floats(context, &seed, extents_elements(&extents));
        for (int64_t j = 0; j < extents_elements(&extents); j++)
            values[j] = round_to(dtype, (i == Q ? 4 : 1) * values[j]);
        for (int64_t j = 0; test->traits & HAS_LOW_SCORES && i < V && j < extents_elements(&extents);
             j += test->key_size)
            values[j] = i == Q ? 32 : round_to(dtype, -4 * sqrtf((float)test->key_size));
        tensor_set_add_memory(inputs, NAMES[i], DTYPE_F32, &extents, values);
        heads[i] = (Heads){values, extents.sizes[1] * extents.sizes[2], extents.sizes[2],
                           i < V ? test->key_size : test->value_size};
    }
    int width = fused_width(test);
    float *mask = NEW_ARRAY(context, float, test->batch * test->keys),
          *identity = NEW_ARRAY(context, float, width *width);
    for (int i = 0; i < test->batch * test->keys; i++)
        mask[i] = is_shown(i / test->keys + run / 2 * 3, i % test->keys, test->keys);
    for (int i = 0; i < width; i++)
        identity[i * width + i] = 1;
    tensor_set_add_memory(inputs, "mask", DTYPE_F32, &(Extents){2, {test->batch, test->keys}}, mask);
    tensor_set_add_memory(inputs, "identity", DTYPE_F32, &(Extents){2, {width, width}}, identity);
    return (PlainAttention){test->batch,
                            test->kv_heads * test->group,
                            test->kv_heads,
                            test->queries,
                            test->keys,
                            test->group,
                            .causal = test->traits & IS_CAUSAL,
                            heads[Q],
                            heads[K],
                            heads[V],
                            heads[OUT],
                            .mask = test->traits & HAS_MASK ? mask : NULL};
}

// A term is rounded as a weight, and through the output that its row's sum is taken from. The sum is rounded
// for each head of a group, and then again. One with no terms must be exactly 0.
static void compare(Context *context, const char *what, DType dtype, const float *got, const Sums *expected) {
    double relative = 4 * (dtype == DTYPE_F16 ? 0x1p-11 : 0x1p-8),
           least = dtype == DTYPE_F16 ? 0x1p-15 : 1e-30;
    for (int64_t i = 0; i < expected->count; i++)
        require_close(context, what, i, got[i], expected->values[i],
                      expected->magnitudes[i] > 0 ? relative * expected->magnitudes[i] + least : 0);
}

// Gives how many of the two calls the session makes.
static int calls_made(Context *context, const Session *session) {
    const Evaluation *evaluation = session_evaluation(session);
    int count = 0;
    VEC_EACH (step, &evaluation->executable->steps)
        count += step_calls_library(step) && alternative_runs(context, evaluation, step->alternative);
    return count;
}

static int check_case(Context *context, const CudnnCase *test) {
    static const char *const results[] = {"grad.q", "grad.k", "grad.v", "y"};
    const Executable *executable = compile_cudnn_case(context, test);
    DType dtype = executable->recipe.precision;
    Runner *runner = runner_create(context, executable, (SessionOptions){.isolate_buffers = test->room > 0});
    PlainResults expected = {0};
    const float *first[TENSORS];
    for (int run = 0; run < RUNS; run++) {
        TensorSet *inputs = tensor_set_create(context), *outputs = tensor_set_create(context);
        PlainAttention problem = add_inputs(context, test, dtype, run, inputs);
        if (run == 0 || (run == 2 && problem.mask))
            expected = attend_plainly(context, &problem);
        run_bind(runner, inputs);
        run_execute(runner, run_results(context, runner, outputs));
        for (int i = 0; i < TENSORS; i++) {
            const char *what = format_string(context, "%s of cuDNN's case %d, in run %d,", results[i],
                                             (int)(test - CUDNN_CASES), run);
            const float *got = tensor_read_whole(context, tensor_set_find(outputs, results[i]), DTYPE_F32);
            const Sums *sums = i == OUT ? &expected.out : &expected.gradients[i];
            compare(context, what, dtype, got, sums);
            if (run == 0)
                first[i] = got;
            for (int64_t j = 0; run == 1 && !(test->traits & HAS_ATOMICS) && j < sums->count; j++)
                require_close(context, what, j, got[j], first[i][j], 0);
        }
    }
    return calls_made(context, runner_session(runner));
}

bool has_cudnn(Context *context) {
    TRY (context)
        return cuda_describe_cudnn(context);
    return false;
}

// cuDNN has no engine for some of them on other GPUs, which then check shardc's own kernels.
const char *check_cudnn(Context *context, int kind) {
    bool must_serve = strcmp(cuda_architecture(context), "sm_90") == 0;
    if (!has_cudnn(context))
        return format_string(context, "%s", context_reason(context));
    for (const CudnnCase *test = CUDNN_CASES; test < CUDNN_CASES + CUDNN_CASE_COUNT; test++) {
        Context *own = context_child(context);
        int calls = test->traits & HAS_OWN_GRADIENT ? 1 : 2;
        if ((int)test->kind == kind && check_case(own, test) != calls && must_serve)
            throw_error(context, "case %d does not make %d calls of cuDNN", (int)(test - CUDNN_CASES), calls);
        context_destroy(own);
    }
    return NULL;
}
