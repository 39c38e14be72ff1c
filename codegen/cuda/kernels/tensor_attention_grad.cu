
// The kernels of attention_grad.cu on tensor cores, which take the weights and their gradients in 16 bits. A
// warp owns ROWS rows, and scores STEP of the passing ones at a time.

template <int SIZE, int ROWS, int STEP, typename T, typename Result>
SC_FUNCTION void sc_tensor_attention_query_grad(const ScAttention *call, const T *q, const T *k, const T *v,
                                                const float *log_sum, const float *delta,
                                                const T *out_gradient, Result *q_gradient) {
#if __CUDA_ARCH__ < 800
    sc_attention_query_grad<SIZE, SIZE>(call, q, k, v, log_sum, delta, out_gradient, q_gradient);
#else
    typedef ScStage<T, SIZE, ROWS> Stage;
    const float scale = sc_rsqrt(SIZE);
    const int warp_row = threadIdx.x / SC_WARP * ROWS;
    const i64 items = call->batch * call->heads * sc_own_tiles<ROWS>(call->queries);

    for (i64 item = blockIdx.x; item < items; item += gridDim.x) {
        const ScQueryItem own = sc_query_item<ROWS>(call, item);
        if (sc_is_done(call, own.sample))
            continue;
        const auto q_rows = sc_rows(q, call->q, own.sample, own.first_query, call->queries, own.head, SIZE);
        auto queries = sc_load_pairs<ROWS, SIZE>(q_rows);
        auto out_slopes = sc_load_pairs<ROWS, SIZE>(sc_rows(out_gradient, call->out_gradient, own.sample,
                                                            own.first_query, call->queries, own.head, SIZE));
        if constexpr (SC_IS_WIDE<SIZE>)
            sc_park_value_side(out_slopes, true);
        float shifts[ROWS / 8], deltas[ROWS / 8];
        SC_EACH (i, ROWS / 8) {
            const i64 query = own.first_query + sc_lane_row(i);
            const bool exists = sc_lane_row(i) < q_rows.count;
            shifts[i] =
                exists ? log_sum[sc_log_sum_place(call, own.sample, query, own.head)] * SC_LOG2_E : 0.0f;
            deltas[i] = exists ? delta[sc_query_place(call, own.sample, query, own.head)] : 0.0f;
        }
        ScSpread<ROWS, SIZE> sums = {};

        sc_pass_keys<STEP, true>(
            call, own, queries, k, v, [&](ScSpread<ROWS, STEP> &scores, const Stage &stage, int offset) {
                ScSpread<ROWS, STEP> slopes = {};
                if constexpr (SC_IS_WIDE<SIZE>)
                    sc_park_value_side(out_slopes, false);
                sc_multiply<true>(slopes, out_slopes, &stage.value_side[offset]);
                SC_EACH (i, ROWS / 8) {
                    SC_EACH (j, STEP / 4) {
                        const bool kept = sc_is_kept<Stage::ROWS>(call, stage.kept, warp_row + sc_lane_row(i),
                                                                  offset + sc_lane_column(j));
                        slopes.of[i][j] = sc_quick_exp2(scores.of[i][j] * (scale * SC_LOG2_E) - shifts[i]) *
                                          ((kept ? slopes.of[i][j] * call->gain : 0.0f) - deltas[i]);
                    }
                }
                sc_multiply<false>(sums, sc_narrow<T>(slopes), &stage.key_side[offset]);
            });

        const ScStrides strides = call->gradients[0];
        SC_EACH (i, ROWS / 8)
            sc_store_row(q_gradient + sc_head_start(strides, own.sample, own.first_query, own.head, SIZE),
                         strides.row, q_rows.count, sums, i, scale);
    }
#endif
}

