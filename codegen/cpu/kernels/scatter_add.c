
// Adds rows to a table at their ids, in order. An item is a stripe of columns.

#define SC_STRIPE 64

SC_FUNCTION void sc_scatter_add(int type, i64 first_item, i64 end_item, float *restrict table, const i64 *ids,
                                const void *restrict rows, i64 table_rows, i64 width, i64 id_count,
                                i64 row_stride) {
    const i64 start = first_item * SC_STRIPE, columns = sc_least(width, end_item * SC_STRIPE) - start;
    for (i64 position = 0; position < id_count; position++) {
        const i64 id = ids[position];
        if (id < 0 || id >= table_rows)
            continue;
        SC_EACH_LANE (columns)
            table[id * width + start + lane] += sc_load(type, rows, position * row_stride + start + lane);
    }
}
