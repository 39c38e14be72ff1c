#include "driver/export/export.h"

#include <sys/param.h>

enum { TILE = 32 };

float *transposed_copy(Context *context, const float *values, int64_t rows, int64_t columns) {
    float *copy = NEW_ARRAY(context, float, rows *columns);
    for (int64_t first = 0; first < rows; first += TILE)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = first; row < MIN(first + TILE, rows); row++)
                copy[column * rows + row] = values[row * columns + column];
    return copy;
}

int64_t keep_indices(float *values, int64_t outer, int64_t length, int64_t inner, const bool *stays) {
    int64_t kept = 0;
    for (int64_t i = 0; i < outer * length; i++)
        if (stays[i % length])
            memmove(values + kept++ * inner, values + i * inner, (size_t)inner * sizeof *values);
    return outer ? kept / outer : 0;
}

typedef struct {
    float *values, *codes;
    int64_t length;
    float scale, zero;
} QuantizedRun;

static void widen_range(const float *values, int64_t count, float *lowest, float *highest) {
    for (int64_t i = 0; i < count; i++) {
        *lowest = MIN(*lowest, values[i]);
        *highest = MAX(*highest, values[i]);
    }
}

static void quantize_uniformly(QuantizedRun *run, int bits, bool asymmetric) {
    float lowest = INFINITY, highest = -INFINITY, half = ldexpf(1, bits - 1);
    widen_range(run->values, run->length, &lowest, &highest);
    float step = asymmetric ? (highest - lowest) / (2 * half) : MAX(-lowest, highest) / half;
    float lowest_level = asymmetric ? 0 : -half, first = asymmetric && step != 0 ? rintf(lowest / step) : 0;
    // The products are kept apart from the sums, as on the devices.
    float offset = first * step + 0.0F;
    run->scale = step == 0 ? highest : step;
    run->zero = asymmetric && step != 0 ? -first - half : 0;
    for (int64_t i = 0; i < run->length; i++) {
        if (step == 0) {
            run->codes[i] = (float)(run->values[i] != 0);
            continue;
        }
        float level = rintf((run->values[i] - offset) / step);
        level = MIN(MAX(level, lowest_level), lowest_level + 2 * half - 1);
        run->values[i] = (level * step + 0.0F) + offset;
        run->codes[i] = asymmetric ? level - half : level;
    }
}

// Of the magnitudes above the threshold.
static float mean_magnitude(const QuantizedRun *run, float threshold) {
    double sum = 0;
    int64_t count = 0;
    for (int64_t i = 0; i < run->length; i++) {
        float size = fabsf(run->values[i]);
        sum += size > threshold ? size : 0;
        count += size > threshold;
    }
    return (float)sum / (float)MAX(count, 1);
}

static void quantize_to_signs(QuantizedRun *run, int bits) {
    float mean = mean_magnitude(run, -1),
          threshold = bits == TERNARY_BITS ? mean * (float)TERNARY_THRESHOLD : 0;
    run->scale = bits == TERNARY_BITS ? mean_magnitude(run, threshold) : mean;
    for (int64_t i = 0; i < run->length; i++) {
        run->codes[i] = fabsf(run->values[i]) > threshold ? copysignf(1, run->values[i]) : 0;
        run->values[i] = run->codes[i] * run->scale;
    }
}

static void give_up_codes(HostMatrix *matrix, const char *reason) {
    matrix->unpackable = matrix->codes ? reason : matrix->unpackable;
    matrix->codes = NULL;
}

static void start_codes(Context *context, HostMatrix *matrix, int bits, int64_t runs) {
    matrix->bits = bits;
    matrix->runs = runs;
    matrix->codes = NEW_ARRAY(context, float, matrix->rows * matrix->columns);
    matrix->scales = NEW_ARRAY(context, float, runs);
    matrix->zeros = NEW_ARRAY(context, float, runs);
}

