
// The gradients of attention, in two kernels so that each sum has one owner: blocks own queries for the
// gradient of q, and keys for those of k and v. Both work the weights out again from the log-sum.

// A warp's share of the shared memory. Wide heads do not stay there, as 48 KiB would not hold them.
template <int KEY_SIZE, int VALUE_SIZE> struct ScGradientRoom {
    static constexpr int CHUNK = KEY_SIZE <= 32 && VALUE_SIZE <= 32 ? 32 : 64;
    static constexpr bool RESIDENT = KEY_SIZE + VALUE_SIZE <= 384;
    ScPerRow key_side[RESIDENT ? KEY_SIZE : CHUNK], value_side[RESIDENT ? VALUE_SIZE : CHUNK];
    ScPerRow board[SC_PASSING_ROWS];
};

// Turns a score into its weight after dropout, and `slope` from that weight's gradient into the score's.
SC_FUNCTION void sc_weigh_again(float &score, float &slope, float log_sum, float delta, float factor) {
    const float weight = sc_exp(score - log_sum);
    score = weight * factor;
    slope = weight * (slope * factor - delta);
}

template <int KEY_SIZE, int VALUE_SIZE, typename Q, typename K, typename V, typename Out, typename Result>
SC_FUNCTION void sc_attention_query_grad(const ScAttention *call, const Q *q, const K *k, const V *v,
                                         const float *log_sum, const float *delta, const Out *out_gradient,
                                         Result *q_gradient) {
    typedef ScGradientRoom<KEY_SIZE, VALUE_SIZE> Room;
    constexpr int CHUNK = Room::CHUNK;
    SHARED_ARRAY(Room, rooms, SC_ATTENTION_WARPS);
    SHARED_ARRAY(float, tile, (SC_PASSING_ROWS * (CHUNK + 1)));
    Room &room = rooms[threadIdx.x / SC_WARP];
    const float scale = sc_rsqrt(KEY_SIZE);
    const i64 items = call->batch * call->heads * sc_own_tiles(call->queries);

    for (i64 item = blockIdx.x; item < items; item += gridDim.x) {
        const ScQueryItem own = sc_query_item(call, item);
        if (sc_is_done(call, own.sample))
            continue;
        const ScDropout dropout = sc_head_dropout(call, own.sample, own.head);
        const i64 place = sc_query_place(call, own.sample, own.first_query, own.head);
        const auto q_rows =
            sc_rows(q, call->q, own.sample, own.first_query, call->queries, own.head, KEY_SIZE);
        const auto out_rows = sc_rows(out_gradient, call->out_gradient, own.sample, own.first_query,
                                      call->queries, own.head, VALUE_SIZE);
        if constexpr (Room::RESIDENT) {
            sc_load_own(room.key_side, q_rows, 0, KEY_SIZE);
            sc_load_own(room.value_side, out_rows, 0, VALUE_SIZE);
        }
        ScPerRow log_sums, deltas;
#pragma unroll
        for (int i = 0; i < SC_WARP_ROWS; i++) {
            log_sums.of[i] = i < q_rows.count
                                 ? log_sum[sc_log_sum_place(call, own.sample, own.first_query + i, own.head)]
                                 : 0.0f;
            deltas.of[i] = i < q_rows.count ? delta[place + i * call->heads] : 0.0f;
        }

        ScSums<KEY_SIZE, CHUNK> sums = {};
        for (i64 first_key = 0; first_key < own.end_key; first_key += SC_PASSING_ROWS) {
            const auto k_rows =
                sc_rows(k, call->k, own.sample, first_key, own.end_key, own.kv_head, KEY_SIZE);
            const auto v_rows =
                sc_rows(v, call->v, own.sample, first_key, own.end_key, own.kv_head, VALUE_SIZE);
            ScScores scores = {}, slopes = {};
            sc_score<KEY_SIZE, CHUNK, Room::RESIDENT>(scores, room.key_side, q_rows, tile, k_rows);
            sc_score<VALUE_SIZE, CHUNK, Room::RESIDENT>(slopes, room.value_side, out_rows, tile, v_rows);
            sc_hide_keys(scores, scale, call, own, first_key);
#pragma unroll
            for (int j = 0; j < SC_LANE_ROWS; j++) {
                const i64 key = first_key + j * SC_WARP + threadIdx.x % SC_WARP;
#pragma unroll
                for (int i = 0; i < SC_WARP_ROWS; i++)
                    sc_weigh_again(scores[j].of[i], slopes[j].of[i], log_sums.of[i], deltas.of[i],
                                   sc_dropout_factor(call, dropout, own.first_query + i, key));
            }
            sc_add_weighted<KEY_SIZE, CHUNK>(sums, slopes, room.board, tile, k_rows);
        }
        const ScStrides strides = call->gradients[0];
        sc_store_sums<KEY_SIZE, CHUNK>(
            q_gradient + sc_head_start(strides, own.sample, own.first_query, own.head, KEY_SIZE), strides.row,
            q_rows.count, sums, sc_for_all_rows(scale));
    }
}

