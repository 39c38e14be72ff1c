// Products with a few rows, as in decoding, whose time is that of reading the other matrix from memory.
#ifndef SHARDC_RUNTIME_CPU_SKINNY_H
#define SHARDC_RUNTIME_CPU_SKINNY_H

#include "runtime/cpu/product.h"

enum { MOST_SKINNY_ROWS = 8 };

// A is not transposed.
void skinny_multiply(const Product *product);

#endif
