
// cuDNN takes the samples whose mask shows a first stretch of the keys and no other. These kernels come
// before and after it, and shardc's own attention takes the other samples.

constexpr int SC_PADDING_THREADS = 256, SC_PADDING_ROWS = 32, SC_CLEARED_ROWS = 256;

// A sample that is not `done` gets lengths of 1, which cost cuDNN nothing. A block takes a sample.
template <typename Mask>
SC_FUNCTION void sc_attention_lengths(const Mask *mask, int *query_lengths, int *key_lengths, int *done,
                                      i64 batch, i64 queries, i64 keys) {
    for (i64 sample = blockIdx.x; sample < batch; sample += gridDim.x) {
        i64 shown = 0, end = 0;
        for (i64 key = threadIdx.x; key < keys; key += SC_PADDING_THREADS) {
            if (mask[sample * keys + key] != 0.0f) {
                shown++;
                end = key + 1;
            }
        }
        shown = sc_block_sum<SC_PADDING_THREADS>(shown);
        end = sc_block_max<SC_PADDING_THREADS>(end);
        if (threadIdx.x == 0) {
            const bool is_stretch = shown > 0 && shown == end;
            query_lengths[sample] = is_stretch ? (int)queries : 1;
            key_lengths[sample] = is_stretch ? (int)shown : 1;
            done[sample] = is_stretch;
        }
    }
}

template <typename T>
SC_FUNCTION void sc_clear_rows(T *tensor, ScStrides strides, i64 sample, i64 first, i64 end, i64 width) {
    for (i64 row = first + threadIdx.x / SC_WARP; row < end; row += SC_PADDING_THREADS / SC_WARP)
        for (i64 column = threadIdx.x % SC_WARP; column < width; column += SC_WARP)
            tensor[sample * strides.sample + row * strides.row + column] = T{};
}

// cuDNN loads whole tiles of a cache, and a weight of 0 does not hide a NaN. So this also clears the rows
// after each sample's last, which hold nothing yet. A block takes a row for each warp.
template <int KEY_SIZE, int VALUE_SIZE, typename T>
SC_FUNCTION void sc_cache_lengths(const ScAttention *call, T *k, T *v, int *query_lengths, int *key_lengths) {
    constexpr int ROWS = SC_PADDING_THREADS / SC_WARP, BLOCKS = SC_CLEARED_ROWS / ROWS;
    for (i64 item = blockIdx.x; item < call->batch * BLOCKS; item += gridDim.x) {
        const i64 sample = item / BLOCKS, seen = sc_end_key(call, sample, call->queries);
        const i64 first = seen + item % BLOCKS * ROWS, end = min(first + ROWS, call->keys);
        sc_clear_rows(k, call->k, sample, first, end, call->kv_heads * KEY_SIZE);
        sc_clear_rows(v, call->v, sample, first, end, call->kv_heads * VALUE_SIZE);
        if (item % BLOCKS == 0 && threadIdx.x == 0) {
            query_lengths[sample] = (int)call->queries;
            key_lengths[sample] = (int)seen;
        }
    }
}

// Zeroes the gradients of hidden keys, which cuDNN leaves undefined, and gives the other samples their
// `delta`. A block takes SC_PADDING_ROWS of a sample's queries, and as many of its keys.
template <int KEY_SIZE, int VALUE_SIZE, typename T>
SC_FUNCTION void sc_attention_padding_grad(const ScAttention *call, const int *key_lengths, const T *out,
                                           ScStrides out_strides, const T *out_gradient, float *delta,
                                           T *k_gradient, T *v_gradient, i64 tiles) {
    for (i64 item = blockIdx.x; item < call->batch * tiles; item += gridDim.x) {
        const i64 sample = item / tiles, first = item % tiles * SC_PADDING_ROWS,
                  end = first + SC_PADDING_ROWS;
        if (call->done[sample]) {
            const i64 first_key = first > key_lengths[sample] ? first : key_lengths[sample];
            const i64 end_key = end < call->keys ? end : call->keys;
            sc_clear_rows(k_gradient, call->gradients[1], sample, first_key, end_key,
                          call->kv_heads * KEY_SIZE);
            sc_clear_rows(v_gradient, call->gradients[2], sample, first_key, end_key,
                          call->kv_heads * VALUE_SIZE);
            continue;
        }
        for (i64 query = first + threadIdx.x / SC_WARP; query < end && query < call->queries;
             query += SC_PADDING_THREADS / SC_WARP) {
            for (i64 head = 0; head < call->heads; head++) {
                const T *values = out + sc_head_start(out_strides, sample, query, head, VALUE_SIZE);
                const T *slopes =
                    out_gradient + sc_head_start(call->out_gradient, sample, query, head, VALUE_SIZE);
                float sum = 0.0f;
                for (int i = threadIdx.x % SC_WARP; i < VALUE_SIZE; i += SC_WARP)
                    sum += (float)values[i] * (float)slopes[i];
                sum = sc_warp_reduce<false>(sum);
                if (threadIdx.x % SC_WARP == 0)
                    delta[sc_query_place(call, sample, query, head)] = sum;
            }
        }
    }
}
