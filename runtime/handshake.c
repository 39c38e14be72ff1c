#include "runtime/session.h"

#include <inttypes.h>
#include <sys/param.h>
#include <xxhash.h>

// Every rank reads what it hashes, so of more than this it takes evenly spaced samples.
enum { HASHED_BYTES = 1 << 30, SAMPLE_BYTES = 64 << 10 };

#define HASH_FORMAT "the hash %016" PRIx64

#define IN_SESSION(...) OPTION_IN(SessionOptions, __VA_ARGS__)
const Option SESSION_OPTIONS[] = {SESSION_ROWS(IN_SESSION){0}};

void add_option_facts(Text *facts, const Option *options, const void *home) {
    for (const Option *option = options; option->flag; option++) {
        if (option->ranks == RANKS_AGREE)
            add_fact(facts, option->flag, "%s", option_text(facts->context, option, home));
        else if (option->ranks == RANKS_ALL_OR_NONE)
            add_fact(facts, option->flag, "%s", option_is_zero(option, home) ? "off" : "on");
    }
}

// The hash would notice most of these too, but could not name them.
static void add_program_facts(Text *facts, const Executable *executable) {
    Context *context = facts->context;
    const Recipe *recipe = &executable->recipe;
    add_fact(facts, "the command", "%s", recipe->trains ? "train" : recipe->generates ? "generate" : "run");
    add_option_facts(facts, MESH_OPTIONS, &executable->mesh);
    add_fact(facts, "--device", "%s", target_name(executable->target));
    add_option_facts(facts, RECIPE_OPTIONS, recipe);
    add_fact(facts, "--no-cache", "%s", recipe->forbids_cache ? "on" : "off");
    add_option_facts(facts, STRATEGY_OPTIONS, &executable->strategy);
    add_fact(facts, "the compression of --config", HASH_FORMAT, executable->compression.fingerprint);
    add_fact(facts, "the program", "%d consts and %d layers", executable->constants.count,
             executable->layers.count);
    VEC_EACH (constant, &executable->constants)
        add_fact(facts, format_string(context, "the const %s", constant->name), "%s", constant->value);
    VEC_EACH (layer, &executable->layers)
        add_fact(facts, format_string(context, "the style of %s", layer->path), "%s", layer->style);
    add_fact(facts, "the program", HASH_FORMAT, program_hash(context, executable));
}

static void require_rank_each(Context *context, const Executable *executable, const Job *job) {
    int ranks = mesh_ranks(executable->mesh), size = job_size(job), replica = ranks / executable->mesh.dp;
    if (ranks != size)
        throw_usage(context,
                    "%s has started %d processes, but the mesh has %d rank%s (%s), and each needs "
                    "one; %s--launcher none runs each process alone",
                    job_placing(job)->launcher, size, ranks, ranks == 1 ? "" : "s",
                    mesh_text(context, executable->mesh, "--", " ", ", "),
                    size % replica ? "" : format_string(context, "--dp %d would fit, and ", size / replica));
}

void agree_on_program(Context *context, const Executable *executable, const SessionOptions *options) {
    if (!options->job)
        return;
    Text facts = {.context = context_child(context)};
    add_program_facts(&facts, executable);
    add_option_facts(&facts, SESSION_OPTIONS, options);
    add_fact(&facts, "the weights", "%s", options->weights ? "stored ones" : "ones drawn from the seed");
    job_agree(facts.context, options->job, &facts, HANDSHAKE);
    context_destroy(facts.context);
    require_rank_each(context, executable, options->job);
}

static void add_tensor_facts(Text *facts, Job *job, const char *kind, const Ports *ports,
                             const StoredTensor *const *tensors) {
    Context *context = facts->context;
    int64_t total = 0, largest = 0;
    for (int i = 0; i < ports->count; i++) {
        total += tensors[i] ? tensors[i]->storage->bytes : 0;
        largest = MAX(largest, tensors[i] ? tensors[i]->storage->bytes : 0);
    }
    int64_t stride = SAMPLE_BYTES * howmany(total, HASHED_BYTES);
    void *sample = allocate(context, (size_t)MIN(largest, SAMPLE_BYTES), 1);
    for (int i = 0; i < ports->count; i++) {
        if (!tensors[i])
            continue;
        const Storage *storage = tensors[i]->storage;
        uint64_t hash = 0;
        for (int64_t start = 0; start < storage->bytes; start += stride) {
            int64_t bytes = MIN(SAMPLE_BYTES, storage->bytes - start);
            tensor_read_stored(context, tensors[i], start, bytes, sample);
            hash = XXH3_64bits_withSeed(sample, (size_t)bytes, hash);
            job_note_progress(job);
        }
        add_fact(facts, format_string(context, "%s %s", kind, ports->items[i].name), "%s with " HASH_FORMAT,
                 storage->type_name, hash);
    }
}

void agree_on_weights(Context *context, Job *job, const Ports *parameters, const ParameterSource *sources) {
    if (!job)
        return;
    Text facts = {.context = context_child(context)};
    const StoredTensor **weights = NEW_ARRAY(facts.context, const StoredTensor *, parameters->count);
    for (int i = 0; i < parameters->count; i++)
        weights[i] = sources[i].tensor;
    add_tensor_facts(&facts, job, "the weight", parameters, weights);
    job_agree(facts.context, job, &facts, HANDSHAKE);
    context_destroy(facts.context);
}

void agree_on_inputs(Context *context, Job *job, const Executable *executable, const TensorSet *inputs,
                     const int64_t *dims, const char *purpose) {
    if (!job)
        return;
    Text facts = {.context = context_child(context)};
    const Ports *ports = &executable->inputs;
    const StoredTensor **tensors = NEW_ARRAY(facts.context, const StoredTensor *, ports->count);
    for (int i = 0; i < ports->count; i++)
        tensors[i] =
            ports->items[i].buffer == NO_BUFFER ? NULL : tensor_set_find(inputs, ports->items[i].name);
    add_fact(&facts, "the dims", "%s", dims_text(facts.context, executable, dims));
    add_tensor_facts(&facts, job, "the input", ports, tensors);
    job_agree(facts.context, job, &facts, purpose);
    context_destroy(facts.context);
}
