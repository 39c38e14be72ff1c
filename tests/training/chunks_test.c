// A head in chunks gives what the whole head does, in the memory that a plan foretells.
#include "tests/forecast/reports.h"
#include "tests/training/trainers.h"

#include "api/internal.h"

#include <math.h>
#include <stdlib.h>

static const char TRUNK[] = "dim batch, seq\n"
                            "input ids: i64[batch, seq]\n"
                            "input targets: i64[batch, seq]\n"
                            "layer table = embedding(67, 8)\n"
                            "layer norm = rms_norm(8)\n"
                            "x = norm(table(ids))\n";
// A rank or a micro-batch may get too few tokens for every chunk.
static const char DATA[] =
    "ids: i64[5, 13] = 0 3 66 1 50 2 34; targets: i64[5, 13] = 66 -100 5 33 34 0 -100 20";

#define LOSS "loss = cross_entropy(head(x), targets)\n"
#define COLUMN "shard \"head\": column\n"
#define BIASED "layer head = linear(8, 67)\n"
#define TIED "layer head = linear(8, 67, bias = false, tie = table)\n"

// The simulator compiles slowly, and takes only the first.
enum { CUDA_CASES = 3 };

static const struct {
    const char *head, *options;
    int loops; // of evaluation and of the step
} CASES[] = {
    {TIED LOSS, "dtype=bf16 accumulate=2 isolate-buffers", 2},
    {BIASED LOSS COLUMN, "tp=2 dp=2 accumulate=2", 2},
    // The loop gives one part of a merged layer's gradient.
    {TIED "layer inner = linear(8, 8)\nlayer beside = linear(8, 8)\n"
          "loss = cross_entropy(head(inner(x)), targets) + mean(tanh(beside(x)))\n",
     "dtype=bf16", 2},
    {TIED LOSS COLUMN, "tp=3 dp=2 zero=3 sequence-parallel dtype=f16", 2},
    {"layer head = conv1d(8, 67)\n" LOSS, "dp=4 accumulate=2 no-tuning=epilogue", 2},
    {BIASED "layer other = linear(8, 70)\n"
            "first = cross_entropy(dropout(3 * tanh(head(x)), 0.2), targets, label_smoothing = 0.1)\n"
            "each = cross_entropy(other(x), ids, reduction = \"none\")\n"
            "loss = 0.5 * first + mean(each * each) + mean(x * x)\n" COLUMN,
     "tp=2", 4},
    {"module Head(x, targets) {\n" BIASED "return cross_entropy(head(x), targets)\n}\n"
     "layer last = Head()\nloss = last(x, targets)\n",
     "recompute", 2},
    {BIASED "loss = sqrt(cross_entropy(head(x), targets))\n", "", 1},
};

static const char *source_with(const char *head) {
    return TEXT("%s%soutput loss\nshard \"table\": vocab\n", TRUNK, head);
}

static shardc_model *open_case(int index, const char *options) {
    return open_with_data(
        source_with(CASES[index].head), DATA,
        TEXT("batch=5 optimizer=sgd lr=0.5 eval-data=data.safetensors %s %s", CASES[index].options, options));
}

// Takes a step and saves it. Gives the losses before it and after it, together.
static double step_and_evaluate(shardc_model *model) {
    shardc_trainer *trainer = start(model, NULL);
    double before = take_steps(trainer, 1)->loss, after = NAN;
    must(shardc_trainer_evaluate(trainer, &after));
    must(shardc_trainer_save(trainer));
    stop(trainer);
    return before + after;
}

TEST(chunks_change_only_rounding) {
    shardc_model *cut = open_case(_i, "loss-chunk=8 save=cut");
    double whole = step_and_evaluate(open_case(_i, "device=cpu no-tuning=chunked-head save=whole"));
    assert_close(step_and_evaluate(cut), whole, 1e-5);
    assert_tensors(open_tensors("cut"), open_tensors("whole"), CASES[_i].head);
    ck_assert_int_eq(cut->loaded->executables.items[0]->loops.count, CASES[_i].loops);
}

TEST(a_stored_program_keeps_its_loop) {
    const char *source = source_with(BIASED LOSS), *path = scratch_path("head.shardc");
    must(shardc_model_save(open_text(source, "grad=loss loss-chunk=64"), NULL, path));
    shardc_tensors *whole = run_text(source, "grad=loss", NULL, DATA);
    assert_tensors(run_model(open_path(path, "grad=loss loss-chunk=8"), NULL, make_tensors(DATA)), whole,
                   "all");
    shardc_model *part = open_path(path, "grad=loss loss-chunk=8 fetch=grad.head.bias");
    assert_tensors(whole, run_model(part, NULL, make_tensors(DATA)), "the bias");
}

