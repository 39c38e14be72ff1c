
// Decoding with a block for each query head. Its warps divide the keys, 32 at a time. Their lanes divide
// those keys while scoring, and the columns while summing.

template <int KEY_SIZE, int VALUE_SIZE, typename Q, typename K, typename V, typename Out>
SC_FUNCTION void sc_attend_alone(const ScAttention *call, i64 sample, const Q *query, const K *k, const V *v,
                                 Out *out, float *log_sum) {
    constexpr int THREADS = SC_ATTENTION_WARPS * SC_WARP, LANE_COLUMNS = (VALUE_SIZE + SC_WARP - 1) / SC_WARP;
    const int lane = threadIdx.x % SC_WARP;
    const i64 seen = sc_end_key(call, sample, 1);
    float largest = SC_NO_SCORE, total = 0.0f, sums[LANE_COLUMNS] = {};
    for (i64 first = threadIdx.x - lane; first < seen; first += THREADS) {
        const int count = seen - first < SC_WARP ? (int)(seen - first) : SC_WARP;
        float score = -SC_INFINITY;
        if (lane < count && sc_key_is_shown(call, sample, first + lane)) {
            score = 0.0f;
#pragma unroll 32
            for (int i = 0; i < KEY_SIZE; i++)
                score += (float)query[i] * (float)k[(first + lane) * call->k.row + i];
            score *= sc_rsqrt(KEY_SIZE);
        }
        const float peak = sc_combine<true>(largest, sc_warp_reduce<true>(score));
        const float decay = sc_exp(largest - peak), weight = sc_exp(score - peak);
        largest = peak;
        total = total * decay + weight;
#pragma unroll
        for (int c = 0; c < LANE_COLUMNS; c++)
            sums[c] *= decay;
#pragma unroll 8
        for (int row = 0; row < count; row++) {
            const float share = __shfl_sync(0xffffffffu, weight, row);
#pragma unroll
            for (int c = 0; c < LANE_COLUMNS; c++)
                if (c * SC_WARP + lane < VALUE_SIZE)
                    sums[c] += share * (float)v[(first + row) * call->v.row + c * SC_WARP + lane];
        }
    }
    const float peak = sc_block_max<THREADS>(largest), decay = sc_exp(largest - peak);
    const float whole = sc_block_sum<THREADS>(total * decay);
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; c++) {
        const float sum = sc_lane_sum<THREADS>(sums[c] * decay);
        if (threadIdx.x < SC_WARP && c * SC_WARP + lane < VALUE_SIZE)
            out[c * SC_WARP + lane] = whole == 0.0f ? 0.0f : sum / whole;
    }
    if (threadIdx.x == 0)
        *log_sum = sc_log_sum(peak, whole);
}

template <int KEY_SIZE, int VALUE_SIZE, typename Q, typename K, typename V, typename Out>
SC_FUNCTION void sc_attend_whole(const ScAttention *call, const Q *q, const K *k, const V *v, Out *out,
                                 float *log_sum) {
    for (i64 item = blockIdx.x; item < call->batch * call->heads; item += gridDim.x) {
        const ScQueryItem own = sc_query_item(call, item);
        sc_attend_alone<KEY_SIZE, VALUE_SIZE>(
            call, own.sample, q + sc_head_start(call->q, own.sample, 0, own.head, KEY_SIZE),
            k + sc_head_start(call->k, own.sample, 0, own.kv_head, KEY_SIZE),
            v + sc_head_start(call->v, own.sample, 0, own.kv_head, VALUE_SIZE), out + item * VALUE_SIZE,
            log_sum + item);
    }
}
