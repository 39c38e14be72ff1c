
// Products of a matrix with a few vectors, which cost the reading of the matrix. A warp takes a pair of its
// rows at a time, in chunks. A chunk has DEPTH slots, and a slot is 16 bytes of each row for each lane. All
// loads of a chunk are on their way at once. No sum's order depends on the grid or on the other vectors.
constexpr int SC_MOST_VECTORS = 8;

typedef unsigned ScWords4[4];

// Of a row whose elements may be half bytes.
struct ScRow {
    const unsigned char *bytes;
    int skipped_bits;
};

// A weight is read once, so it passes L1 by and is the first to leave L2.
SC_FUNCTION void sc_stream(ScWords4 &words, const void *global) {
#ifdef SC_HAS_PTX
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(global), "l"(policy)
                 : "memory");
#else
    const uint4 four = *(const uint4 *)global;
    words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
#endif
}

// The grid asks L2 for elements that it will need.
template <typename T>
SC_FUNCTION void sc_prefetch([[maybe_unused]] const T *first, [[maybe_unused]] int count) {
#ifdef SC_HAS_PTX
    constexpr int IN_LINE = 128 / sizeof(T);
#pragma unroll 1
    for (int i = (threadIdx.x * gridDim.x + blockIdx.x) * IN_LINE; i < count;
         i += blockDim.x * gridDim.x * IN_LINE)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(first + i));
#endif
}

// 16 bytes of a row from element `first` on, with zeros past its end. A load takes UNIT bits, to which the
// row's start and its length are aligned.
template <int BITS, int UNIT, bool STREAMS>
SC_FUNCTION void sc_gather(ScWords4 &words, ScRow row, int first, int length) {
    const unsigned char *bytes = row.bytes + first / (128 / BITS) * 16;
    words[0] = words[1] = words[2] = words[3] = 0;
    SC_EACH (i, 128 / UNIT) {
        if (first + i * (UNIT / BITS) >= length)
            continue;
        if constexpr (UNIT == 128 && STREAMS) {
            sc_stream(words, bytes);
        } else if constexpr (UNIT >= 32) {
            ScPack<unsigned, UNIT / 32> pack;
            pack.load(bytes + i * (UNIT / 8));
            SC_EACH (j, UNIT / 32)
                words[i * (UNIT / 32) + j] = pack.words[j];
        } else {
            const int bit = row.skipped_bits + i * UNIT;
            const unsigned unit = UNIT == 16 ? ((const unsigned short *)bytes)[i] : bytes[bit / 8] >> bit % 8;
            words[i * UNIT / 32] |= (unit & ((1U << UNIT) - 1)) << i * UNIT % 32;
        }
    }
}

// Of pairs of 16-bit floats, subnormal ones too: a b + c, where that is exact.
template <typename X> SC_FUNCTION unsigned sc_fma_pairs(unsigned a, unsigned b, unsigned c) {
#ifdef SC_HAS_PTX
    if constexpr (X::IS_BF16)
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
#else
    return X::pair(X::of_pair(a, 0) * X::of_pair(b, 0) + X::of_pair(c, 0),
                   X::of_pair(a, 1) * X::of_pair(b, 1) + X::of_pair(c, 1));
#endif
}

// (word & mask) ^ flips. The compiler would take an instruction for each constant.
SC_FUNCTION unsigned sc_mask_and_flip(unsigned word, unsigned mask, unsigned flips) {
#ifdef SC_HAS_PTX
    asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(word) : "r"(mask), "r"(flips));
    return word;
#else
    return (word & mask) ^ flips;
#endif
}

// The lowest code of each half of a word, as a pair of 16-bit floats, divided by GAIN. With its sign flipped,
// a code becomes the low bits of a float whose last bit is worth 1. A bf16 has room for only 7 there, but its
// 256 least values are evenly spaced too, and 2^127 times those count in 64ths.
template <typename X, int BITS> struct ScCodePair {
    static constexpr bool IS_SUBNORMAL = X::IS_BF16 && BITS == 8;
    static constexpr float GAIN = IS_SUBNORMAL ? 64 : 1;

    SC_FUNCTION unsigned of(unsigned word) {
        constexpr unsigned BOTH = 0x10001U, SIGN = 1U << (BITS - 1);
        constexpr unsigned ZERO = (IS_SUBNORMAL ? 0 : X::IS_BF16 ? 0x4300U : 0x6400U) | SIGN;
        constexpr unsigned FACTOR = IS_SUBNORMAL ? 0x7F00U : X::IS_BF16 ? 0x3F80U : 0x3C00U;
        constexpr unsigned SHIFT = 0x8000U | (IS_SUBNORMAL ? 0x4000U : ZERO); // -ZERO * FACTOR
        return sc_fma_pairs<X>(sc_mask_and_flip(word, (2 * SIGN - 1) * BOTH, ZERO * BOTH), FACTOR * BOTH,
                               SHIFT * BOTH);
    }
};

