
// Attention with an online softmax. Blocks own queries.

// Turns scores into weights relative to the largest score so far, and rescales what was summed
// relative to the previous largest. `total` covers this lane's keys alone.
template <int LANE_COLUMNS>
SC_FUNCTION void sc_weigh_scores(ScScores &scores, ScPerRow &largest, ScPerRow &total,
                                 ScPerRow (&sums)[LANE_COLUMNS]) {
#pragma unroll
    for (int i = 0; i < SC_WARP_ROWS; i++) {
        float peak = largest.of[i];
#pragma unroll
        for (int j = 0; j < SC_LANE_ROWS; j++)
            peak = sc_combine<true>(peak, scores[j].of[i]);
        peak = sc_warp_reduce<true>(peak);
        const float shift = peak == -SC_INFINITY ? 0.0f : peak;
        const float decay = sc_exp(largest.of[i] - shift);
        largest.of[i] = peak;
        total.of[i] *= decay;
#pragma unroll
        for (int j = 0; j < SC_LANE_ROWS; j++) {
            scores[j].of[i] = sc_exp(scores[j].of[i] - shift);
            total.of[i] += scores[j].of[i];
        }
#pragma unroll
        for (int c = 0; c < LANE_COLUMNS; c++)
            sums[c].of[i] *= decay;
    }
}

// `out` is [batch, queries, heads * VALUE_SIZE]. A query that sees no key gives zeros.
template <int KEY_SIZE, int VALUE_SIZE, typename Q, typename K, typename V, typename Out>
SC_FUNCTION void sc_attention(const ScAttention *call, const Q *q, const K *k, const V *v, Out *out,
                              float *log_sum) {
    static_assert(KEY_SIZE >= 1 && KEY_SIZE <= 512 && VALUE_SIZE >= 1 && VALUE_SIZE <= 512,
                  "attention heads have 1 to 512 elements");
    // Past 256, the queries leave no room for the wider tile.
    constexpr int CHUNK = KEY_SIZE > 256 || (KEY_SIZE <= 32 && VALUE_SIZE <= 32) ? 32 : 64;
    SHARED_ARRAY(ScPerRow, all_queries, (SC_ATTENTION_WARPS * KEY_SIZE));
    SHARED_ARRAY(ScPerRow, boards, (SC_ATTENTION_WARPS * SC_PASSING_ROWS));
    SHARED_ARRAY(float, tile, (SC_PASSING_ROWS * (CHUNK + 1)));
    const int lane = threadIdx.x % SC_WARP, warp = threadIdx.x / SC_WARP;
    ScPerRow *const queries = &all_queries[warp * KEY_SIZE], *const board = &boards[warp * SC_PASSING_ROWS];
    const i64 items = call->batch * call->heads * sc_own_tiles(call->queries);

    for (i64 item = blockIdx.x; item < items; item += gridDim.x) {
        const ScQueryItem own = sc_query_item(call, item);
        if (sc_is_done(call, own.sample))
            continue;
        const ScDropout dropout = sc_head_dropout(call, own.sample, own.head);
        const auto q_rows =
            sc_rows(q, call->q, own.sample, own.first_query, call->queries, own.head, KEY_SIZE);
        sc_load_own(queries, q_rows, 0, KEY_SIZE);

        ScPerRow largest = sc_for_all_rows(-SC_INFINITY), total = {};
        ScSums<VALUE_SIZE, CHUNK> sums = {};
        for (i64 first_key = 0; first_key < own.end_key; first_key += SC_PASSING_ROWS) {
            ScScores scores = {};
            sc_score<KEY_SIZE, CHUNK, true>(
                scores, queries, q_rows, tile,
                sc_rows(k, call->k, own.sample, first_key, own.end_key, own.kv_head, KEY_SIZE));
            sc_hide_keys(scores, sc_rsqrt(KEY_SIZE), call, own, first_key);
            sc_weigh_scores(scores, largest, total, sums);
#pragma unroll
            for (int j = 0; j < SC_LANE_ROWS; j++) {
#pragma unroll
                for (int i = 0; i < SC_WARP_ROWS; i++)
                    scores[j].of[i] *=
                        sc_dropout_factor(call, dropout, own.first_query + i, first_key + j * SC_WARP + lane);
            }
            sc_add_weighted<VALUE_SIZE, CHUNK>(
                sums, scores, board, tile,
                sc_rows(v, call->v, own.sample, first_key, own.end_key, own.kv_head, VALUE_SIZE));
        }

        const i64 place = sc_query_place(call, own.sample, own.first_query, own.head);
        ScPerRow shares;
#pragma unroll
        for (int i = 0; i < SC_WARP_ROWS; i++) {
            const float whole = sc_warp_reduce<false>(total.of[i]);
            shares.of[i] = whole == 0.0f ? 0.0f : 1.0f / whole;
            if (lane == 0 && i < q_rows.count)
                log_sum[sc_log_sum_place(call, own.sample, own.first_query + i, own.head)] =
                    sc_log_sum(largest.of[i], whole);
        }
        sc_store_sums<VALUE_SIZE, CHUNK>(out + place * VALUE_SIZE, call->heads * VALUE_SIZE, q_rows.count,
                                         sums, shares);
    }
}
