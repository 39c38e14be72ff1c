// What the processes of a job must agree on to train, besides the program and the weights.
#include "runtime/train/trainer.h"

#include "runtime/handshake.h"
#include "support/number.h"

#include <inttypes.h>

static void add_numbers(Text *facts, const char *name, const double *numbers, int count) {
    Text list = {.context = facts->context};
    for (int i = 0; i < count; i++)
        text_printf(&list, "%s%s", i ? "," : "", format_number(facts->context, numbers[i]));
    add_fact(facts, name, "%s", text_string(&list));
}

#define ADD_NUMBERS(facts, name, ...) \
    add_numbers(facts, name, (double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})))

static void add_update_facts(Text *facts, const TrainSettings *settings) {
    const RateSchedule *rate = &settings->rate;
    const LossScaling *scaling = &settings->scaling;
    ADD_NUMBERS(facts, "--lr", rate->peak);
    ADD_NUMBERS(facts, "--warmup", rate->warmup_steps);
    ADD_NUMBERS(facts, "the schedule of the learning rate", rate->decay, rate->last_step,
                rate->initial.absolute, rate->initial.relative, rate->final.absolute, rate->final.relative,
                rate->logarithmic, rate->lags);
    ADD_NUMBERS(facts, "--betas", settings->betas[0], settings->betas[1]);
    ADD_NUMBERS(facts, "--eps", settings->epsilon);
    ADD_NUMBERS(facts, "--weight-decay", settings->weight_decay);
    ADD_NUMBERS(facts, "--clip", settings->clip);
    ADD_NUMBERS(facts, "the optimizer of --config", settings->corrects_bias, settings->couples_decay,
                settings->epsilon_inside_root, settings->least_ratio, settings->most_ratio);
    ADD_NUMBERS(facts, "the loss scaling", scaling->dynamic, scaling->initial, scaling->least,
                scaling->window, scaling->hysteresis, scaling->consecutive_hysteresis);
}

void trainer_agree(const Trainer *trainer, Job *job, const char *state_file) {
    if (!job)
        return;
    const TrainSettings *settings = &trainer->settings;
    Text facts = {.context = trainer->call};
    add_fact(&facts, "the command", "train");
    add_fact(&facts, "the checkpoint that it resumes from", "%s", state_file ? state_file : "none");
    ADD_NUMBERS(&facts, "--steps", settings->steps);
    ADD_NUMBERS(&facts, "--batch", settings->batch);
    ADD_NUMBERS(&facts, "--accumulate", settings->micro_batches);
    add_update_facts(&facts, settings);
    add_fact(&facts, "--shuffle", "%s", settings->shuffles ? "on" : "off");
    const Samples *data = &trainer->training;
    add_fact(&facts, "the dims", "%s",
             data->dataset ? dims_text(facts.context, trainer->executable, data->dims) : "open");
    add_fact(&facts, "--data", "%" PRId64 " samples", data->dataset ? dataset_samples(data->dataset) : 0);
    add_fact(&facts, "--eval-data", "%" PRId64 " batches", trainer->held_out_batches);
    ADD_NUMBERS(&facts, "--eval-every", settings->evaluate_every);
    add_fact(&facts, "--save", "%s", settings->save ? "a folder" : "none");
    ADD_NUMBERS(&facts, "--save-every", settings->save_every);
    job_agree(facts.context, job, &facts, HANDSHAKE);
}
