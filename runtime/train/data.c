#include "runtime/train/data.h"

#include "runtime/host_memory.h"
#include "runtime/random.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <xxhash.h>

// A corpus may have more files than a process may keep open.
enum { MOST_OPEN_FILES = 32 };

typedef struct {
    const DataFile *file;
    int64_t sample;
} SampleLocation;

// What tools and systems leave in any folder of data. The last three are Megatron's.
static const char *const NEVER_DATA[] = {
    "README",           "README.*",       "LICENSE",     "LICENSE.*", "Thumbs.db",         "desktop.ini",
    "__MACOSX",         "__pycache__",    "prepare*.py", "*.pkl",     "dataset_info.json", "*.idx",
    "*_indexmap_*.npy", "*Dataset-*.npy", NULL};
static const char *const BINARY_DATA[] = {"*.bin", "*.npy", "*.safetensors", NULL};
// These could be text to train on, but not beside the above.
static const char *const RECORDS[] = {
    "*.json", "*.py", "*.sh", "*.md", "*.yaml", "*.yml", "*.log", "*.csv", "*Dataset-description.txt", NULL};

static bool matches(const char *name, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, name, FNM_CASEFOLD) != 0)
        patterns++;
    return *patterns != NULL;
}

// Megatron's users name a pair of .bin and .idx by what the two names share.
static const char *file_meant(Context *context, const char *path) {
    int stem = (int)(strlen(path) - (has_extension(path, ".idx") ? strlen(".idx") : 0));
    const char *tokens = format_string(context, "%.*s.bin", stem, path);
    if (path[stem] && path_exists(path) && !path_exists(tokens))
        throw_error(context, "%s is an index of tokens, but %s is missing", path, tokens);
    bool is_pair = path_exists(tokens) && path_exists(format_string(context, "%.*s.idx", stem, path));
    return is_pair && (path[stem] || !path_exists(path) || path_is_folder(path)) ? tokens : path;
}

static void add_folder(Context *context, const char *folder, const Names *held_out, Names *paths) {
    Names names = folder_list(context, folder), skipped = {0};
    bool is_binary = false;
    VEC_EACH (name, &names)
        is_binary |= matches(*name, BINARY_DATA) && !matches(*name, NEVER_DATA);
    int before = paths->count;
    VEC_EACH (name, &names) {
        const char *path = path_in(context, folder, *name);
        if (has_extension(*name, ".idx")) {
            file_meant(context, path);
        } else if (matches(*name, NEVER_DATA) || (is_binary && matches(*name, RECORDS))) {
            VEC_PUSH(context, &skipped, *name);
        } else if (file_is_among(path, held_out)) {
            notify(context, "%s is held out, so it is not trained on", path);
        } else if (path_is_folder(path)) {
            throw_error(
                context,
                "%s is a folder within a folder of data; give the files, or the folders that hold them",
                path);
        } else {
            VEC_PUSH(context, paths, path);
        }
    }
    if (paths->count == before)
        throw_error(context, "the folder %s holds no data", folder);
    if (skipped.count)
        notify(context, "in %s, these are not taken for data: %s", folder, some_names(context, &skipped, 4));
}

Names data_paths(Context *context, const Names *given, const Names *held_out) {
    Names paths = {0}, held_out_files = {0};
    VEC_EACH (entry, held_out)
        VEC_PUSH(context, &held_out_files, file_meant(context, *entry));
    VEC_EACH (entry, given) {
        const char *path = file_meant(context, *entry);
        if (path_is_folder(path))
            add_folder(context, path, &held_out_files, &paths);
        else
            VEC_PUSH(context, &paths, path);
    }
    return paths;
}

static const char *kind_of(const DataFile *file) {
    return !file->stream.unit ? "samples" : file->stream.is_text ? "text" : "token ids";
}

