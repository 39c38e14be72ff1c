#include "tests/gpusim/libraries/floats.h"

#include <math.h>
#include <sys/param.h>

typedef struct {
    int fraction_bits, bias;
} Format;

static Format format_of(DType dtype) {
    return dtype == DTYPE_BF16 ? (Format){7, 127} : (Format){10, 15};
}

static int exponent_of(Format format, double number) {
    return number == 0 ? 1 - format.bias : MAX(ilogb(number), 1 - format.bias);
}

float round_to(DType dtype, double number) {
    if (dtype == DTYPE_F32 || !isfinite(number))
        return (float)number;
    Format format = format_of(dtype);
    double spacing = ldexp(1, exponent_of(format, number) - format.fraction_bits);
    double rounded = nearbyint(number / spacing) * spacing;
    return (float)(fabs(rounded) >= ldexp(2, format.bias) ? copysign(INFINITY, number) : rounded);
}

static uint16_t encode(Format format, double rounded) {
    int sign = signbit(rounded) ? 0x8000 : 0, infinity = (2 * format.bias + 1) << format.fraction_bits;
    if (!isfinite(rounded))
        return (uint16_t)(sign | (isnan(rounded) ? 0x7FFF : infinity));
    int exponent = exponent_of(format, rounded);
    int significand = (int)ldexp(fabs(rounded), format.fraction_bits - exponent);
    return (uint16_t)(sign | (((exponent + format.bias - 1) << format.fraction_bits) + significand));
}

void store_float(DType dtype, void *stored, int64_t index, float number) {
    if (dtype == DTYPE_F32)
        ((float *)stored)[index] = number;
    else
        ((uint16_t *)stored)[index] = encode(format_of(dtype), round_to(dtype, number));
}

float stored_float(DType dtype, const void *stored, int64_t index) {
    if (dtype == DTYPE_F32)
        return ((const float *)stored)[index];
    Format format = format_of(dtype);
    int bits = ((const uint16_t *)stored)[index], one = 1 << format.fraction_bits;
    int field = (bits & 0x7FFF) / one, fraction = bits % one;
    double size = field == 2 * format.bias + 1 ? (fraction ? NAN : INFINITY)
                                               : ldexp(field ? one + fraction : fraction,
                                                       MAX(field, 1) - format.bias - format.fraction_bits);
    return (float)(bits & 0x8000 ? -size : size);
}
