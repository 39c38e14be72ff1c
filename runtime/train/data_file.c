// Checks one file of training data against the model, and reads samples from it.
#include "runtime/train/data.h"

#include "runtime/inputs.h"

#include <inttypes.h>
#include <sys/param.h>
#include <xxhash.h>

enum { SHOWN_NAMES = 8, HASHED_BYTES = 16 << 10 };

// Its header's length, below the format's limit, and the header's first character.
static bool is_safetensors(const TensorFile *file) {
    return has_extension(file->path, ".safetensors") ||
           (memcmp(file->start + 4, "\0\0\0\0{\"", 6) == 0 && !has_extension(file->path, ".npy"));
}

static int64_t sequence_length(Context *context, const DataFile *file) {
    const Executable *executable = file->executable;
    VEC_EACH (port, &executable->inputs) {
        if (strcmp(port->name, INPUT_IDS) != 0 || port->rank != 2 || dtype_is_float(port->declared))
            continue;
        const Formula *formula = &executable->formulas.items[port->sizes[1]];
        const Dim *dim = formula->kind == FORMULA_DIM ? &executable->dims.items[formula->number] : NULL;
        if (dim && dim->preset < 0)
            throw_usage(context, "%s is a stream of tokens, so give the length of a sample, as in -D %s=128",
                        file->path, dim->name);
        Evaluation evaluation = evaluate_formulas(context, executable, preset_dims(context, executable), 0);
        int64_t length = formula_value(context, &evaluation, port->sizes[1]);
        if (length == 0)
            throw_usage(context, "the input %s has samples of no tokens",
                        input_text(context, file->executable, port));
        return length;
    }
    throw_error(context,
                "%s is read as a stream of tokens, which needs an input such as input_ids: i64[batch, seq]; "
                "for other inputs, give a safetensors file with a tensor for each",
                file->path);
}

// The ids that the model can look up or predict; 0 if it computes others from them first.
static int64_t vocabulary_of(Context *context, const Executable *executable) {
    int64_t vocabulary = 0;
    Evaluation evaluation = evaluate_formulas(context, executable, preset_dims(context, executable), 0);
    VEC_EACH (guard, &executable->guards)
        if (guard->input >= 0 && input_is_required(executable, &executable->inputs.items[guard->input]) &&
            evaluation.missing_dim[guard->count] == UNKNOWN_DIM)
            vocabulary = MAX(vocabulary, formula_value(context, &evaluation, guard->count));
    return vocabulary;
}

static void open_tokens(Context *context, DataFile *file, const DataReading *reading,
                        const TensorFile *opened) {
    file->stride = sequence_length(context, file);
    TokenHints hints = {reading->token_type, reading->tokenizer, vocabulary_of(context, reading->executable)};
    file->stream = token_stream_open(context, opened, &hints);
    VEC_EACH (port, &reading->executable->inputs) {
        bool is_target = strcmp(port->name, "targets") == 0;
        const InputRule *rule = find_input_rule(&reading->executable->input_rules, port->name);
        if (is_target && rule && rule->kind == RULE_RENAMED)
            throw_error(context,
                        "%s is a stream of tokens, but the model's targets are not the next ids; give a "
                        "safetensors file with input_ids and %s",
                        file->path, rule->other);
        Feed feed = {port, file->stream.ids, is_target, {2, {reading->batch, file->stride}}};
        feed.tensor.name = port->name;
        if ((is_target || strcmp(port->name, INPUT_IDS) == 0) && port->rank == 2)
            VEC_PUSH(context, &file->feeds, feed);
        else if (input_is_required(reading->executable, port))
            throw_error(
                context,
                "%s is a stream of tokens, which feeds only input_ids and targets of two axes, but the "
                "loss needs %s; give a safetensors file with a tensor for each input",
                file->path, input_text(context, file->executable, port));
    }
    file->samples = MAX(file->stream.count - 1, 0) / file->stride;
}

static const char *held_names(Context *context, const TensorSet *set) {
    Names names = {0};
    for (int i = 0; i < tensor_set_count(set); i++)
        VEC_PUSH(context, &names, tensor_set_at(set, i)->name);
    return names.count ? some_names(context, &names, SHOWN_NAMES) : "no tensors";
}