// How weights of so many bits meet vectors of type X. A piece is 16 bytes of a vector.
template <typename X_, int BITS_> struct ScForm {
    typedef X_ X;
    static constexpr int BITS = BITS_, IN_PIECE = 16 / sizeof(X), IN_LANE = 128 / BITS;
    static constexpr int PIECES = IN_LANE / IN_PIECE, IN_SLOT = SC_WARP * IN_LANE;
    static constexpr bool HAS_CODES = BITS <= 8;
#if __CUDA_ARCH__ >= 800
    static constexpr bool USES_MMA = sizeof(X) == 2;
#else
    static constexpr bool USES_MMA = false;
#endif

    // Codes come out of a word in pairs that lie half a word apart, so a piece's elements are put so too.
    static constexpr int HALF = USES_MMA ? 16 / BITS : 1;

    SC_FUNCTION constexpr int place_in_piece(int element) {
        return element / (2 * HALF) * (2 * HALF) + element % HALF * 2 + element / HALF % 2;
    }

    SC_FUNCTION float number(const ScWords4 &words, int index) {
        if constexpr (sizeof(X) == 4)
            return __uint_as_float(words[index]);
        else
            return X::of_pair(words[index / 2], index % 2);
    }
};

// The weights of two rows that meet a piece.
template <typename Form, bool USES_MMA = Form::USES_MMA> struct ScFactors {
    float numbers[2][Form::IN_PIECE];

    __device__ __forceinline__ void unpack(int side, const ScWords4 &words, int piece, unsigned) {
        constexpr int IN_WORD = 32 / Form::BITS;
        SC_EACH (i, Form::IN_PIECE) {
            const int index = piece * Form::IN_PIECE + i;
            if constexpr (Form::HAS_CODES)
                numbers[side][i] = sc_code_in<Form::BITS>(words[index / IN_WORD], index % IN_WORD);
            else
                numbers[side][i] = Form::number(words, index);
        }
    }

    __device__ __forceinline__ void add_products(float (&sums)[2], const ScWords4 &x) const {
        SC_EACH (i, Form::IN_PIECE)
            SC_EACH (side, 2)
                sums[side] = fmaf(numbers[side][i], Form::number(x, i), sums[side]);
    }

    SC_FUNCTION float share(float sum) {
        return sum;
    }
};

#if __CUDA_ARCH__ >= 800
// A tensor core takes the weights of four lanes for a row, and their pieces for a column. So the diagonal of
// its result has their products, and no weight is widened.
template <typename Form> struct ScFactors<Form, true> {
    typedef ScCodePair<typename Form::X, Form::BITS> Codes;
    ScWords4 pairs[2];

    // A tensor core wants the rows' words in turn. ptxas would move them there again for each vector, unless
    // they are computed, so they are combined with a `zero` that it does not know.
    __device__ __forceinline__ void unpack(int side, const ScWords4 &words, int piece, unsigned zero) {
        constexpr int IN_WORD = 16 / Form::BITS;
        SC_EACH (i, 4) {
            const unsigned word = words[(4 * piece + i) / IN_WORD] >> i % IN_WORD * Form::BITS;
            if constexpr (Form::HAS_CODES)
                pairs[side][i] = Codes::of(word);
            else
                pairs[side][i] = word ^ zero;
        }
    }

    __device__ __forceinline__ void add_products(float (&sums)[2], const ScWords4 &x) const {
        float products[2][2] = {};
        SC_EACH (i, 2)
            sc_mma<typename Form::X>(products[0], products[1], &pairs[0][2 * i], &pairs[1][2 * i], &x[2 * i]);
        SC_EACH (side, 2)
            sums[side] += threadIdx.x / 4 % 2 ? products[side][1] : products[side][0];
    }

    // What the lane's sum adds to the row's. Only some lanes have an element of the diagonal.
    SC_FUNCTION float share(float sum) {
        return threadIdx.x % 4 == threadIdx.x / 8 % 4 ? Codes::GAIN * sum : 0.0f;
    }
};
#endif

