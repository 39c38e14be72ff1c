#include "tests/training/trainers.h"

#include "runtime/io/tensors.h"
#include "runtime/train/checkpoint.h"

#include <math.h>
#include <unistd.h>

enum { MOST_TRAINERS = 64, LONGEST_FILE = 1 << 26 };

static const char SMALL[] = "const hidden = 5\n"
                            "const drop = 0.25\n"
                            "dim batch\n"
                            "input x: f32[batch, 4]\n"
                            "input y: f32[batch, 2]\n"
                            "layer up = linear(4, hidden)\n"
                            "layer down = linear(hidden, 2)\n"
                            "error = down(dropout(tanh(up(x)), drop)) - y\n"
                            "loss = mean(error * error)\n"
                            "output loss\n"
                            "shard \"up\": column\n"
                            "shard \"down\": row\n";

static shardc_trainer *running[MOST_TRAINERS];
static int started;

void write_tensors(const char *name, const char *text) {
    ck_assert_int_eq(chdir(scratch_path(".")), 0);
    unlink(name);
    must(shardc_tensors_save(make_tensors(text), name));
}

shardc_model *open_with_data(const char *text, const char *data, const char *options) {
    write_tensors("data.safetensors", data);
    return open_text(text, TEXT("data=data.safetensors batch=1 steps=6 %s", options));
}

shardc_model *open_small(const char *options) {
    return open_with_data(SMALL, "x: f32[7, 4] = 1 -2 0.5 3 -1 0.25 2 -0.5 1.5; y: f32[7, 2] = 1 -1 0.5 2 0",
                          TEXT("batch=3 %s", options));
}

static void release_trainer(void *place) {
    shardc_trainer_free(*(shardc_trainer **)place);
    *(shardc_trainer **)place = NULL;
}

shardc_trainer *start(shardc_model *model, const shardc_tensors *weights) {
    ck_assert_int_lt(started, MOST_TRAINERS);
    shardc_trainer **place = &running[started++];
    must(shardc_trainer_create(model, weights, place));
    defer(test_context, release_trainer, (void *)place);
    return *place;
}

void stop(shardc_trainer *trainer) {
    for (int i = 0; i < started; i++)
        if (running[i] == trainer)
            release_trainer((void *)&running[i]);
}

const char *start_error(shardc_model *model, const shardc_tensors *weights) {
    shardc_trainer *trainer = NULL;
    const char *message = message_of(shardc_trainer_create(model, weights, &trainer));
    ck_assert_ptr_null(trainer);
    return message;
}

const shardc_step_result *take_steps(shardc_trainer *trainer, int count) {
    shardc_step_result *results = NEW_ARRAY(test_context, shardc_step_result, count);
    for (int i = 0; i < count; i++)
        must(shardc_trainer_step(trainer, NULL, &results[i]));
    return results;
}

const char *step_error(shardc_trainer *trainer) {
    return message_of(shardc_trainer_step(trainer, NULL, &(shardc_step_result){0}));
}

const shardc_step_result *train_and_save(shardc_model *model, const shardc_tensors *weights, int count) {
    shardc_trainer *trainer = start(model, weights);
    const shardc_step_result *results = take_steps(trainer, count);
    must(shardc_trainer_save(trainer));
    stop(trainer);
    return results;
}

const char *metadata_of(const char *path, const char *key) {
    const char *value = json_string_value(json_object_get(safetensors_metadata(test_context, path), key));
    ck_assert_msg(value, "%s has no %s", path, key);
    return value;
}

const char *state_file_of(const char *folder) {
    return TEXT("%s/%s", folder, metadata_of(TEXT("%s/model.safetensors", folder), KEY_STATE_FILE));
}

json_int_t saved_number(const char *folder, const char *name) {
    json_t *state =
        own_json(test_context, json_loads(metadata_of(state_file_of(folder), KEY_STATE), 0, NULL));
    ck_assert_msg(json_is_integer(json_object_get(state, name)), "the state has no %s", name);
    return json_integer_value(json_object_get(state, name));
}

void assert_same_file(const char *path, const char *other) {
    Bytes a = file_read(test_context, path, LONGEST_FILE), b = file_read(test_context, other, LONGEST_FILE);
    ck_assert_msg(a.length == b.length && memcmp(a.data, b.data, a.length) == 0, "%s and %s differ", path,
                  other);
}

void assert_close(double got, double wanted, double relative) {
    ck_assert_msg(fabs(got - wanted) <= relative * fabs(wanted), "%.9g is not within %g of %.9g", got,
                  relative, wanted);
}