static void add_feed(Context *context, DataFile *file, const Port *port, const StoredTensor *tensor) {
    Feed feed = {port, *tensor, 0, tensor->extents};
    if (tensor->extents.rank > 0)
        feed.extents.sizes[0] = file->batch;
    VEC_PUSH(context, &file->feeds, feed);
}

static void count_samples(Context *context, DataFile *file) {
    const StoredTensor *first = NULL;
    VEC_EACH (feed, &file->feeds) {
        const StoredTensor *tensor = &feed->tensor;
        if (tensor->extents.rank == 0)
            continue;
        first = first ? first : tensor;
        if (tensor->extents.sizes[0] != first->extents.sizes[0])
            throw_error(context,
                        "%s has %" PRId64 " samples of %s but %" PRId64
                        " of %s; the first axis of every tensor counts the same samples",
                        file->path, first->extents.sizes[0], first->name, tensor->extents.sizes[0],
                        tensor->name);
    }
    file->samples = first ? first->extents.sizes[0] : 1;
    if (first && file->samples == 0)
        throw_error(context, "%s has no samples: %s is %s", file->path, first->name,
                    extents_text(context, &first->extents));
}

static void take_tensors(Context *context, DataFile *file, const TensorSet *set) {
    const Executable *executable = file->executable;
    file->stride = 1;
    check_input_names(context, executable, set);
    VEC_EACH (port, &executable->inputs) {
        const StoredTensor *tensor = find_given(executable, port, set);
        if (!tensor && input_is_required(executable, port))
            throw_error(context, "the input %s is missing from %s, which has %s",
                        input_text(context, file->executable, port), file->path, held_names(context, set));
        if (!tensor || !input_is_read(executable, port))
            continue;
        tensor_is_float(context, tensor);
        add_feed(context, file, port, tensor);
    }
    count_samples(context, file);
    check_causal_inputs(context, executable, set);
    // An input whose values are not needed may still be the one that gives a dim.
    VEC_EACH (port, &executable->inputs) {
        const StoredTensor *tensor = find_given(executable, port, set);
        if (!input_is_read(executable, port) && tensor && tensor->extents.rank == port->rank &&
            tensor->extents.sizes[0] == file->samples)
            add_feed(context, file, port, tensor);
    }
}

static void require_fit(Context *context, const DataFile *file, const Evaluation *evaluation,
                        const Feed *feed) {
    Extents wanted = port_extents(context, evaluation, feed->port);
    if (extents_equal(&wanted, &feed->extents))
        return;
    const char *input = input_text(context, file->executable, feed->port);
    if (wanted.rank == feed->extents.rank && wanted.sizes[0] != file->batch)
        throw_usage(context,
                    "the first axis of the input %s counts samples and is %" PRId64
                    ", but the batch is %" PRId64,
                    input, wanted.sizes[0], file->batch);
    throw_error(context, "%s gives batches of %s for the input %s, which takes %s", file->path,
                extents_text(context, &feed->extents), input, extents_text(context, &wanted));
}

static void check_shapes(Context *context, const DataFile *file) {
    const Executable *executable = file->executable;
    int64_t *dims = preset_dims(context, executable);
    VEC_EACH (feed, &file->feeds) {
        if (feed->extents.rank != feed->port->rank)
            throw_error(context, "%s is %s in %s, but the model takes %s, with samples on the first axis",
                        feed->tensor.name, extents_text(context, &feed->tensor.extents), file->path,
                        feed->port->shape);
        bind_dims(executable, feed->port, &feed->extents, dims);
    }
    Evaluation evaluation = evaluate_formulas(context, executable, dims, 0);
    VEC_EACH (feed, &file->feeds)
        if (input_is_read(executable, feed->port))
            require_fit(context, file, &evaluation, feed);
}

