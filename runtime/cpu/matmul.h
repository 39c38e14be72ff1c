// Matmul steps: cuts them up for the rank's pool, and picks the kernel.
#ifndef SHARDC_RUNTIME_CPU_MATMUL_H
#define SHARDC_RUNTIME_CPU_MATMUL_H

#include "runtime/cpu/pool.h"
#include "runtime/cpu/product.h"
#include "runtime/device.h"

typedef struct Multiplier Multiplier;

typedef struct {
    int64_t count;
    double cost; // of each
} Items;

// Loads oneDNN, or gives NULL if shardc's own kernels are wanted and this CPU can run them.
const OneDnn *matmul_library(Context *context, bool wants_own);
// With an offer, which needs a pool of one thread, other ranks may take parts of the products.
Multiplier *multiplier_create(Context *context, const OneDnn *library, Pool *pool, Offer *offer);
// Arrives at a collective, and takes such parts meanwhile.
void multiplier_help(Multiplier *multiplier, Offer *other);
// What a matmul of these sizes gives the pool to distribute.
Items matmul_items(const int64_t *sizes);
void cpu_matmul(Context *context, Multiplier *multiplier, const Command *command);

#endif
