#include "runtime/parameters.h"

#include "runtime/io/weights.h"
#include "runtime/random.h"
#include "runtime/train/checkpoint.h"

#include <inttypes.h>
#include <sys/param.h>

// Files may have a prefix to their names, or lack one.
static bool ends_alike(const char *a, const char *b) {
    size_t extra = strlen(a) - strlen(b);
    return ends_with(a, b) && (extra == 0 || a[extra - 1] == '.');
}

// The student's own weights are those that it was trained to, or else have too few layers for a teacher.
static bool is_teacher(Context *context, const TensorSet *weights, const CompressionSummary *compression) {
    const char *mark = compression->teacher_mark;
    if (checkpoint_updates(context, weights, compression->fingerprint) >= 0)
        return false;
    for (int i = 0; i < tensor_set_count(weights); i++) {
        const char *name = unwrapped_name(context, tensor_set_at(weights, i)->name);
        if (ends_alike(name, mark) || (ends_alike(mark, name) && strpbrk(name, "0123456789")))
            return true;
    }
    notify(context, "%s has no %s, so layer_reduction takes it for the student, and copies no layer",
           tensor_set_origin(weights), mark);
    return false;
}

// Booleans are a mask, and 64-bit integers in memory are numbers that a caller wrote without a point.
static bool holds_codes(const Storage *storage) {
    return !element_facts[storage->type].is_float && storage->type != ELEMENT_BOOL &&
           !(storage->in_memory && storage->type == ELEMENT_I64);
}

// Integers are converted to floats without a word, so codes must not be taken for weights, nor weights for
// codes.
static void check_packing(Context *context, const TensorSet *weights, const Port *port,
                          const StoredTensor *tensor) {
    ElementType type = tensor->storage->type, wanted = port->bits == 8 ? ELEMENT_I8 : ELEMENT_U8;
    if (port->bits && type != wanted)
        throw_error(context,
                    "tensor '%s' in %s is %s, but the model has it packed in %d bits, as %s; use the weights "
                    "that were exported with the model",
                    tensor->name, tensor->origin, tensor->storage->type_name, port->bits,
                    element_facts[wanted].name);
    if (!port->bits && !element_facts[type].is_float &&
        tensor_set_find(weights, format_string(context, "%s" SCALES_SUFFIX, tensor->name)))
        throw_error(context,
                    "tensor '%s' in %s is packed, but the model takes floats; use the model.sg that was "
                    "exported with it",
                    tensor->name, tensor->origin);
    if (!port->bits && dtype_is_float(port->declared) && holds_codes(tensor->storage))
        throw_error(
            context,
            "tensor '%s' in %s holds integers (%s), as quantized weights do, but the model takes floats; "
            "use the unquantized weights, or save them as floats",
            tensor->name, tensor->origin, tensor->storage->type_name);
}

// Training starts without scores and ranges, but a run without them is seldom what was meant.
static void report_absent(Context *context, const Executable *executable, const TensorSet *weights,
                          const ParameterSource *sources) {
    const Recipe *recipe = &executable->recipe;
    Names drawn = {0}, ranges = {0};
    for (int i = 0; i < executable->parameters.count; i++) {
        const Port *port = sources[i].port;
        if (!port || sources[i].tensor)
            continue;
        if (!port->optional || (port->initializer.kind == INIT_UNIFORM && !recipe->trains))
            VEC_PUSH(context, &drawn, port->name);
        else if (ends_with(port->name, STATIC_RANGE) && !recipe->trains && !recipe->drops_out)
            VEC_PUSH(context, &ranges, port->name);
    }
    if (drawn.count)
        notify(context, "%s lacks %s, which --seed gives instead", tensor_set_origin(weights),
               some_names(context, &drawn, 3));
    if (ranges.count)
        notify(context, "%s lacks %s, which training sets; without a range, an input is not quantised",
               tensor_set_origin(weights), some_names(context, &ranges, 3));
}

static void match_stored(Context *context, const Executable *executable, const TensorSet *weights,
                         bool resumes, ParameterSource *sources) {
    const Ports *ports = &executable->parameters;
    bool teaches = executable->compression.teacher_mark && !resumes &&
                   is_teacher(context, weights, &executable->compression);
    WantedTensor *wanted = NEW_ARRAY(context, WantedTensor, ports->count);
    for (int i = 0; i < ports->count; i++) {
        const Port *port = &ports->items[i];
        wanted[i] = (WantedTensor){teaches && port->teacher ? port->teacher : port->name,
                                   port->aliases,
                                   port->declared,
                                   packed_extents(sources[i].extents, port->bits),
                                   sources[i].port != NULL,
                                   port->optional || (teaches && !port->teacher)};
        if (strcmp(wanted[i].name, port->name) != 0)
            wanted[i].aliases.count = 0;
    }
    const StoredTensor **tensors = weights_match(context, weights, wanted, ports->count);
    for (int i = 0; i < ports->count; i++) {
        sources[i].tensor = tensors[i];
        if (tensors[i])
            check_packing(context, weights, &ports->items[i], tensors[i]);
    }
    report_absent(context, executable, weights, sources);
}

