// Asserts on a model's ops, then runs it on two ranks.
#include <shardc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char SOURCE[] = "input x: f32[1, 2]\n"
                             "layer fc = linear(2, 1, bias = false)\n"
                             "y = fc(x)\n"
                             "output y\n"
                             "shard \"fc\": row\n";

static void must(shardc_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", shardc_error_message(error));
        exit(EXIT_FAILURE);
    }
}

static shardc_tensors *one_row(const char *name, const float values[2]) {
    shardc_tensors *tensors = NULL;
    must(shardc_tensors_create(&tensors));
    must(shardc_tensors_add_memory(tensors, name, SHARDC_F32, 2, (int64_t[]){1, 2}, values));
    return tensors;
}

int main(void) {
    shardc_options *options = NULL;
    shardc_model *model = NULL;
    must(shardc_options_create(&options));
    must(shardc_options_set(options, "tp", "2"));
    must(shardc_model_from_text("row.sg", SOURCE, options, &model));

    const shardc_op *ops = NULL;
    int count = 0;
    must(shardc_model_ops(model, "shard", &ops, &count));
    if (count != 3 || strcmp(ops[2].type, "c_allreduce_sum") != 0)
        return EXIT_FAILURE;

    const float x[] = {1, 2}, weight[] = {3, 4};
    shardc_tensors *inputs = one_row("x", x), *weights = one_row("fc.weight", weight), *outputs = NULL;
    shardc_session *session = NULL;
    float y = 0;
    must(shardc_session_create(model, weights, &session));
    must(shardc_session_run(session, inputs, &outputs));
    must(shardc_tensors_read(outputs, "y", SHARDC_F32, 1, &y));
    printf("y = %g\n", y);

    shardc_tensors_free(outputs);
    shardc_session_free(session);
    shardc_tensors_free(weights);
    shardc_tensors_free(inputs);
    shardc_model_free(model);
    shardc_options_free(options);
    return EXIT_SUCCESS;
}
