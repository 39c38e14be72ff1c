// A parameter's values, once its source is known.
#include "runtime/parameters.h"

#include "runtime/io/storage.h"
#include "runtime/random.h"
#include "runtime/ranking.h"

#include <sys/param.h>

Extents packed_extents(Extents extents, int bits) {
    if (bits == 4)
        extents.sizes[1] = howmany(extents.sizes[1], 2);
    return extents;
}

int64_t pack_codes(void *values, int64_t count, int bits) {
    unsigned char *bytes = values;
    for (int64_t i = 0; i < count; i++) {
        float value = 0;
        memcpy(&value, (float *)values + i, sizeof value);
        unsigned code = (unsigned)(int)value;
        if (bits == 8)
            bytes[i] = (unsigned char)code;
        else
            bytes[i / 2] = (unsigned char)(i % 2 ? bytes[i / 2] | code << 4 : code & 15);
    }
    return howmany(count * bits, 8);
}

typedef struct {
    Context *context;
    const ParameterSource *source;
    int64_t first;
    float *values;
} ParameterRead;

static void initialize_run(void *user, Run run) {
    const ParameterRead *reading = user;
    const ParameterSource *source = reading->source;
    const Initializer *initializer = &source->port->initializer;
    float *values = reading->values + (run.slice_start - reading->first);
    if (initializer->kind == INIT_NORMAL) {
        random_normal(source->key, run.whole_start, run.length, initializer->deviation, values);
        round_to_declared(values, run.length, source->port->declared);
        return;
    }
    Ranking ranking = {source->ranked, initializer->axis, .by_magnitude = true};
    for (int64_t i = 0, index = run.whole_start; i < run.length; i++, index++) {
        if (initializer->kind == INIT_UNIFORM)
            values[i] = (float)((2 * random_fraction(source->key, index) - 1) * initializer->deviation);
        else if (initializer->kind == INIT_LARGEST_ELEMENTS)
            values[i] = (float)(score_key(&ranking, values[i], index) >= source->least_key);
        else
            values[i] = source->mask ? source->mask[index] : (float)(initializer->kind == INIT_ONES);
    }
}

static void read_nibbles(void *user, Run run) {
    const ParameterRead *reading = user;
    const StoredTensor *tensor = reading->source->tensor;
    int64_t width = reading->source->extents.sizes[1], row_bytes = tensor->extents.sizes[1];
    int64_t last = run.whole_start + run.length - 1;
    int64_t first_byte = run.whole_start / width * row_bytes + run.whole_start % width / 2;
    int64_t bytes = last / width * row_bytes + last % width / 2 + 1 - first_byte;
    Context *work = context_child(reading->context);
    unsigned char *stored = allocate(work, (size_t)bytes, 1);
    tensor_read_stored(work, tensor, first_byte, bytes, stored);
    float *values = reading->values + (run.slice_start - reading->first);
    for (int64_t i = 0, column = run.whole_start % width; i < run.length; i++) {
        values[i] = (float)(((*stored >> 4 * (column % 2) & 15) ^ 8) - 8);
        stored += column % 2 || column == width - 1;
        column = column == width - 1 ? 0 : column + 1;
    }
    context_destroy(work);
}

void parameter_read(Context *context, const ParameterSource *source, const Selection *selection,
                    int64_t first, int64_t count, void *values) {
    if (source->tensor && source->port->bits != 4) {
        tensor_read(context, source->tensor, selection, first, count, source->port->declared, values);
        return;
    }
    if (!source->tensor && source->port->initializer.kind == INIT_LARGEST_ELEMENTS)
        parameter_read(context, source->ranked, selection, first, count, values);
    selection_visit(selection, &source->extents, first, count, source->tensor ? read_nibbles : initialize_run,
                    &(ParameterRead){context, source, first, values});
}
