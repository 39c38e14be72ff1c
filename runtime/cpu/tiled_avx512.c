#define TILED_MULTIPLY tiled_multiply_avx512
#define LANES 16
enum { TILE_VECTORS = 4, PANEL_STRIPS = 1, STEPS_PER_FETCH = 8 };

#include "runtime/cpu/tiled_body.h"
