// The memory in which a rank samples, and what the host puts there.
#include "runtime/generate/sampler_state.h"

#include "runtime/host_memory.h"

#include <sys/param.h>

bool list_fed_inputs(const Executable *executable, const Port *inputs[DRAW_MOST_INPUTS]) {
    int count = DRAW_CHANGING_INPUTS;
    for (int i = 0; i < DRAW_MOST_INPUTS; i++)
        inputs[i] = NULL;
    VEC_EACH (port, &executable->inputs) {
        if (port->buffer == NO_BUFFER)
            continue;
        int place = strcmp(port->name, INPUT_IDS) == 0      ? DRAW_INPUT_ID
                    : strcmp(port->name, INPUT_STARTS) == 0 ? DRAW_INPUT_START
                                                            : count++;
        if (place == DRAW_MOST_INPUTS)
            return false;
        inputs[place] = port;
    }
    return true;
}

static void *take_array(const char *base, int64_t *used, int64_t count, size_t element_bytes) {
    uintptr_t address = (uintptr_t)base + (uintptr_t)*used;
    *used += roundup(count * (int64_t)element_bytes, BUFFER_ALIGNMENT);
    return (void *)address;
}

// No array depends on the settings, and none moves as rows end, so recordings stay good.
DrawArrays draw_arrays(const RankSampler *own, char *base) {
    DrawCapacity capacity = own->memory.capacity;
    int64_t rows = capacity.own_rows, list = rows * DRAW_MOST_CANDIDATES;
    DrawArrays arrays = {0};
#define TAKE(array, count) arrays.array = take_array(base, &arrays.bytes, count, sizeof *arrays.array)
    TAKE(settings, 1);
    TAKE(chunks, own->chunks.count);
    TAKE(stops, capacity.stops);
    TAKE(states, capacity.rows);
    TAKE(own_likeliest, rows);
    arrays.seeded_bytes = arrays.bytes;
    TAKE(seen, rows * seen_words(own->sampler));
    TAKE(keys, rows);
    TAKE(likeliest, rows);
    TAKE(own_counts, rows * DRAW_LEVELS * DRAW_COUNTS);
    TAKE(counts, rows * DRAW_LEVELS * DRAW_COUNTS);
    TAKE(own_ids, capacity.rows);
    TAKE(ids, capacity.rows);
    TAKE(own_tallies, list + rows);
    TAKE(tallies, list + rows);
    TAKE(by_chunk, list * own->chunks.count);
    TAKE(own_candidates, list);
    TAKE(by_rank, list * mesh_degree(own->rank->executable->mesh, MESH_TP));
    TAKE(candidates, list);
    TAKE(logits, own->is_on_host ? rows * own->columns : 0);
#undef TAKE
    return arrays;
}

static bool is_first_to_hold(const RankSampler *own, MeshAxis axis) {
    return logits_port(own->sampler)->splits[axis].axis != NO_AXIS ||
           mesh_index(own->rank->executable->mesh, axis, own->rank->evaluation.rank) == 0;
}

bool draw_speaks(const RankSampler *own) {
    return is_first_to_hold(own, MESH_DP);
}

Range draw_own_rows(const RankSampler *own) {
    Selection piece = port_selection(own->seeding, &own->rank->evaluation, logits_port(own->sampler));
    return piece.axes[0].ranges[0];
}

// A rank with no chunk would not clear what it adds to the others' sums.
static void cut_into_chunks(RankSampler *own) {
    Context *context = own->rank->context;
    Selection piece = port_selection(own->seeding, &own->rank->evaluation, logits_port(own->sampler));
    own->chunks.count = 0;
    own->columns = 0;
    for (int i = 0; i < piece.axes[piece.rank - 1].count && is_first_to_hold(own, MESH_TP); i++) {
        Range range = piece.axes[piece.rank - 1].ranges[i];
        for (int64_t done = 0; done < range.length; done += DRAW_CHUNK_IDS)
            VEC_PUSH(context, &own->chunks,
                     ((DrawChunk){(int)(range.start + done), (int)MIN(range.length - done, DRAW_CHUNK_IDS),
                                  (int)(own->columns + done)}));
        own->columns += range.length;
    }
    if (!own->chunks.count)
        VEC_PUSH(context, &own->chunks, (DrawChunk){0});
}

