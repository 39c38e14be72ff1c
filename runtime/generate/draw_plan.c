// The phases and the collectives that choose a token. Which they are follows from the settings alone.
#include "runtime/generate/sampler_state.h"

#include <sys/param.h>

typedef struct {
    DrawLaunch launch;
    Command *exchange; // in place of the launch; or NULL
} DrawStep;

struct DrawPlan {
    VEC(DrawStep) steps;
    // The graphs of a job tell how far its GPU has come, so each step in flight there has its own.
    Repetition repetitions[DRAW_SLOTS];
};

typedef struct {
    RankSampler *own;
    Context *owner;
    DrawArrays arrays;
    Draw draw;
    DrawPlan *plan;
} PlanBuilder;

static int degree(const RankSampler *own, MeshAxis axis) {
    return mesh_degree(own->rank->executable->mesh, axis);
}

static void add_phase(PlanBuilder *builder, DrawPhase phase) {
    const Draw *draw = &builder->draw;
    enum { EACH_CHUNK, EACH_OWN_ROW, EACH_ROW };
#define ITEM_ROW(name, function, item) [name] = (item),
    static const int ITEMS[DRAW_PHASES] = {DRAW_PHASE_TABLE(ITEM_ROW)};
    const int64_t counts[] = {draw->own_rows * draw->chunk_count, draw->own_rows, draw->rows};
    DrawLaunch launch = {phase, counts[ITEMS[phase]], ITEMS[phase] == EACH_CHUNK ? DRAW_CHUNK_IDS : 1, *draw};
    VEC_PUSH(builder->owner, &builder->plan->steps, (DrawStep){.launch = launch});
}

static DevicePointer on_device(const RankSampler *own, const void *array) {
    return own->memory.on_device + (DevicePointer)((const char *)array - own->memory.base);
}

// All arrays travel as i64.
static void add_exchange(PlanBuilder *builder, StepKind kind, MeshAxis axis, const void *source,
                         const void *destination, int64_t bytes) {
    const RankSampler *own = builder->own;
    Context *owner = builder->owner;
    if (degree(own, axis) == 1)
        return;
    Step step = {
        kind, DTYPE_I64, DTYPE_I64, .layer = "", .site = "the choice of a token", .collective.axis = axis};
    VEC_PUSH(owner, &step.sizes, 0);
    DevicePointer addresses[TRANSFER_ADDRESSES] = {on_device(own, source), on_device(own, destination)};
    int64_t count = bytes / dtype_bytes(DTYPE_I64);
    Command *command = NEW(owner, Command);
    *command = (Command){duplicate(owner, &step, 1, sizeof step),
                         duplicate(owner, addresses, TRANSFER_ADDRESSES, sizeof *addresses),
                         duplicate(owner, &count, 1, sizeof count), NULL};
    own->rank->kind->prepare(own->rank->device, owner, command);
    VEC_PUSH(owner, &builder->plan->steps, (DrawStep){.exchange = command});
}

static void add_counting(PlanBuilder *builder) {
    Draw *draw = &builder->draw;
    int64_t count = draw->own_rows * DRAW_COUNTS;
    for (draw->level = 0; draw->level < DRAW_LEVELS; draw->level++) {
        add_phase(builder, DRAW_COUNT);
        add_exchange(builder, STEP_ALLREDUCE_SUM, MESH_TP, draw->own_counts + draw->level * count,
                     draw->counts + draw->level * count, count * (int64_t)sizeof *draw->counts);
    }
}

// Merges what the phase before has listed.
static void add_merge(PlanBuilder *builder, int64_t lists, int64_t list_stride, int64_t row_stride,
                      const DrawCandidate *source, DrawCandidate *result) {
    Draw *draw = &builder->draw;
    draw->lists = source;
    draw->list_count = lists;
    draw->list_stride = list_stride;
    draw->row_stride = row_stride;
    draw->result = result;
    add_phase(builder, DRAW_MERGE);
}

