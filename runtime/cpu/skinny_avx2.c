#define SKINNY_KERNELS skinny_avx2
#define LANES 8

#include "runtime/cpu/skinny_body.h"
