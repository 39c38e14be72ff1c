
// The gradients of attention. An item is one KV head of one sample, with the query heads that read it, so
// no two items add to the same number. A tile of keys lies across the lanes while the queries pass by.

// A tile of keys. All but `shown` and `rows` have an element for each feature.
typedef struct {
    int key_size, value_size;
    i64 sample, first, count;
    ScLanes shown; // 1 or 0
    ScLanes *k, *v, *k_gradient, *v_gradient;
    ScLanes *rows; // the scaled keys with features across the lanes: SC_TILE rows for each stretch of those
} ScKeyTile;

// A tile of one head's queries.
typedef struct {
    i64 head, first, count;
    const float *scaled, *out_gradient;
    const float *log_sum, *delta; // `heads` apart
    float *gradient;
} ScQueryTile;

static SC_ONE_COPY void sc_load_keys(ScKeyTile *keys, const ScAttention *call, const float *k,
                                     const float *v) {
    const int size = keys->key_size;
    const float scale = sc_rsqrt((float)size);
    sc_rows_to_lanes(keys->k, size, k, call->k.row, keys->count, 1.0f);
    sc_rows_to_lanes(keys->v, keys->value_size, v, call->v.row, keys->count, 1.0f);
    __builtin_memset(keys->k_gradient, 0, (unsigned long)size * sizeof(ScLanes));
    __builtin_memset(keys->v_gradient, 0, (unsigned long)keys->value_size * sizeof(ScLanes));
    for (i64 lane = 0; lane < SC_TILE; lane++)
        keys->shown.lanes[lane] = sc_key_is_shown(call, keys->sample, keys->first + lane);
    for (int start = 0; start < size; start += SC_TILE) {
        for (i64 key = 0; key < keys->count; key++) {
            ScLanes *row = &keys->rows[start + key];
            *row = (ScLanes){0};
            SC_EACH_LANE (sc_least(SC_TILE, size - start))
                row->lanes[lane] = scale * k[key * call->k.row + start + lane];
        }
    }
}

// Turns scores into the weights after dropout, and `slopes` from those weights' gradients into the scores'.
static void sc_weigh_again(ScLanes *restrict scores, ScLanes *restrict slopes, const ScAttention *call,
                           const ScKeyTile *keys, const ScQueryTile *queries) {
    unsigned kept[SC_TILE];
    if (call->streams)
        sc_draw_kept(kept, call, sc_head_dropout(call, keys->sample, queries->head), queries->first,
                     keys->first);
    const float gain = call->gain;
    for (i64 row = 0; row < queries->count; row++) {
        const float log_sum = queries->log_sum[row * call->heads], delta = queries->delta[row * call->heads];
        const int last_seen =
            call->causal ? (int)sc_least(SC_TILE, queries->first + row - keys->first) : SC_TILE;
        const unsigned bits = call->streams ? kept[row] : ~0U;
#pragma omp simd
        for (int lane = 0; lane < SC_TILE; lane++) {
            const bool seen = (lane <= last_seen) & (keys->shown.lanes[lane] != 0.0f);
            const float weight = sc_exp(seen ? scores[row].lanes[lane] - log_sum : -SC_INFINITY);
            const float factor = (bits >> lane & 1) ? gain : 0.0f;
            scores[row].lanes[lane] = weight * factor;
            slopes[row].lanes[lane] = weight * (slopes[row].lanes[lane] * factor - delta);
        }
    }
}

static SC_ONE_COPY void sc_meet_tiles(const ScAttention *call, const ScKeyTile *keys,
                                      const ScQueryTile *queries) {
    const int size = keys->key_size;
    const i64 count = queries->count, stride = call->out_gradient.row;
    ScLanes scores[SC_TILE], slopes[SC_TILE];
    sc_multiply(count, &(ScProduct){scores, false, queries->scaled, size, 1, keys->k, size});
    sc_multiply(count,
                &(ScProduct){slopes, false, queries->out_gradient, stride, 1, keys->v, keys->value_size});
    sc_weigh_again(scores, slopes, call, keys, queries);
    sc_multiply(keys->value_size,
                &(ScProduct){keys->v_gradient, true, queries->out_gradient, 1, stride, scores, count});
    sc_multiply(size, &(ScProduct){keys->k_gradient, true, queries->scaled, 1, size, slopes, count});
    for (int start = 0; start < size; start += SC_TILE) {
        ScLanes sums[SC_TILE];
        sc_multiply(count, &(ScProduct){sums, false, (const float *)slopes, SC_TILE, 1, keys->rows + start,
                                        keys->count});
        for (i64 row = 0; row < count; row++) {
            float *gradient = queries->gradient + row * call->gradients[0].row + start;
            SC_EACH_LANE (sc_least(SC_TILE, size - start))
                gradient[lane] += sums[row].lanes[lane];
        }
    }
}