static void add_race(PlanBuilder *builder) {
    Draw *draw = &builder->draw;
    const DrawArrays *arrays = &builder->arrays;
    int64_t ranks = degree(builder->own, MESH_TP), listed = draw->own_rows * draw->room;
    draw->result = arrays->by_chunk;
    add_phase(builder, DRAW_RACE);
    add_merge(builder, draw->chunk_count, draw->room, draw->chunk_count * draw->room, arrays->by_chunk,
              ranks > 1 ? arrays->own_candidates : arrays->candidates);
    add_exchange(builder, STEP_ALLGATHER, MESH_TP, arrays->own_candidates, arrays->by_rank,
                 listed * (int64_t)sizeof(DrawCandidate));
    if (ranks > 1)
        add_merge(builder, ranks, listed, draw->room, arrays->by_rank, arrays->candidates);
}

static void add_steps(PlanBuilder *builder) {
    Draw *draw = &builder->draw;
    add_phase(builder, DRAW_SCAN);
    add_exchange(builder, STEP_ALLREDUCE_MAX, MESH_TP, draw->own_likeliest, draw->likeliest,
                 draw->own_rows * (int64_t)sizeof(Standing));
    if (draw->counts)
        add_counting(builder);
    if (draw->candidates)
        add_race(builder);
    if (draw->tallies) {
        add_phase(builder, DRAW_WEIGH);
        add_exchange(builder, STEP_ALLREDUCE_SUM, MESH_TP, draw->own_tallies, draw->tallies,
                     draw->own_rows * (draw->room + 1) * (int64_t)sizeof(DrawTally));
    }
    draw->duties = DRAW_CHOOSES | DRAW_ADVANCES;
    if (degree(builder->own, MESH_DP) > 1) {
        draw->duties = DRAW_CHOOSES;
        add_phase(builder, DRAW_SETTLE);
        add_exchange(builder, STEP_ALLREDUCE_SUM, MESH_DP, draw->own_ids, draw->ids,
                     draw->rows * (int64_t)sizeof *draw->ids);
        draw->duties = DRAW_ADVANCES;
    }
    add_phase(builder, DRAW_SETTLE);
}

// The arrays that the settings leave unused stay NULL.
static void choose_arrays(const RankSampler *own, const DrawArrays *arrays, Draw *draw) {
    const Sampler *sampler = own->sampler;
    const Sampling *sampling = &sampler->settings->sampling;
    bool is_alone = degree(own, MESH_TP) == 1,
         has_top_p =
             sampling->top_p<1, has_top_k = sampling->top_k> 0 && sampling->top_k < sampler->vocabulary;
    draw->own_likeliest = arrays->own_likeliest;
    draw->likeliest = is_alone ? arrays->own_likeliest : arrays->likeliest;
    draw->own_ids = arrays->own_ids;
    draw->ids = arrays->ids;
    if (sampling->temperature == 0)
        return;
    draw->host_keys = draw_host_keys(own);
    draw->keys = arrays->keys;
    draw->candidates = arrays->candidates;
    draw->room = has_top_k || has_top_p ? MIN(DRAW_MOST_CANDIDATES, sampler->vocabulary) : 1;
    if (has_top_k || has_top_p) {
        draw->own_tallies = arrays->own_tallies;
        draw->tallies = is_alone ? arrays->own_tallies : arrays->tallies;
    }
    if (has_top_k && has_top_p) {
        draw->own_counts = arrays->own_counts;
        draw->counts = is_alone ? arrays->own_counts : arrays->counts;
    }
}

static DevicePointer logits_on_device(const RankSampler *own) {
    return own->rank->pointers[logits_port(own->sampler)->buffer];
}

