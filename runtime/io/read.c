// Reads slices of stored tensors, in bounded memory.
#include "runtime/io/tensors.h"

#include <sys/param.h>

enum {
    BUFFER_BYTES = 256 << 10,
    // Runs and gaps up to this long cost less to copy than a system call does, so they share one.
    SHORT_BYTES = 1024,
    BATCH_RUNS = 512,
};

typedef struct {
    Context *scratch;
    const StoredTensor *tensor;
    const Storage *storage;
    bool as_stored; // no conversion to `declared`
    DType declared;
    int stored_bytes, result_bytes; // of an element
    Extents layout;                 // the axes in the order they are stored in
    char *buffer;
    int64_t buffer_bytes;
    char *destination;
    int64_t first; // the element of the slice that `destination` starts at
    Run batch[BATCH_RUNS];
    int batched;
} SliceReader;

bool tensor_is_float(Context *context, const StoredTensor *tensor) {
    const Storage *storage = tensor->storage;
    if (storage->type == ELEMENT_OTHER)
        throw_error(
            context,
            "tensor '%s' in %s has the type %.40s, which shardc cannot read; it reads F16, BF16, F32, "
            "F64, integers and BOOL",
            tensor->name, tensor->origin, storage->type_name);
    if (storage->rank > MAX_AXES)
        throw_error(context, "tensor '%s' in %s has %d axes; the limit is %d", tensor->name, tensor->origin,
                    storage->rank, MAX_AXES);
    return element_facts[storage->type].is_float;
}

static Extents reversed_extents(const Extents *extents) {
    Extents reversed = {.rank = extents->rank};
    for (int axis = 0; axis < extents->rank; axis++)
        reversed.sizes[axis] = extents->sizes[extents->rank - 1 - axis];
    return reversed;
}

static _Noreturn void throw_unfit(const SliceReader *reader, int64_t index, const char *element) {
    Extents position = extents_position(reader->layout, index);
    if (reader->storage->column_major)
        position = reversed_extents(&position);
    Context *context = reader->scratch;
    throw_error(context, "tensor '%s' in %s: the value at %s is %s", reader->tensor->name,
                reader->tensor->origin, extents_text(context, &position),
                element_refusal(context, reader->storage->type, element, reader->declared));
}

static char *destination_of(const SliceReader *reader, Run run) {
    return reader->destination + (run.slice_start - reader->first) * reader->result_bytes;
}

static void deliver(const SliceReader *reader, Run run, const char *source) {
    char *destination = destination_of(reader, run);
    if (reader->as_stored) {
        if (source != destination)
            memcpy(destination, source, (size_t)(run.length * reader->stored_bytes));
        return;
    }
    int64_t fitting =
        elements_convert(reader->storage->type, source, run.length, reader->declared, destination);
    if (fitting < run.length)
        throw_unfit(reader, run.whole_start + fitting, source + fitting * reader->stored_bytes);
}

static void fetch(const SliceReader *reader, int64_t start, int64_t count, char *elements) {
    const Storage *storage = reader->storage;
    read_exactly(reader->scratch, storage->descriptor, reader->tensor->origin,
                 storage->offset + start * reader->stored_bytes, count * reader->stored_bytes, elements);
    if (storage->big_endian)
        elements_swap_bytes(storage->type, elements, count);
}

static const char *fetch_buffered(SliceReader *reader, int64_t start, int64_t count) {
    // It is zeroed, which at its full length would cost a small batch more than the reading does.
    if (count * reader->stored_bytes > reader->buffer_bytes) {
        reader->buffer_bytes = MIN(2 * count * reader->stored_bytes, BUFFER_BYTES);
        reader->buffer = allocate(reader->scratch, (size_t)reader->buffer_bytes, 1);
    }
    fetch(reader, start, count, reader->buffer);
    return reader->buffer;
}

static void read_run(SliceReader *reader, Run run) {
    if (reader->as_stored || reader->storage->type == element_of_dtype(dtype_computed(reader->declared))) {
        fetch(reader, run.whole_start, run.length, destination_of(reader, run));
        deliver(reader, run, destination_of(reader, run));
        return;
    }
    int64_t capacity = BUFFER_BYTES / reader->stored_bytes;
    for (int64_t done = 0; done < run.length; done += capacity) {
        Run piece = {run.whole_start + done, run.slice_start + done, MIN(capacity, run.length - done)};
        deliver(reader, piece, fetch_buffered(reader, piece.whole_start, piece.length));
    }
}

