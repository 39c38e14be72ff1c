// How the threads of a block share an item of sampling. runtime/generate/draw_phases.h follows it.
#define DRAW_FUNCTION SC_FUNCTION
#define DRAW_UNROLLED _Pragma("unroll 8")
#define LANE ((int)threadIdx.x)
#define LEADS_WARP (LANE % WARP_LANES == 0)

constexpr int LANES = DRAW_GPU_LANES, WARP_LANES = SC_WARP;

SC_FUNCTION void lanes_meet() {
    __syncthreads();
}

SC_FUNCTION DrawCandidate from_other_lane(DrawCandidate own, int distance) {
    return {__shfl_xor_sync(~0U, own.standing, distance), __shfl_xor_sync(~0U, own.time, distance)};
}

SC_FUNCTION i64 warp_sum(i64 own) {
    SC_UNROLLED for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) own +=
        __shfl_xor_sync(~0U, own, distance);
    return own;
}

SC_FUNCTION i64 warp_largest(i64 own) {
    SC_UNROLLED for (int distance = WARP_LANES / 2; distance > 0; distance /= 2) own =
        max(own, __shfl_xor_sync(~0U, own, distance));
    return own;
}

SC_FUNCTION void count_among_lanes(unsigned *count) {
    atomicAdd(count, 1U);
}

// Neither of these two is given a negative number.
SC_FUNCTION void add_to(i64 *sum, i64 term) {
    atomicAdd((unsigned long long *)sum, (unsigned long long)term);
}

SC_FUNCTION void raise_to(i64 *largest, i64 value) {
    atomicMax((unsigned long long *)largest, (unsigned long long)value);
}
