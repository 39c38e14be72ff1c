// A kernel for each phase of sampling, with a block for each item.

#define DRAW_ENTRY(function) \
    sc_start_next();         \
    sc_wait_for_earlier();   \
    function(&draw, blockIdx.x)

extern "C" __global__ void __launch_bounds__(LANES) sc_draw_scan(const __grid_constant__ Draw draw) {
    DRAW_ENTRY(draw_scan);
}

extern "C" __global__ void __launch_bounds__(LANES, 3) sc_draw_count(const __grid_constant__ Draw draw) {
    DRAW_ENTRY(draw_count);
}

extern "C" __global__ void __launch_bounds__(LANES) sc_draw_race(const __grid_constant__ Draw draw) {
    DRAW_ENTRY(draw_race);
}

extern "C" __global__ void __launch_bounds__(LANES) sc_draw_merge(const __grid_constant__ Draw draw) {
    DRAW_ENTRY(draw_merge);
}

extern "C" __global__ void __launch_bounds__(LANES, 3) sc_draw_weigh(const __grid_constant__ Draw draw) {
    DRAW_ENTRY(draw_weigh);
}

extern "C" __global__ void __launch_bounds__(LANES) sc_draw_settle(const __grid_constant__ Draw draw) {
    DRAW_ENTRY(draw_settle);
}
