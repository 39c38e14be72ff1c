// What shardc uses of cuDNN 9. It is declared here, so that a build needs none of cuDNN's headers, which come
// only with the whole library. tests/cuda/cudnn_plans_test.c compares it with them.
#pragma once

#include "support/library.h"

// As cudnnGetVersion counts. Its attention has not been seen to be right in any earlier one.
enum { OLDEST_CUDNN = 91900 };

// cuDNN's names, after CUDNN_.
#define DNN_CONSTANTS(X)                                \
    X(STATUS_SUCCESS, 0)                                \
    X(DATA_FLOAT, 0)                                    \
    X(DATA_HALF, 2)                                     \
    X(DATA_INT32, 4)                                    \
    X(DATA_BFLOAT16, 9)                                 \
    X(DATA_BOOLEAN, 11)                                 \
    X(HEUR_MODE_A, 3)                                   \
    X(REDUCE_TENSOR_ADD, 0)                             \
    X(REDUCE_TENSOR_MAX, 3)                             \
    X(POINTWISE_ADD, 0)                                 \
    X(POINTWISE_DIV, 6)                                 \
    X(POINTWISE_MUL, 1)                                 \
    X(POINTWISE_SUB, 9)                                 \
    X(POINTWISE_EXP, 13)                                \
    X(POINTWISE_LOG, 15)                                \
    X(POINTWISE_IDENTITY, 21)                           \
    X(POINTWISE_CMP_GE, 303)                            \
    X(POINTWISE_CMP_LT, 304)                            \
    X(POINTWISE_LOGICAL_AND, 400)                       \
    X(POINTWISE_GEN_INDEX, 501)                         \
    X(POINTWISE_BINARY_SELECT, 601)                     \
    X(TYPE_HANDLE, 0)                                   \
    X(TYPE_DATA_TYPE, 1)                                \
    X(TYPE_BOOLEAN, 2)                                  \
    X(TYPE_INT64, 3)                                    \
    X(TYPE_FLOAT, 4)                                    \
    X(TYPE_VOID_PTR, 6)                                 \
    X(TYPE_HEUR_MODE, 8)                                \
    X(TYPE_POINTWISE_MODE, 14)                          \
    X(TYPE_BACKEND_DESCRIPTOR, 15)                      \
    X(TYPE_REDUCTION_OPERATOR_TYPE, 18)                 \
    X(BACKEND_POINTWISE_DESCRIPTOR, 0)                  \
    X(BACKEND_ENGINECFG_DESCRIPTOR, 3)                  \
    X(BACKEND_ENGINEHEUR_DESCRIPTOR, 4)                 \
    X(BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5)             \
    X(BACKEND_OPERATION_POINTWISE_DESCRIPTOR, 13)       \
    X(BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15)            \
    X(BACKEND_VARIANT_PACK_DESCRIPTOR, 16)              \
    X(BACKEND_TENSOR_DESCRIPTOR, 17)                    \
    X(BACKEND_MATMUL_DESCRIPTOR, 18)                    \
    X(BACKEND_OPERATION_MATMUL_DESCRIPTOR, 19)          \
    X(BACKEND_REDUCTION_DESCRIPTOR, 21)                 \
    X(BACKEND_OPERATION_REDUCTION_DESCRIPTOR, 22)       \
    X(BACKEND_OPERATION_RESHAPE_DESCRIPTOR, 31)         \
    X(ATTR_POINTWISE_MODE, 0)                           \
    X(ATTR_POINTWISE_MATH_PREC, 1)                      \
    X(ATTR_POINTWISE_AXIS, 9)                           \
    X(ATTR_ENGINEHEUR_MODE, 200)                        \
    X(ATTR_ENGINEHEUR_OPERATION_GRAPH, 201)             \
    X(ATTR_ENGINEHEUR_RESULTS, 202)                     \
    X(ATTR_ENGINEHEUR_DEVICEPROP, 204)                  \
    X(ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401)           \
    X(ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402)          \
    X(ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, 750)      \
    X(ATTR_OPERATION_POINTWISE_XDESC, 751)              \
    X(ATTR_OPERATION_POINTWISE_BDESC, 752)              \
    X(ATTR_OPERATION_POINTWISE_YDESC, 753)              \
    X(ATTR_OPERATION_POINTWISE_ALPHA1, 754)             \
    X(ATTR_OPERATION_POINTWISE_ALPHA2, 755)             \
    X(ATTR_OPERATION_POINTWISE_TDESC, 758)              \
    X(ATTR_OPERATIONGRAPH_HANDLE, 800)                  \
    X(ATTR_OPERATIONGRAPH_OPS, 801)                     \
    X(ATTR_TENSOR_BYTE_ALIGNMENT, 900)                  \
    X(ATTR_TENSOR_DATA_TYPE, 901)                       \
    X(ATTR_TENSOR_DIMENSIONS, 902)                      \
    X(ATTR_TENSOR_STRIDES, 903)                         \
    X(ATTR_TENSOR_UNIQUE_ID, 906)                       \
    X(ATTR_TENSOR_IS_VIRTUAL, 907)                      \
    X(ATTR_TENSOR_IS_BY_VALUE, 908)                     \
    X(ATTR_VARIANT_PACK_UNIQUE_IDS, 1000)               \
    X(ATTR_VARIANT_PACK_DATA_POINTERS, 1001)            \
    X(ATTR_VARIANT_PACK_WORKSPACE, 1003)                \
    X(ATTR_MATMUL_COMP_TYPE, 1500)                      \
    X(ATTR_OPERATION_MATMUL_ADESC, 1520)                \
    X(ATTR_OPERATION_MATMUL_BDESC, 1521)                \
    X(ATTR_OPERATION_MATMUL_CDESC, 1522)                \
    X(ATTR_OPERATION_MATMUL_DESC, 1523)                 \
    X(ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, 1525) \
    X(ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, 1526) \
    X(ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, 1527) \
    X(ATTR_REDUCTION_OPERATOR, 1600)                    \
    X(ATTR_REDUCTION_COMP_TYPE, 1601)                   \
    X(ATTR_OPERATION_REDUCTION_XDESC, 1610)             \
    X(ATTR_OPERATION_REDUCTION_YDESC, 1611)             \
    X(ATTR_OPERATION_REDUCTION_DESC, 1612)              \
    X(ATTR_OPERATION_RESHAPE_XDESC, 2200)               \
    X(ATTR_OPERATION_RESHAPE_YDESC, 2201)

