#define SKINNY_KERNELS skinny_avx512
#define LANES 16

#include "runtime/cpu/skinny_body.h"
