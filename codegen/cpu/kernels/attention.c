
// Attention with a running softmax. An item is one head's tile of queries, which lie across the lanes.

#define SC_KEYS 64

// Turns a tile's scores into weights, and rescales what the earlier tiles left.
// Lanes before `first_seeing + key` do not see that key.
static SC_ONE_COPY void sc_weigh(ScLanes *scores, i64 keys, i64 first_seeing, const float *mask,
                                 ScLanes *largest, ScLanes *total, ScLanes *mixed, int value_size) {
    ScLanes now = *largest, rescale;
    for (i64 key = 0; key < keys; key++) {
        const int hidden = mask && mask[key] == 0   ? SC_TILE
                           : first_seeing + key < 0 ? 0
                                                    : (int)(first_seeing + key);
#pragma omp simd
        for (int lane = 0; lane < SC_TILE; lane++) {
            const float score = lane < hidden ? -SC_INFINITY : scores[key].lanes[lane];
            scores[key].lanes[lane] = score;
            now.lanes[lane] = score > now.lanes[lane] ? score : now.lanes[lane];
        }
    }
    SC_EACH_LANE (SC_TILE) {
        rescale.lanes[lane] = sc_exp(largest->lanes[lane] - now.lanes[lane]);
        total->lanes[lane] *= rescale.lanes[lane];
    }
    for (i64 key = 0; key < keys; key++) {
        SC_EACH_LANE (SC_TILE) {
            scores[key].lanes[lane] = sc_exp(scores[key].lanes[lane] - now.lanes[lane]);
            total->lanes[lane] += scores[key].lanes[lane];
        }
    }
    for (int feature = 0; feature < value_size; feature++)
        for (int j = 0; j < SC_VECTORS; j++)
            mixed[feature].vectors[j] *= rescale.vectors[j];
    *largest = now;
}

static SC_ONE_COPY void sc_drop(ScLanes *weights, i64 keys, const ScAttention *call, ScDropout dropout,
                                i64 first_query, i64 first_key) {
    unsigned kept[SC_TILE];
    for (int key = 0; key < keys; key++) {
        if (key % SC_TILE == 0)
            sc_draw_kept(kept, call, dropout, first_query, first_key + key);
        SC_EACH_LANE (SC_TILE)
            weights[key].lanes[lane] *= (kept[lane] >> key % SC_TILE & 1) ? 1.0f : 0.0f;
    }
}

SC_FUNCTION void sc_attention(int key_size, int value_size, int type, int out_type, i64 first_item,
                              i64 end_item, const ScAttention *call, const void *q, const void *k,
                              const void *v, void *out, float *log_sum) {
    const i64 heads = call->heads, tiles = (call->queries + SC_TILE - 1) / SC_TILE;
    ScLanes query[key_size], mixed[value_size], scores[SC_KEYS], largest, total, share;
    ScVector room[SC_KEYS * sc_vectors(key_size > value_size ? key_size : value_size)];
    for (i64 item = first_item; item < end_item; item++) {
        // Early and late tiles take turns, so that a causal mask leaves the threads equal work.
        const i64 turn = item % tiles, first = (turn % 2 ? tiles - 1 - turn / 2 : turn / 2) * SC_TILE;
        const i64 head = item / tiles % heads, sample = item / tiles / heads;
        const i64 count = sc_least(SC_TILE, call->queries - first);
        const i64 kv_head = (call->first_head + head) / call->group;
        ScRows rows = sc_widened(room, type, q, sc_head_start(call->q, sample, first, head, key_size),
                                 call->q.row, count, key_size);
        sc_rows_to_lanes(query, key_size, rows.first, rows.stride, count, sc_rsqrt((float)key_size));
        __builtin_memset(mixed, 0, sizeof mixed);
        // A finite start, so that a query that has seen no key yet subtracts no infinities.
        SC_EACH_LANE (SC_TILE)
            largest.lanes[lane] = -3.40282347e38f, total.lanes[lane] = 0.0f;

        const i64 seen = sc_end_key(call, sample, first + count);
        for (i64 key = 0; key < seen; key += SC_KEYS) {
            const i64 tile = sc_least(SC_KEYS, seen - key);
            rows = sc_widened(room, type, k, sc_head_start(call->k, sample, key, kv_head, key_size),
                              call->k.row, tile, key_size);
            sc_multiply(tile, &(ScProduct){scores, false, rows.first, rows.stride, 1, query, key_size});
            sc_weigh(scores, tile, call->causal ? key - sc_own_key(call, sample, first) : -SC_KEYS,
                     call->mask ? call->mask + sample * call->keys + key : 0, &largest, &total, mixed,
                     value_size);
            if (call->streams)
                sc_drop(scores, tile, call, sc_head_dropout(call, sample, head), first, key);
            rows = sc_widened(room, type, v, sc_head_start(call->v, sample, key, kv_head, value_size),
                              call->v.row, tile, value_size);
            sc_multiply(value_size, &(ScProduct){mixed, true, rows.first, 1, rows.stride, scores, tile});
        }

        SC_EACH_LANE (SC_TILE) {
            share.lanes[lane] = total.lanes[lane] == 0.0f ? 0.0f : call->gain / total.lanes[lane];
            total.lanes[lane] = sc_log_sum(largest.lanes[lane], total.lanes[lane]);
        }
        for (int feature = 0; feature < value_size; feature++)
            for (int j = 0; j < SC_VECTORS; j++)
                mixed[feature].vectors[j] *= share.vectors[j];
        const i64 place = sc_query_place(call, sample, first, head);
        if (out_type == SC_F32) {
            sc_lanes_to_rows((float *)out + place * value_size, heads * value_size, count, mixed, value_size);
        } else {
            sc_lanes_to_rows((float *)room, value_size, count, mixed, value_size);
            for (i64 row = 0; row < count; row++) {
                SC_EACH_LANE (value_size)
                    sc_store(out_type, out, (place + row * heads) * value_size + lane,
                             ((const float *)room)[row * value_size + lane]);
            }
        }
        sc_lanes_to_rows(log_sum + place, heads, count, &total, 1);
    }
}
