// What the processes of a job must agree on to train, besides the program and the weights.
#include "runtime/train/trainer.h"

#include "runtime/handshake.h"
#include "runtime/train/course.h"
#include "support/number.h"

#include <inttypes.h>

#define IN_TRAINING(...) OPTION_IN(TrainSettings, __VA_ARGS__)
const Option TRAINING_OPTIONS[] = {TRAINING_ROWS(IN_TRAINING){0}};

// Some of what decides an update has no option, and comes only from a configuration or a checkpoint.
static void add_update_facts(Text *facts, const TrainSettings *settings) {
    json_t *record = course_record(facts->context, settings), *pair = NULL;
    const char *name = NULL;
    json_object_foreach(record, name, pair) {
        add_fact(facts, format_string(facts->context, "the setting %s", name), "%s",
                 format_number(facts->context, json_number_value(json_array_get(pair, 0))));
    }
}

void trainer_agree(const Trainer *trainer, Job *job, const char *state_file) {
    if (!job)
        return;
    const TrainSettings *settings = &trainer->settings;
    Text facts = {.context = trainer->call};
    add_fact(&facts, "the command", "train");
    add_fact(&facts, "the checkpoint that it resumes from", "%s", state_file ? state_file : "none");
    add_option_facts(&facts, TRAINING_OPTIONS, settings);
    add_update_facts(&facts, settings);
    const Samples *data = &trainer->training;
    add_fact(&facts, "the dims", "%s",
             data->dataset ? dims_text(facts.context, trainer->executable, data->dims) : "open");
    add_fact(&facts, "--data", "%" PRId64 " samples", data->dataset ? data->dataset->samples : 0);
    add_fact(&facts, "--eval-data", "%" PRId64 " batches", trainer->held_out_batches);
    job_agree(facts.context, job, &facts, HANDSHAKE);
}
