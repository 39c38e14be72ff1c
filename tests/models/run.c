#include "tests/models/run.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool on_cuda(void) {
    const char *device = getenv("SHARDC_TEST_DEVICE");
    return device && strcmp(device, "cuda") == 0;
}

const char *message_of(shardc_error *error) {
    ck_assert_msg(error, "the call succeeded");
    const char *message = format_string(test_context, "%s", shardc_error_message(error));
    shardc_error_free(error);
    return message;
}

void must(shardc_error *error) {
    if (error)
        ck_abort_msg("%.3000s", message_of(error));
}

static void release_options(void *options) {
    shardc_options_free(options);
}

static void release_model(void *model) {
    shardc_model_free(model);
}

static void release_tensors(void *tensors) {
    shardc_tensors_free(tensors);
}

shardc_options *make_options(const char *text) {
    shardc_options *options = NULL;
    must(shardc_options_create(&options));
    defer(test_context, release_options, options);
    shardc_options_on_notice(options, record_notice, NULL);
    char *words = format_string(test_context, "device=%s %s", on_cuda() ? "cuda" : "cpu", text);
    for (char *value; (value = strsep(&words, " "));) {
        const char *name = strsep(&value, "=");
        if (name[0])
            must(shardc_options_set(options, name, value));
    }
    return options;
}

shardc_model *open_text(const char *text, const char *options) {
    shardc_model *model = NULL;
    must(shardc_model_from_text("test.sg", text, make_options(options), &model));
    defer(test_context, release_model, model);
    return model;
}

shardc_model *open_path(const char *path, const char *options) {
    shardc_model *model = NULL;
    must(shardc_model_open(path, make_options(options), &model));
    defer(test_context, release_model, model);
    return model;
}

const char *ops_of(shardc_model *model, const char *stage, const char *prefix) {
    const shardc_op *ops = NULL;
    int count = 0;
    must(shardc_model_ops(model, stage, &ops, &count));
    Text text = {.context = test_context};
    for (int i = 0; i < count; i++)
        if (strncmp(ops[i].type, prefix, strlen(prefix)) == 0)
            text_printf(&text, "%s%s", text.length ? " " : "", ops[i].type);
    return text_string(&text);
}

static shardc_tensors *new_tensors(void) {
    shardc_tensors *tensors = NULL;
    must(shardc_tensors_create(&tensors));
    defer(test_context, release_tensors, tensors);
    return tensors;
}

static void add_written(shardc_tensors *tensors, char *text) {
    const char *name = strsep(&text, ":"), *type = strsep(&text, "[");
    char *shape = strsep(&text, "]");
    ck_assert_msg(text && strchr(text, '='), "%s is not written as NAME: TYPE[SIZES] = VALUES", name);
    int64_t sizes[8], count = 1;
    int rank = 0;
    for (const char *size; (size = strsep(&shape, ",")) && size[0];)
        count *= sizes[rank++] = strtoll(size, NULL, 10);
    bool floats = strstr(type, "f32");
    void *data = allocate(test_context, (size_t)count, sizeof(int64_t));
    char *list = strchr(text, '=') + 1, *at = list;
    for (int64_t i = 0; i < count; i++) {
        at = at[strspn(at, " \n")] ? at : list;
        long double value = strstr(list, "count") ? (long double)i : strtold(at, &at);
        if (floats)
            ((float *)data)[i] = (float)value;
        else
            ((int64_t *)data)[i] = (int64_t)value;
    }
    must(shardc_tensors_add_memory(tensors, name + strspn(name, " \n"), floats ? SHARDC_F32 : SHARDC_I64,
                                   rank, sizes, data));
}

shardc_tensors *make_tensors(const char *text) {
    shardc_tensors *tensors = new_tensors();
    char *entries = format_string(test_context, "%s", text);
    for (char *entry; (entry = strsep(&entries, ";"));)
        if (entry[strspn(entry, " \n")])
            add_written(tensors, entry);
    return tensors;
}

shardc_tensors *open_tensors(const char *path) {
    shardc_tensors *tensors = new_tensors();
    must(shardc_tensors_add_safetensors(tensors, path));
    return tensors;
}