static int64_t run_end(Run run) {
    return run.whole_start + run.length;
}

static void read_batch(SliceReader *reader) {
    const Run *runs = reader->batch;
    int count = reader->batched;
    reader->batched = 0;
    if (count == 1)
        read_run(reader, runs[0]);
    if (count <= 1)
        return;
    int64_t start = runs[0].whole_start;
    const char *span = fetch_buffered(reader, start, run_end(runs[count - 1]) - start);
    for (int i = 0; i < count; i++)
        deliver(reader, runs[i], span + (runs[i].whole_start - start) * reader->stored_bytes);
}

static bool joins_batch(const SliceReader *reader, Run run) {
    Run last = reader->batch[reader->batched - 1];
    int64_t gap = run.whole_start - run_end(last), span = run_end(run) - reader->batch[0].whole_start;
    return reader->batched < BATCH_RUNS && gap >= 0 && span * reader->stored_bytes <= BUFFER_BYTES &&
           MAX(gap, MAX(run.length, last.length)) * reader->stored_bytes <= SHORT_BYTES;
}

static void take_run(void *user, Run run) {
    SliceReader *reader = user;
    if (reader->storage->in_memory) {
        deliver(reader, run, reader->storage->memory + run.whole_start * reader->stored_bytes);
        return;
    }
    if (reader->batched > 0 && !joins_batch(reader, run))
        read_batch(reader);
    reader->batch[reader->batched++] = run;
}

static void read_in_stored_order(SliceReader *reader, const Selection *selection, int64_t first,
                                 int64_t count, char *destination) {
    reader->destination = destination;
    reader->first = first;
    selection_visit(selection, &reader->layout, first, count, take_run, reader);
    read_batch(reader);
}

// Keeps positions [start, start + length) of what the selection takes on one axis.
static void narrow_axis(Context *context, Selection *selection, int axis, int64_t start, int64_t length) {
    int count = selection->axes[axis].count;
    Range *ranges = duplicate(context, selection->axes[axis].ranges, (size_t)count, sizeof *ranges);
    for (int i = 0; i < count; i++) {
        int64_t skipped = MIN(start, ranges[i].length);
        ranges[i] = (Range){ranges[i].start + skipped, MIN(length, ranges[i].length - skipped)};
        start -= skipped;
        length -= ranges[i].length;
    }
    selection->axes[axis].ranges = ranges;
}

// Reads all of a selection in the file's order, a buffer at a time, and puts each element in its place.
static void read_transposed(SliceReader *reader, const Selection *box, char *buffer, char *destination) {
    Extents extents = selection_extents(box);
    Selection reversed = {.rank = box->rank};
    int64_t strides[MAX_AXES] = {0}, position[MAX_AXES] = {0}, total = 1;
    for (int axis = box->rank - 1; axis >= 0; axis--) {
        reversed.axes[box->rank - 1 - axis] = box->axes[axis];
        strides[axis] = total;
        total *= extents.sizes[axis];
    }
    int bytes = reader->result_bytes;
    for (int64_t done = 0, place = 0, capacity = BUFFER_BYTES / bytes; done < total; done += capacity) {
        int64_t count = MIN(capacity, total - done);
        read_in_stored_order(reader, &reversed, done, count, buffer);
        for (int64_t i = 0; i < count; i++) {
            memcpy(destination + place * bytes, buffer + i * bytes, (size_t)bytes);
            for (int axis = 0; axis < box->rank; axis++) {
                place += strides[axis];
                if (++position[axis] < extents.sizes[axis])
                    break;
                place -= position[axis] * strides[axis];
                position[axis] = 0;
            }
        }
    }
}

