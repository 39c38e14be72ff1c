// cuDNN's backend descriptors: tables of attributes, which are set, finalized and then read.
#pragma once

#include "tests/gpusim/driver/sim.h"

#include <cudnn_graph.h>

#define HANDLE_KIND "cuDNN handle"
#define KIND(name) CUDNN_BACKEND_##name##_DESCRIPTOR

typedef struct Attribute Attribute;

typedef struct {
    Handle handle; // only a plan has a context
    cudnnBackendDescriptorType_t kind;
    bool finalized, executed;
    Attribute *attributes;
    struct Attention *attention; // of a plan
} Descriptor;

// NULL, and a count of 0, if it is not set.
const void *attribute_values(const Descriptor *descriptor, cudnnBackendAttributeName_t name, int64_t *count);
// Its first value, or zero.
const void *attribute_value(const Descriptor *descriptor, cudnnBackendAttributeName_t name);
#define VALUE_OF(Type, descriptor, name) (*(Type const *)attribute_value(descriptor, CUDNN_ATTR_##name))
#define CHILD_OF(descriptor, name) VALUE_OF(Descriptor *, descriptor, name)

cudnnStatus_t check_live(const Descriptor *descriptor);
cudnnStatus_t check_finalized(const Descriptor *descriptor, cudnnBackendDescriptorType_t kind);
// It and all that it names, to any depth, are alive. cuDNN does not say which of them it copies.
cudnnStatus_t check_family(const Descriptor *descriptor);
// Its required attributes are set.
cudnnStatus_t check_complete(const Descriptor *descriptor);
cudnnStatus_t set_attribute(Descriptor *descriptor, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, int64_t count, const void *values);
