// The results of a case against the expected ones.
#include "tests/cuda/steps.h"

#include "runtime/io/tensors.h"

#include <math.h>

// Added to what a tolerance is relative to, for a tensor that is zero but for rounding.
static const double EXTRA_SCALE = 1.0 / 15;

static const TensorSet *open_file(Context *context, const char *path) {
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_safetensors(set, path);
    return set;
}

static const void *read_whole(Context *context, const StoredTensor *tensor, DType dtype) {
    int64_t count = extents_elements(&tensor->extents);
    Selection whole = selection_whole(context, &tensor->extents);
    void *values = allocate(context, (size_t)count, (size_t)dtype_bytes(dtype));
    tensor_read(context, tensor, &whole, 0, count, dtype, values);
    return values;
}

static void compare_tensors(Context *context, const StoredTensor *got, const StoredTensor *expected,
                            double tolerance) {
    if (!extents_equal(&got->extents, &expected->extents))
        throw_error(context, "'%s' is %s, and should be %s", got->name, extents_text(context, &got->extents),
                    extents_text(context, &expected->extents));
    int64_t count = extents_elements(&expected->extents);
    if (!tensor_is_float(context, expected)) {
        if (memcmp(read_whole(context, got, DTYPE_I64), read_whole(context, expected, DTYPE_I64),
                   (size_t)count * sizeof(int64_t)) != 0)
            throw_error(context, "'%s' has wrong integers", got->name);
        return;
    }
    const float *values = read_whole(context, got, DTYPE_F32),
                *wanted = read_whole(context, expected, DTYPE_F32);
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(wanted[i]))
            largest = fmax(largest, fabsf(wanted[i]));
    for (int64_t i = 0; i < count; i++)
        require_close(context, got->name, i, values[i], wanted[i], tolerance * (largest + EXTRA_SCALE));
}

void compare_files(Context *context, const char *got, const char *expected, double tolerance) {
    const TensorSet *results = open_file(context, got), *references = open_file(context, expected);
    for (int i = 0; i < tensor_set_count(references); i++) {
        const StoredTensor *reference = tensor_set_at(references, i);

        const StoredTensor *result = tensor_set_find(results, reference->name);
        if (!result)
            throw_error(context, "%s lacks '%s'", got, reference->name);
        compare_tensors(context, result, reference, tolerance);
    }
    if (tensor_set_count(references) == 0)
        throw_error(context, "%s has nothing to compare", expected);
}