// Vectors in shared memory, STRIDE elements apart, which is whole chunks. The lanes' pieces are neighbours,
// so reading them meets no bank conflict.
template <typename Form, int STRIDE, int ROOM> struct ScStaged {
    static constexpr bool IS_STAGED = true;
    static constexpr int MOST = ROOM, GROUP = 2;
    uint4 *pieces;

    __device__ __forceinline__ typename Form::X &operator[](unsigned offset) const {
        const unsigned lane = offset / Form::IN_LANE % SC_WARP,
                       piece = offset / Form::IN_PIECE % Form::PIECES;
        uint4 *own = &pieces[(offset / Form::IN_SLOT * Form::PIECES + piece) * SC_WARP + lane];
        return ((typename Form::X *)own)[Form::place_in_piece(offset % Form::IN_PIECE)];
    }

    // One by one, the elements of a warp's packs would meet in a quarter of the banks.
    template <int COUNT>
    __device__ __forceinline__ void store(unsigned offset, const float (&numbers)[COUNT]) const {
        typename Form::X *first = &(*this)[offset];
        if constexpr (COUNT >= 2 * Form::HALF) {
            float placed[COUNT];
            SC_EACH (i, COUNT)
                placed[Form::place_in_piece(i)] = numbers[i];
            sc_store_pack<SC_SHARED>(first, placed);
        } else {
            SC_EACH (i, COUNT)
                first[Form::place_in_piece(i)] = numbers[i];
        }
    }

    __device__ __forceinline__ void clear_ends(int vectors, int length) const {
#pragma unroll 1
        for (int vector = 0; vector < vectors && length < STRIDE; vector++)
#pragma unroll 1
            for (int i = length + threadIdx.x; i < STRIDE; i += blockDim.x)
                (*this)[vector * STRIDE + i] = 0.0f;
    }

    __device__ __forceinline__ void load(ScWords4 &x, int vector, int slot, int piece) const {
        const uint4 four = pieces[vector * (STRIDE / Form::IN_PIECE) +
                                  (slot * Form::PIECES + piece) * SC_WARP + (int)(threadIdx.x % SC_WARP)];
        x[0] = four.x, x[1] = four.y, x[2] = four.z, x[3] = four.w;
    }
};

// Vectors that stay in global memory, where the warps of a block find each other's loads in L1.
template <typename Form, int UNIT> struct ScUnstaged {
    static constexpr bool IS_STAGED = false;
    static constexpr int MOST = SC_MOST_VECTORS, GROUP = UNIT < 32 ? 1 : 3;
    const typename Form::X *first;
    i64 stride;
    int vectors, length;

    __device__ __forceinline__ void load(ScWords4 &x, int vector, int slot, int piece) const {
        const int start =
            slot * Form::IN_SLOT + threadIdx.x % SC_WARP * Form::IN_LANE + piece * Form::IN_PIECE;
        ScWords4 given;
        const ScRow row = {(const unsigned char *)(first + min(vector, vectors - 1) * stride)};
        sc_gather<8 * sizeof *first, UNIT, false>(given, row, start, length);
        SC_EACH (i, 4)
            x[i] = Form::USES_MMA && Form::HAS_CODES ? 0 : given[i];
        if constexpr (Form::USES_MMA && Form::HAS_CODES) {
            SC_EACH (i, 8) {
                const int place = Form::place_in_piece(i);
                x[place / 2] |= (given[i / 2] >> i % 2 * 16 & 0xFFFFU) << place % 2 * 16;
            }
        }
    }
};

// Each of a warp's first 16 lanes gets one result of a pair: that of a vector, on a side.
struct ScPlace {
    int row, column, side;
    bool has_result;
};

SC_FUNCTION int sc_own_vector() {
    return threadIdx.x % SC_MOST_VECTORS;
}

SC_FUNCTION float sc_other_side(float own) {
    return __shfl_xor_sync(0xffffffffu, own, SC_MOST_VECTORS);
}

