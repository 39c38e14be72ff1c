// Adds rows to a table at their ids, in order. Ids are hashed to owners, and an item is a stripe of columns
// in one owner's rows of the table. So each number has one thread. The block lists its own ids from a stretch
// of them at a time.

constexpr int SC_SCATTER_THREADS = 256; // as in codegen/cuda/scatter_add.c
constexpr int SC_THREAD_IDS = 8, SC_STRETCH_IDS = SC_THREAD_IDS * SC_SCATTER_THREADS;
constexpr i64 SC_SUMMED = 1LL << 62; // marks an id whose row is among the sums of repeats

struct ScOwnId {
    i64 id, position;
};

// Gives how many it has listed, in the order of their positions.
template <typename IsOwn>
SC_FUNCTION int sc_list_ids(ScOwnId *list, const i64 *ids, i64 first, i64 end, IsOwn is_own) {
    constexpr int WARPS = SC_SCATTER_THREADS / SC_WARP;
    SHARED_ARRAY(int, counts, WARPS);
    const int lane = threadIdx.x % SC_WARP, warp = threadIdx.x / SC_WARP;
    first += warp * SC_THREAD_IDS * SC_WARP + lane;
    i64 seen[SC_THREAD_IDS];
    SC_EACH (i, SC_THREAD_IDS)
        seen[i] = first + i * SC_WARP < end ? ids[first + i * SC_WARP] : -1;
    unsigned votes[SC_THREAD_IDS];
    int count = 0, place = 0;
    SC_EACH (i, SC_THREAD_IDS) {
        votes[i] = __ballot_sync(0xffffffffu, is_own(seen[i]));
        count += __popc(votes[i]);
    }
    if (lane == 0)
        counts[warp] = count;
    __syncthreads(); // also, the last list is finished with
    count = 0;
    SC_EACH (other, WARPS) {
        place += other < warp ? counts[other] : 0;
        count += counts[other];
    }
    SC_EACH (i, SC_THREAD_IDS) {
        if (votes[i] >> lane & 1)
            list[place + __popc(votes[i] & ((1U << lane) - 1))] = {seen[i], first + i * SC_WARP};
        place += __popc(votes[i]);
    }
    __syncthreads();
    return count;
}

// Adds the next few listed rows to a thread's WIDTH columns. All loads come first, so an id that comes twice
// takes its sum from the registers.
template <int WIDTH, int AHEAD, typename RowOf>
SC_FUNCTION void sc_add_listed(float *columns, i64 width, const ScOwnId *list, int count, RowOf row_of) {
    i64 ids[AHEAD];
    float terms[AHEAD][WIDTH], sums[AHEAD][WIDTH];
    SC_EACH (i, AHEAD) {
        const ScOwnId own = list[min(i, count - 1)];
        ids[i] = own.id & ~SC_SUMMED;
        sc_load_pack(terms[i], row_of(own));
        sc_load_pack(sums[i], columns + ids[i] * width);
    }
    SC_EACH (i, AHEAD) {
        SC_EACH (j, WIDTH) {
            SC_EACH (earlier, i)
                sums[i][j] = ids[earlier] == ids[i] ? sums[earlier][j] : sums[i][j];
            sums[i][j] += terms[i][j];
        }
        if (i < count)
            sc_store_pack(columns + ids[i] * width, sums[i]);
    }
}

// If MARKED, the ids and `sums` are from sc_sum_repeats.
template <int WIDTH, bool MARKED, typename Row>
SC_FUNCTION void sc_scatter_add(i64 owners, const float *sums, float *table, const i64 *ids, const Row *rows,
                                i64 table_rows, i64 width, i64 id_count, i64 row_stride) {
    constexpr int STRIPE = SC_SCATTER_THREADS * WIDTH, AHEAD = 4;
    SHARED_ARRAY(ScOwnId, list, SC_STRETCH_IDS);
    for (i64 item = blockIdx.x; item < (width + STRIPE - 1) / STRIPE * owners; item += gridDim.x) {
        const i64 column = item / owners * STRIPE + threadIdx.x * WIDTH;
        const unsigned owner = (unsigned)(item % owners);
        const auto is_own = [&](i64 id) {
            id = MARKED ? id & ~SC_SUMMED : id;
            return id >= 0 && id < table_rows &&
                   __umulhi((unsigned)id * 0x9E3779B9U, (unsigned)owners) == owner;
        };
        const auto row_of = [&](ScOwnId own) {
            if constexpr (MARKED)
                if (own.id & SC_SUMMED)
                    return sums + own.position * width + column;
            return rows + own.position * row_stride + column;
        };
#pragma unroll 1
        for (i64 first = 0; first < id_count; first += SC_STRETCH_IDS) {
            const int count = sc_list_ids(list, ids, first, id_count, is_own);
#pragma unroll 1
            for (int next = 0; next < count && column < width; next += AHEAD)
                sc_add_listed<WIDTH, AHEAD>(table + column, width, list + next, count - next, row_of);
        }
    }
}