void matrix_encode_rows(Context *context, HostMatrix *matrix) {
    start_codes(context, matrix, 8, matrix->rows);
    for (int64_t row = 0; row < matrix->rows; row++) {
        const float *values = matrix->values + row * matrix->columns;
        float lowest = 0, highest = 0;
        widen_range(values, matrix->columns, &lowest, &highest);
        float step = matrix->scales[row] = highest / UINT8_MAX - lowest / UINT8_MAX;
        float zero = matrix->zeros[row] = step == 0 ? 0 : INT8_MIN - rintf(lowest / step);
        for (int64_t i = 0; step != 0 && i < matrix->columns; i++)
            matrix->codes[row * matrix->columns + i] = fminf(rintf(values[i] / step) + zero, INT8_MAX);
    }
}

void matrix_quantize(Context *context, HostMatrix *matrix, const Quantizer *quantizer, Precision precision) {
    int64_t elements = matrix->rows * matrix->columns, length = elements / quantizer->groups;
    int64_t repeats = matrix->rows % quantizer->groups == 0 ? matrix->rows / quantizer->groups : 1;
    const float *unquantized =
        precision.share != 0 ? duplicate(context, matrix->values, (size_t)elements, sizeof(float)) : NULL;
    start_codes(context, matrix, precision.bits <= 4 ? 4 : 8, quantizer->groups * repeats);
    for (int64_t group = 0; group < quantizer->groups; group++) {
        QuantizedRun run = {matrix->values + group * length, matrix->codes + group * length,
                            .length = length};
        if (precision.bits > TERNARY_BITS)
            quantize_uniformly(&run, precision.bits, quantizer->asymmetric);
        else
            quantize_to_signs(&run, precision.bits);
        for (int64_t i = group * repeats; i < (group + 1) * repeats; i++) {
            matrix->scales[i] = run.scale;
            matrix->zeros[i] = run.zero;
        }
    }
    for (int64_t i = 0; unquantized && i < elements; i++)
        matrix->values[i] =
            (float)(precision.share * unquantized[i] + (1 - precision.share) * matrix->values[i]);
    if (precision.bits > 8 || unquantized)
        give_up_codes(matrix, "it has more than 8 bits");
}

// A run that has nothing left needs no code for 0.
static void zero_codes(HostMatrix *matrix, int64_t run) {
    int64_t length = matrix->rows * matrix->columns / matrix->runs, left = 0;
    const float *values = matrix->values + run * length;
    float *codes = matrix->codes + run * length, half = ldexpf(1, matrix->bits - 1);
    for (int64_t i = 0; i < length; i++)
        left += values[i] != 0;
    if (left == 0)
        matrix->scales[run] = matrix->zeros[run] = 0;
    float zero = matrix->zeros[run];
    for (int64_t i = 0; i < length; i++)
        codes[i] = values[i] == 0 ? zero : codes[i];
    if (left < length && (zero < -half || zero >= half))
        give_up_codes(matrix, "it is pruned, and 0 is not among its levels");
}

void matrix_mask(HostMatrix *matrix, const float *mask, int64_t row_step, int64_t column_step) {
    for (int64_t row = 0; row < matrix->rows; row++) {
        for (int64_t column = 0; column < matrix->columns; column++) {
            float factor = mask[row * row_step + column * column_step];
            matrix->values[row * matrix->columns + column] *= factor;
            if (factor != 0 && factor != 1)
                give_up_codes(matrix, "its mask has entries other than 0 and 1");
        }
    }
    for (int64_t run = 0; matrix->codes && run < matrix->runs; run++)
        zero_codes(matrix, run);
}

void matrix_keep(HostMatrix *matrix, const bool *rows, const bool *columns) {
    if ((rows || columns) && matrix->runs != matrix->rows)
        give_up_codes(matrix, "it shrinks, and its quantize_groups are not whole rows");
    if (columns) {
        if (matrix->codes)
            keep_indices(matrix->codes, matrix->rows, matrix->columns, 1, columns);
        matrix->columns = keep_indices(matrix->values, matrix->rows, matrix->columns, 1, columns);
    }
    if (rows && matrix->codes) {
        keep_indices(matrix->codes, 1, matrix->rows, matrix->columns, rows);
        keep_indices(matrix->scales, 1, matrix->rows, 1, rows);
        matrix->runs = keep_indices(matrix->zeros, 1, matrix->rows, 1, rows);
    }
    if (rows)
        matrix->rows = keep_indices(matrix->values, 1, matrix->rows, matrix->columns, rows);
}
