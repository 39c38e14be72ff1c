// Training data of any format, as far as the batches and the check of their ids.
#include "tests/fuzz/fuzz.h"

#include "runtime/inputs.h"
#include "runtime/train/data.h"

#include <sys/param.h>

enum { MOST_BATCH = 16, LENGTH = 4 };

void fuzz_tokens(Context *context, const FuzzInput *input) {
    TrainSettings training =
        settings_planned_training(context, &fuzz_options(context, input->options)->settings);
    const Executable *executable = fuzz_training_step("tokens.sg");
    const char *path = fuzz_unpack(context, input).items[0];
    int64_t batch = MIN(MAX(training.batch, 1), MOST_BATCH);
    // Samples in safetensors bring their own length.
    executable->dims.items[1].preset = ends_with(path, ".safetensors") ? -1 : LENGTH;
    const Dataset *dataset = dataset_open(
        context, &(Names){&path, 1, 1}, &(DataReading){executable, batch, .token_type = training.token_type},
        training.shuffles, 1);
    dataset_describe(context, dataset);
    const int64_t positions[] = {0, dataset->samples - 1, MAX_STEPS * MAX_BATCH};
    for (int i = 0; i < COUNT_OF(positions); i++) {
        const TensorSet *inputs = dataset_read(context, dataset, positions[i]);
        Evaluation evaluation = evaluate_batched(
            context, executable, check_inputs(context, executable, inputs), 0, (Batching){batch, 1});
        dataset_locate(context, dataset, positions[i]);
        report_ids(context, check_input_ids(context, &evaluation, inputs));
    }
}
