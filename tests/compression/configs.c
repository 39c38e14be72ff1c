#include "tests/compression/configs.h"

#include "support/file.h"

static int files_made;

const char *config_option(const char *keys) {
    const char *text = double_quoted(TEXT("{'compression_training': {%s}}", keys));
    return TEXT("config=%s", scratch_file(TEXT("config-%d.json", files_made++), text));
}

const char *technique(const char *name, const char *shared, const char *params, const char *modules) {
    return TEXT("'%s': {'shared_parameters': {%s%s 'enabled': true}, 'different_groups': {'g': {'params': "
                "{%s}, 'modules': %s}}},",
                name, shared, strstr(shared, "schedule_offset") ? "" : " 'schedule_offset': 0,", params,
                modules);
}

static const char *type_key(bool asymmetric) {
    return asymmetric ? "'quantization_type': 'asymmetric'," : "";
}

const char *weights_in_forward(int bits, bool asymmetric, int groups, const char *modules) {
    return technique(
        "weight_quantization",
        TEXT("'quantize_weight_in_forward': true, 'quantize_groups': %d, %s", groups, type_key(asymmetric)),
        TEXT("'start_bits': 16, 'target_bits': %d", bits), modules);
}

const char *inputs_quantized(int bits, bool asymmetric, bool is_static, const char *modules) {
    return technique(
        "activation_quantization",
        TEXT("'range_calibration': '%s', %s", is_static ? "static" : "dynamic", type_key(asymmetric)),
        TEXT("'bits': %d", bits), modules);
}

const char *pruning(const char *kind, const char *method, double dense_ratio, const char *shared,
                    const char *modules) {
    return technique(TEXT("%s_pruning", kind), TEXT("'method': '%s', %s", method, shared),
                     TEXT("'dense_ratio': %.17g", dense_ratio), modules);
}

const char *with_related(const char *pattern, const char *related) {
    return TEXT("['%s'], 'related_modules': [['%s']]", pattern, related);
}

const char *exported(shardc_model *model, const shardc_tensors *weights) {
    const char *folder = scratch_path(TEXT("export-%d", files_made++));
    must(shardc_model_export(model, weights, folder, NULL));
    return folder;
}

const char *exported_source(const char *folder) {
    return file_read(test_context, path_in(test_context, folder, "model.sg"), 1 << 20).data;
}

void assert_shape(shardc_tensors *tensors, const char *name, const char *shape) {
    const char *got = floats_of(tensors, name).shape;
    ck_assert_msg(strcmp(got, shape) == 0, "%s is %s, not %s", name, got, shape);
}

bool has_tensor(const shardc_tensors *tensors, const char *name) {
    for (int i = 0; i < shardc_tensors_count(tensors); i++)
        if (strcmp(shardc_tensors_info(tensors, i).name, name) == 0)
            return true;
    return false;
}
