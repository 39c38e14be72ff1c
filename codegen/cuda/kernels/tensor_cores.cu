
// The instructions of sm_80 that feed and use tensor cores. A simulator supplies its own.
#ifdef SC_HAS_PTX

// Starts a copy of 4 or 16 aligned bytes. Unless `present`, it reads nothing and writes zeros.
template <int BYTES> SC_FUNCTION void sc_start_copy(void *shared, const void *global, bool present) {
    const unsigned target = (unsigned)__cvta_generic_to_shared(shared), read = present ? BYTES : 0;
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(global), "r"(read));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(target), "l"(global), "r"(read));
}

// Waits for this thread's copies.
SC_FUNCTION void sc_finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// Loads four 8 x 8 matrices of 16-bit floats from shared memory; lanes 8m to 8m + 7 name the rows of matrix
// m. Of each, or of its transpose, a lane gets the pair in row lane / 4 from column lane % 4 * 2.
template <bool TRANSPOSE> SC_FUNCTION void sc_load_matrices(unsigned (&pairs)[4], const void *row) {
    const unsigned source = (unsigned)__cvta_generic_to_shared(row);
    if constexpr (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                     : "r"(source));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                     : "r"(source));
}

#define SC_MMA(type)                                                                    \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])       \
                 : "r"(a_upper[0]), "r"(a_lower[0]), "r"(a_upper[1]), "r"(a_lower[1]), "r"(b[0]), "r"(b[1]))

// Adds A B' to a 16 x 8 matrix, for A of 16 x 16 and B of 8 x 16. All are made of 8 x 8 matrices that lie in
// the lanes as above. Each pointer is to two elements.
template <typename T>
SC_FUNCTION void sc_mma(float *upper, float *lower, const unsigned *a_upper, const unsigned *a_lower,
                        const unsigned *b) {
    if constexpr (T::IS_BF16)
        SC_MMA("bf16");
    else
        SC_MMA("f16");
}

#endif
