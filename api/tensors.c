#include "api/internal.h"

#include <inttypes.h>

static const ElementType ELEMENT_TYPES[] = {
    [SHARDC_F32] = ELEMENT_F32, [SHARDC_BF16] = ELEMENT_BF16, [SHARDC_F16] = ELEMENT_F16,
    [SHARDC_I32] = ELEMENT_I32, [SHARDC_I64] = ELEMENT_I64,   [SHARDC_F64] = ELEMENT_F64,
};

shardc_error *shardc_tensors_create(shardc_tensors **tensors) {
    Call call = {0};
    *tensors = NULL;
    ATTEMPT_NEW (&call, NULL, NULL) {
        shardc_tensors created = {call.context, .set = tensor_set_create(call.context)};
        *tensors = duplicate(call.context, &created, 1, sizeof created);
    }
    return call.error;
}

// Gives the error. A call that fails adds nothing.
static shardc_error *finish_adding(shardc_tensors *tensors, const TensorSet *before, shardc_error *error) {
    if (error)
        tensor_set_roll_back(tensors->set, before);
    return error;
}

shardc_error *shardc_tensors_add_safetensors(shardc_tensors *tensors, const char *path) {
    TensorSet before = *tensors->set;
    Call call = {0};
    ATTEMPT (&call, tensors->context)
        tensor_set_add_safetensors(tensors->set, path);
    return finish_adding(tensors, &before, call.error);
}

shardc_error *shardc_tensors_add_npy(shardc_tensors *tensors, const char *name, const char *path) {
    TensorSet before = *tensors->set;
    Call call = {0};
    ATTEMPT (&call, tensors->context)
        tensor_set_add_npy(tensors->set, name, path);
    return finish_adding(tensors, &before, call.error);
}

shardc_error *shardc_tensors_add_memory(shardc_tensors *tensors, const char *name, shardc_dtype dtype,
                                        int rank, const int64_t *sizes, const void *data) {
    TensorSet before = *tensors->set;
    Call call = {0};
    ATTEMPT (&call, tensors->context) {
        if ((unsigned)dtype >= COUNT_OF(ELEMENT_TYPES) || rank < 0 || rank > MAX_SOURCE_AXES)
            throw_usage(call.context, "the tensor %s needs a shardc_dtype and from 0 to %d axes", name,
                        MAX_SOURCE_AXES);
        Extents extents = {.rank = rank};
        for (int axis = 0; axis < rank; axis++)
            extents.sizes[axis] = sizes[axis];
        tensor_set_add_elements(tensors->set, name, ELEMENT_TYPES[dtype], &extents, data);
    }
    return finish_adding(tensors, &before, call.error);
}

int shardc_tensors_count(const shardc_tensors *tensors) {
    return tensor_set_count(tensors->set);
}

static shardc_dtype nearest_dtype(ElementType type) {
    for (int dtype = 0; dtype < COUNT_OF(ELEMENT_TYPES); dtype++)
        if (ELEMENT_TYPES[dtype] == type)
            return (shardc_dtype)dtype;
    return type == ELEMENT_OTHER ? SHARDC_F32 : SHARDC_I64;
}

shardc_tensor_info shardc_tensors_info(const shardc_tensors *tensors, int index) {
    const StoredTensor *tensor = tensor_set_at(tensors->set, index);
    return (shardc_tensor_info){tensor->name, nearest_dtype(tensor->storage->type), tensor->extents.rank,
                                tensor->extents.sizes, extents_elements(&tensor->extents)};
}

const char *shardc_tensors_origin(const shardc_tensors *tensors, int index) {
    return tensor_set_at(tensors->set, index)->origin;
}

shardc_error *shardc_tensors_read(shardc_tensors *tensors, const char *name, shardc_dtype dtype,
                                  int64_t elements, void *destination) {
    Call call = {0};
    ATTEMPT (&call, tensors->context) {
        Context *work = call_scratch(&call);
        const StoredTensor *tensor = tensor_set_find(tensors->set, name);
        if (!tensor)
            throw_error(work, "there is no tensor %s", name);
        if (dtype != SHARDC_F32 && dtype != SHARDC_I64)
            throw_usage(work, "a tensor is read as SHARDC_F32 or SHARDC_I64");
        if (elements != extents_elements(&tensor->extents))
            throw_usage(work, "%s is %s, which is not %" PRId64 " elements", name,
                        extents_text(work, &tensor->extents), elements);
        Selection whole = selection_whole(work, &tensor->extents);
        tensor_read(work, tensor, &whole, 0, elements, dtype == SHARDC_F32 ? DTYPE_F32 : DTYPE_I64,
                    destination);
    }
    return call.error;
}

shardc_error *shardc_tensors_save(shardc_tensors *tensors, const char *path) {
    Call call = {0};
    ATTEMPT (&call, tensors->context)
        write_result_tensors(call_scratch(&call), tensors->overwrites, path, tensors->set,
                             tensors->are_outputs);
    return call.error;
}

void shardc_tensors_free(shardc_tensors *tensors) {
    if (tensors)
        context_destroy(tensors->context);
}
