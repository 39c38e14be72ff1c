#include "api/internal.h"

#include "runtime/io/safetensors.h"
#include "support/file.h"

#include <inttypes.h>

static const ElementType ELEMENT_TYPES[] = {
    [SHARDC_F32] = ELEMENT_F32, [SHARDC_BF16] = ELEMENT_BF16, [SHARDC_F16] = ELEMENT_F16,
    [SHARDC_I32] = ELEMENT_I32, [SHARDC_I64] = ELEMENT_I64,   [SHARDC_F64] = ELEMENT_F64,
};

typedef struct {
    TensorSet *set;
    const char *name, *path;
    shardc_dtype dtype;
    int rank;
    const int64_t *sizes;
    int64_t elements;
    void *data;
    void (*add)(Context *, void *);
} Call;

static void create(Context *context, void *tensors) {
    shardc_tensors created = {context, .set = tensor_set_create(context)};
    *(shardc_tensors **)tensors = duplicate(context, &created, 1, sizeof created);
}

shardc_error *shardc_tensors_create(shardc_tensors **tensors) {
    *tensors = NULL;
    return attempt_new(NULL, NULL, create, tensors);
}

static void add_whole(Context *context, void *argument) {
    (void)context;
    Call *call = argument;
    tensor_set_add_whole(call->set, call->add, call);
}

static void add_safetensors(Context *context, void *argument) {
    (void)context;
    const Call *call = argument;
    tensor_set_add_safetensors(call->set, call->path);
}

shardc_error *shardc_tensors_add_safetensors(shardc_tensors *tensors, const char *path) {
    return attempt(tensors->context, add_whole, &(Call){tensors->set, .path = path, .add = add_safetensors});
}

static void add_npy(Context *context, void *argument) {
    (void)context;
    const Call *call = argument;
    tensor_set_add_npy(call->set, call->name, call->path);
}

shardc_error *shardc_tensors_add_npy(shardc_tensors *tensors, const char *name, const char *path) {
    return attempt(tensors->context, add_whole, &(Call){tensors->set, name, .path = path, .add = add_npy});
}

static void add_memory(Context *context, void *argument) {
    const Call *call = argument;
    if ((unsigned)call->dtype >= COUNT_OF(ELEMENT_TYPES) || call->rank < 0 || call->rank > MAX_SOURCE_AXES)
        throw_usage(context, "the tensor %s needs a shardc_dtype and from 0 to %d axes", call->name,
                    MAX_SOURCE_AXES);
    Extents extents = {.rank = call->rank};
    for (int axis = 0; axis < call->rank; axis++)
        extents.sizes[axis] = call->sizes[axis];
    tensor_set_add_elements(call->set, call->name, ELEMENT_TYPES[call->dtype], &extents, call->data);
}

shardc_error *shardc_tensors_add_memory(shardc_tensors *tensors, const char *name, shardc_dtype dtype,
                                        int rank, const int64_t *sizes, const void *data) {
    Call call = {tensors->set,     name, .dtype = dtype, .rank = rank, .sizes = sizes, .data = (void *)data,
                 .add = add_memory};
    return attempt(tensors->context, add_whole, &call);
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

static void read_tensor(Context *context, void *argument) {
    const Call *call = argument;
    const StoredTensor *tensor = tensor_set_find(call->set, call->name);
    if (!tensor)
        throw_error(context, "there is no tensor %s", call->name);
    if (call->dtype != SHARDC_F32 && call->dtype != SHARDC_I64)
        throw_usage(context, "a tensor is read as SHARDC_F32 or SHARDC_I64");
    if (call->elements != extents_elements(&tensor->extents))
        throw_usage(context, "%s is %s, which is not %" PRId64 " elements", call->name,
                    extents_text(context, &tensor->extents), call->elements);
    Context *work = context_child(context);
    Selection whole = selection_whole(work, &tensor->extents);
    tensor_read(work, tensor, &whole, 0, call->elements, call->dtype == SHARDC_F32 ? DTYPE_F32 : DTYPE_I64,
                call->data);
    context_destroy(work);
}

shardc_error *shardc_tensors_read(shardc_tensors *tensors, const char *name, shardc_dtype dtype,
                                  int64_t elements, void *destination) {
    Call call = {tensors->set, name, .dtype = dtype, .elements = elements, .data = destination};
    return attempt(tensors->context, read_tensor, &call);
}

typedef struct {
    const shardc_tensors *tensors;
    const char *path;
} Saving;

static void save(Context *context, void *argument) {
    const Saving *saving = argument;
    const shardc_tensors *tensors = saving->tensors;
    const char *kind = tensors->are_outputs ? SAVED_OUTPUTS : SAVED_TENSORS;
    Context *work = context_scope(context);
    require_replaceable(work, tensors->overwrites, saving->path, (Bytes){0}, kind);
    tensor_set_save_like(work, tensors->set, own_json(work, json_pack("{s:s}", KEY_SAVED, kind)),
                         saving->path, saving->path);
    context_destroy(work);
}

shardc_error *shardc_tensors_save(shardc_tensors *tensors, const char *path) {
    return attempt(tensors->context, save, &(Saving){tensors, path});
}

static void require_writable(Context *context, void *path) {
    file_require_writable(context, path);
}

shardc_error *shardc_check_writable(const char *path) {
    return attempt_briefly(require_writable, (void *)path);
}

void shardc_tensors_free(shardc_tensors *tensors) {
    if (tensors)
        context_destroy(tensors->context);
}