static void *allocate_for_phases(const RankSampler *own, Context *owner, int64_t bytes) {
    const Rank *rank = own->rank;
    if (own->is_on_host || rank->executable->target == TARGET_CPU)
        host_require_room(owner, bytes);
    return own->is_on_host ? host_allocate(owner, bytes)
                           : (void *)rank->kind->allocate(rank->device, owner, bytes);
}

static void upload_for_phases(const RankSampler *own, void *destination, const void *source, int64_t bytes) {
    if (own->is_on_host)
        memcpy(destination, source, (size_t)bytes);
    else
        own->rank->kind->upload(own->rank->device, (DevicePointer)destination, source, bytes);
}

static void *allocate_shared_with_host(const RankSampler *own, Context *owner, int64_t bytes) {
    const Rank *rank = own->rank;
    if (own->is_on_host || !rank->kind->pin)
        return host_allocate(owner, bytes);
    void *pinned = rank->kind->pin(rank->device, owner, bytes);
    if (!pinned)
        throw_error(owner,
                    "the system will not pin %s for the new ids; --no-tuning device-sampling does without",
                    format_bytes(owner, bytes));
    return pinned;
}

unsigned long long *draw_host_keys(const RankSampler *own) {
    return own->memory.host;
}

long long *draw_host_ids(const RankSampler *own) {
    return (long long *)own->memory.host + own->sampler->slots * own->memory.capacity.rows;
}

static void reserve_memory(RankSampler *own, DrawCapacity needed) {
    enum { LEAST_STOPS = 32 };
    DrawMemory *memory = &own->memory;
    DrawCapacity old = memory->capacity;
    if (memory->host && needed.rows <= old.rows && needed.own_rows <= old.own_rows &&
        needed.stops <= old.stops)
        return;
    Context *owner = context_renew(own->rank->context, &memory->owner);
    *memory = (DrawMemory){owner, .capacity = {MAX(needed.rows, old.rows), MAX(needed.own_rows, old.own_rows),
                                               MAX(needed.stops, MAX(old.stops, LEAST_STOPS))}};
    cut_into_chunks(own);
    int64_t bytes = draw_arrays(own, NULL).bytes;
    memory->base = allocate_for_phases(own, owner, bytes);
    memory->on_device = own->is_on_host && mesh_ranks(own->rank->executable->mesh) > 1
                            ? own->rank->kind->allocate(own->rank->device, owner, bytes)
                            : (DevicePointer)memory->base;
    memory->host = allocate_shared_with_host(
        own, owner, 2 * (int64_t)sizeof(long long) * own->sampler->slots * memory->capacity.rows);
}

// A text's logits stay where they are when it ends, or moves to another row.
static void reserve_kept_logits(RankSampler *own, Range own_rows) {
    const Sampler *sampler = own->sampler;
    while (own->texts.count < sampler->text_count)
        VEC_PUSH(own->rank->context, &own->texts, (KeptLogits){0});
    const BatchRow *rows = sampler->rows + own_rows.start;
    int64_t missing = 0, each = sampler->slots * own->columns;
    for (int64_t i = 0; i < own_rows.length; i++)
        missing += rows[i].left && !own->texts.items[rows[i].text].kept;
    char *room = missing
                     ? allocate_for_phases(own, own->rank->context, missing * each * (int64_t)sizeof(float))
                     : NULL;
    for (int64_t i = 0; i < sampler->row_count; i++)
        if (sampler->rows[i].left)
            own->texts.items[sampler->rows[i].text].has_last = false;
    for (int64_t i = 0; i < own_rows.length; i++) {
        if (!rows[i].left)
            continue;
        KeptLogits *text = &own->texts.items[rows[i].text];
        text->kept = text->kept ? text->kept : (float *)room + --missing * each;
        text->has_last = draw_speaks(own) && own->columns > 0;
    }
}

