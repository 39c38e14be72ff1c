#include "runtime/train/data.h"

#include "runtime/host_memory.h"
#include "runtime/inputs.h"
#include "runtime/io/storage.h"
#include "runtime/train/shuffle.h"
#include "runtime/train/tokens.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <xxhash.h>

enum { SHOWN_NAMES = 8 };

// An input's sample n is `stride` rows of the tensor, from row n x stride + shift.
typedef struct {
    const Port *port;
    const StoredTensor *tensor;
    int64_t shift;
    Extents extents; // of a batch
} Feed;

struct Dataset {
    const char *path;
    const Executable *executable;
    int64_t batch, samples, stride;
    bool shuffles;
    uint64_t seed;
    int descriptor;
    TokenStream stream; // zeroed for safetensors
    VEC(Feed) feeds;
};

// Its header's length, below the format's limit, and the header's first character.
static bool is_safetensors(const TensorFile *file) {
    return has_extension(file->path, ".safetensors") ||
           (memcmp(file->start + 4, "\0\0\0\0{\"", 6) == 0 && !has_extension(file->path, ".npy"));
}

static const char *describe_input(Context *context, const Port *port) {
    return format_string(context, "%s: %s%s", port->name, dtype_name(port->declared), port->shape);
}

static const Dim *lone_dim(const Executable *executable, FormulaId size) {
    const Formula *formula = &executable->formulas.items[size];
    return formula->kind == FORMULA_DIM ? &executable->dims.items[formula->number] : NULL;
}

static int64_t sequence_length(Context *context, const Dataset *dataset) {
    const Executable *executable = dataset->executable;
    VEC_EACH (port, &executable->inputs) {
        if (strcmp(port->name, "input_ids") != 0 || port->rank != 2 || dtype_is_float(port->declared))
            continue;
        const Dim *dim = lone_dim(executable, port->sizes[1]);
        if (dim && dim->preset < 0)
            throw_usage(context, "%s is a stream of tokens, so give the length of a sample, as in -D %s=128",
                        dataset->path, dim->name);
        Evaluation evaluation = evaluate_formulas(context, executable, preset_dims(context, executable), 0);
        int64_t length = formula_value(context, &evaluation, port->sizes[1]);
        if (length == 0)
            throw_usage(context, "the input %s has samples of no tokens", describe_input(context, port));
        return length;
    }
    throw_error(context,
                "%s is read as a stream of tokens, which needs an input such as input_ids: i64[batch, seq]; "
                "for other inputs, give a safetensors file with a tensor for each",
                dataset->path);
}

static void open_tokens(Context *context, Dataset *dataset, const TensorFile *file) {
    TokenStream stream = token_stream_open(context, file);
    int64_t count = stream.ids->extents.sizes[0];
    dataset->stream = stream;
    dataset->stride = sequence_length(context, dataset);
    VEC_EACH (port, &dataset->executable->inputs) {
        bool is_target = strcmp(port->name, "targets") == 0;
        if ((is_target || strcmp(port->name, "input_ids") == 0) && port->rank == 2)
            VEC_PUSH(context, &dataset->feeds,
                     (Feed){port, dataset->stream.ids, is_target, {2, {dataset->batch, dataset->stride}}});
        else if (port->buffer != NO_BUFFER)
            throw_error(
                context,
                "%s is a stream of tokens, which feeds only input_ids and targets of two axes, but the "
                "loss needs %s; give a safetensors file with a tensor for each input",
                dataset->path, describe_input(context, port));
    }
    if (count <= dataset->stride)
        throw_error(context,
                    "%s has only %" PRId64 " %s, but a sample of %" PRId64 " and its last target need more",
                    dataset->path, count, dataset->stream.unit, dataset->stride);
    dataset->samples = (count - 1) / dataset->stride;
}

static const char *held_names(Context *context, const TensorSet *set) {
    Names names = {0};
    for (int i = 0; i < tensor_set_count(set); i++)
        VEC_PUSH(context, &names, tensor_set_at(set, i)->name);
    return names.count ? some_names(context, &names, SHOWN_NAMES) : "no tensors";
}