// The matrix's rows are the columns of the product. Those of a pair are `gap` apart. `rows` gives the ScRow
// of a column, and `x` is an ScStaged or an ScUnstaged.
template <typename Form, int UNIT, int DEPTH, int THREADS> struct ScMatvec {
    const int vectors, length, columns, gap, pairs;
    int pair;
    ScRow sides[2];
    ScWords4 chunk[DEPTH][2];

    SC_FUNCTION ScRow row_at(const void *matrix, i64 first) {
        const i64 bit = first * Form::BITS;
        return {(const unsigned char *)matrix + (bit >> 3), UNIT < 8 ? (int)(bit & 7) : 0};
    }

    __device__ __forceinline__ int column(int of_pair, int side) const {
        return of_pair + ((int)((unsigned)of_pair / gap) + side) * gap;
    }

    // The thread's number is read anew, or the addresses that follow from it would keep their registers all
    // through the product.
    __device__ __forceinline__ ScPlace place(int of_pair) const {
        unsigned thread = threadIdx.x;
#ifdef SC_HAS_PTX
        asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
#endif
        const int row = thread % SC_MOST_VECTORS, side = thread / SC_MOST_VECTORS % 2;
        return {row, column(of_pair, side), side, thread % SC_WARP < 2 * SC_MOST_VECTORS && row < vectors};
    }

    // A column past the last repeats that one.
    template <typename Rows> __device__ __forceinline__ void fetch(Rows rows, int slot) {
        if (pair >= pairs)
            return;
        SC_EACH (side, 2)
            if (slot == 0)
                sides[side] = rows(min(column(pair, side), columns - 1));
        const bool is_whole = length > 0 && length % (DEPTH * Form::IN_SLOT) == 0;
        const unsigned first = slot * Form::IN_SLOT + threadIdx.x % SC_WARP * Form::IN_LANE;
        SC_EACH (i, DEPTH) {
            SC_EACH (side, 2) {
                const ScRow rest = {sides[side].bytes + first / Form::IN_LANE * 16, sides[side].skipped_bits};
                sc_gather<Form::BITS, UNIT, true>(chunk[i][side], rest, i * Form::IN_SLOT,
                                                  is_whole ? DEPTH * Form::IN_SLOT : length - (int)first);
            }
        }
    }

    // Neighbouring pairs go to different blocks, so that few pairs still reach every multiprocessor.
    template <typename Rows> __device__ __forceinline__ void start(Rows rows) {
        pair = threadIdx.x / SC_WARP * gridDim.x + blockIdx.x;
        fetch(rows, 0);
    }

    // Vectors go in groups, whose loads overlap. The sums of those that are absent are not used.
    template <int MOST, typename Vectors>
    __device__ __forceinline__ void multiply(float (&sums)[MOST][2], Vectors x, int slot) const {
        SC_EACH (i, DEPTH) {
            SC_EACH (piece, Form::PIECES) {
                ScFactors<Form> factors;
                SC_EACH (side, 2)
                    factors.unpack(side, chunk[i][side], piece,
                                   MOST > 2 ? vectors / (2 * SC_MOST_VECTORS) : 0);
                SC_EACH (group, (MOST + Vectors::GROUP - 1) / Vectors::GROUP) {
                    const int first = group * Vectors::GROUP, count = min(MOST - first, Vectors::GROUP);
                    if (group > 0 && first >= vectors)
                        break;
                    ScWords4 pieces[Vectors::GROUP];
                    SC_EACH (j, count)
                        x.load(pieces[j], first + j, slot + i, piece);
                    SC_EACH (j, count)
                        factors.add_products(sums[first + j], pieces[j]);
                }
            }
        }
    }

    template <int MOST, typename Rows, typename Vectors>
    __device__ __forceinline__ float multiply_pair(Rows rows, Vectors x) {
        float sums[MOST][2] = {}, own = 0.0f;
        int slot = 0;
#pragma unroll 1
        do {
            multiply(sums, x, slot);
            slot = (slot + DEPTH) * Form::IN_SLOT < length ? slot + DEPTH : 0;
            pair += slot == 0 ? THREADS / SC_WARP * gridDim.x : 0;
            fetch(rows, slot);
        } while (slot > 0);
        SC_EACH (vector, MOST) {
            if (vector > 0 && vector >= vectors)
                break;
            const bool is_second = threadIdx.x / SC_MOST_VECTORS % 2;
            const float first = ScFactors<Form>::share(sums[vector][0]);
            const float second = ScFactors<Form>::share(sums[vector][1]);
            float sum = (is_second ? second : first) + sc_other_side(is_second ? first : second);
            sum += __shfl_xor_sync(0xffffffffu, sum, 2 * SC_MOST_VECTORS);
            sum = sc_warp_reduce<false, SC_MOST_VECTORS>(sum);
            own = vector == sc_own_vector() ? sum : own;
        }
        return own;
    }

    // Gives the lane's result of this pair, and starts the next. One staged vector has code without branches.
    template <typename Rows, typename Vectors> __device__ __forceinline__ float next(Rows rows, Vectors x) {
        if (Vectors::IS_STAGED && (Vectors::MOST == 1 || vectors == 1))
            return multiply_pair<1>(rows, x);
        return multiply_pair<Vectors::MOST>(rows, x);
    }

    // Of the elements of the lane's vector. The whole block calls it.
    template <typename Vectors> __device__ __forceinline__ float sum_of_vector(Vectors x) const {
        float own = 0.0f;
#pragma unroll 1
        for (int vector = 0; vector < vectors; vector++) {
            float sum = 0.0f;
#pragma unroll 1
            for (int slot = threadIdx.x / SC_WARP; slot * Form::IN_SLOT < length; slot += THREADS / SC_WARP) {
                SC_EACH (piece, Form::PIECES) {
                    ScWords4 words;
                    x.load(words, vector, slot, piece);
                    SC_EACH (i, Form::IN_PIECE)
                        sum += Form::number(words, i);
                }
            }
            sum = sc_block_sum<THREADS>(sum);
            own = vector == sc_own_vector() ? sum : own;
        }
        return own;
    }
};
