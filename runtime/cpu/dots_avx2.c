#define DOTS_MULTIPLY dots_multiply_avx2
#define LANES 8

#include "runtime/cpu/dots_body.h"