// Writes the gradient of k if OF_K, and that of v if OF_V.
template <int SIZE, int ROWS, int STEP, bool OF_K = true, bool OF_V = true, typename T, typename Result>
SC_FUNCTION void sc_tensor_attention_key_grad(const ScAttention *call, const T *q, const T *k, const T *v,
                                              const float *log_sum, const float *delta, const T *out_gradient,
                                              Result *k_gradient, Result *v_gradient) {
#if __CUDA_ARCH__ < 800
    sc_attention_key_grad<SIZE, SIZE, OF_K, OF_V>(call, q, k, v, log_sum, delta, out_gradient, k_gradient,
                                                  v_gradient);
#else
    constexpr int OWN = SC_ATTENTION_WARPS * ROWS;
    typedef ScStage<T, SIZE, ROWS> Stage;
    const float scale = sc_rsqrt(SIZE);
    const int warp_row = threadIdx.x / SC_WARP * ROWS;
    const i64 tiles = sc_own_tiles<ROWS>(call->keys), kv_heads = call->kv_heads;

    for (i64 item = blockIdx.x; item < call->batch * kv_heads * tiles; item += gridDim.x) {
        const ScTile tile = sc_tile_of(item, call->batch * kv_heads, tiles);
        const i64 kv_head = tile.head % kv_heads, sample = tile.head / kv_heads;
        if (sc_is_done(call, sample))
            continue;
        const int block_key = (int)tile.index * OWN, first_key = block_key + warp_row;
        const auto k_rows = sc_rows(k, call->k, sample, first_key, call->keys, kv_head, SIZE);
        auto keys = sc_load_pairs<ROWS, SIZE>(k_rows);
        sc_park_key_side(keys, true);
        auto values =
            sc_load_pairs<ROWS, SIZE>(sc_rows(v, call->v, sample, first_key, call->keys, kv_head, SIZE));
        if constexpr (OF_K)
            sc_park_value_side(values, true);
        ScSpread<ROWS, SIZE> k_sums = {}, v_sums = {};

        const int end_head = (int)sc_first_reader(call, kv_head + 1);
#pragma unroll 1
        for (int head = (int)sc_first_reader(call, kv_head); head < end_head; head++) {
            const auto fetch = [&](Stage &stage, int query) {
                const i64 place = sc_query_place(call, sample, query, head), end = call->queries;
                sc_fetch_rows(stage.key_side, sc_rows(q, call->q, sample, query, end, head, SIZE));
                sc_fetch_rows(stage.value_side,
                              sc_rows(out_gradient, call->out_gradient, sample, query, end, head, SIZE));
                sc_fetch_notes(stage.notes[0],
                               {log_sum + sc_log_sum_place(call, sample, query, head), 1, end - query});
                sc_fetch_notes(stage.notes[1], {delta + place, call->heads, end - query});
                sc_draw_kept<OWN>(stage.kept, call, sc_head_dropout(call, sample, head), query, block_key);
            };
            // A query past the last is all zeros, so it adds nothing.
            const auto work = [&](const Stage &stage, int query, int offset) {
                const int lead = call->causal ? query - first_key : ROWS;
                if (query >= (int)call->queries || lead + STEP <= 0)
                    return;
                ScSpread<ROWS, STEP> scores = {}, slopes = {};
                sc_park_key_side(keys, false);
                sc_multiply<true>(scores, keys, &stage.key_side[offset]);
                if (lead < ROWS - 1) {
                    SC_EACH (i, ROWS / 8)
                        SC_EACH (j, STEP / 4)
                            if (sc_lane_row(i) > lead + sc_lane_column(j))
                                scores.of[i][j] = -SC_INFINITY;
                }
                if constexpr (OF_K) {
                    sc_park_value_side(values, false);
                    sc_multiply<true>(slopes, values, &stage.value_side[offset]);
                }
                SC_EACH (j, STEP / 4) {
                    const int column = offset + sc_lane_column(j);
                    const float shift = stage.notes[0][column] * SC_LOG2_E,
                                own_delta = stage.notes[1][column];
                    SC_EACH (i, ROWS / 8) {
                        const bool kept =
                            sc_is_kept<OWN>(call, stage.kept, column, warp_row + sc_lane_row(i));
                        const float weight = sc_quick_exp2(scores.of[i][j] * (scale * SC_LOG2_E) - shift);
                        scores.of[i][j] = kept ? weight : 0.0f;
                        slopes.of[i][j] = weight * ((kept ? slopes.of[i][j] * call->gain : 0.0f) - own_delta);
                    }
                }
                if constexpr (OF_V)
                    sc_multiply<false>(v_sums, sc_narrow<T>(scores), &stage.value_side[offset]);
                if constexpr (OF_K)
                    sc_multiply<false>(k_sums, sc_narrow<T>(slopes), &stage.key_side[offset]);
            };
            sc_pass_rows<Stage, STEP>(call->causal ? block_key : 0, (int)call->queries, fetch, work);
        }

        const ScStrides k_strides = call->gradients[1], v_strides = call->gradients[2];
        SC_EACH (i, ROWS / 8) {
            // As in sc_clear_hidden.
            if (call->mask && !sc_key_is_shown(call, sample, first_key + sc_lane_row(i)))
                SC_EACH (j, SIZE / 4)
                    k_sums.of[i][j] = v_sums.of[i][j] = 0.0f;
            if constexpr (OF_K)
                sc_store_row(k_gradient + sc_head_start(k_strides, sample, first_key, kv_head, SIZE),
                             k_strides.row, k_rows.count, k_sums, i, scale);
            if constexpr (OF_V)
                sc_store_row(v_gradient + sc_head_start(v_strides, sample, first_key, kv_head, SIZE),
                             v_strides.row, k_rows.count, v_sums, i, call->gain);
        }
    }
#endif
}

// A wide head has a kernel for each of the two. Both work out the weights, which costs a fifth product.
template <int SIZE, int ROWS, int STEP, typename T, typename Result>
SC_FUNCTION void sc_tensor_attention_k_grad(const ScAttention *call, const T *q, const T *k, const T *v,
                                            const float *log_sum, const float *delta, const T *out_gradient,
                                            Result *gradient) {
    sc_tensor_attention_key_grad<SIZE, ROWS, STEP, true, false>(call, q, k, v, log_sum, delta, out_gradient,
                                                                gradient, gradient);
}

template <int SIZE, int ROWS, int STEP, typename T, typename Result>
SC_FUNCTION void sc_tensor_attention_v_grad(const ScAttention *call, const T *q, const T *k, const T *v,
                                            const float *log_sum, const float *delta, const T *out_gradient,
                                            Result *gradient) {
    sc_tensor_attention_key_grad<SIZE, ROWS, STEP, false, true>(call, q, k, v, log_sum, delta, out_gradient,
                                                                gradient, gradient);
}
