// Several generated kernels in one launch. Each block finds its member in a table, whose layout is described
// at MergedRow in program/step.h, and runs that kernel's body as a block of the member's own grid.

struct ScMergedRow {
    i64 first_block, kernel, first_argument;
};

// In a member's body, these take the names of blockIdx and gridDim.
struct ScExtent {
    unsigned x;
};

struct ScArgument {
    i64 word;

    __device__ __forceinline__ operator i64() const {
        return word;
    }

    // The conversion tells the compiler that the address is in global memory.
    template <typename T> __device__ __forceinline__ operator T *() const {
#ifdef SC_SIMULATED
        return (T *)word;
#else
        return (T *)__cvta_global_to_generic(word);
#endif
    }
};

struct ScMember {
    int kernel;
    ScExtent block, blocks;
    const ScArgument *arguments;
};

SC_FUNCTION ScMember sc_find_member(const ScMergedRow *rows, int count) {
    int first = 0;
    while (count > 1) {
        const int half = count / 2;
        first += rows[first + half].first_block <= blockIdx.x ? half : 0;
        count -= half;
    }
    const ScMergedRow *row = &rows[first];
    return {(int)row->kernel,
            {(unsigned)(blockIdx.x - row->first_block)},
            {(unsigned)(row[1].first_block - row->first_block)},
            (const ScArgument *)rows + row->first_argument};
}