shardc_error *try_run(shardc_model *model, const shardc_tensors *weights, const shardc_tensors *inputs,
                      shardc_tensors **outputs) {
    shardc_session *session = NULL;
    *outputs = NULL;
    shardc_error *error = shardc_session_create(model, weights, &session);
    if (!error)
        error = shardc_session_run(session, inputs, outputs);
    shardc_session_free(session);
    defer(test_context, release_tensors, *outputs);
    return error;
}

shardc_tensors *run_model(shardc_model *model, const shardc_tensors *weights, const shardc_tensors *inputs) {
    shardc_tensors *outputs = NULL;
    must(try_run(model, weights, inputs, &outputs));
    return outputs;
}

shardc_tensors *run_text(const char *text, const char *options, const char *weights, const char *inputs) {
    return run_model(open_text(text, options), weights ? make_tensors(weights) : NULL, make_tensors(inputs));
}

const char *run_error(const char *text, const char *options, const char *weights, const char *inputs) {
    shardc_tensors *outputs = NULL;
    return message_of(try_run(open_text(text, options), weights ? make_tensors(weights) : NULL,
                              make_tensors(inputs), &outputs));
}

Floats floats_of(shardc_tensors *tensors, const char *name) {
    for (int i = 0; i < shardc_tensors_count(tensors); i++) {
        shardc_tensor_info info = shardc_tensors_info(tensors, i);
        if (strcmp(info.name, name) != 0)
            continue;
        Text shape = {.context = test_context};
        for (int axis = 0; axis < info.rank; axis++)
            text_printf(&shape, "%s%lld", axis ? ", " : "", (long long)info.sizes[axis]);
        Floats floats = {format_string(test_context, "[%s]", text_string(&shape)), info.elements,
                         NEW_ARRAY(test_context, float, info.elements)};
        must(shardc_tensors_read(tensors, name, SHARDC_F32, floats.count, floats.values));
        return floats;
    }
    throw_error(test_context, "there is no tensor %s", name);
}

static void assert_floats(Floats got, Floats wanted, const char *name, const char *what) {
    ck_assert_msg(strcmp(got.shape, wanted.shape) == 0, "%s is %s, not %s, in %.3000s", name, got.shape,
                  wanted.shape, what);
    double largest = 0;
    for (int64_t i = 0; i < wanted.count; i++)
        largest = isfinite(wanted.values[i]) ? fmax(largest, fabsf(wanted.values[i])) : largest;
    for (int64_t i = 0; i < wanted.count; i++) {
        double a = got.values[i], b = wanted.values[i];
        if (!(a == b || (isnan(a) && isnan(b)) || fabs(a - b) <= 3e-5 * largest + 2e-6))
            ck_abort_msg("element %lld of %s is %.9g, not %.9g, in %.3000s", (long long)i, name, a, b, what);
    }
}

static bool is_gradient(const char *name) {
    return starts_with(name, "grad.");
}

void assert_tensors(shardc_tensors *got, shardc_tensors *expected, const char *what) {
    int compared = 0;
    bool has_gradients = false;
    for (int i = 0; i < shardc_tensors_count(got); i++)
        has_gradients |= is_gradient(shardc_tensors_info(got, i).name);
    for (int i = 0; i < shardc_tensors_count(expected); i++) {
        const char *name = shardc_tensors_info(expected, i).name;
        if (has_gradients || !is_gradient(name)) {
            assert_floats(floats_of(got, name), floats_of(expected, name), name, what);
            compared++;
        }
    }
    ck_assert_int_gt(compared, 0);
}

void assert_same_bits(shardc_tensors *a, shardc_tensors *b) {
    ck_assert_int_gt(shardc_tensors_count(a), 0);
    for (int i = 0; i < shardc_tensors_count(a); i++) {
        const char *name = shardc_tensors_info(a, i).name;
        Floats first = floats_of(a, name), second = floats_of(b, name);
        ck_assert_str_eq(first.shape, second.shape);
        ck_assert_msg(memcmp(first.values, second.values, (size_t)first.count * sizeof(float)) == 0,
                      "%s differs", name);
    }
}
