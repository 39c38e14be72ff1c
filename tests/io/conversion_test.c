#include "tests/io/files.h"

#include <math.h>

static const struct {
    const char *name;
    DType dtype;
    int fraction_bits, bias;
} halves[] = {{"F16", DTYPE_F16, 10, 15}, {"BF16", DTYPE_BF16, 7, 127}};

// From the definition, as if the exponent of infinity were an ordinary one.
static double half_magnitude(int format, int bits) {
    int one = 1 << halves[format].fraction_bits, exponent = bits / one, fraction = bits % one;
    return ldexp((double)(exponent ? one + fraction : 2 * fraction) / one, exponent - halves[format].bias);
}

static int infinity_bits(int format) {
    return (2 * halves[format].bias + 1) << halves[format].fraction_bits;
}

static float half_value(int format, int bits) {
    int magnitude = bits & 0x7FFF;
    float special = magnitude == infinity_bits(format) ? INFINITY : NAN;
    float value = magnitude < infinity_bits(format) ? (float)half_magnitude(format, magnitude) : special;
    return bits & 0x8000 ? -value : value;
}

static void assert_same(float actual, float expected) {
    if (isnan(expected) ? !isnan(actual) : actual != expected || !signbit(actual) != !signbit(expected))
        ck_abort_msg("%a should be %a", actual, expected);
}

TEST(every_half_is_read_exactly) {
    static uint16_t all[1 << 16];
    for (int bits = 0; bits < COUNT_OF(all); bits++)
        all[bits] = (uint16_t)bits;
    const float *values = read_all(stored_tensor(halves[_i].name, "[65536]", BYTES_OF(all)), DTYPE_F32);
    for (int bits = 0; bits < COUNT_OF(all); bits++)
        assert_same(values[bits], half_value(_i, bits));
}

TEST(rounding_goes_to_the_nearest_and_ties_to_even) {
    for (int bits = 0; bits < infinity_bits(_i); bits++) {
        float low = half_value(_i, bits), high = half_value(_i, bits + 1), even = bits % 2 ? high : low;
        float middle = (float)((half_magnitude(_i, bits) + half_magnitude(_i, bits + 1)) / 2);
        float values[] = {low, nextafterf(middle, 0), middle, -middle, nextafterf(middle, INFINITY)};
        const float expected[] = {low, low, even, -even, high};
        round_to_declared(values, COUNT_OF(values), halves[_i].dtype);
        for (int i = 0; i < COUNT_OF(values); i++)
            assert_same(values[i], expected[i]);
    }
    const uint32_t special[] = {0x7F800001, 0xFFFFFFFF, 0xFF800000, 0x3F800001};
    const float expected[] = {NAN, NAN, -INFINITY, 1};
    const float *values = read_all(stored_tensor("F32", "[4]", BYTES_OF(special)), halves[_i].dtype);
    for (int i = 0; i < COUNT_OF(expected); i++)
        assert_same(values[i], expected[i]);
}

#define ONE(Type, value) \
    { &(const Type){value}, sizeof(Type) }

static const struct {
    const char *type;
    Bytes element;
    DType declared;
    int64_t value;
} fitting[] = {
    {"BOOL", ONE(uint8_t, 2), DTYPE_I32, 1},
    {"U8", ONE(uint8_t, 255), DTYPE_I32, 255},
    {"I8", ONE(int8_t, -128), DTYPE_I32, -128},
    {"U16", ONE(uint16_t, 65535), DTYPE_I32, 65535},
    {"I16", ONE(int16_t, -300), DTYPE_I32, -300},
    {"U32", ONE(uint32_t, UINT32_MAX), DTYPE_I64, UINT32_MAX},
    {"I32", ONE(int32_t, INT32_MIN), DTYPE_I32, INT32_MIN},
    {"U64", ONE(uint64_t, INT64_MAX), DTYPE_I64, INT64_MAX},
    {"I64", ONE(int64_t, INT32_MAX), DTYPE_I32, INT32_MAX},
    {"I64", ONE(int64_t, INT64_MIN), DTYPE_I64, INT64_MIN},
    {"F16", ONE(uint16_t, 0xC200), DTYPE_I32, -3},
    {"BF16", ONE(uint16_t, 0x4040), DTYPE_I32, 3},
    {"F32", ONE(float, -0x1p31f), DTYPE_I32, INT32_MIN},
    {"F64", ONE(double, 4294967297.0), DTYPE_I64, 4294967297},
};

TEST(a_whole_number_has_any_declared_type) {
    const StoredTensor *tensor = stored_tensor(fitting[_i].type, "[]", fitting[_i].element);
    ck_assert_int_eq(*(int64_t *)read_all(tensor, fitting[_i].declared), fitting[_i].value);
    assert_same(*(float *)read_all(tensor, DTYPE_F32), (float)fitting[_i].value);
}

static const struct {
    const char *type;
    Bytes element;
    DType declared;
    const char *error;
} unfit[] = {
    {"I64", ONE(int64_t, 4294967297), DTYPE_I32,
     "4294967297, which is outside the range of the declared type i32"},
    {"I64", ONE(int64_t, -2147483649), DTYPE_I32, "-2147483649, which is outside"},
    {"U32", ONE(uint32_t, 2147483648), DTYPE_I32, "2147483648, which is outside"},
    {"U64", ONE(uint64_t, UINT64_MAX), DTYPE_I64, "18446744073709551615, which is outside"},
    {"U64", ONE(uint64_t, UINT64_MAX), DTYPE_I32, "18446744073709551615, which is outside"},
    {"F32", ONE(float, 0x1p31f), DTYPE_I32, "2147483648, which is outside"},
    {"F64", ONE(double, 0x1p63), DTYPE_I64, "9.2233720368547758e+18, which is outside"},
    {"F64", ONE(double, 1 + 0x1p-40), DTYPE_I64, "1.0000000000009095, which is not a whole number"},
    {"F32", ONE(float, NAN), DTYPE_I64, "nan, which is not a whole number"},
    {"F16", ONE(uint16_t, 0x7C00), DTYPE_I32, "inf, which is not a whole number"},
};

TEST(nothing_is_narrowed_silently) {
    Bytes element = unfit[_i].element;
    char *data = allocate(test_context, 6, element.length);
    memcpy(data + 4 * element.length, element.data, element.length);
    const StoredTensor *tensor = stored_tensor(unfit[_i].type, "[3, 2]", (Bytes){data, 6 * element.length});
    assert_contains(
        read_error(tensor, unfit[_i].declared),
        format_string(test_context, "'t' in %s: the value at [2, 0] is %s", tensor->origin, unfit[_i].error));

    Selection other_column = {2, {{1, &(Range){0, 3}}, {1, &(Range){1, 1}}}};
    int64_t values[3] = {-1, -1, -1};
    tensor_read(test_context, tensor, &other_column, 0, 3, unfit[_i].declared, values);
    ck_assert_mem_eq(values, ((int64_t[]){0, 0, 0}), sizeof values);
}

void add_tests(TCase *tests) {
    ADD_ROW_TESTS(tests, every_half_is_read_exactly, halves);
    ADD_ROW_TESTS(tests, rounding_goes_to_the_nearest_and_ties_to_even, halves);
    ADD_ROW_TESTS(tests, a_whole_number_has_any_declared_type, fitting);
    ADD_ROW_TESTS(tests, nothing_is_narrowed_silently, unfit);
}
