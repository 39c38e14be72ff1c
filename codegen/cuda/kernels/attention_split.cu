
// Decoding with each cache split into parts, so that even one text keeps a GPU busy. One kernel attends to
// each part, and another joins them in order. The grid depends on the cache's capacity alone, and the parts
// on its length alone, which is read from memory.

constexpr int SC_PART_UNIT = 64; // these two as in lower_decoding.c
constexpr int SC_MOST_PARTS = SC_WARP;

SC_FUNCTION int sc_part_keys(i64 seen) {
    constexpr int UNITS = SC_PART_UNIT * SC_MOST_PARTS;
    return (int)(seen <= UNITS ? 1 : (seen + UNITS - 1) / UNITS) * SC_PART_UNIT;
}

// Of a part: its largest score, and the sum of its weights, which are relative to that.
struct alignas(8) ScPartScale {
    float largest, total;
};

// LANES lanes share a row, and each has PACKS packs of WIDTH elements of it.
template <int SIZE, int PACK_WIDTH> struct ScRowShare {
    static constexpr int WIDTH = PACK_WIDTH, ALL = SIZE / WIDTH;
    static constexpr int LANES = ALL > 16 ? 32 : ALL > 8 ? 16 : ALL > 4 ? 8 : 4;
    static constexpr int PACKS = (ALL + LANES - 1) / LANES;
    float of[PACKS][WIDTH];

    SC_FUNCTION int column(int pack) {
        return (pack * LANES + threadIdx.x % LANES) * WIDTH;
    }

    // Zeros beyond the row's `size`.
    template <typename T> __device__ __forceinline__ void load(const T *row, int size) {
        SC_EACH (pack, PACKS)
            if (column(pack) < size)
                sc_load_pack(of[pack], row + column(pack));
    }
};

#define SC_EACH_SHARED(Share, pack, i) \
    SC_EACH (pack, Share::PACKS)       \
        SC_EACH (i, Share::WIDTH)

// What a thread has summed for a query head.
template <typename Share> struct ScRunning {
    float largest = SC_NO_SCORE, total = 0.0f;
    Share sums = {};

    __device__ __forceinline__ void raise_to(float peak) {
        const float decay = sc_exp(largest - peak);
        largest = peak;
        total *= decay;
        SC_EACH_SHARED (Share, pack, i)
            sums.of[pack][i] *= decay;
    }

    // A NaN loses the maximum, but still reaches the total.
    template <int ROWS>
    __device__ __forceinline__ void attend(const Share &query, const Share (&keys)[ROWS],
                                           const Share (&values)[ROWS], const bool (&shown)[ROWS],
                                           float scale) {
        float scores[ROWS], peak = largest;
        SC_EACH (row, ROWS) {
            float product = 0.0f;
            SC_EACH_SHARED (Share, pack, i)
                product += query.of[pack][i] * keys[row].of[pack][i];
            product = sc_warp_reduce<false, Share::LANES>(product);
            scores[row] = shown[row] ? product * scale : -SC_INFINITY;
            peak = fmaxf(peak, scores[row]);
        }
        raise_to(peak);
        SC_EACH (row, ROWS) {
            const float weight = sc_exp(scores[row] - peak);
            total += weight;
            SC_EACH_SHARED (Share, pack, i)
                sums.of[pack][i] += weight * values[row].of[pack][i];
        }
    }

    __device__ __forceinline__ void join_warp() {
        raise_to(sc_warp_reduce<true>(largest));
        SC_UNROLLED
        for (int distance = Share::LANES; distance < SC_WARP; distance *= 2) {
            total += __shfl_xor_sync(0xffffffffu, total, distance);
            SC_EACH_SHARED (Share, pack, i)
                sums.of[pack][i] += __shfl_xor_sync(0xffffffffu, sums.of[pack][i], distance);
        }
    }
};

// Joins the block's threads, and writes the first `count` heads, which are `parts` apart.
template <int VALUE_SIZE, int HEADS, typename Share>
SC_FUNCTION void sc_store_part(ScRunning<Share> (&running)[HEADS], int count, i64 parts, float *sums,
                               ScPartScale *scales) {
    constexpr int WARPS = SC_ATTENTION_WARPS;
    typedef float WarpSums[HEADS][VALUE_SIZE];
    SHARED_ARRAY(WarpSums, warp_sums, WARPS);
    SHARED_ARRAY(ScPartScale, warp_scales, (HEADS * WARPS));
    const int lane = threadIdx.x % SC_WARP, warp = threadIdx.x / SC_WARP;
    SC_EACH (head, HEADS) {
        running[head].join_warp();
        if (lane == 0)
            warp_scales[head * WARPS + warp] = {running[head].largest, running[head].total};
        SC_EACH_SHARED (Share, pack, i) {
            if (lane < Share::LANES && Share::column(pack) < VALUE_SIZE)
                warp_sums[warp][head][Share::column(pack) + i] = running[head].sums.of[pack][i];
        }
    }
    __syncthreads();
#pragma unroll 1
    for (int at = threadIdx.x; at < count * VALUE_SIZE; at += WARPS * SC_WARP) {
        const int head = at / VALUE_SIZE, column = at % VALUE_SIZE;
        const ScPartScale *own = &warp_scales[head * WARPS];
        float peak = SC_NO_SCORE, total = 0.0f, sum = 0.0f;
        SC_EACH (i, WARPS)
            peak = fmaxf(peak, own[i].largest);
        SC_EACH (i, WARPS) {
            const float decay = sc_exp(own[i].largest - peak);
            total += own[i].total * decay;
            sum += warp_sums[i][head][column] * decay;
        }
        sums[head * parts * VALUE_SIZE + column] = sum;
        if (column == 0)
            scales[head * parts] = {peak, total};
    }
    __syncthreads(); // the next item writes again
}

