// A Hugging Face config, a DeepSpeed one, a machine file and a plan, on the model that they configure.
#include "tests/fuzz/fuzz.h"

static void set_if_present(Context *context, shardc_options *options, const char *name, const char *path) {
    if (path_exists(path))
        rethrow(context, shardc_options_set(options, name, path));
}

void fuzz_configuration(Context *context, const FuzzInput *input) {
    fuzz_unpack(context, input);
    shardc_options *options = fuzz_options(context, input->options);
    set_if_present(context, options, "config", path_in(context, input->folder, "deepspeed.json"));
    set_if_present(context, options, "machine", path_in(context, input->folder, "machine.json"));
    set_if_present(context, options, "plan", path_in(context, input->folder, "plan.sg"));
    TrainSettings training = settings_planned_training(context, &options->settings);
    fuzz_take_steps(context, &training, progress_start(&training));
    const char *source = fuzz_model_text("configuration.sg");
    fuzz_write(context, input, MODEL_SOURCE, (Bytes){source, strlen(source)});
    shardc_model *model = fuzz_open_model(context, input->folder, options);
    if (model->loaded->hub)
        hub_saved_config(context, model->loaded->hub, &model->loaded->settings.defines,
                         model->loaded->logical->model);
    // The language's target compiles many models, and here the readers should get the time.
    if (!model->loaded->hub || settings_are_for(&model->loaded->settings, PURPOSE_RUN))
        fuzz_inspect_model(context, model);
}
