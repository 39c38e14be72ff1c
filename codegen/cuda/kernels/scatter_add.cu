// Adds rows to a table at their ids, in order. An item is a stripe of columns in the table's rows that leave
// one remainder, so each number has one thread. The block lists its own ids from a stretch of them at a time.

constexpr int SC_SCATTER_THREADS = 256; // as in print_cuda.c
constexpr int SC_THREAD_IDS = 4, SC_STRETCH_IDS = SC_THREAD_IDS * SC_SCATTER_THREADS;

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

// A thread has WIDTH columns. It keeps their sums while the id stays the same, so a frequent id does not wait
// for its own stores.
template <int WIDTH, typename Row>
SC_FUNCTION void sc_scatter_add(i64 remainders, float *table, const i64 *ids, const Row *rows, i64 table_rows,
                                i64 width, i64 id_count, i64 row_stride) {
    constexpr int STRIPE = SC_SCATTER_THREADS * WIDTH, AHEAD = 4;
    SHARED_ARRAY(ScOwnId, list, SC_STRETCH_IDS);
    for (i64 item = blockIdx.x; item < (width + STRIPE - 1) / STRIPE * remainders; item += gridDim.x) {
        const i64 column = item / remainders * STRIPE + threadIdx.x * WIDTH;
        const unsigned remainder = (unsigned)(item % remainders);
        i64 held = -1;
        float sums[WIDTH] = {};
#pragma unroll 1
        for (i64 first = 0; first < id_count; first += SC_STRETCH_IDS) {
            const int count = sc_list_ids(list, ids, first, id_count, [&](i64 id) {
                return id >= 0 && id < table_rows && (unsigned)id % (unsigned)remainders == remainder;
            });
#pragma unroll 1
            for (int next = 0; next < count && column < width; next += AHEAD) {
                float terms[AHEAD][WIDTH];
                SC_EACH (i, AHEAD)
                    sc_load_pack(terms[i],
                                 rows + list[min(next + i, count - 1)].position * row_stride + column);
                SC_EACH (i, AHEAD) {
                    if (next + i >= count)
                        break;
                    if (list[next + i].id != held) {
                        if (held >= 0)
                            sc_store_pack(table + held * width + column, sums);
                        held = list[next + i].id;
                        sc_load_pack(sums, table + held * width + column);
                    }
                    SC_EACH (j, WIDTH)
                        sums[j] += terms[i][j];
                }
            }
        }
        if (held >= 0)
            sc_store_pack(table + held * width + column, sums);
    }
}
