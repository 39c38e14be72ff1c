
// Adds rows to a table at their ids, in order. An item is a stripe of columns in the table's rows that leave
// one remainder, so each number has one thread. A warp looks through the ids 32 at a time for its own.

constexpr int SC_STRIPE = 64; // and as many threads
constexpr int SC_REMAINDERS = 64;

template <typename Row>
SC_FUNCTION void sc_scatter_add(float *table, const i64 *ids, const Row *rows, i64 table_rows, i64 width,
                                i64 id_count, i64 row_stride) {
    const int lane = threadIdx.x % SC_WARP;
    const i64 items = (width + SC_STRIPE - 1) / SC_STRIPE * SC_REMAINDERS;
    for (i64 item = blockIdx.x; item < items; item += gridDim.x) {
        const i64 remainder = item % SC_REMAINDERS, column = item / SC_REMAINDERS * SC_STRIPE + threadIdx.x;
        if (column - lane >= width || remainder >= table_rows)
            continue;
        for (i64 first = 0; first < id_count; first += SC_WARP) {
            const i64 id = first + lane < id_count ? ids[first + lane] : -1;
            const bool is_own = id >= 0 && id < table_rows && id % SC_REMAINDERS == remainder;
            for (unsigned left = __ballot_sync(0xffffffffu, is_own); left && column < width;
                 left &= left - 1) {
                const i64 position = first + __ffs(left) - 1;
                table[ids[position] * width + column] += rows[position * row_stride + column];
            }
        }
    }
}