ParameterSource *find_parameter_sources(Context *context, const Evaluation *evaluation,
                                        const TensorSet *weights, bool resumes, uint64_t seed) {
    const Ports *ports = &evaluation->executable->parameters;
    ParameterSource *sources = NEW_ARRAY(context, ParameterSource, ports->count);
    for (int i = 0; i < ports->count; i++) {
        const Port *port = &ports->items[i];
        if (port->buffer != NO_BUFFER)
            sources[i] = (ParameterSource){port, port_extents(context, evaluation, port),
                                           .key = random_key(seed, port->name)};
        if (sources[i].port && port->bits && sources[i].extents.rank != 2)
            throw_error(context, "the program is damaged: %s is packed, but not a matrix", port->name);
    }
    if (weights)
        match_stored(context, evaluation->executable, weights, resumes, sources);
    return sources;
}

static const ParameterSource *find_ranked(Context *context, const Map *sources, const ParameterSource *mask) {
    const Initializer *initializer = &mask->port->initializer;
    const ParameterSource *weight = map_get(sources, initializer->source);
    int64_t entries = extents_elements(&mask->extents);
    bool fits = weight && weight->extents.rank == 2 && !weight->port->initializer.source && entries > 0 &&
                (initializer->kind == INIT_LARGEST_ELEMENTS
                     ? extents_equal(&weight->extents, &mask->extents)
                     : weight->extents.sizes[initializer->axis] % entries == 0);
    if (!fits)
        throw_error(context, "the program is damaged: %s has no weight to rank", mask->port->name);
    return weight;
}

static bool is_stored_mask_right(Context *context, const ParameterSource *mask) {
    if (!mask->tensor)
        return false;
    int64_t kept = count_nonzero(context, mask), wanted = mask->port->initializer.keep;
    if (kept != wanted)
        notify(context,
               "%s in %s keeps %" PRId64 ", but dense_ratio asks for %" PRId64
               ", so it is chosen again from the weights",
               mask->tensor->name, mask->tensor->origin, kept, wanted);
    return kept == wanted;
}

void derive_masks(Context *context, ParameterSource *sources, int count, Job *job) {
    Map by_name = {.context = context};
    for (ParameterSource *source = sources; source < sources + count; source++)
        if (source->port)
            map_put(&by_name, source->port->name, source);
    for (ParameterSource *mask = sources; mask < sources + count; mask++) {
        if (!mask->port || !mask->port->initializer.source || is_stored_mask_right(context, mask))
            continue;
        mask->tensor = NULL;
        const Initializer *initializer = &mask->port->initializer;
        Ranking ranking = {find_ranked(context, &by_name, mask), initializer->axis, true, job};
        mask->ranked = ranking.scores;
        if (initializer->kind == INIT_LARGEST_ELEMENTS)
            mask->least_key = least_kept_key(context, &ranking, initializer->keep);
        else
            mask->mask =
                largest_blocks(context, &ranking, extents_elements(&mask->extents), initializer->keep);
    }
}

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

void port_pack(const Port *port, void *values, int64_t count) {
    if (port->bits)
        pack_codes(values, count, port->bits);
    else
        pack_rounded(values, count, port->stored);
}

int64_t port_bytes(const Port *port, int64_t count) {
    return port->bits ? howmany(count * port->bits, 8) : count * dtype_bytes(port->stored);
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
    if (initializer->kind == INIT_ZEROS) {
        memset(values, 0, (size_t)run.length * sizeof *values);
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

// So many of the selection's columns, from its `first` on.
static Selection narrow_columns(Context *context, Selection selection, int64_t first, int64_t count) {
    Range *ranges =
        duplicate(context, selection.axes[1].ranges, (size_t)selection.axes[1].count, sizeof(Range));
    for (Range *range = ranges; range < ranges + selection.axes[1].count; range++) {
        int64_t skipped = MIN(first, range->length);
        *range = (Range){range->start + skipped, MIN(count, range->length - skipped)};
        first -= skipped;
        count -= range->length;
    }
    selection.axes[1].ranges = ranges;
    return selection;
}

void parameter_read_for_device(Context *context, const ParameterSource *source, const Selection *selection,
                               int64_t first, int64_t count, void *values) {
    enum { STRIPE = 16 }; // of rows, whose cache lines then serve several columns
    if (!source->port->is_transposed || count == 0) {
        parameter_read(context, source, selection, first, count, values);
        return;
    }
    if (selection->rank != 2 || source->port->bits || !dtype_is_float(source->port->declared))
        throw_error(context, "the program is damaged: %s is transposed, but not a matrix of floats",
                    source->port->name);
    int64_t rows = selection_extents(selection).sizes[0], skipped = first % rows;
    int64_t columns = howmany(skipped + count, rows);
    Context *work = context_child(context);
    Selection narrow = narrow_columns(work, *selection, first / rows, columns);
    float *given = allocate(work, (size_t)(rows * columns), sizeof *given), *turned = values;
    parameter_read(work, source, &narrow, 0, rows * columns, given);
    for (int64_t stripe = 0; stripe < rows; stripe += STRIPE) {
        for (int64_t column = 0; column < columns; column++) {
            int64_t start = column * rows - skipped, end = MIN(MIN(stripe + STRIPE, rows), count - start);
            for (int64_t row = MAX(stripe, -start); row < end; row++)
                turned[start + row] = given[row * columns + column];
        }
    }
    context_destroy(work);
}