// The queries are scaled first, as in the forward pass, so that each score has the same bits as there.
SC_FUNCTION void sc_pass_queries(int key_size, int value_size, const ScAttention *call, const ScKeyTile *keys,
                                 i64 head, const float *q, const float *log_sum, const float *delta,
                                 const float *out_gradient, float *q_gradient) {
    float scaled[SC_TILE * key_size];
    for (i64 first = call->causal ? keys->first : 0; first < call->queries; first += SC_TILE) {
        const i64 place = sc_query_place(call, keys->sample, first, head);
        const ScQueryTile queries = {
            .head = head,
            .first = first,
            .count = sc_least(SC_TILE, call->queries - first),
            .scaled = scaled,
            .out_gradient =
                out_gradient + sc_head_start(call->out_gradient, keys->sample, first, head, value_size),
            .log_sum = log_sum + place,
            .delta = delta + place,
            .gradient = q_gradient + sc_head_start(call->gradients[0], keys->sample, first, head, key_size),
        };
        for (i64 row = 0; row < queries.count; row++) {
            const float *query = q + sc_head_start(call->q, keys->sample, first + row, head, key_size);
            SC_EACH_LANE (key_size)
                scaled[row * key_size + lane] = sc_rsqrt((float)key_size) * query[lane];
        }
        sc_meet_tiles(call, keys, &queries);
    }
}

SC_FUNCTION void sc_attention_grad(int key_size, int value_size, i64 first_item, i64 end_item,
                                   const ScAttention *call, const float *q, const float *k, const float *v,
                                   const float *log_sum, const float *delta, const float *out_gradient,
                                   float *q_gradient, float *k_gradient, float *v_gradient) {
    ScLanes key_side[2][key_size], value_side[2][value_size],
        rows[(key_size + SC_TILE - 1) / SC_TILE * SC_TILE];
    ScKeyTile keys = {key_size,
                      value_size,
                      .k = key_side[0],
                      .v = value_side[0],
                      .k_gradient = key_side[1],
                      .v_gradient = value_side[1],
                      .rows = rows};
    const i64 kv_heads = call->kv_heads;
    for (i64 item = first_item; item < end_item; item++) {
        const i64 sample = keys.sample = item / kv_heads, kv_head = item % kv_heads;
        const i64 first_head = sc_first_reader(call, kv_head), end_head = sc_first_reader(call, kv_head + 1);
        for (i64 query = 0; query < call->queries && first_head < end_head; query++)
            __builtin_memset(q_gradient +
                                 sc_head_start(call->gradients[0], sample, query, first_head, key_size),
                             0, (unsigned long)((end_head - first_head) * key_size) * sizeof(float));
        for (keys.first = 0; keys.first < call->keys; keys.first += SC_TILE) {
            keys.count = sc_least(SC_TILE, call->keys - keys.first);
            sc_load_keys(&keys, call, k + sc_head_start(call->k, sample, keys.first, kv_head, key_size),
                         v + sc_head_start(call->v, sample, keys.first, kv_head, value_size));
            for (i64 head = first_head; head < end_head; head++)
                sc_pass_queries(key_size, value_size, call, &keys, head, q, log_sum, delta, out_gradient,
                                q_gradient);
            const ScStrides k_strides = call->gradients[1], v_strides = call->gradients[2];
            sc_lanes_to_rows(k_gradient + sc_head_start(k_strides, sample, keys.first, kv_head, key_size),
                             k_strides.row, keys.count, keys.k_gradient, key_size);
            sc_lanes_to_rows(v_gradient + sc_head_start(v_strides, sample, keys.first, kv_head, value_size),
                             v_strides.row, keys.count, keys.v_gradient, value_size);
        }
    }
}