// So that they outlive the set that they came from.
static void copy_feeds(Context *context, DataFile *file) {
    file->feeds.items = duplicate(context, file->feeds.items, (size_t)file->feeds.count, sizeof(Feed));
    file->feeds.capacity = file->feeds.count;
    VEC_EACH (feed, &file->feeds) {
        Storage *storage = duplicate(context, feed->tensor.storage, 1, sizeof *storage);
        storage->sizes = feed->tensor.extents.sizes;
        storage->type_name = element_facts[storage->type].name;
        feed->tensor.name = format_string(context, "%s", feed->tensor.name);
        feed->tensor.origin = file->path;
        feed->tensor.storage = storage;
    }
    TokenStream *stream = &file->stream;
    stream->ids = (StoredTensor){0};
    stream->returns.items =
        duplicate(context, stream->returns.items, (size_t)stream->returns.count, sizeof(int64_t));
}

DataFile data_file_open(Context *context, const char *path, const DataReading *reading, bool stays_open) {
    Context *work = context_scope(context);
    DataFile file = {reading->executable, reading->batch, .path = format_string(context, "%s", path)};
    TensorFile opened = tensor_file_open(stays_open ? context : work, file.path);
    file.absolute = path_resolved(context, path);
    if (!file.absolute || fstat(opened.descriptor, &file.status) != 0)
        throw_error(context, "cannot read %s: %m", path);
    file.descriptor = stays_open ? opened.descriptor : -1;
    if (is_safetensors(&opened)) {
        TensorSet *set = tensor_set_create(work);
        tensor_set_add_safetensors(set, path);
        take_tensors(work, &file, set);
    } else {
        open_tokens(work, &file, reading, &opened);
    }
    check_shapes(work, &file);
    copy_feeds(context, &file);
    context_destroy(work);
    return file;
}

DataFile data_file_of_batch(Context *context, const TensorSet *tensors, const Executable *executable,
                            int64_t batch) {
    DataFile file = {executable, batch, "the batch", .descriptor = -1};
    take_tensors(context, &file, tensors);
    VEC_EACH (feed, &file.feeds)
        if (feed->extents.rank > 0 && file.samples != batch)
            throw_error(context, "%s is %s, but its first axis counts samples, and --batch is %" PRId64,
                        feed->tensor.name, extents_text(context, &feed->tensor.extents), batch);
    check_shapes(context, &file);
    return file;
}

// It lasts at least as long as the context.
static int data_file_descriptor(Context *context, const DataFile *file) {
    if (file->descriptor >= 0)
        return file->descriptor;
    int descriptor = file_open(context, file->absolute);
    struct stat now;
    if (fstat(descriptor, &now) != 0 || now.st_ino != file->status.st_ino ||
        now.st_size != file->status.st_size)
        throw_error(context, "%s has been replaced since training began", file->path);
    return descriptor;
}

void data_file_read(Context *context, const DataFile *file, const Feed *feed, const int64_t *samples,
                    int count, void *values) {
    Context *work = context_scope(context);
    StoredTensor tensor = feed->tensor;
    Storage storage = *tensor.storage;
    tensor.storage = &storage;
    if (file->absolute)
        storage.descriptor = data_file_descriptor(work, file);
    Selection selection = selection_whole(work, &tensor.extents);
    Range *ranges = NEW_ARRAY(work, Range, count);
    for (int i = 0; i < count; i++)
        ranges[i] = (Range){samples[i] * file->stride + feed->shift, file->stride};
    if (selection.rank > 0) {
        selection.axes[0].ranges = ranges;
        selection.axes[0].count = count;
    }
    if (file->stream.returns.count)
        tensor = text_without_returns(work, &tensor, &file->stream.returns, &selection);
    Extents extents = selection_extents(&selection);
    tensor_read(work, &tensor, &selection, 0, extents_elements(&extents), feed->port->declared, values);
    context_destroy(work);
}

uint64_t data_file_fingerprint(Context *context, const DataFile *file, int64_t pieces) {
    Context *work = context_scope(context);
    int descriptor = data_file_descriptor(work, file);
    int64_t length = file->status.st_size, step = MAX(length / pieces, HASHED_BYTES);
    char *piece = allocate(work, HASHED_BYTES, 1);
    uint64_t hash = (uint64_t)length;
    for (int64_t start = 0; start < length; start += step) {
        int64_t bytes = MIN(HASHED_BYTES, length - start);
        read_exactly(work, descriptor, file->path, start, bytes, piece);
        hash = XXH3_64bits_withSeed(piece, (size_t)bytes, hash);
    }
    context_destroy(work);
    return hash;
}