static bool has_equal_value(Context *context, const DataFile *a, const DataFile *b, int index) {
    int64_t values[2] = {0};
    data_file_read(context, a, &a->feeds.items[index], NULL, 0, &values[0]);
    data_file_read(context, b, &b->feeds.items[index], NULL, 0, &values[1]);
    return values[0] == values[1];
}

static const char *fed_names(Context *context, const DataFile *file) {
    Text names = {.context = context};
    VEC_EACH (feed, &file->feeds)
        text_printf(&names, "%s%s%s", names.length ? ", " : "", feed->tensor.name,
                    extents_text(context, &feed->extents));
    return text_string(&names);
}

// A batch may hold samples of both files.
static void require_alike(Context *context, const DataFile *first, const DataFile *file) {
    if (strcmp(kind_of(first), kind_of(file)) != 0)
        throw_error(context, "%s holds %s, but %s holds %s; give files of one kind", file->path,
                    kind_of(file), first->path, kind_of(first));
    Context *work = context_scope(context);
    if (strcmp(fed_names(work, first), fed_names(work, file)) != 0)
        throw_error(work,
                    "%s gives batches of %s, but %s gives %s; all files need the same inputs and shapes",
                    file->path, fed_names(work, file), first->path, fed_names(work, first));
    for (int i = 0; i < file->feeds.count; i++)
        if (file->feeds.items[i].extents.rank == 0 && !has_equal_value(work, first, file, i))
            throw_error(work,
                        "%s has another %s than %s, but an input without axes has one value for all samples",
                        file->path, file->feeds.items[i].port->name, first->path);
    context_destroy(work);
}

static void add_file(Context *context, Dataset *dataset, DataFile file) {
    VEC_PUSH(context, &dataset->files, file);
    VEC_PUSH(context, &dataset->starts, dataset->samples);
    dataset->samples += file.samples;
}

static const char *shortage_of(Context *context, const DataFile *file) {
    return format_string(
        context, "%s has only %" PRId64 " %s, but a sample of %" PRId64 " and its last target need more",
        file->path, file->stream.count, file->stream.unit, file->stride);
}

Dataset *dataset_open(Context *context, const Names *paths, const DataReading *reading, bool shuffles,
                      uint64_t seed) {
    Dataset *dataset = NEW(context, Dataset);
    *dataset = (Dataset){reading->batch, .shuffles = shuffles, .seed = seed};
    Names files = data_paths(context, paths, &reading->held_out);
    for (int i = 0; i < files.count; i++) {
        DataFile file = data_file_open(context, files.items[i], reading, i < MOST_OPEN_FILES);
        if (i > 0)
            require_alike(context, &dataset->files.items[0], &file);
        add_file(context, dataset, file);
    }
    VEC_EACH (file, &dataset->files) {
        if (dataset->samples == 0)
            throw_error(context, "%s", shortage_of(context, file));
        if (file->samples == 0)
            notify(context, "%s, so it is not used", shortage_of(context, file));
    }
    return dataset;
}

Dataset *dataset_of_batch(Context *context, const TensorSet *tensors, const Executable *executable,
                          int64_t batch) {
    Dataset *dataset = NEW(context, Dataset);
    dataset->batch = batch;
    add_file(context, dataset, data_file_of_batch(context, tensors, executable, batch));
    return dataset;
}

int64_t dataset_tokens_per_sample(const Dataset *dataset) {
    VEC_EACH (feed, &dataset->files.items[0].feeds)
        if (strcmp(feed->port->name, INPUT_IDS) == 0 && feed->extents.rank == 2)
            return feed->extents.sizes[1];
    return 0;
}

