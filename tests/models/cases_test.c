// The folders of tests/cases: op lists, shapes, and values from PyTorch at every degree.
#include "tests/models/run.h"

#include "support/file.h"
#include "support/json.h"

#include <glob.h>
#include <unistd.h>

static glob_t cases;
static const int DEGREES[] = {1, 2, 3, 4, 5, 8};

static const char *case_file(int index, const char *name) {
    return format_string(test_context, "%s/%s", path_folder(test_context, cases.gl_pathv[index]), name);
}

static json_t *kept(json_t *json) {
    ck_assert_ptr_nonnull(json);
    return own_json(test_context, json);
}

static json_t *description(int index, const char *options) {
    const char *text = NULL;
    must(shardc_model_json(open_path(case_file(index, "model.sg"), options), "shard", &text));
    return kept(json_loads(text, 0, NULL));
}

static json_t *op_types(int index, const char *options) {
    json_t *ops = json_object_get(description(index, options), "ops"), *types = kept(json_array());
    for (size_t i = 0; i < json_array_size(ops); i++)
        json_array_append(types, json_object_get(json_array_get(ops, i), "type"));
    return types;
}

static json_t *collective_counts(int index, const char *options) {
    json_t *types = op_types(index, options), *counts = kept(json_object());
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (strncmp(type, "c_", 2) == 0)
            json_object_set_new(counts, type,
                                json_integer(json_integer_value(json_object_get(counts, type)) + 1));
    }
    return counts;
}

static void assert_json(int index, const json_t *got, const json_t *wanted) {
    ck_assert_msg(json_equal(got, wanted), "%s: got %s", cases.gl_pathv[index],
                  got ? json_dumps(got, 0) : "nothing");
}

TEST(lists_and_shapes) {
    json_t *facts = kept(json_load_file(cases.gl_pathv[_i], 0, NULL)), *shape = NULL;
    assert_json(_i, collective_counts(_i, "tp=1"), kept(json_object()));
    if (json_object_get(facts, "ops")) {
        assert_json(_i, op_types(_i, "tp=2"), json_object_get(facts, "ops"));
        assert_json(_i, op_types(_i, "tp=2 dp=2 rank=2"), json_object_get(facts, "ops"));
    }
    if (json_object_get(facts, "collectives"))
        assert_json(_i, collective_counts(_i, "tp=2 fetch=loss"), json_object_get(facts, "collectives"));
    const char *name = NULL;
    json_t *parameters = json_object_get(description(_i, "tp=2"), "params");
    json_object_foreach(json_object_get(facts, "shapes"), name, shape) {
        assert_json(_i, json_object_get(json_object_get(parameters, name), "shape"), shape);
    }
}

static shardc_tensors *case_tensors(int index, const char *role) {
    const char *path = case_file(index, format_string(test_context, "%s.safetensors", role));
    return access(path, F_OK) == 0 ? open_tensors(path) : NULL;
}

static const char *gradient_option(int index) {
    json_t *facts = kept(json_load_file(case_file(index, "case.json"), 0, NULL));
    const char *output = json_string_value(json_object_get(facts, "grad"));
    return output ? format_string(test_context, " grad=%s", output) : "";
}

TEST(values_and_gradients_at_every_degree) {
    for (int i = 0; i < COUNT_OF(DEGREES); i++) {
        const char *options = format_string(test_context, "tp=%d%s%s", DEGREES[i],
                                            i % 2 ? " isolate-buffers" : "", gradient_option(_i));
        shardc_model *model = open_path(case_file(_i, "model.sg"), options);
        assert_tensors(run_model(model, case_tensors(_i, "weights"), case_tensors(_i, "inputs")),
                       case_tensors(_i, "expected"),
                       format_string(test_context, "%s with %s", cases.gl_pathv[_i], options));
    }
}

void add_tests(TCase *tests) {
    glob(PROJECT_FOLDER "/tests/cases/*/case.json", 0, NULL, &cases);
    int described = (int)cases.gl_pathc;
    glob(PROJECT_FOLDER "/tests/cases/*/expected.safetensors", GLOB_APPEND, NULL, &cases);
    tcase_add_loop_test(tests, lists_and_shapes, 0, described);
    tcase_add_loop_test(tests, values_and_gradients_at_every_degree, described, (int)cases.gl_pathc);
}
