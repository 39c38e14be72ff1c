// A set of tensors by name, whatever their format.
#include "runtime/io/tensors.h"

int64_t storage_bytes(ElementType type, const int64_t *sizes, int rank) {
    int64_t bytes = element_facts[type].bytes;
    bool empty = false;
    for (int axis = 0; axis < rank; axis++) {
        if (sizes[axis] == 0)
            empty = true;
        else if (sizes[axis] < 0 || __builtin_mul_overflow(bytes, sizes[axis], &bytes))
            return -1;
    }
    return empty ? 0 : bytes;
}

TensorSet *tensor_set_create(Context *context) {
    TensorSet *set = NEW(context, TensorSet);
    *set = (TensorSet){.context = context, .by_name = {.context = context}, .origins = {.context = context}};
    return set;
}

const char *tensor_set_add_origin(TensorSet *set, const char *path) {
    text_printf(&set->origins, "%s%s", set->origins.length ? ", " : "", path);
    return format_string(set->context, "%s", path);
}

void tensor_set_insert(TensorSet *set, const char *name, const char *origin, const Storage *storage) {
    Context *context = set->context;
    const StoredTensor *earlier = tensor_set_find(set, name);
    if (earlier)
        throw_error(context, "tensor '%.200s' is given twice: in %s and in %s", name, earlier->origin,
                    origin);
    Storage *kept = duplicate(context, storage, 1, sizeof *storage);
    kept->type_name = storage->type == ELEMENT_OTHER ? format_string(context, "%s", storage->type_name)
                                                     : element_facts[storage->type].name;
    kept->sizes = duplicate(context, storage->sizes, (size_t)storage->rank, sizeof *storage->sizes);
    StoredTensor *tensor = NEW(context, StoredTensor);
    *tensor = (StoredTensor){format_string(context, "%s", name), origin, {.rank = kept->rank}, kept};
    if (kept->rank <= MAX_AXES)
        memcpy(tensor->extents.sizes, kept->sizes, (size_t)kept->rank * sizeof *kept->sizes);
    else // listed as flat, and refused when it is read
        tensor->extents = (Extents){1, {storage_bytes(ELEMENT_U8, kept->sizes, kept->rank)}};
    VEC_PUSH(context, &set->tensors, tensor);
    map_put(&set->by_name, name, tensor);
}

void tensor_set_roll_back(TensorSet *set, const TensorSet *before) {
    while (set->tensors.count > before->tensors.count)
        map_forget(&set->by_name, set->tensors.items[--set->tensors.count]->name);
    set->origins.length = before->origins.length;
    if (set->origins.bytes)
        set->origins.bytes[set->origins.length] = '\0';
}

void tensor_set_add_elements(TensorSet *set, const char *name, ElementType type, const Extents *extents,
                             const void *data) {
    if (extents->rank < 0 || extents->rank > MAX_AXES)
        throw_error(set->context, "tensor '%s' has %d axes; the limit is %d", name, extents->rank, MAX_AXES);
    Storage storage = {
        .type = type, .rank = extents->rank, .sizes = extents->sizes, .in_memory = true, .memory = data};
    storage.bytes = storage_bytes(storage.type, storage.sizes, storage.rank);
    if (storage.bytes < 0)
        throw_error(set->context, "tensor '%s' has the impossible shape %s", name,
                    extents_text(set->context, extents));
    if (storage.bytes > 0 && !data)
        throw_error(set->context, "tensor '%s' has no data", name);
    tensor_set_insert(set, name, "memory", &storage);
    if (!set->has_memory)
        tensor_set_add_origin(set, "memory");
    set->has_memory = true;
}

void tensor_set_add_memory(TensorSet *set, const char *name, DType dtype, const Extents *extents,
                           const void *data) {
    tensor_set_add_elements(set, name, element_of_dtype(dtype), extents, data);
}

void tensor_set_expect(TensorSet *set, Names extras) {
    set->expected_extras = duplicate(set->context, &extras, 1, sizeof extras);
}

int tensor_set_count(const TensorSet *set) {
    return set->tensors.count;
}

const StoredTensor *tensor_set_at(const TensorSet *set, int index) {
    return set->tensors.items[index];
}

const StoredTensor *tensor_set_find(const TensorSet *set, const char *name) {
    return map_get(&set->by_name, name);
}

const char *tensor_set_origin(const TensorSet *set) {
    return set->origins.length ? text_string(&set->origins) : "the tensors given (none)";
}
