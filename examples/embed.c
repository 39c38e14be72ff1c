// Fits y = 3a + 4b on two ranks, from buffers of its own, and then runs the fitted model.
//   cc embed.c $(pkg-config --cflags --libs shardc)
#include <shardc.h>
#include <stdio.h>
#include <stdlib.h>

static const char SOURCE[] = "dim batch\n"
                             "input x: f32[batch, 2]\n"
                             "input wanted: f32[batch, 1]\n"
                             "layer fc = linear(2, 1, bias = false)\n"
                             "y = fc(x)\n"
                             "loss = mean((y - wanted) * (y - wanted))\n"
                             "output y\n"
                             "output loss\n"
                             "shard \"fc\": row\n";

static void must(shardc_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", shardc_error_message(error));
        exit(EXIT_FAILURE);
    }
}

static shardc_tensors *fit(shardc_options *options) {
    must(shardc_options_set(options, "batch", "2"));
    must(shardc_options_set(options, "optimizer", "sgd"));
    must(shardc_options_set(options, "lr", "0.5"));
    shardc_model *model = NULL;
    shardc_trainer *trainer = NULL;
    must(shardc_model_from_text("line.sg", SOURCE, options, &model));
    must(shardc_trainer_create(model, NULL, &trainer));

    // The buffers are bound, not copied, so a loop could refill them before each step.
    const float x[2][2] = {{1, 0}, {0, 1}}, wanted[2] = {3, 4};
    shardc_tensors *batch = NULL, *weights = NULL;
    must(shardc_tensors_create(&batch));
    must(shardc_tensors_add_memory(batch, "x", SHARDC_F32, 2, (int64_t[]){2, 2}, x));
    must(shardc_tensors_add_memory(batch, "wanted", SHARDC_F32, 2, (int64_t[]){2, 1}, wanted));
    shardc_step_result result = {.loss = 1};
    while (result.loss > 1e-10 && result.step < 100)
        must(shardc_trainer_step(trainer, batch, &result));
    must(shardc_trainer_weights(trainer, &weights));

    shardc_tensors_free(batch);
    shardc_trainer_free(trainer);
    shardc_model_free(model);
    return weights;
}

static float predict(shardc_options *options, const shardc_tensors *weights, const float x[2]) {
    must(shardc_options_set(options, "fetch", "y"));
    shardc_model *model = NULL;
    shardc_session *session = NULL;
    must(shardc_model_from_text("line.sg", SOURCE, options, &model));
    must(shardc_session_create(model, weights, &session));

    shardc_tensors *inputs = NULL, *outputs = NULL;
    float y = 0;
    must(shardc_tensors_create(&inputs));
    must(shardc_tensors_add_memory(inputs, "x", SHARDC_F32, 2, (int64_t[]){1, 2}, x));
    must(shardc_session_run(session, inputs, &outputs));
    must(shardc_tensors_read(outputs, "y", SHARDC_F32, 1, &y));

    shardc_tensors_free(outputs);
    shardc_tensors_free(inputs);
    shardc_session_free(session);
    shardc_model_free(model);
    return y;
}

int main(void) {
    shardc_options *options = NULL;
    must(shardc_options_create(&options));
    must(shardc_options_set(options, "tp", "2"));
    shardc_tensors *weights = fit(options);
    printf("y(1, 2) = %.3f\n", predict(options, weights, (float[]){1, 2}));
    shardc_tensors_free(weights);
    shardc_options_free(options);
    return EXIT_SUCCESS;
}
