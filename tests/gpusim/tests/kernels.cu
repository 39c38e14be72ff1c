// Correct kernels, then one for each planted fault. All take two arrays of 1024 floats, and the number 1.
#define PARAMETERS float *out, const float *in, int one

template <typename T> __device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

template <bool BARRIER> __device__ __forceinline__ float block_sum(float value) {
    SHARED_ARRAY(float, by_warp, 32);
    value = warp_sum(value);
    if (threadIdx.x % 32 == 0)
        by_warp[threadIdx.x / 32] = value;
    if (BARRIER)
        __syncthreads();
    return warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? by_warp[threadIdx.x % 32] : 0.0f);
}

__device__ __forceinline__ float sum_of(const float *values, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

struct Affine {
    char skipped;
    long long offset;
    float scale;
};

// clang-format off
extern "C" __global__ void __launch_bounds__(2 * (16 + 16)) accumulate(PARAMETERS) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < 1024; i += gridDim.x * blockDim.x)
        out[i] += in[i] * one;
}

extern "C" __global__ void sum_block(PARAMETERS) {
    out[threadIdx.x] = block_sum<true>(in[threadIdx.x]);
}

extern "C" __global__ void
affine(float4 *out, Affine map, float bias, long long count) {
    static const float table[4] = {1, 2, 3, 4};
    for (long long i = 0; i < count; i++)
        out[i] = make_float4(map.scale, map.offset >> 32, bias, sum_of(table, count));
}

extern "C" __global__ void coordinates(PARAMETERS) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
    out[i] = i;
}

extern "C" __global__ void shuffles(PARAMETERS) {
    int lane = threadIdx.x;
    out[lane] = __shfl_sync(~0u, lane, 3, 8);
    out[160 + lane] = __ffs(__ballot_sync(~0u, lane % 5 == 3) >> lane);
    out[32 + lane] = __shfl_down_sync(~0u, lane, 5);
    out[64 + lane] = __shfl_xor_sync(~0u, (long long)lane << 40, 6) >> 40;
    out[96 + lane] = lane < 16 ? __shfl_sync(0xffffu, 1.0f * lane, 2) : __shfl_sync(0xffff0000u, 1.0f * lane, 20);
    SHARED_ARRAY(float, row, 32);
    row[lane] = lane;
    __syncwarp();
    out[128 + lane] = row[31 - lane];
}

extern "C" __global__ void reads_stale_shared(PARAMETERS) {
    SHARED_ARRAY(float, row, 64);
    out[blockIdx.x * 64 + threadIdx.x] = row[threadIdx.x];
    row[threadIdx.x] = 1;
}

extern "C" __global__ void copies(PARAMETERS) {
    SHARED_ARRAY(float4, row, 2);
    row[threadIdx.x] = make_float4(7, 7, 7, 7);
    sc_start_copy<16>(&row[threadIdx.x], in, threadIdx.x == 0);
    out[threadIdx.x] = row[threadIdx.x].w;
    sc_finish_copies();
    out[2 + threadIdx.x] = row[threadIdx.x].w;
}

extern "C" __global__ void misaligned_copy(PARAMETERS) {
    SHARED_ARRAY(float4, row, 1);
    sc_start_copy<16>(row, in + one, true);
}

extern "C" __global__ void misaligned_matrix(PARAMETERS) {
    SHARED_ARRAY(float4, row, 2);
    unsigned pairs[4];
    sc_load_matrices<false>(pairs, (float *)row + one);
}

extern "C" __global__ void missing_barrier(PARAMETERS) {
    out[blockIdx.x * 64 + threadIdx.x] = block_sum<false>(in[threadIdx.x]);
}

extern "C" __global__ void missing_syncwarp(PARAMETERS) {
    SHARED_ARRAY(float, row, 64);
    row[threadIdx.x] = 1;
    out[blockIdx.x * 64 + threadIdx.x] = row[threadIdx.x ^ 1];
}

extern "C" __global__ void race_of_blocks(PARAMETERS) {
    out[threadIdx.x] = 2 * out[threadIdx.x] + blockIdx.x;
}

