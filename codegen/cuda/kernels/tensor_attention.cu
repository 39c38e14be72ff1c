
// sc_attention on tensor cores, which take the weights in 16 bits. A warp owns ROWS queries, and scores STEP
// keys at a time.
template <int SIZE, int ROWS, int STEP, typename T, typename Out>
SC_FUNCTION void sc_tensor_attention(const ScAttention *call, const T *q, const T *k, const T *v, Out *out,
                                     float *log_sum) {
#if __CUDA_ARCH__ < 800
    sc_attention<SIZE, SIZE>(call, q, k, v, out, log_sum);
#else
    typedef ScStage<T, SIZE, ROWS> Stage;
    const float scale = SC_LOG2_E * sc_rsqrt(SIZE);
    const int warp_row = threadIdx.x / SC_WARP * ROWS;
    const i64 items = call->batch * call->heads * sc_own_tiles<ROWS>(call->queries);

    for (i64 item = blockIdx.x; item < items; item += gridDim.x) {
        const ScQueryItem own = sc_query_item<ROWS>(call, item);
        if (sc_is_done(call, own.sample))
            continue;
        const auto q_rows = sc_rows(q, call->q, own.sample, own.first_query, call->queries, own.head, SIZE);
        auto queries = sc_load_pairs<ROWS, SIZE>(q_rows);
        // As in sc_weigh_scores, but scores are exponents of 2.
        float largest[ROWS / 8], total[ROWS / 8] = {};
        SC_EACH (i, ROWS / 8)
            largest[i] = -SC_INFINITY;
        ScSpread<ROWS, SIZE> sums = {};

        sc_pass_keys<STEP, false>(
            call, own, queries, k, v, [&](ScSpread<ROWS, STEP> &scores, const Stage &stage, int offset) {
                SC_EACH (i, ROWS / 8) {
                    // A NaN loses here, but still reaches the total.
                    float peak = scores.of[i][0];
                    SC_EACH (j, STEP / 4)
                        peak = fmaxf(peak, scores.of[i][j]);
                    SC_EACH (bit, 2)
                        peak = fmaxf(peak, __shfl_xor_sync(0xffffffffu, peak, 1 << bit));
                    peak = fmaxf(largest[i], peak * scale);
                    const float shift = peak == -SC_INFINITY ? 0.0f : peak;
                    const float decay = sc_quick_exp2(largest[i] - shift);
                    largest[i] = peak;
                    total[i] *= decay;
                    SC_EACH (j, STEP / 4) {
                        const float weight = sc_quick_exp2(scores.of[i][j] * scale - shift);
                        total[i] += weight;
                        const bool kept = sc_is_kept<Stage::ROWS>(call, stage.kept, warp_row + sc_lane_row(i),
                                                                  offset + sc_lane_column(j));
                        scores.of[i][j] = kept ? weight : 0.0f;
                    }
                    SC_EACH (j, SIZE / 4)
                        sums.of[i][j] *= decay;
                }
                sc_multiply<false>(sums, sc_narrow<T>(scores), &stage.value_side[offset]);
            });

        const i64 place = sc_query_place(call, own.sample, own.first_query, own.head);
        SC_EACH (i, ROWS / 8) {
            const float whole = sc_warp_reduce<false, 4>(total[i]);
            if (threadIdx.x % 4 == 0 && sc_lane_row(i) < q_rows.count)
                log_sum[sc_log_sum_place(call, own.sample, own.first_query + sc_lane_row(i), own.head)] =
                    sc_log_sum(largest[i] / SC_LOG2_E, whole);
            sc_store_row(out + place * SIZE, call->heads * SIZE, q_rows.count, sums, i,
                         whole == 0.0f ? 0.0f : call->gain / whole);
        }
    }
#endif
}