#define DNN_ENUMERATOR(name, value) DNN_##name = (value),
enum { DNN_CONSTANTS(DNN_ENUMERATOR) };

typedef void *DnnHandle, *DnnDescriptor;

// Statuses and other enums are ints.
typedef struct {
    size_t (*cudnnGetVersion)(void), (*cudnnGetCudartVersion)(void);
    const char *(*cudnnGetErrorString)(int status);
    void (*cudnnGetLastErrorString)(char *message, size_t bytes);
    int (*cudnnCreate)(DnnHandle *handle), (*cudnnDestroy)(DnnHandle handle);
    int (*cudnnSetStream)(DnnHandle handle, void *stream);
    int (*cudnnBackendCreateDescriptor)(int kind, DnnDescriptor *descriptor);
    int (*cudnnBackendDestroyDescriptor)(DnnDescriptor descriptor);
    int (*cudnnBackendSetAttribute)(DnnDescriptor descriptor, int name, int type, int64_t count,
                                    const void *values);
    int (*cudnnBackendGetAttribute)(DnnDescriptor descriptor, int name, int type, int64_t room,
                                    int64_t *count, void *values);
    int (*cudnnBackendFinalize)(DnnDescriptor descriptor);
    int (*cudnnBackendExecute)(DnnHandle handle, DnnDescriptor plan, DnnDescriptor pack);
    const char *path;
    int version;
} Cudnn;

// Also loads the NVRTC that it compiles with. Throws, with the remedy, unless both suit the driver.
const Cudnn *cudnn_load(Context *context);

enum { DNN_REASON_BYTES = 400 };

// Says, on one line, why this thread's last call gave that status.
void cudnn_explain(const Cudnn *cudnn, int status, char reason[DNN_REASON_BYTES]);
