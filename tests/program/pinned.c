// What stored kernels and steps share with the runtime, though no field of their file says it.
#include "program/executable.h"

#include <assert.h>

#define ADVICE ". Append instead; or add a field for the new layout, whose default is this one."

static_assert(RANDOM_SEED == 0 && RANDOM_STEP == 1 && RANDOM_UPDATES == 2,
              "Stored kernels read the random buffer at these places" ADVICE);

static_assert(TECHNIQUE_WEIGHTS == 0 && TECHNIQUE_ACTIVATIONS == 1 && TECHNIQUE_SPARSE == 2 &&
                  TECHNIQUE_ROWS == 3 && TECHNIQUE_HEADS == 4 && CLOCKS == 1 + TECHNIQUES,
              "Stored kernels read row 1 + technique of the controls" ADVICE);

static_assert(
    KERNEL_ITEMS == 0 && KERNEL_ITEM_COST == 1 && KERNEL_OWN_SIZES == 2,
    "Stored kernels take a step's sizes from the third on as arguments. Add a field to Step instead.");

static_assert(
    MATMUL_BATCH == 0 && MATMUL_M == 1 && MATMUL_N == 2 && MATMUL_K == 3 && MATMUL_A_LEADING == 4 &&
        MATMUL_B_LEADING == 5 && MATMUL_A_STRIDE == 6 && MATMUL_B_STRIDE == 7 && MATMUL_KEEPS_TOTAL == 8 &&
        MATMUL_BIAS_ADDRESS == 3,
    "Stored matmuls have their sizes and addresses in this order. Add a field or a kind of step instead.");

static_assert(
    TRANSFER_SOURCE == 0 && TRANSFER_DESTINATION == 1 && TRANSFER_ADDRESSES == 2,
    "Stored collectives have their addresses in this order. Add a field or a kind of step instead.");

static_assert(sizeof(MergedRow) == 24 && offsetof(MergedRow, first_block) == 0 &&
                  offsetof(MergedRow, kernel) == 8 && offsetof(MergedRow, first_argument) == 16,
              "Stored kernels read the table of a merged launch like this. Add a kind of step instead.");

static_assert(NO_BUFFER == -1 && NO_CONDITION == -1 && NO_AXIS == -1 && MAX_AXES >= 10,
              "Stored programs hold these numbers.");