static Draw describe_draw(const RankSampler *own, const DrawArrays *arrays) {
    const Sampler *sampler = own->sampler;
    Range rows = draw_own_rows(own);
    Draw draw = {.rows = sampler->row_count,
                 .first_row = rows.start,
                 .own_rows = rows.length,
                 .speaks = draw_speaks(own),
                 .columns = own->columns,
                 .chunk_count = own->chunks.count,
                 .slots = sampler->slots,
                 .seen_words = seen_words(sampler),
                 .logits = own->is_on_host ? arrays->logits : (const float *)logits_on_device(own),
                 .chunks = arrays->chunks,
                 .settings = arrays->settings,
                 .stops = arrays->stops,
                 .states = arrays->states,
                 .seen = arrays->seen,
                 .host_ids = draw_host_ids(own)};
    const Port *ports[DRAW_MOST_INPUTS];
    list_fed_inputs(sampler->executable, ports);
    for (int i = 0; i < DRAW_MOST_INPUTS && sampler->can_follow; i++)
        draw.inputs[i] = ports[i] ? (long long *)own->rank->pointers[ports[i]->buffer] : NULL;
    choose_arrays(own, arrays, &draw);
    return draw;
}

DrawPlan *draw_plan(RankSampler *own) {
    Rank *rank = own->rank;
    PlanBuilder builder = {own, rank->owners[ARENA_WORK], .arrays = draw_arrays(own, own->memory.base)};
    builder.draw = describe_draw(own, &builder.arrays);
    // The capacity stands for the allocation: a later one may have the same address, but is larger.
    const struct {
        Draw draw;
        DrawCapacity capacity;
        DevicePointer on_device;
        void *host;
    } key = {builder.draw, own->memory.capacity, own->memory.on_device, own->memory.host};
    Map *plans = &rank->binding->draw_plans;
    plans->context = builder.owner;
    builder.plan = map_find(plans, &key, sizeof key);
    if (builder.plan)
        return builder.plan;
    builder.plan = NEW(builder.owner, DrawPlan);
    // A step that the host has fed comes before any recording.
    for (int slot = 0; slot < DRAW_SLOTS; slot++)
        builder.plan->repetitions[slot].executions = 1;
    add_steps(&builder);
    *map_slot(plans, &key, sizeof key) = builder.plan;
    return builder.plan;
}

static char *on_host(const RankSampler *own, DevicePointer address) {
    return own->memory.base + (address - own->memory.on_device);
}

static void exchange_through_device(const RankSampler *own, const Command *exchange) {
    const Rank *rank = own->rank;
    const Step *step = exchange->step;
    DevicePointer source = transfer_address(exchange, 0, TRANSFER_SOURCE),
                  destination = transfer_address(exchange, 0, TRANSFER_DESTINATION);
    int64_t bytes = exchange->sizes[0] * dtype_bytes(step->dtype);
    rank->kind->upload(rank->device, source, on_host(own, source), bytes);
    rank->kind->execute(rank->device, exchange);
    rank->kind->download(rank->device, on_host(own, destination), destination,
                         bytes * destination_blocks(step->kind, degree(own, step->collective.axis)));
}

static void draw_without_kernels(const RankSampler *own) {
    const Rank *rank = own->rank;
    const Draw *draw = &own->plan->steps.items[0].launch.draw;
    rank->kind->download(rank->device, (void *)draw->logits, logits_on_device(own),
                         draw->own_rows * draw->columns * (int64_t)sizeof(float));
    VEC_EACH (step, &own->plan->steps) {
        if (step->exchange)
            exchange_through_device(own, step->exchange);
        else
            draw_on_host(&step->launch, 0, step->launch.items);
    }
}

void draw_queue(RankSampler *own) {
    const Rank *rank = own->rank;
    if (own->is_on_host) {
        draw_without_kernels(own);
        return;
    }
    VEC_EACH (step, &own->plan->steps) {
        if (step->exchange)
            rank->kind->execute(rank->device, step->exchange);
        else
            rank->kind->draw(rank->device, &step->launch);
    }
}

static void queue_sequel(void *own) {
    draw_queue(own);
}

void draw_queue_step(RankSampler *own, int slot) {
    Sequel sequel = {queue_sequel, own, &own->plan->repetitions[own->rank->job ? slot : 0]};
    rank_start_with(own->rank, ROUTINE_RUN, &sequel);
}