static DrawSettings settings_for_phases(const Sampler *sampler) {
    const Sampling *sampling = &sampler->settings->sampling;
    // The weights of all ids together fit into 62 bits.
    int scale_bits = __builtin_clzll((unsigned long long)sampler->vocabulary) - 2;
    return (DrawSettings){sampling->temperature,
                          sampling->top_p,
                          sampling->min_p > 0 ? sampling->temperature * log(sampling->min_p) : -INFINITY,
                          sampling->top_k < sampler->vocabulary ? sampling->top_k : 0,
                          sampler->settings->stops.count,
                          sampling_penalizes(sampling) ? (float)sampling->repetition_penalty : 0,
                          ldexpf(1, scale_bits)};
}

static void describe_rows(const RankSampler *own, const TensorSet *inputs, DrawRow *states) {
    const Sampler *sampler = own->sampler;
    for (int64_t i = 0; i < sampler->row_count; i++) {
        BatchRow row = sampler->rows[i];
        states[i] = (DrawRow){row.left, .kept = row.left ? own->texts.items[row.text].kept : NULL};
    }
    const Port *ports[DRAW_MOST_INPUTS];
    list_fed_inputs(sampler->executable, ports);
    for (int input = 0; input < DRAW_MOST_INPUTS && sampler->can_follow; input++) {
        if (!ports[input])
            continue;
        const int64_t *values =
            tensor_read_whole(own->seeding, tensor_set_find(inputs, ports[input]->name), DTYPE_I64);
        for (int64_t i = 0; i < sampler->row_count; i++)
            states[i].inputs[input] = values[i];
    }
}

static void upload_seen(const RankSampler *own, const SampledRow *rows, int64_t count, unsigned *seen) {
    int64_t words = seen_words(own->sampler);
    unsigned *bits = NEW_ARRAY(own->seeding, unsigned, count *words);
    for (int64_t i = 0; i < count; i++)
        for (int j = 0; rows[i].ids && j < rows[i].ids->count; j++)
            bits[i * words + rows[i].ids->items[j] / 32] |= 1U << rows[i].ids->items[j] % 32;
    upload_for_phases(own, seen, bits, count * words * (int64_t)sizeof *bits);
}

void draw_seed(RankSampler *own, const SampledRow *rows, const TensorSet *inputs) {
    const Sampler *sampler = own->sampler;
    const Ids *stops = &sampler->settings->stops;
    Context *work = context_renew(own->rank->context, &own->seeding);
    Range own_rows = draw_own_rows(own);
    reserve_memory(own, (DrawCapacity){sampler->row_count, own_rows.length, stops->count});
    reserve_kept_logits(own, own_rows);
    DrawArrays arrays = draw_arrays(own, own->memory.base);
    DrawArrays image = draw_arrays(own, allocate(work, (size_t)arrays.seeded_bytes, 1));
    *image.settings = settings_for_phases(sampler);
    memcpy(image.chunks, own->chunks.items, (size_t)own->chunks.count * sizeof *image.chunks);
    for (int i = 0; i < stops->count; i++)
        image.stops[i] = stops->items[i];
    describe_rows(own, inputs, image.states);
    upload_for_phases(own, own->memory.base, image.settings, arrays.seeded_bytes);
    if (sampling_penalizes(&sampler->settings->sampling))
        upload_seen(own, rows + own_rows.start, own_rows.length, arrays.seen);
}

void draw_fetch_logits(const RankSampler *own, int text, float *whole) {
    const Rank *rank = own->rank;
    const float *piece = own->texts.items[text].kept + own->sampler->texts[text].slot * own->columns;
    const DrawChunk *end = own->chunks.items + own->chunks.count;
    for (const DrawChunk *first = own->chunks.items, *next = first; first < end; first = next) {
        int64_t count = 0;
        for (; next < end && next->first_id == first->first_id + count; next++)
            count += next->count;
        if (own->is_on_host)
            memcpy(whole + first->first_id, piece + first->column, (size_t)count * sizeof *whole);
        else
            rank->kind->download(rank->device, whole + first->first_id,
                                 (DevicePointer)(piece + first->column), count * (int64_t)sizeof *whole);
    }
}
