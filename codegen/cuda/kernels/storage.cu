
// Floats as they lie in buffers. All arithmetic is in float.

// The instructions round as numbers.c does, which serves where they are absent.
struct sc_bf16 {
    static constexpr bool IS_BF16 = true;
    unsigned short bits;

    // Two neighbours in memory.
    SC_FUNCTION unsigned pair(float first, float second) {
#ifdef SC_HAS_PTX
        unsigned word;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
        return word;
#else
        return __float_as_uint(sc_round_bf16(second)) | __float_as_uint(sc_round_bf16(first)) >> 16;
#endif
    }

    SC_FUNCTION float of_pair(unsigned word, int which) {
        return __uint_as_float(which ? word & 0xFFFF0000U : word << 16);
    }

    sc_bf16() = default;

    __device__ __forceinline__ sc_bf16(float x) : bits((unsigned short)pair(x, 0.0f)) {
    }

    __device__ __forceinline__ operator float() const {
        return of_pair(bits, 0);
    }
};

// The exponents' biases differ by 112, so a product with 2^112 moves subnormal numbers too.
struct sc_f16 {
    static constexpr bool IS_BF16 = false;
    unsigned short bits;

    SC_FUNCTION unsigned pair(float first, float second) {
#ifdef SC_HAS_PTX
        unsigned word;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
        return word;
#else
        const unsigned low = __float_as_uint(sc_round_f16(first) * 0x1p-112f);
        const unsigned high = __float_as_uint(sc_round_f16(second) * 0x1p-112f);
        return (high & 0x80000000U) | (high << 3 & 0x7FFF0000U) | (low >> 16 & 0x8000U) |
               (low >> 13 & 0x7FFFU);
#endif
    }

    SC_FUNCTION float of_pair(unsigned word, int which) {
        const unsigned short half = (unsigned short)(word >> 16 * which);
#ifdef SC_HAS_PTX
        float number;
        asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(half));
        return number;
#else
        const unsigned sign = (half & 0x8000U) << 16, size = (half & 0x7FFFU) << 13;
        return __uint_as_float(sign | size | (size >= 0x7C00U << 13 ? 0x7F800000U : 0U)) * 0x1p112f;
#endif
    }

    sc_f16() = default;

    __device__ __forceinline__ sc_f16(float x) : bits((unsigned short)pair(x, 0.0f)) {
    }

    __device__ __forceinline__ operator float() const {
        return of_pair(bits, 0);
    }
};

#ifdef SC_HAS_PTX
#define sc_round_bf16(x) sc_bf16::of_pair(sc_bf16::pair(0.0f, x), 1)
#define sc_round_f16(x) sc_f16::of_pair(sc_f16::pair(x, 0.0f), 0)
#endif

// What moves with SC_EVICT_FIRST is the first to leave the caches. A load with SC_PAST_L1 neither uses nor
// fills the multiprocessor's own cache, which other blocks' writes do not reach. SC_SHARED is for a store to
// shared memory.
enum ScCaching { SC_KEEP, SC_EVICT_FIRST, SC_PAST_L1, SC_SHARED };

// NVRTC often takes a plain copy apart into words. It leaves a load of a vector type whole, but a store only
// if that is an intrinsic.
template <ScCaching CACHING, typename Vector> SC_FUNCTION Vector sc_load_vector(const Vector *global) {
    if constexpr (CACHING == SC_KEEP)
        return *global;
    else if constexpr (CACHING == SC_PAST_L1)
        return __ldcg(global);
    else
        return __ldcs(global);
}

template <ScCaching CACHING, typename Vector>
SC_FUNCTION void sc_store_vector(Vector *global, Vector vector) {
    if constexpr (CACHING == SC_KEEP)
        __stwb(global, vector);
    else if constexpr (CACHING == SC_SHARED)
        *global = vector;
    else
        __stcs(global, vector);
}

