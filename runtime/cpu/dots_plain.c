#define DOTS_MULTIPLY dots_multiply_plain
#define LANES 8

#include "runtime/cpu/dots_body.h"