// Where a thread's id stands among those of its block.
struct ScRepeats {
    bool is_first, is_repeated;
    int count; // of the block's ids that are repeated
};

// Lists the threads whose id another has too, by the first with that id and then by their own number. Each
// entry has both numbers. A negative id is no one's.
SC_FUNCTION ScRepeats sc_list_repeats(int *list, i64 id) {
    constexpr int THREADS = SC_SCATTER_THREADS, ALONE = THREADS * THREADS;
    SHARED_ARRAY(i64, ids, THREADS);
    SHARED_ARRAY(int, entries, THREADS);
    const int thread = threadIdx.x;
    ids[thread] = id;
    __syncthreads(); // also, the last list is finished with
    int first = thread, equals = 0, place = 0, count = 0;
#pragma unroll 8
    for (int other = THREADS - 1; other >= 0; other--) {
        first = ids[other] == id ? other : first;
        equals += ids[other] == id;
    }
    const int entry = entries[thread] = id >= 0 && equals > 1 ? first * THREADS + thread : ALONE;
    __syncthreads();
#pragma unroll 8
    for (int other = 0; other < THREADS; other++) {
        place += entries[other] < entry;
        count += entries[other] != ALONE;
    }
    if (entry != ALONE)
        list[place] = entry;
    __syncthreads();
    return {first == thread, entry != ALONE, count};
}

// An item is a stripe of columns at a block's worth of positions. Where an id is repeated among those, its
// rows are added in order into its first position's row of `sums`. That position is marked with SC_SUMMED,
// and the others get the id -1.
template <int WIDTH>
SC_FUNCTION void sc_sum_repeats(const i64 *ids, const float *rows, i64 *marked, float *sums, i64 width,
                                i64 id_count, i64 row_stride) {
    constexpr int THREADS = SC_SCATTER_THREADS, STRIPE = THREADS * WIDTH, AHEAD = 16;
    SHARED_ARRAY(int, list, THREADS);
    const i64 stripes = (width + STRIPE - 1) / STRIPE;
    for (i64 item = blockIdx.x; item < (id_count + THREADS - 1) / THREADS * stripes; item += gridDim.x) {
        const i64 start = item / stripes * THREADS, column = item % stripes * STRIPE + threadIdx.x * WIDTH;
        const i64 position = start + threadIdx.x;
        const i64 id = position < id_count && ids[position] < SC_SUMMED ? ids[position] : -1;
        const ScRepeats repeats = sc_list_repeats(list, id);
        if (position < id_count && item % stripes == 0)
            marked[position] = !repeats.is_first ? -1 : repeats.is_repeated ? id | SC_SUMMED : id;
        float sum[WIDTH] = {};
#pragma unroll 1
        for (int next = 0; next < repeats.count && column < width; next += AHEAD) {
            float terms[AHEAD][WIDTH];
            SC_EACH (i, AHEAD)
                sc_load_pack(terms[i],
                             rows + (start + list[min(next + i, repeats.count - 1)] % THREADS) * row_stride +
                                 column);
            SC_EACH (i, AHEAD) {
                if (next + i >= repeats.count)
                    break;
                const int first = list[next + i] / THREADS;
                SC_EACH (j, WIDTH)
                    sum[j] = list[next + i] % THREADS == first ? terms[i][j] : sum[j] + terms[i][j];
                if (next + i + 1 == repeats.count || list[next + i + 1] / THREADS != first)
                    sc_store_pack(sums + (start + first) * width + column, sum);
            }
        }
    }
}
