#define TILED_MULTIPLY tiled_multiply_avx2
#define LANES 8
enum { TILE_VECTORS = 2, PANEL_STRIPS = 3, STEPS_PER_FETCH = 16 };

#include "runtime/cpu/tiled_body.h"