// A pack is COUNT neighbours that move in one instruction, or in a few. It is aligned to its size, or to 16
// bytes.
template <typename T, int COUNT> struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) ScPack {
    static constexpr int WORDS = sizeof(T) * COUNT / 4;
    unsigned words[WORDS];

    template <ScCaching CACHING = SC_KEEP> __device__ __forceinline__ void load(const void *global) {
        if constexpr (WORDS == 2) {
            const uint2 two = sc_load_vector<CACHING>((const uint2 *)global);
            words[0] = two.x, words[1] = two.y;
        } else if constexpr (WORDS < 4) {
            *this = *(const ScPack *)global;
        } else {
            SC_EACH (i, WORDS / 4) {
                const uint4 four = sc_load_vector<CACHING>((const uint4 *)global + i);
                unsigned *own = &words[4 * i];
                own[0] = four.x, own[1] = four.y, own[2] = four.z, own[3] = four.w;
            }
        }
    }

    template <ScCaching CACHING = SC_KEEP> __device__ __forceinline__ void store(void *global) const {
        if constexpr (WORDS == 1)
            *(unsigned *)global = words[0];
        else if constexpr (WORDS == 2)
            sc_store_vector<CACHING>((uint2 *)global, make_uint2(words[0], words[1]));
        else
            SC_EACH (i, WORDS / 4)
                sc_store_vector<CACHING>((uint4 *)global + i, make_uint4(words[4 * i], words[4 * i + 1],
                                                                         words[4 * i + 2], words[4 * i + 3]));
    }

    __device__ __forceinline__ void unpack(float (&numbers)[COUNT]) const {
        SC_EACH (i, COUNT) {
            if constexpr (sizeof(T) == 4)
                numbers[i] = __uint_as_float(words[i]);
            else
                numbers[i] = T::of_pair(words[i / 2], i % 2);
        }
    }
};

template <ScCaching CACHING = SC_KEEP, typename T, int COUNT>
SC_FUNCTION void sc_load_pack(float (&numbers)[COUNT], const T *first) {
    ScPack<T, COUNT> pack;
    pack.template load<CACHING>(first);
    pack.unpack(numbers);
}

template <ScCaching CACHING = SC_KEEP, typename T>
SC_FUNCTION void sc_load_pack(float (&numbers)[1], const T *first) {
    if constexpr (CACHING != SC_PAST_L1)
        numbers[0] = *first;
    else if constexpr (sizeof(T) == 4)
        numbers[0] = __ldcg(first);
    else
        numbers[0] = T::of_pair(__ldcg(&first->bits), 0);
}

template <ScCaching = SC_KEEP, typename T>
SC_FUNCTION void sc_store_pack(T *first, const float (&numbers)[1]) {
    *first = numbers[0];
}

template <ScCaching CACHING = SC_KEEP, typename T, int COUNT>
SC_FUNCTION void sc_store_pack(T *first, const float (&numbers)[COUNT]) {
    ScPack<T, COUNT> pack;
    SC_EACH (i, (int)sizeof(T) * COUNT / 4) {
        if constexpr (sizeof(T) == 4)
            pack.words[i] = __float_as_uint(numbers[i]);
        else
            pack.words[i] = T::pair(numbers[2 * i], numbers[2 * i + 1]);
    }
    pack.template store<CACHING>(first);
}

// A run starts `skew` elements past an aligned one. Gives the index of an element that is in no whole pack,
// by its number among those; or at least `length`.
template <int COUNT> SC_FUNCTION i64 sc_loose_element(i64 number, i64 skew, i64 length) {
    const i64 head = min((COUNT - skew) % COUNT, length);
    return number < head ? number : number + (length - head) / COUNT * COUNT;
}

// These two serve an unrolled loop over a pack's lanes, whose address is known only inside it.
template <typename T, int COUNT>
SC_FUNCTION float sc_take_lane(float (&pack)[COUNT], int lane, const T *own) {
    if (lane == 0)
        sc_load_pack(pack, own);
    return pack[lane];
}

template <typename T, int COUNT>
SC_FUNCTION void sc_put_lane(float (&pack)[COUNT], int lane, T *own, float number) {
    pack[lane] = number;
    if (lane == COUNT - 1)
        sc_store_pack(own - lane, pack);
}

// As sc_random, in such a loop whose first index is a multiple of 4.
SC_FUNCTION i64 sc_random_lane(ScWords &words, int lane, i64 key, i64 step, i64 index) {
    if (lane % 4 == 0)
        words = sc_philox(key, step, index >> 2);
    return lane % 4 == 0 ? words.w0 : lane % 4 == 1 ? words.w1 : lane % 4 == 2 ? words.w2 : words.w3;
}
