#include "tests/gpusim/cudnn/descriptors.h"

#include <stdlib.h>
#include <string.h>

#define DESCRIPTOR_KIND "cuDNN descriptor"

enum { MANY = 256, ANY_OPERATION = -1 };

typedef struct {
    const char *label;
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int bytes, most;
    bool required;
    int child_kind;
} Row;

struct Attribute {
    Attribute *next;
    const Row *row;
    int64_t count;
    void *values;
};

#define ROW(kind, name, type, Type, ...) \
    { #kind "_" #name, KIND(kind), CUDNN_ATTR_##kind##_##name, CUDNN_TYPE_##type, sizeof(Type), __VA_ARGS__ }
#define NEEDS(kind, name, type, Type, most) ROW(kind, name, type, Type, most, .required = true)
#define TAKES(kind, name, type, Type) ROW(kind, name, type, Type, 1, .required = false)
#define NEEDS_CHILD(kind, name, child) ROW(kind, name, BACKEND_DESCRIPTOR, void *, 1, true, KIND(child))
#define TAKES_CHILD(kind, name, child) ROW(kind, name, BACKEND_DESCRIPTOR, void *, 1, false, KIND(child))

static const Row ROWS[] = {
    NEEDS(TENSOR, DATA_TYPE, DATA_TYPE, cudnnDataType_t, 1),
    NEEDS(TENSOR, DIMENSIONS, INT64, int64_t, CUDNN_DIM_MAX),
    NEEDS(TENSOR, STRIDES, INT64, int64_t, CUDNN_DIM_MAX),
    NEEDS(TENSOR, UNIQUE_ID, INT64, int64_t, 1),
    NEEDS(TENSOR, BYTE_ALIGNMENT, INT64, int64_t, 1),
    TAKES(TENSOR, IS_VIRTUAL, BOOLEAN, bool),
    TAKES(TENSOR, IS_BY_VALUE, BOOLEAN, bool),
    TAKES_CHILD(TENSOR, RAGGED_OFFSET_DESC, TENSOR),
    NEEDS(POINTWISE, MODE, POINTWISE_MODE, cudnnPointwiseMode_t, 1),
    NEEDS(POINTWISE, MATH_PREC, DATA_TYPE, cudnnDataType_t, 1),
    TAKES(POINTWISE, AXIS, INT64, int64_t),
    NEEDS(REDUCTION, OPERATOR, REDUCTION_OPERATOR_TYPE, cudnnReduceTensorOp_t, 1),
    NEEDS(REDUCTION, COMP_TYPE, DATA_TYPE, cudnnDataType_t, 1),
    NEEDS(MATMUL, COMP_TYPE, DATA_TYPE, cudnnDataType_t, 1),
    NEEDS_CHILD(OPERATION_POINTWISE, PW_DESCRIPTOR, POINTWISE),
    NEEDS_CHILD(OPERATION_POINTWISE, XDESC, TENSOR),
    TAKES_CHILD(OPERATION_POINTWISE, BDESC, TENSOR),
    TAKES_CHILD(OPERATION_POINTWISE, TDESC, TENSOR),
    NEEDS_CHILD(OPERATION_POINTWISE, YDESC, TENSOR),
    TAKES(OPERATION_POINTWISE, ALPHA1, FLOAT, float),
    TAKES(OPERATION_POINTWISE, ALPHA2, FLOAT, float),
    NEEDS_CHILD(OPERATION_REDUCTION, DESC, REDUCTION),
    NEEDS_CHILD(OPERATION_REDUCTION, XDESC, TENSOR),
    NEEDS_CHILD(OPERATION_REDUCTION, YDESC, TENSOR),
    NEEDS_CHILD(OPERATION_RESHAPE, XDESC, TENSOR),
    NEEDS_CHILD(OPERATION_RESHAPE, YDESC, TENSOR),
    NEEDS_CHILD(OPERATION_MATMUL, DESC, MATMUL),
    NEEDS_CHILD(OPERATION_MATMUL, ADESC, TENSOR),
    NEEDS_CHILD(OPERATION_MATMUL, BDESC, TENSOR),
    NEEDS_CHILD(OPERATION_MATMUL, CDESC, TENSOR),
    TAKES_CHILD(OPERATION_MATMUL, GEMM_M_OVERRIDE_DESC, TENSOR),
    TAKES_CHILD(OPERATION_MATMUL, GEMM_N_OVERRIDE_DESC, TENSOR),
    TAKES_CHILD(OPERATION_MATMUL, GEMM_K_OVERRIDE_DESC, TENSOR),
    ROW(OPERATIONGRAPH, OPS, BACKEND_DESCRIPTOR, void *, MANY, true, ANY_OPERATION),
    NEEDS(OPERATIONGRAPH, HANDLE, HANDLE, cudnnHandle_t, 1),
    NEEDS_CHILD(ENGINEHEUR, OPERATION_GRAPH, OPERATIONGRAPH),
    NEEDS(ENGINEHEUR, MODE, HEUR_MODE, cudnnBackendHeurMode_t, 1),
    // The heuristic fills this in. With one engine, the graph stands for it.
    NEEDS_CHILD(ENGINECFG, ENGINE, OPERATIONGRAPH),
    NEEDS_CHILD(EXECUTION_PLAN, ENGINE_CONFIG, ENGINECFG),
    TAKES(EXECUTION_PLAN, HANDLE, HANDLE, cudnnHandle_t),
    NEEDS(VARIANT_PACK, UNIQUE_IDS, INT64, int64_t, MANY),
    NEEDS(VARIANT_PACK, DATA_POINTERS, VOID_PTR, void *, MANY),
    TAKES(VARIANT_PACK, WORKSPACE, VOID_PTR, void *),
};

const void *attribute_values(const Descriptor *descriptor, cudnnBackendAttributeName_t name, int64_t *count) {
    const Attribute *attribute = descriptor->attributes;
    while (attribute && attribute->row->name != name)
        attribute = attribute->next;
    *count = attribute ? attribute->count : 0;
    return attribute ? attribute->values : NULL;
}

const void *attribute_value(const Descriptor *descriptor, cudnnBackendAttributeName_t name) {
    static const int64_t zero;
    const void *values = attribute_values(descriptor, name, &(int64_t){0});
    return values ? values : &zero;
}

cudnnStatus_t check_live(const Descriptor *descriptor) {
    return sim_check_handle(descriptor, DESCRIPTOR_KIND) ? CUDNN_STATUS_BAD_PARAM : CUDNN_STATUS_SUCCESS;
}

static bool is_operation(cudnnBackendDescriptorType_t kind) {
    return kind == KIND(OPERATION_POINTWISE) || kind == KIND(OPERATION_REDUCTION) ||
           kind == KIND(OPERATION_RESHAPE) || kind == KIND(OPERATION_MATMUL);
}

cudnnStatus_t check_finalized(const Descriptor *descriptor, cudnnBackendDescriptorType_t kind) {
    PASS_ON(check_live(descriptor));
    REQUIRE((int)kind == ANY_OPERATION ? is_operation(descriptor->kind) : descriptor->kind == kind,
            CUDNN_STATUS_BAD_PARAM, "a descriptor of type %d is in the wrong place", descriptor->kind);
    REQUIRE(descriptor->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
            "a descriptor of type %d is not finalized", descriptor->kind);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t check_family(const Descriptor *descriptor) {
    PASS_ON(check_live(descriptor));
    for (const Attribute *attribute = descriptor->attributes; attribute; attribute = attribute->next)
        for (int i = 0; attribute->row->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < attribute->count; i++)
            PASS_ON(check_family(((Descriptor **)attribute->values)[i]));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t check_complete(const Descriptor *descriptor) {
    for (const Row *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++)
        REQUIRE(row->kind != descriptor->kind || !row->required ||
                    attribute_values(descriptor, row->name, &(int64_t){0}),
                CUDNN_STATUS_BAD_PARAM, "%s is not set", row->label);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t set_attribute(Descriptor *descriptor, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    PASS_ON(check_live(descriptor));
    REQUIRE(!descriptor->finalized, CUDNN_STATUS_NOT_INITIALIZED, "the descriptor is already finalized");
    const Row *row = ROWS, *end = ROWS + COUNT_OF(ROWS);
    while (row < end && (row->name != name || row->kind != descriptor->kind))
        row++;
    REQUIRE(row < end, CUDNN_STATUS_NOT_SUPPORTED, "attribute %d of descriptor type %d is not modelled", name,
            descriptor->kind);
    REQUIRE(type == row->type, CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "%s has type %d, not %d", row->label,
            row->type, type);
    REQUIRE(values && count > 0 && count <= row->most, CUDNN_STATUS_BAD_PARAM,
            "%s takes from 1 to %d values, not %ld at %p", row->label, row->most, count, values);
    for (int i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; i++)
        PASS_ON(check_finalized(((Descriptor *const *)values)[i], row->child_kind));
    if (type == CUDNN_TYPE_HANDLE && sim_check_handle(*(const cudnnHandle_t *)values, HANDLE_KIND))
        return CUDNN_STATUS_BAD_PARAM;
    Attribute attribute = {descriptor->attributes, row, count, sim_copy(values, count * row->bytes)};
    descriptor->attributes = sim_copy(&attribute, sizeof attribute);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t *result) {
    LOCKED_CALL;
    bool known = false;
    for (int i = 0; i < COUNT_OF(ROWS); i++)
        known |= ROWS[i].kind == kind;
    REQUIRE(known, CUDNN_STATUS_NOT_SUPPORTED, "descriptor type %d is not modelled", kind);
    Descriptor *descriptor = sim_new_handle(DESCRIPTOR_KIND, sizeof *descriptor, NULL);
    descriptor->kind = kind;
    sim_counts.cudnn_objects++;
    *result = descriptor;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t opaque) {
    LOCKED_CALL;
    Descriptor *descriptor = opaque;
    PASS_ON(check_live(descriptor));
    while (descriptor->attributes) {
        Attribute *attribute = descriptor->attributes;
        descriptor->attributes = attribute->next;
        free(attribute->values);
        free(attribute);
    }
    free(descriptor->attention);
    descriptor->attention = NULL;
    descriptor->handle.destroyed = true;
    sim_counts.cudnn_objects--;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    LOCKED_CALL;
    REQUIRE(name != CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_STATUS_NOT_SUPPORTED,
            "engines that no heuristic chose are not modelled");
    return set_attribute(descriptor, name, type, count, values);
}
