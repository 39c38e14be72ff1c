// Work for ThreadSanitizer, in each way that the CPU runtime has threads share memory.
#include "tests/generate/texts.h"
#include "tests/training/trainers.h"

#include <pthread.h>

#define GPT2 PROJECT_FOLDER "/tests/cases/gpt2"

// Large enough for a pool to share out its kernels and its products.
static const char WIDE[] = "dim batch\n"
                           "input x: f32[batch, 64]\n"
                           "layer up = linear(64, 768)\n"
                           "layer down = linear(768, 64)\n"
                           "layer norm = layer_norm(64)\n"
                           "y = norm(down(gelu(up(x))))\n"
                           "output y\n"
                           "shard \"up\": column\n"
                           "shard \"down\": row\n";

// One head on two ranks: the rank without it arrives first, and takes panels of the other's products.
static const char LOPSIDED[] = "input x: f32[1, 24, 256]\n"
                               "layer up = linear(256, 512)\n"
                               "layer down = linear(512, 256)\n"
                               "h = up(x)\n"
                               "y = down(attention(h, h, h, 1))\n"
                               "output y\n"
                               "shard \"up\": column\n"
                               "shard \"down\": row\n";

TEST(pools_share_kernels_products_and_sums) {
    const char *inputs = "x: f32[192, 64] = 1 -2 0.5";
    assert_same_bits(run_text(WIDE, "tp=2 threads=6", NULL, inputs),
                     run_text(WIDE, "tp=2 threads=2", NULL, inputs));
}

TEST(a_rank_takes_work_from_its_neighbour) {
    const shardc_tensors *inputs = make_tensors("x: f32[1, 24, 256] = 1 -2 0.5");
    shardc_tensors *alone = run_model(open_text(LOPSIDED, "tp=2 threads=3"), NULL, inputs), *helped = NULL;
    shardc_session *session = NULL;
    must(shardc_session_create(open_text(LOPSIDED, "tp=2 threads=2"), NULL, &session));
    // Whether it comes in time is up to the scheduler.
    for (int run = 0; run < 30; run++) {
        must(shardc_session_run(session, inputs, &helped));
        assert_same_bits(helped, alone);
        shardc_tensors_free(helped);
    }
    shardc_session_free(session);
}

TEST(a_mesh_trains_traces_saves_and_resumes) {
    const char *options = "tp=2 dp=2 zero=3 batch=4 accumulate=2 clip=1 eval-data=data.safetensors "
                          "trace=trace.json save=out";
    shardc_trainer *trainer = start(open_small(options), NULL);
    take_steps(trainer, 2);
    must(shardc_trainer_evaluate(trainer, &(double){0}));
    must(shardc_trainer_save(trainer));
    must(shardc_trainer_save_trace(trainer, NULL));
    double loss = take_steps(trainer, 1)->loss;
    stop(trainer);
    ck_assert(take_steps(start(open_small(TEXT("%s resume=out", options)), NULL), 1)->loss == loss);
}

TEST(several_threads_draw_hash_and_load_weights) {
    const char *model = "dim batch\ninput ids: i64[batch]\nlayer a = embedding(600, 512)\n"
                        "layer b = embedding(600, 512)\nloss = sum(a(ids) * b(ids))\noutput loss\n";
    const char *options = TEXT("threads=2 optimizer=sgd batch=2 steps=9 save=%s", scratch_path("large"));
    shardc_tensors *batch = make_tensors("ids: i64[2] = 0 599");
    shardc_step_result kept, resumed;
    shardc_trainer *trainer = start(open_text(model, options), NULL);
    must(shardc_trainer_step(trainer, batch, &kept));
    must(shardc_trainer_save(trainer));
    must(shardc_trainer_step(trainer, batch, &kept));
    stop(trainer);
    must(
        shardc_trainer_step(start(open_text(model, TEXT("%s auto-resume", options)), NULL), batch, &resumed));
    ck_assert(resumed.step == 2 && resumed.loss == kept.loss);
}

TEST(ranks_generate_from_their_caches) {
    shardc_generator *generator = generator_of(open_path(GPT2 "/model.sg", "tp=3 D=layers=1"), NULL);
    const char *together = generate(generator, "max-new-tokens=4", "1,2,3;4").added;
    assert_contains(together, generate(generator, "max-new-tokens=4", "4").added);
}

typedef struct {
    const shardc_options *options;
    const shardc_tensors *inputs;
    shardc_tensors *outputs;
    shardc_error *error;
} Errand;

static void *compile_and_run(void *argument) {
    Errand *errand = argument;
    shardc_model *model = NULL;
    shardc_session *session = NULL;
    errand->error = shardc_model_from_text("wide.sg", WIDE, errand->options, &model);
    if (!errand->error)
        errand->error = shardc_session_create(model, NULL, &session);
    if (!errand->error)
        errand->error = shardc_session_run(session, errand->inputs, &errand->outputs);
    shardc_session_free(session);
    shardc_model_free(model);
    return NULL;
}

TEST(two_models_run_at_once) {
    Errand errands[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        shardc_options *options = make_options("tp=2");
        shardc_options_on_notice(options, NULL, NULL);
        errands[i] = (Errand){options, .inputs = make_tensors("x: f32[9, 64] = 1 -2 0.5")};
    }
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, compile_and_run, &errands[i]), 0);
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        must(errands[i].error);
    }
    assert_same_bits(errands[0].outputs, errands[1].outputs);
    shardc_tensors_free(errands[0].outputs);
    shardc_tensors_free(errands[1].outputs);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, pools_share_kernels_products_and_sums);
    tcase_add_test(tests, a_rank_takes_work_from_its_neighbour);
    tcase_add_test(tests, a_mesh_trains_traces_saves_and_resumes);
    tcase_add_test(tests, several_threads_draw_hash_and_load_weights);
    tcase_add_test(tests, ranks_generate_from_their_caches);
    tcase_add_test(tests, two_models_run_at_once);
}
