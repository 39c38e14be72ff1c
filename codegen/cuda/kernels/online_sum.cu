
constexpr float SC_NO_SCORE = -3.40282347e38f; // finite, so that two of them differ by 0

// A thread's sum of exponentials, relative to the largest exponent so far. Up to WIDTH exponents wait for
// fold(), which rescales the sum once for them all.
template <int WIDTH, typename Total> struct ScExpSum {
    float largest = SC_NO_SCORE, waiting[WIDTH];
    Total total = 0;

    __device__ __forceinline__ ScExpSum() {
        SC_EACH (i, WIDTH)
            waiting[i] = -SC_INFINITY;
    }

    __device__ __forceinline__ ScExpSum with(float exponent) const {
        ScExpSum next = *this;
        SC_EACH (i, WIDTH)
            next.waiting[i] = i + 1 < WIDTH ? waiting[i + 1] : exponent;
        return next;
    }

    // Takes the largest of all the thread's exponents. A NaN loses the maximum, but still reaches the total.
    __device__ __forceinline__ void fold(float so_far) {
        const float peak = fmaxf(so_far, largest);
        float sum = 0.0f;
        SC_EACH (i, WIDTH) {
            sum += sc_quick_exp2((waiting[i] - peak) * SC_LOG2_E);
            waiting[i] = -SC_INFINITY;
        }
        total = total * sc_quick_exp2((largest - peak) * SC_LOG2_E) + sum;
        largest = peak;
    }
};

// As sc_block_sum, and relative to the largest exponent of all.
template <int THREADS, typename T, int WIDTH, typename Total>
SC_FUNCTION T sc_block_online_sum(const ScExpSum<WIDTH, Total> &own) {
    return sc_block_sum<THREADS, T>(own.total * sc_exp(own.largest - sc_block_max<THREADS>(own.largest)));
}