const char *dataset_describe(Context *context, const Dataset *dataset) {
    const DataFiles *files = &dataset->files;
    const DataFile *first = &files->items[0];
    const char *subject = files->count == 1 ? first->path
                                            : format_string(context, "%d files, from %s to %s", files->count,
                                                            first->path, files->items[files->count - 1].path),
               *samples = format_string(context, "%" PRId64 " sample%s", dataset->samples,
                                        dataset->samples == 1 ? "" : "s"),
               *unit = first->stream.unit;
    if (!unit)
        return format_string(context, "%s: %s", subject, samples);
    int64_t tokens = 0;
    VEC_EACH (file, files) {
        tokens += file->stream.count;
        unit = strcmp(unit, file->stream.unit) == 0 ? unit : "tokens";
    }
    return format_string(context, "%s: %" PRId64 " %s, %s of %" PRId64, subject, tokens, unit, samples,
                         first->stride);
}

static SampleLocation location_of(const Dataset *dataset, int64_t position) {
    int64_t epoch = position / dataset->samples, sample = position % dataset->samples;
    if (dataset->shuffles)
        sample = shuffled_index(dataset->seed, epoch, sample, dataset->samples);
    // The last file that starts at or before it, since those without samples share their start with the next.
    int low = 0, high = dataset->starts.count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        *(dataset->starts.items[middle] <= sample ? &low : &high) = middle;
    }
    return (SampleLocation){&dataset->files.items[low], sample - dataset->starts.items[low]};
}

static void *read_feed(Context *context, const Dataset *dataset, int index, const DataFile *const *files,
                       const int64_t *samples) {
    const Feed *feed = &files[0]->feeds.items[index];
    int64_t bytes = storage_bytes(element_of_dtype(dtype_computed(feed->port->declared)), feed->extents.sizes,
                                  feed->extents.rank);
    host_require_room(context, bytes < 0 ? INT64_MAX : bytes);
    char *values = allocate(context, (size_t)bytes, 1);
    int count = feed->extents.rank > 0 ? (int)dataset->batch : 1;
    for (int start = 0, end = 0; start < count; start = end) {
        while (end < count && files[end] == files[start])
            end++;
        data_file_read(context, files[start], &files[start]->feeds.items[index], samples + start, end - start,
                       values + bytes / count * start);
    }
    return values;
}

const TensorSet *dataset_read(Context *context, const Dataset *dataset, int64_t position) {
    const DataFile **files = NEW_ARRAY(context, const DataFile *, dataset->batch);
    int64_t *samples = NEW_ARRAY(context, int64_t, dataset->batch);
    for (int64_t i = 0; i < dataset->batch; i++) {
        SampleLocation location = location_of(dataset, position + i);
        files[i] = location.file;
        samples[i] = location.sample;
    }
    TensorSet *batch = tensor_set_create(context);
    for (int i = 0; i < files[0]->feeds.count; i++) {
        const Feed *feed = &files[0]->feeds.items[i];
        tensor_set_add_memory(batch, feed->tensor.name, dtype_computed(feed->port->declared), &feed->extents,
                              read_feed(context, dataset, i, files, samples));
    }
    return batch;
}

uint64_t dataset_stamp(const Dataset *dataset, int64_t position) {
    uint64_t stamp = 0;
    const DataFile *last = NULL;
    for (int64_t i = 0; i < (dataset->files.count > 1 ? dataset->batch : 1); i++) {
        const DataFile *file = location_of(dataset, position + i).file;
        if (file == last || !file->absolute)
            continue;
        struct stat status = {0};
        int64_t failure =
            file->descriptor >= 0 ? fstat(file->descriptor, &status) : stat(file->absolute, &status);
        int64_t facts[] = {failure, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
        stamp = XXH3_64bits_withSeed(facts, sizeof facts, stamp);
        last = file;
    }
    return stamp;
}

const char *dataset_locate(Context *context, const Dataset *dataset, int64_t position) {
    SampleLocation location = location_of(dataset, position);
    const DataFile *file = location.file;
    int64_t row = location.sample * file->stride;
    if (!file->stream.unit)
        return format_string(context, "row %" PRId64 " of %s", row, file->path);
    return format_string(context, "tokens %" PRId64 " to %" PRId64 " of %s", row, row + file->stride,
                         file->path);
}
