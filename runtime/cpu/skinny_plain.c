#define SKINNY_KERNELS skinny_plain
#define LANES 8

#include "runtime/cpu/skinny_body.h"