static void add_feed(Context *context, Dataset *dataset, const Port *port, const StoredTensor *tensor) {
    Feed feed = {port, tensor, 0, tensor->extents};
    if (tensor->extents.rank > 0)
        feed.extents.sizes[0] = dataset->batch;
    VEC_PUSH(context, &dataset->feeds, feed);
}

static void count_samples(Context *context, Dataset *dataset) {
    const StoredTensor *first = NULL;
    VEC_EACH (feed, &dataset->feeds) {
        const StoredTensor *tensor = feed->tensor;
        if (tensor->extents.rank == 0)
            continue;
        first = first ? first : tensor;
        if (tensor->extents.sizes[0] != first->extents.sizes[0])
            throw_error(context,
                        "%s has %" PRId64 " samples of %s but %" PRId64
                        " of %s; the first axis of every tensor counts the same samples",
                        dataset->path, first->extents.sizes[0], first->name, tensor->extents.sizes[0],
                        tensor->name);
    }
    dataset->samples = first ? first->extents.sizes[0] : 1;
    if (first && dataset->samples == 0)
        throw_error(context, "%s has no samples: %s is %s", dataset->path, first->name,
                    extents_text(context, &first->extents));
}

static void take_tensors(Context *context, Dataset *dataset, const TensorSet *set) {
    dataset->stride = 1;
    VEC_EACH (port, &dataset->executable->inputs) {
        const StoredTensor *tensor = tensor_set_find(set, port->name);
        if (port->buffer == NO_BUFFER)
            continue;
        if (!tensor)
            throw_error(context, "the input %s is missing from %s, which has %s",
                        describe_input(context, port), dataset->path, held_names(context, set));
        tensor_is_float(context, tensor);
        add_feed(context, dataset, port, tensor);
    }
    count_samples(context, dataset);
    // An input whose values are not needed may still be the one that gives a dim.
    VEC_EACH (port, &dataset->executable->inputs) {
        const StoredTensor *tensor = tensor_set_find(set, port->name);
        if (port->buffer == NO_BUFFER && tensor && tensor->extents.rank == port->rank &&
            tensor->extents.sizes[0] == dataset->samples)
            add_feed(context, dataset, port, tensor);
    }
}

static void require_fit(Context *context, const Dataset *dataset, const Evaluation *evaluation,
                        const Feed *feed) {
    Extents wanted = port_extents(context, evaluation, feed->port);
    if (extents_equal(&wanted, &feed->extents))
        return;
    const char *input = describe_input(context, feed->port);
    if (wanted.rank == feed->extents.rank && wanted.sizes[0] != dataset->batch)
        throw_usage(context,
                    "the first axis of the input %s counts samples and is %" PRId64
                    ", but the batch is %" PRId64,
                    input, wanted.sizes[0], dataset->batch);
    throw_error(context, "%s gives batches of %s for the input %s, which takes %s", dataset->path,
                extents_text(context, &feed->extents), input, extents_text(context, &wanted));
}

static void check_shapes(Context *context, const Dataset *dataset) {
    const Executable *executable = dataset->executable;
    int64_t *dims = preset_dims(context, executable);
    VEC_EACH (feed, &dataset->feeds) {
        if (feed->extents.rank != feed->port->rank)
            throw_error(context, "%s is %s in %s, but the model takes %s, with samples on the first axis",
                        feed->port->name, extents_text(context, &feed->tensor->extents), dataset->path,
                        feed->port->shape);
        bind_dims(executable, feed->port, &feed->extents, dims);
    }
    Evaluation evaluation = evaluate_formulas(context, executable, dims, 0);
    VEC_EACH (feed, &dataset->feeds)
        if (feed->port->buffer != NO_BUFFER)
            require_fit(context, dataset, &evaluation, feed);
}

Dataset *dataset_open(Context *context, const char *path, const Executable *executable, int64_t batch,
                      bool shuffles, uint64_t seed) {
    Dataset *dataset = NEW(context, Dataset);
    *dataset =
        (Dataset){format_string(context, "%s", path), executable, batch, .shuffles = shuffles, .seed = seed};
    TensorFile file = tensor_file_open(context, dataset->path);
    dataset->descriptor = file.descriptor;
    if (is_safetensors(&file)) {
        TensorSet *set = tensor_set_create(context);
        tensor_set_add_safetensors(set, dataset->path);
        take_tensors(context, dataset, set);
    } else {
        open_tokens(context, dataset, &file);
    }
    check_shapes(context, dataset);
    return dataset;
}