extern "C" __global__ void early_return(PARAMETERS) {
    if (threadIdx.x < 40)
        __syncthreads();
}

extern "C" __global__ void two_barriers(PARAMETERS) {
    if (threadIdx.x < 32)
        __syncthreads();
    else
        __syncthreads();
}

extern "C" __global__ void divergent_shuffle(PARAMETERS) {
    if (threadIdx.x % 2)
        __shfl_sync(~0u, one, 0);
    __syncthreads();
}

extern "C" __global__ void mask_lacks_caller(PARAMETERS) { __syncwarp(1); }
extern "C" __global__ void writes_past_end(PARAMETERS) { out[1023 + one] = 0; }
extern "C" __global__ void reads_before_start(PARAMETERS) { out[0] = in[-one]; }
extern "C" __global__ void misaligned_vector(PARAMETERS) { *(float4 *)(out + one) = *(const float4 *)in; }
extern "C" __global__ void overflows_int(PARAMETERS) { out[0] = (one << 30) * (one + 1); }
extern "C" __global__ void divides_by_zero(PARAMETERS) { out[0] = 7 / (one - 1); }
extern "C" __global__ void shifts_too_far(PARAMETERS) { out[0] = 1 << 32 * one; }

extern "C" __global__ void shared_index(PARAMETERS) {
    SHARED_ARRAY(float, row, 63);
    row[threadIdx.x] = 0;
}

extern "C" __global__ void shared_pointer(PARAMETERS) {
    SHARED_ARRAY(float, row, 63);
    out[0] = sum_of(row, 63 + one);
}

extern "C" __global__ void misaligned_shared(PARAMETERS) {
    SHARED_ARRAY(float, row, 4);
    *(float4 *)row = *(const float4 *)in;
}

extern "C" __global__ void dynamic_shared(PARAMETERS) {
    DYNAMIC_SHARED_ARRAY(volatile float, room);
    room[0] = 1;
}

extern "C" __global__ void too_much_shared(PARAMETERS) {
    SHARED_ARRAY(float, first, 8192);
    SHARED_ARRAY(float, second, 4097);
    first[threadIdx.x] = second[threadIdx.x] = 0;
}

extern "C" __global__ void local_pointer(PARAMETERS) {
    float values[3] = {in[0], in[1], in[2]};
    out[0] = sum_of(values, 3 + one);
}
// clang-format on

// For dependent launches. Each writes as many floats as it has threads.
#define OWN (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void waits_first(PARAMETERS) {
    sc_start_next();
    sc_wait_for_earlier();
    out[OWN] = in[OWN] + 0.5f;
}

extern "C" __global__ void starts_next_late(PARAMETERS) {
    sc_wait_for_earlier();
    sc_start_next();
    out[OWN] = in[OWN] + 0.5f;
}

extern "C" __global__ void reads_early(PARAMETERS) {
    const float early = in[OWN];
    __syncthreads();
    sc_wait_for_earlier();
    out[OWN] = early;
}

extern "C" __global__ void reads_others_early(PARAMETERS) {
    const float early = in[gridDim.x * blockDim.x + OWN];
    sc_wait_for_earlier();
    out[OWN] = early + in[OWN];
}

extern "C" __global__ void one_thread_reads_early(PARAMETERS) {
    if (threadIdx.x != 37)
        sc_wait_for_earlier();
    __syncwarp();
    const float seen = in[OWN];
    sc_wait_for_earlier();
    out[OWN] = seen;
}

extern "C" __global__ void writes_early(PARAMETERS) {
    out[OWN] = 1;
    sc_wait_for_earlier();
}

extern "C" __global__ void updates_early(PARAMETERS) {
    out[OWN] += 1;
    sc_wait_for_earlier();
}

extern "C" __global__ void never_waits(PARAMETERS) {
    sc_start_next();
}

extern "C" __global__ void last_block_sums(PARAMETERS) {
    out[2 + blockIdx.x] = in[blockIdx.x];
    __threadfence();
    if (atomicInc((unsigned *)out, gridDim.x - 1) == gridDim.x - 1)
        out[1] = sum_of(out + 2, gridDim.x);
}
