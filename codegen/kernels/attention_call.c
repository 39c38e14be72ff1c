
// What every attention kernel is told, in text that is both C and CUDA. ops/ops.h has the meaning.

// In elements. Features are adjacent.
typedef struct {
    i64 sample, row;
} ScStrides;

// Query head h reads KV head (first_head + h) / group.
typedef struct {
    i64 batch, heads, kv_heads, queries, keys, group, first_head;
    ScStrides q, k, v, out_gradient;
    bool causal;
    const float *mask;           // [batch, keys], where 0 hides a key; or null
    const i64 *streams, *random; // null without dropout
    const i64 *starts;           // [batch]; null without a cache
    i64 salt, threshold;
    float gain;
    ScStrides gradients[3]; // of q, k and v
    const int *done;        // [batch], where the CUDA kernels skip a sample that is not 0; or null
} ScAttention;

SC_FUNCTION i64 sc_head_start(ScStrides strides, i64 sample, i64 row, i64 head, int size) {
    return sample * strides.sample + row * strides.row + head * size;
}

// Among [batch, queries, heads].
SC_FUNCTION i64 sc_query_place(const ScAttention *call, i64 sample, i64 query, i64 head) {
    return (sample * call->queries + query) * call->heads + head;
}

// The query heads that read a KV head start here, and end where those of the next one start.
SC_FUNCTION i64 sc_first_reader(const ScAttention *call, i64 kv_head) {
    const i64 head = kv_head * call->group - call->first_head;
    return head < 0 ? 0 : head < call->heads ? head : call->heads;
}

// The last key that the query sees, if attention is causal.
SC_FUNCTION i64 sc_own_key(const ScAttention *call, i64 sample, i64 query) {
    return call->starts ? call->starts[sample] + query : query;
}

// Where the keys end that queries up to `end_query` see. In a cache, those beyond are not yet written.
SC_FUNCTION i64 sc_end_key(const ScAttention *call, i64 sample, i64 end_query) {
    const i64 end = sc_own_key(call, sample, end_query < call->queries ? end_query : call->queries);
    return call->causal && end < call->keys ? end : call->keys;
}

SC_FUNCTION bool sc_key_is_shown(const ScAttention *call, i64 sample, i64 key) {
    return key < call->keys && (!call->mask || call->mask[sample * call->keys + key] != 0.0f);
}

// One head's random words: a weight has the one at first_index + query * keys + key.
typedef struct {
    i64 key, step, first_index;
} ScDropout;

SC_FUNCTION ScDropout sc_head_dropout(const ScAttention *call, i64 sample, i64 head) {
    ScDropout dropout = {0, 0, 0};
    if (call->streams) {
        dropout.key = call->random[0] ^ call->salt;
        dropout.step = call->random[1];
        dropout.first_index = call->streams[sample * call->heads + head] * call->queries * call->keys;
    }
    return dropout;
}

// Finite even for a query that sees no key.
SC_FUNCTION float sc_log_sum(float largest, float total) {
    return total == 0.0f ? 0.0f : largest + sc_log(total);
}