Dataset *dataset_of_batch(Context *context, const TensorSet *tensors, const Executable *executable,
                          int64_t batch) {
    Dataset *dataset = NEW(context, Dataset);
    *dataset = (Dataset){"the batch", executable, batch, .descriptor = -1};
    take_tensors(context, dataset, tensors);
    VEC_EACH (feed, &dataset->feeds)
        if (feed->extents.rank > 0 && dataset->samples != batch)
            throw_error(context, "%s is %s, but its first axis counts samples, and --batch is %" PRId64,
                        feed->port->name, extents_text(context, &feed->tensor->extents), batch);
    check_shapes(context, dataset);
    return dataset;
}

int64_t dataset_samples(const Dataset *dataset) {
    return dataset->samples;
}

int64_t dataset_tokens_per_sample(const Dataset *dataset) {
    VEC_EACH (feed, &dataset->feeds)
        if (strcmp(feed->port->name, "input_ids") == 0 && feed->extents.rank == 2)
            return feed->extents.sizes[1];
    return 0;
}

const char *dataset_describe(Context *context, const Dataset *dataset) {
    const char *samples =
        format_string(context, "%" PRId64 " sample%s", dataset->samples, dataset->samples == 1 ? "" : "s");
    if (!dataset->stream.ids)
        return format_string(context, "%s: %s", dataset->path, samples);
    return format_string(context, "%s: %" PRId64 " %s, %s of %" PRId64, dataset->path,
                         dataset->stream.ids->extents.sizes[0], dataset->stream.unit, samples,
                         dataset->stride);
}

static int64_t first_row(const Dataset *dataset, int64_t position) {
    int64_t epoch = position / dataset->samples, sample = position % dataset->samples;
    if (dataset->shuffles)
        sample = shuffled_index(dataset->seed, epoch, sample, dataset->samples);
    return sample * dataset->stride;
}

static void *read_feed(Context *context, const Dataset *dataset, const Feed *feed, const int64_t *rows) {
    DType dtype = dtype_computed(feed->port->declared);
    int64_t bytes = storage_bytes(element_of_dtype(dtype), feed->extents.sizes, feed->extents.rank);
    host_require_room(context, bytes < 0 ? INT64_MAX : bytes);
    void *values = allocate(context, (size_t)bytes, 1);
    Selection selection = selection_whole(context, &feed->tensor->extents);
    if (selection.rank > 0) {
        Range *ranges = NEW_ARRAY(context, Range, dataset->batch);
        for (int64_t i = 0; i < dataset->batch; i++)
            ranges[i] = (Range){rows[i] + feed->shift, dataset->stride};
        selection.axes[0].ranges = ranges;
        selection.axes[0].count = (int)dataset->batch;
    }
    tensor_read(context, feed->tensor, &selection, 0, bytes / dtype_bytes(dtype), feed->port->declared,
                values);
    return values;
}

const TensorSet *dataset_read(Context *context, const Dataset *dataset, int64_t position) {
    int64_t *rows = NEW_ARRAY(context, int64_t, dataset->batch);
    for (int64_t i = 0; i < dataset->batch; i++)
        rows[i] = first_row(dataset, position + i);
    TensorSet *batch = tensor_set_create(context);
    VEC_EACH (feed, &dataset->feeds)
        tensor_set_add_memory(batch, feed->port->name, dtype_computed(feed->port->declared), &feed->extents,
                              read_feed(context, dataset, feed, rows));
    return batch;
}

uint64_t dataset_stamp(const Dataset *dataset) {
    struct stat status = {0};
    int64_t failure = fstat(dataset->descriptor, &status);
    int64_t facts[] = {failure, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    return XXH3_64bits(facts, sizeof facts);
}

const char *dataset_locate(Context *context, const Dataset *dataset, int64_t position) {
    int64_t row = first_row(dataset, position);
    if (!dataset->stream.ids)
        return format_string(context, "row %" PRId64 " of %s", row, dataset->path);
    return format_string(context, "tokens %" PRId64 " to %" PRId64 " of %s", row, row + dataset->stride,
                         dataset->path);
}
