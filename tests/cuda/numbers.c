// The kernels' random words against the host's Philox, and their 16-bit floats against the definitions.
#include "runtime/random.h"
#include "tests/cuda/bench.h"
#include "tests/cuda/steps.h"

#include <math.h>

enum { WORDS = 1000, PATTERNS = 1 << 16, NEAR_EACH = 4, ROUNDED = NEAR_EACH * PATTERNS };

typedef struct {
    DType dtype;
    View in, rounded;
    View stored, patterns, loaded; // on CUDA
} Rounding;

typedef struct {
    const Executable *executable;
    View arguments[3], words;
    Rounding roundings[2];
} Numbers;

static View emit_function(Emitter *emitter, const char *expression, const View *operands, int count) {
    View accesses[MAX_NODE_OPERANDS + 1];
    KernelNode nodes[MAX_NODE_OPERANDS + 1];
    OpType type = {.expression = expression};
    nodes[count] =
        (KernelNode){.kind = NODE_APPLY, .dtype = operands->dtype, .type = &type, .operand_count = count};
    for (int i = 0; i < count; i++) {
        accesses[i] = operands[i];
        nodes[i] = (KernelNode){.kind = NODE_LOAD, .dtype = operands->dtype, .access = i};
        nodes[count].operands[i] = i;
    }
    View result = accesses[count] = emit_buffer(emitter, operands->dtype, operands->shape);
    Kernel kernel = {.domain = result.shape,
                     .accesses = {accesses, count + 1, count + 1},
                     .nodes = {nodes, count + 1, count + 1},
                     .stores = {&(Store){.access = count, .node = count}, 1, 1}};
    emit_kernel(emitter, &kernel, 0);
    return result;
}

static View emit_vector(Emitter *emitter, DType dtype, int64_t length) {
    return emit_buffer(emitter, dtype, (Shape){1, {size_constant(emitter->sizes, length)}});
}

static Rounding emit_rounding(Emitter *emitter, DType dtype) {
    Rounding made = {.dtype = dtype, .in = emit_vector(emitter, DTYPE_F32, ROUNDED)};
    made.rounded = emit_function(
        emitter, format_string(emitter->context, "sc_round_%s($0)", dtype_name(dtype)), &made.in, 1);
    made.stored = emit_vector(emitter, dtype, ROUNDED);
    made.patterns = emit_vector(emitter, dtype, PATTERNS);
    made.loaded = emit_vector(emitter, DTYPE_F32, PATTERNS);
    emit_copy(emitter, made.stored, made.in);
    emit_copy(emitter, made.loaded, made.patterns);
    return made;
}

static Numbers emit_numbers(Context *context, Target target) {
    Emitter *emitter = bench_start(context, target);
    Numbers made;
    for (int i = 0; i < COUNT_OF(made.arguments); i++)
        made.arguments[i] = emit_vector(emitter, DTYPE_I64, WORDS);
    made.words = emit_function(emitter, "sc_random($0, $1, $2)", made.arguments, COUNT_OF(made.arguments));
    made.roundings[0] = emit_rounding(emitter, DTYPE_BF16);
    made.roundings[1] = emit_rounding(emitter, DTYPE_F16);
    made.executable = bench_finish(emitter);
    return made;
}

const char *numbers_source(Context *context) {
    return emit_numbers(context, TARGET_CUDA).executable->source;
}

int64_t host_random(int64_t key, int64_t step, int64_t index) {
    uint32_t words[4] = {(uint32_t)(index / 4), (uint32_t)(index / 4 >> 32), (uint32_t)step,
                         (uint32_t)(step >> 32)};
    philox((uint64_t)key, words);
    return words[index % 4];
}