// sc_weigh_again for the warp's keys and the passing queries.
SC_FUNCTION void sc_weigh_for_keys(ScScores &scores, ScScores &slopes, float scale, const ScAttention *call,
                                   const float *log_sum, const float *delta, i64 sample, i64 head,
                                   i64 first_query, i64 first_key) {
    const ScDropout dropout = sc_head_dropout(call, sample, head);
#pragma unroll
    for (int j = 0; j < SC_LANE_ROWS; j++) {
        const i64 query = first_query + j * SC_WARP + threadIdx.x % SC_WARP;
        const bool exists = query < call->queries;
        const float own_log_sum = exists ? log_sum[sc_log_sum_place(call, sample, query, head)] : 0.0f;
        const float own_delta = exists ? delta[sc_query_place(call, sample, query, head)] : 0.0f;
#pragma unroll
        for (int i = 0; i < SC_WARP_ROWS; i++) {
            const i64 key = first_key + i;
            const bool seen = key < call->keys && (!call->causal || key <= query);
            scores[j].of[i] = seen ? scores[j].of[i] * scale : -SC_INFINITY;
            sc_weigh_again(scores[j].of[i], slopes[j].of[i], own_log_sum, own_delta,
                           sc_dropout_factor(call, dropout, query, key));
        }
    }
}

// No key's sums reach another's, so the loop that adds them up can do without the mask and its registers.
template <int SIZE, int CHUNK>
SC_FUNCTION void sc_clear_hidden(ScSums<SIZE, CHUNK> &sums, const ScAttention *call, i64 sample,
                                 i64 first_key) {
#pragma unroll
    for (int i = 0; i < SC_WARP_ROWS; i++) {
        if (!call->mask || sc_key_is_shown(call, sample, first_key + i))
            continue;
#pragma unroll
        for (int c = 0; c * SC_WARP < SIZE; c++)
            sums[c].of[i] = 0.0f;
    }
}

// There are batch * kv_heads * ceil(keys / 16) items. It writes the gradient of k if OF_K, and that of v if
// OF_V.
template <int KEY_SIZE, int VALUE_SIZE, bool OF_K = true, bool OF_V = true, typename Q, typename K,
          typename V, typename Out, typename Result>
SC_FUNCTION void sc_attention_key_grad(const ScAttention *call, const Q *q, const K *k, const V *v,
                                       const float *log_sum, const float *delta, const Out *out_gradient,
                                       Result *k_gradient, Result *v_gradient) {
    typedef ScGradientRoom<KEY_SIZE, VALUE_SIZE> Room;
    constexpr int CHUNK = Room::CHUNK;
    SHARED_ARRAY(Room, rooms, SC_ATTENTION_WARPS);
    SHARED_ARRAY(float, tile, (SC_PASSING_ROWS * (CHUNK + 1)));
    Room &room = rooms[threadIdx.x / SC_WARP];
    const float scale = sc_rsqrt(KEY_SIZE);
    const i64 tiles = sc_own_tiles(call->keys), kv_heads = call->kv_heads;

    for (i64 item = blockIdx.x; item < call->batch * kv_heads * tiles; item += gridDim.x) {
        const i64 kv_head = item / tiles % kv_heads, sample = item / tiles / kv_heads;
        if (sc_is_done(call, sample))
            continue;
        const i64 block_key = item % tiles * (SC_ATTENTION_WARPS * SC_WARP_ROWS),
                  first_key = block_key + threadIdx.x / SC_WARP * SC_WARP_ROWS;
        const auto k_rows = sc_rows(k, call->k, sample, first_key, call->keys, kv_head, KEY_SIZE);
        const auto v_rows = sc_rows(v, call->v, sample, first_key, call->keys, kv_head, VALUE_SIZE);
        if constexpr (Room::RESIDENT) {
            sc_load_own(room.key_side, k_rows, 0, KEY_SIZE);
            sc_load_own(room.value_side, v_rows, 0, VALUE_SIZE);
        }

        ScSums<KEY_SIZE, CHUNK> k_sums = {};
        ScSums<VALUE_SIZE, CHUNK> v_sums = {};
        const i64 end_head = sc_first_reader(call, kv_head + 1);
#pragma unroll 1
        for (i64 head = sc_first_reader(call, kv_head); head < end_head; head++) {
#pragma unroll 1
            for (i64 first = call->causal ? block_key : 0; first < call->queries; first += SC_PASSING_ROWS) {
                const auto q_rows = sc_rows(q, call->q, sample, first, call->queries, head, KEY_SIZE);
                const auto out_rows =
                    sc_rows(out_gradient, call->out_gradient, sample, first, call->queries, head, VALUE_SIZE);
                ScScores scores = {}, slopes = {};
                sc_score<KEY_SIZE, CHUNK, Room::RESIDENT>(scores, room.key_side, k_rows, tile, q_rows);
                sc_score<VALUE_SIZE, CHUNK, Room::RESIDENT>(slopes, room.value_side, v_rows, tile, out_rows);
                sc_weigh_for_keys(scores, slopes, scale, call, log_sum, delta, sample, head, first,
                                  first_key);
                sc_add_weighted<VALUE_SIZE, CHUNK>(v_sums, scores, room.board, tile, out_rows);
                sc_add_weighted<KEY_SIZE, CHUNK>(k_sums, slopes, room.board, tile, q_rows);
            }
        }
        sc_clear_hidden<KEY_SIZE, CHUNK>(k_sums, call, sample, first_key);
        sc_clear_hidden<VALUE_SIZE, CHUNK>(v_sums, call, sample, first_key);
        const ScStrides k_strides = call->gradients[1], v_strides = call->gradients[2];
        if constexpr (OF_K)
            sc_store_sums<KEY_SIZE, CHUNK>(k_gradient +
                                               sc_head_start(k_strides, sample, first_key, kv_head, KEY_SIZE),
                                           k_strides.row, k_rows.count, k_sums, sc_for_all_rows(scale));
        if constexpr (OF_V)
            sc_store_sums<VALUE_SIZE, CHUNK>(
                v_gradient + sc_head_start(v_strides, sample, first_key, kv_head, VALUE_SIZE), v_strides.row,
                k_rows.count, v_sums, sc_for_all_rows(1.0f));
    }
}