// An item is a part of a KV head's cache, and up to HEADS of the query heads that read it. `sums` is [batch,
// heads, parts, VALUE_SIZE], and `scales` has a pair for each of its rows. Those of parts past the cache's
// length are not written.
template <int KEY_SIZE, int VALUE_SIZE, int WIDTH, int HEADS, typename Q, typename K, typename V>
SC_FUNCTION void sc_attend_parts(const ScAttention *call, const Q *q, const K *k, const V *v, float *sums,
                                 float *scales, i64 parts) {
    typedef ScRowShare<(KEY_SIZE > VALUE_SIZE ? KEY_SIZE : VALUE_SIZE), WIDTH> Share;
    // A thread loads ROWS keys and values before it waits for any.
    constexpr int STEP = SC_ATTENTION_WARPS * SC_WARP / Share::LANES;
    constexpr int ROWS = Share::PACKS * WIDTH > 8 ? 1 : STEP > 16 ? 2 : 4;
    const unsigned bundles = (unsigned)((call->group + HEADS - 1) / HEADS),
                   kv_heads = (unsigned)call->kv_heads;

    for (i64 item = blockIdx.x; item < call->batch * kv_heads * parts * bundles; item += gridDim.x) {
        const i64 part = item / bundles % parts, cache = item / bundles / parts;
        const i64 sample = cache / kv_heads, kv_head = cache % kv_heads, seen = sc_end_key(call, sample, 1);
        const i64 first_head = sc_first_reader(call, kv_head) + item % bundles * HEADS;
        const int heads = (int)min(sc_first_reader(call, kv_head + 1) - first_head, (i64)HEADS);
        const i64 first_key = part * sc_part_keys(seen);
        const int count = (int)min(seen - first_key, (i64)sc_part_keys(seen));
        if (heads <= 0 || count <= 0)
            continue;
        const K *own_k = k + sc_head_start(call->k, sample, first_key, kv_head, KEY_SIZE);
        const V *own_v = v + sc_head_start(call->v, sample, first_key, kv_head, VALUE_SIZE);
        Share queries[HEADS] = {};
        SC_EACH (head, HEADS)
            if (head < heads)
                queries[head].load(q + sc_head_start(call->q, sample, 0, first_head + head, KEY_SIZE),
                                   KEY_SIZE);

        ScRunning<Share> running[HEADS];
#pragma unroll 1
        for (int first = 0; first < count; first += ROWS * STEP) {
            Share keys[ROWS] = {}, values[ROWS] = {};
            bool shown[ROWS];
            SC_EACH (row, ROWS) {
                // With no branch around them, the loads are all under way at once.
                const int wanted = first + row * STEP + threadIdx.x / Share::LANES,
                          key = min(wanted, count - 1);
                keys[row].load(own_k + key * call->k.row, KEY_SIZE);
                values[row].load(own_v + key * call->v.row, VALUE_SIZE);
                shown[row] = (wanted == key) &
                             (!call->mask || call->mask[sample * call->keys + first_key + key] != 0.0f);
            }
            SC_EACH (head, HEADS)
                running[head].attend(queries[head], keys, values, shown, sc_rsqrt(KEY_SIZE));
        }
        const i64 place = (sample * call->heads + first_head) * parts + part;
        sc_store_part<VALUE_SIZE>(running, heads, parts, sums + place * VALUE_SIZE,
                                  (ScPartScale *)scales + place);
    }
}

// An item is a query head for each warp, whose lanes first take a part each, and then WIDTH columns each.
template <int VALUE_SIZE, int WIDTH, typename Out>
SC_FUNCTION void sc_join_parts(const ScAttention *call, const float *sums, const float *scales, Out *out,
                               float *log_sum, i64 parts) {
    const int lane = threadIdx.x % SC_WARP;
    for (i64 head = (i64)blockIdx.x * SC_ATTENTION_WARPS + threadIdx.x / SC_WARP;
         head < call->batch * call->heads; head += (i64)gridDim.x * SC_ATTENTION_WARPS) {
        const i64 seen = sc_end_key(call, head / call->heads, 1);
        const int count = (int)((seen + sc_part_keys(seen) - 1) / sc_part_keys(seen));
        ScPartScale own = {SC_NO_SCORE, 0.0f};
        if (lane < count)
            own = ((const ScPartScale *)scales)[head * parts + lane];
        const float peak = sc_warp_reduce<true>(own.largest), decay = sc_exp(own.largest - peak);
        const float whole = sc_warp_reduce<false>(own.total * decay);
        const float own_share = whole == 0.0f ? 0.0f : decay / whole;
        if (lane == 0)
            log_sum[head] = sc_log_sum(peak, whole);
#pragma unroll 1
        for (int first = 0; first < VALUE_SIZE; first += SC_WARP * WIDTH) {
            const int wanted = first + lane * WIDTH, column = min(wanted, VALUE_SIZE - WIDTH);
            float joined[WIDTH] = {};
#pragma unroll 8
            for (int part = 0; part < count; part++) {
                float numbers[WIDTH];
                sc_load_pack(numbers, sums + (head * parts + part) * VALUE_SIZE + column);
                const float share = __shfl_sync(0xffffffffu, own_share, part);
                SC_EACH (i, WIDTH)
                    joined[i] += share * numbers[i];
            }
            if (wanted == column)
                sc_store_pack(out + head * VALUE_SIZE + column, joined);
        }
    }
}