static void check_words(Launch *launch, const Numbers *numbers) {
    static const uint32_t published[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}; // for all zeros
    int64_t key[WORDS] = {0}, step[WORDS] = {0}, index[WORDS] = {0, 1, 2, 3};
    for (int i = COUNT_OF(published); i < WORDS; i++) {
        key[i] = (int64_t)(i * UINT64_C(0x9E3779B97F4A7C15));
        step[i] = (int64_t)(i * UINT64_C(0xD1B54A32D192ED03) >> i % 64);
        index[i] = (int64_t)(i * UINT64_C(0xAEF17502108EF2D9) >> (1 + i % 63));
    }
    launch_put_integers(launch, numbers->arguments[0], key);
    launch_put_integers(launch, numbers->arguments[1], step);
    launch_put_integers(launch, numbers->arguments[2], index);
    launch_steps(launch, 0, 1);
    const int64_t *got = launch_fetch(launch, numbers->words);
    for (int i = 0; i < WORDS; i++)
        require_close(
            launch->rank->context, "sc_random", i, (double)got[i],
            (double)(i < COUNT_OF(published) ? published[i] : host_random(key[i], step[i], index[i])), 0);
}

static void require_same(Context *context, const char *what, int index, float got, float expected) {
    require_close(context, what, index, got, expected, 0);
    if (!isnan(expected) && !signbit(got) != !signbit(expected))
        throw_error(context, "%s: element %d is a zero of the wrong sign", what, index);
}

// For each pattern: its number, the tie after it, and that tie's two neighbours. Where the pattern is a NaN:
// the NaN with the least payload, and numbers from far outside the format's range.
static float *hard_numbers(Context *context, DType dtype, const uint16_t *patterns) {
    float *numbers = NEW_ARRAY(context, float, ROUNDED);
    for (int i = 0; i < PATTERNS; i++) {
        double own = stored_float(dtype, patterns, i),
               next = stored_float(dtype, patterns, (i + 1) % PATTERNS);
        float tie =
            (float)(isinf(next) ? own + (own - stored_float(dtype, patterns, i - 1)) / 2 : (own + next) / 2);
        float near[NEAR_EACH] = {(float)own, tie, nextafterf(tie, 0), nextafterf(tie, 2 * tie)};
        uint32_t sign = (uint32_t)(i & 0x8000) << 16;
        uint32_t far[NEAR_EACH] = {sign | 0x7F800001, sign | 0x7FFFFFFF, sign | 0x7F7FFFFF,
                                   sign | (uint32_t)(i % 255) << 23 | 1};
        memcpy(&numbers[NEAR_EACH * i], isnan(own) ? (const void *)far : near, sizeof near);
    }
    return numbers;
}

static void check_rounding(Launch *launch, const Rounding *rounding, int first_step, int steps) {
    Context *context = launch->rank->context;
    DType dtype = rounding->dtype;
    uint16_t *patterns = NEW_ARRAY(context, uint16_t, PATTERNS);
    for (int i = 0; i < PATTERNS; i++)
        patterns[i] = (uint16_t)i;
    const float *numbers = hard_numbers(context, dtype, patterns);
    launch_put(launch, rounding->in, numbers);
    launch->buffers[rounding->patterns.buffer] = rig_put(launch->rank, patterns, 2 * PATTERNS, 0);
    launch_steps(launch, first_step, first_step + steps);
    const float *rounded = launch_fetch(launch, rounding->rounded);
    for (int i = 0; i < ROUNDED; i++)
        require_same(context, dtype_name(dtype), i, rounded[i], round_to(dtype, numbers[i]));
    const void *stored = launch_fetch(launch, rounding->stored);
    const float *loaded = launch_fetch(launch, rounding->loaded);
    for (int i = 0; i < ROUNDED; i++)
        require_same(context, "a 16-bit store", i, stored_float(dtype, stored, i), rounded[i]);
    for (int i = 0; i < PATTERNS; i++)
        require_same(context, "a 16-bit load", i, loaded[i], stored_float(dtype, patterns, i));
}

static void run_numbers(RigRank *rank, const void *argument) {
    const Numbers *numbers = argument;
    Launch launch = launch_start(rank, numbers->executable, NULL);
    launch.most_blocks = 3;
    check_words(&launch, numbers);
    int steps = (numbers->executable->steps.count - 1) / COUNT_OF(numbers->roundings);
    for (int i = 0; i < COUNT_OF(numbers->roundings); i++)
        check_rounding(&launch, &numbers->roundings[i], 1 + i * steps, steps);
}

const char *check_numbers(Context *context, int target) {
    Numbers numbers = emit_numbers(context, (Target)target);
    rig_run(rig_open(context, (RigSetup){.executable = numbers.executable}), run_numbers, &numbers);
    return NULL;
}
