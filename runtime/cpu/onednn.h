// oneDNN's sgemm, which is held to one thread of its own: the rank's pool shares the work.
#ifndef SHARDC_RUNTIME_CPU_ONEDNN_H
#define SHARDC_RUNTIME_CPU_ONEDNN_H

#include "runtime/cpu/product.h"
#include "support/context.h"

typedef struct OneDnn OneDnn;

// Throws, with the way to get it, if it is missing.
const OneDnn *onednn_load(Context *context);
const char *onednn_describe(Context *context);
// Gives the library's status, which is 0 if all went well.
int onednn_multiply(const OneDnn *onednn, const Product *product);

#endif
