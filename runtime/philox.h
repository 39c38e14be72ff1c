// Counter-based random numbers. The host and the GPU compile this one text, so it includes nothing.

#ifdef __cplusplus
#define PHILOX_FUNCTION __device__ inline
#define PHILOX_UNROLLED _Pragma("unroll")
#else
#define PHILOX_FUNCTION static inline __attribute__((always_inline))
#define PHILOX_UNROLLED _Pragma("GCC unroll 10")
#endif

// Philox4x32-10, of Salmon, Moraes, Dror and Shaw.
PHILOX_FUNCTION void philox_rounds(unsigned long long key, unsigned words[4]) {
    unsigned low = (unsigned)key, high = (unsigned)(key >> 32);
    PHILOX_UNROLLED for (int round = 0; round < 10; round++) {
        unsigned long long first = 0xD2511F53ULL * words[0], second = 0xCD9E8D57ULL * words[2];
        words[0] = (unsigned)(second >> 32) ^ words[1] ^ low;
        words[1] = (unsigned)second;
        words[2] = (unsigned)(first >> 32) ^ words[3] ^ high;
        words[3] = (unsigned)first;
        low += 0x9E3779B9;
        high += 0xBB67AE85;
    }
}

PHILOX_FUNCTION void philox_words(unsigned long long key, long long counter, unsigned words[4]) {
    words[0] = (unsigned)counter;
    words[1] = (unsigned)((unsigned long long)counter >> 32);
    words[2] = words[3] = 0;
    philox_rounds(key, words);
}

// Strictly between 0 and 1.
PHILOX_FUNCTION double philox_fraction(unsigned long long key, long long counter) {
    unsigned words[4];
    philox_words(key, counter, words);
    return ((double)(long long)((unsigned long long)words[0] << 20 | words[1] >> 12) + 0.5) * 0x1p-52;
}