// A stretch of a row-major slice is a few boxes: the rest of a row, whole rows, the start of a row.
static void read_column_major(SliceReader *reader, const Selection *selection, int64_t first, int64_t count,
                              char *destination) {
    Extents slice = selection_extents(selection);
    char *buffer = allocate(reader->scratch, BUFFER_BYTES, 1);
    for (int64_t at = first, end = first + count; at < end;) {
        Selection box = *selection;
        int64_t stride = extents_elements(&slice), taken = 0;
        for (int axis = 0; taken == 0; axis++) {
            stride /= slice.sizes[axis];
            int64_t start = at / stride % slice.sizes[axis];
            int64_t steps = at % stride == 0 ? MIN((end - at) / stride, slice.sizes[axis] - start) : 0;
            narrow_axis(reader->scratch, &box, axis, start, MAX(steps, 1));
            taken = steps * stride;
        }
        read_transposed(reader, &box, buffer, destination + (at - first) * reader->result_bytes);
        at += taken;
    }
}

static SliceReader start_reader(Context *context, const StoredTensor *tensor) {
    const Storage *storage = tensor->storage;
    return (SliceReader){.scratch = context_child(context),
                         .tensor = tensor,
                         .storage = storage,
                         .stored_bytes = element_facts[storage->type].bytes,
                         .layout =
                             storage->column_major ? reversed_extents(&tensor->extents) : tensor->extents};
}

static void read_and_finish(SliceReader *reader, const Selection *selection, int64_t first, int64_t count,
                            void *destination) {
    if (reader->storage->column_major)
        read_column_major(reader, selection, first, count, destination);
    else
        read_in_stored_order(reader, selection, first, count, destination);
    context_destroy(reader->scratch);
}

static bool lies_within(const Selection *selection, const Extents *whole, int64_t first, int64_t count) {
    if (selection->rank != whole->rank)
        return false;
    for (int axis = 0; axis < whole->rank; axis++) {
        for (int i = 0; i < selection->axes[axis].count; i++) {
            Range range = selection->axes[axis].ranges[i];
            if (range.start < 0 || range.length < 0 ||
                (range.length > 0 && range.length > whole->sizes[axis] - range.start))
                return false;
        }
    }
    Extents slice = selection_extents(selection);
    return first >= 0 && count >= 0 && count <= extents_elements(&slice) - first;
}

static void require_readable(Context *context, const StoredTensor *tensor, const Selection *selection,
                             int64_t first, int64_t count) {
    tensor_is_float(context, tensor);
    if (!lies_within(selection, &tensor->extents, first, count))
        throw_error(context, "the slice to read lies outside tensor '%s' in %s, whose shape is %s",
                    tensor->name, tensor->origin, extents_text(context, &tensor->extents));
}

void tensor_read(Context *context, const StoredTensor *tensor, const Selection *selection, int64_t first,
                 int64_t count, DType declared, void *destination) {
    require_readable(context, tensor, selection, first, count);
    SliceReader reader = start_reader(context, tensor);
    reader.declared = declared;
    reader.result_bytes = dtype_bytes(dtype_computed(declared));
    read_and_finish(&reader, selection, first, count, destination);
}

void *tensor_read_whole(Context *context, const StoredTensor *tensor, DType declared) {
    Selection whole = selection_whole(context, &tensor->extents);
    int64_t count = extents_elements(&tensor->extents);
    void *values = allocate(context, (size_t)count, (size_t)dtype_bytes(dtype_computed(declared)));
    tensor_read(context, tensor, &whole, 0, count, declared, values);
    return values;
}

static SliceReader start_unconverted_reader(Context *context, const StoredTensor *tensor) {
    SliceReader reader = start_reader(context, tensor);
    reader.as_stored = true;
    reader.result_bytes = reader.stored_bytes;
    return reader;
}

void tensor_read_unconverted(Context *context, const StoredTensor *tensor, const Selection *selection,
                             int64_t first, int64_t count, void *destination) {
    require_readable(context, tensor, selection, first, count);
    SliceReader reader = start_unconverted_reader(context, tensor);
    read_and_finish(&reader, selection, first, count, destination);
}

void tensor_read_stored(Context *context, const StoredTensor *tensor, int64_t start, int64_t bytes,
                        void *destination) {
    SliceReader reader = start_unconverted_reader(context, tensor);
    Selection whole = selection_whole(reader.scratch, &tensor->extents);
    read_and_finish(&reader, &whole, start / reader.stored_bytes, bytes / reader.stored_bytes, destination);
}
