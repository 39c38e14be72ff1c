#define DOTS_MULTIPLY dots_multiply_avx512
#define LANES 16

#include "runtime/cpu/dots_body.h"