static void encode_and_decode(Context *context, void *executable) {
    program_decode(context, "p", program_encode(context, &(Executables){&(Executable *){executable}, 1, 1}));
}

TEST(a_damaged_loop_is_refused) {
    LoadedModel *model = open_text(source_with(BIASED LOSS COLUMN), "grad=loss loss-chunk=8 tp=2")->loaded;
    Executable *program = model_compile(model, model->settings.recipe, TARGET_CUDA);
    ChunkLoop *loop = program->loops.items;
    const Step *product = &program->steps.items[loop->first_step];
    Buffer *rows = &program->buffers.items[product->addresses.items[0].buffer],
           *logits = &program->buffers.items[product->addresses.items[2].buffer];
    const struct {
        int *field, value;
    } changes[] = {{&loop->tokens, program->formulas.count},
                   {&loop->first_step, loop->first_step + 1},
                   {&loop->end_step, program->steps.count + 1},
                   {&logits->loop, 0},
                   {&rows->loop, 2},
                   {&rows->last_step, loop->end_step - 2}};
    encode_and_decode(test_context, program);
    for (int i = 0; i < COUNT_OF(changes); i++) {
        int kept = *changes[i].field;
        *changes[i].field = changes[i].value;
        assert_contains(thrown_by(encode_and_decode, program), "p is damaged");
        *changes[i].field = kept;
    }
}

static const char WIDE[] = "dim batch\n"
                           "input ids: i64[batch, 300]\n"
                           "layer table = embedding(4, 2)\n"
                           "layer head = linear(2, 1001)\n"
                           "loss = cross_entropy(head(table(ids)), ids)\n"
                           "output loss\n" COLUMN;

static shardc_model *open_wide(const char *options) {
    return open_with_data(WIDE, "ids: i64[7, 300] = 0 3 1",
                          TEXT("machine=cpu batch=7 tp=2 dp=2 %s", options));
}

static double peak_of(shardc_model *model) {
    return number_at(report_of(model), "peak_bytes");
}

TEST(chunks_shrink_until_the_step_fits) {
    double usual = peak_of(open_wide("")), halves = peak_of(open_wide("loss-chunk=512"));
    ck_assert_double_lt(halves, 0.6 * usual);
    shardc_model *model = open_wide(TEXT("memory=%.0f", halves));
    assert_contains(plan_of(model, "text"), " --loss-chunk 512\n");
    json_t *report = report_of(model), *row = NULL;
    shardc_trainer *trainer = start(model, NULL);
    take_steps(trainer, 1);
    assert_contains(notices(), "--loss-chunk 512");
    for (int rank = 0; rank < 4; rank++) {
        shardc_usage usage = shardc_trainer_usage(trainer, rank);
        double times = 0;
        size_t index = 0;
        json_array_foreach(json_object_get(group_of(report, rank), "collectives"), index, row) times +=
            number_at(row, "times");
        ck_assert_int_eq(usage.collectives, times);
        ck_assert_int_eq(usage.collective_bytes, number_at(group_of(report, rank), "collective_bytes"));
        ck_assert_int_eq(usage.allocated_bytes, number_at(group_of(report, rank), "peak_bytes"));
    }
}

// The whole logits would take 32 MB, beside 32 MiB for cuBLASLt.
TEST(chunks_shrink_for_a_small_gpu) {
    setenv("GPUSIM_MEMORY", "56000000", true);
    shardc_trainer *trainer = start(open_with_data(WIDE, "ids: i64[27, 300] = 0 3 1", "batch=27"), NULL);
    assert_contains(notices(), "memory is short");
    ck_assert_int_lt(shardc_trainer_usage(trainer, 0).allocated_bytes, 20000000);
}

// The gradient of the logits takes their place, on both devices. 30,000 tokens are 7 chunks.
TEST(a_step_holds_one_chunk_of_logits) {
    const char *options = TEXT("%s D=batch=100", _i ? "machine=h100 device=cuda dtype=bf16" : "machine=cpu");
    double logits = 100 * 300 * 1001 * (_i ? 2 : 4);
    ck_assert_double_gt(peak_of(open_text(WIDE, TEXT("%s no-tuning=chunked-head", options))), 2 * logits);
    ck_assert_double_lt(peak_of(open_text(WIDE, options)), 1.15 * logits / 7);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, chunks_change_only_rounding, 0, on_cuda() ? CUDA_CASES : COUNT_OF(CASES));
    if (on_cuda()) {
        tcase_add_test(tests, chunks_shrink_for_a_small_gpu);
        return;
    }
    tcase_add_test(tests, a_stored_program_keeps_its_loop);
    tcase_add_test(tests, a_damaged_loop_is_refused);
    tcase_add_test(tests, chunks_shrink_until_the_step_fits);
    tcase_add_loop_test(tests, a_step_holds_one_chunk_of_logits, 0, 2);
}
