
// Attention over a cache. A lone query would leave all lanes of a tile but one idle, so its features lie
// across them instead.

SC_FUNCTION float sc_dot(const float *a, const float *b, int size) {
    float sum = 0.0f;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < size; i++)
        sum += a[i] * b[i];
    return sum;
}

SC_FUNCTION void sc_attend_alone(int key_size, int value_size, const ScAttention *call, i64 sample,
                                 const float *query, const float *k, const float *v, float *restrict mixed,
                                 float *log_sum) {
    const i64 seen = sc_end_key(call, sample, 1);
    float scores[SC_KEYS], largest = -3.40282347e38f, total = 0.0f;
    SC_EACH_LANE (value_size)
        mixed[lane] = 0.0f;
    for (i64 first = 0; first < seen; first += SC_KEYS) {
        const i64 count = sc_least(SC_KEYS, seen - first);
        const float before = largest;
        for (i64 i = 0; i < count; i++) {
            const float score =
                sc_dot(query, k + (first + i) * call->k.row, key_size) * sc_rsqrt((float)key_size);
            scores[i] = sc_key_is_shown(call, sample, first + i) ? score : -SC_INFINITY;
            largest = scores[i] > largest ? scores[i] : largest;
        }
        const float rescale = sc_exp(before - largest);
        total *= rescale;
        SC_EACH_LANE (value_size)
            mixed[lane] *= rescale;
        SC_EACH_LANE (count)
            scores[lane] = sc_exp(scores[lane] - largest);
        for (i64 i = 0; i < count; i++) {
            total += scores[i];
            SC_EACH_LANE (value_size)
                mixed[lane] += scores[i] * v[(first + i) * call->v.row + lane];
        }
    }
    const float share = total == 0.0f ? 0.0f : 1.0f / total;
    SC_EACH_LANE (value_size)
        mixed[lane] *= share;
    *log_sum = sc_log_sum(largest, total);
}

SC_FUNCTION void sc_attention_cached(int key_size, int value_size, i64 first_item, i64 end_item,
                                     const ScAttention *call, const float *q, const float *k, const float *v,
                                     float *out, float *log_sum) {
    if (call->queries != 1) {
        sc_attention(key_size, value_size, first_item, end_item, call, q, k, v, out, log_sum);
        return;
    }
    for (i64 item = first_item; item < end_item; item++) {
        const i64 head = item % call->heads, sample = item / call->heads;
        const i64 kv_head = (call->first_head + head) / call->group;
        sc_attend_alone(key_size, value_size, call, sample,
                        q + sc_head_start(call->q, sample, 0, head, key_size),
                        k + sc_head_start(call->k, sample, 0, kv_head, key_size),
                        v + sc_head_start(call->v, sample, 0, kv_head, value_size), out + item * value_size,
                        log_sum + item);
    }
}
