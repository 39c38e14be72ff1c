#include "api/compare.h"

#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

// Sharding only reorders sums, which in f32 stays well within this. The floor is for results that cancel to
// nothing.
static const double RELATIVE_TOLERANCE = 3e-5, TOLERANCE_FLOOR = 2e-6;

enum { CHUNK = 4096 };

typedef union {
    float floats[CHUNK];
    int64_t integers[CHUNK];
} Chunk;

static double difference(float a, float b) {
    if (isfinite(a) && isfinite(b))
        return fabs((double)a - b);
    return a == b || (isnan(a) && isnan(b)) ? 0 : INFINITY;
}

shardc_comparison compare_tensors(Context *context, const StoredTensor *reference,
                                  const StoredTensor *other) {
    bool floats = tensor_is_float(context, reference);
    Selection whole = selection_whole(context, &reference->extents);
    Chunk *a = NEW(context, Chunk), *b = NEW(context, Chunk);
    int64_t elements = extents_elements(&reference->extents), not_finite = 0;
    double error = 0, largest = 0;
    for (int64_t first = 0; first < elements; first += CHUNK) {
        int64_t count = MIN(CHUNK, elements - first);
        tensor_read(context, reference, &whole, first, count, floats ? DTYPE_F32 : DTYPE_I64, a);
        tensor_read(context, other, &whole, first, count, floats ? DTYPE_F32 : DTYPE_I64, b);
        for (int64_t i = 0; i < count && floats; i++) {
            error = fmax(error, difference(a->floats[i], b->floats[i]));
            largest = isfinite(a->floats[i]) ? fmax(largest, fabsf(a->floats[i])) : largest;
            not_finite += !isfinite(a->floats[i]);
        }
        for (int64_t i = 0; i < count && !floats; i++)
            error = fmax(error, (double)fabsl((long double)a->integers[i] - b->integers[i]));
    }
    if (not_finite)
        notify(context,
               "%" PRId64 " of the %" PRId64
               " values of %s are not finite even unsharded, so they show little",
               not_finite, elements, reference->name);
    return (shardc_comparison){reference->name, error,
                               floats ? RELATIVE_TOLERANCE * largest + TOLERANCE_FLOOR : 0};
}
