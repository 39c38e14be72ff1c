// Joins the tasks of each repeated block into one, and all tasks into the whole.
#include "plan/styles/outline.h"

// Gives the values of a sequence their slots, and takes those of dead values back.
typedef struct {
    Outline *outline;
    int *slots;       // by value id
    int *sequence_of; // by value id: the sequence that `slots` is valid for, from 1
    int sequence, slot_count;
    Ints unused;
    VEC(const Value *) touched;
    Ids key;
} Joiner;

Pattern *outline_pattern(Outline *outline, const Ids *key) {
    void **slot = map_slot(&outline->patterns, key->items, (size_t)key->count * sizeof *key->items);
    if (!*slot)
        *slot =
            duplicate(outline->context, &(Pattern){.id = (int)outline->patterns.count}, 1, sizeof(Pattern));
    Pattern *pattern = *slot;
    pattern->uses++;
    return pattern;
}

static void take_slot(Joiner *joiner, const Value *value) {
    joiner->sequence_of[value->id] = joiner->sequence;
    joiner->slots[value->id] =
        joiner->unused.count ? joiner->unused.items[--joiner->unused.count] : joiner->slot_count++;
}

static void list_reads(Joiner *joiner, const Task *tasks, int count) {
    for (const Task *task = tasks; task < tasks + count; task++) {
        for (int i = 0; i < task->pattern->count; i++) {
            const Value *value = task->values[i];
            if (i < task->pattern->reads && joiner->sequence_of[value->id] != joiner->sequence) {
                take_slot(joiner, value);
                VEC_PUSH(joiner->outline->context, &joiner->touched, value);
            }
            joiner->sequence_of[value->id] = joiner->sequence;
        }
    }
}

// `end` is that of the sequence.
static SequenceMember place_member(Joiner *joiner, const Task *task, int end) {
    Context *context = joiner->outline->context;
    const int *last_use = joiner->outline->last_use;
    const Pattern *pattern = task->pattern;
    int *slots = NEW_ARRAY(context, int, pattern->count);
    VEC_PUSH(context, &joiner->key, pattern->id);
    for (int i = 0; i < pattern->count; i++) {
        const Value *value = task->values[i];
        if (i >= pattern->reads)
            take_slot(joiner, value);
        if (i >= pattern->reads && last_use[value->id] > end)
            VEC_PUSH(context, &joiner->touched, value);
        slots[i] = joiner->slots[value->id];
        VEC_PUSH(context, &joiner->key, slots[i]);
    }
    for (int i = 0; i < pattern->count; i++)
        if (last_use[task->values[i]->id] <= task->end)
            VEC_PUSH(context, &joiner->unused, slots[i]);
    return (SequenceMember){pattern, slots};
}

static Task join(Joiner *joiner, const Task *tasks, int count) {
    Outline *outline = joiner->outline;
    Context *context = outline->context;
    joiner->sequence++;
    joiner->slot_count = joiner->unused.count = joiner->key.count = 0;
    joiner->touched = (__typeof__(joiner->touched)){0};
    list_reads(joiner, tasks, count);
    Pattern joined = {.reads = joiner->touched.count, .uses = 1};
    // No op's key starts like this.
    VEC_PUSH(context, &joiner->key, INT64_MIN + joined.reads);
    int end = count ? tasks[count - 1].end : 0;
    for (const Task *task = tasks; task < tasks + count; task++)
        VEC_PUSH(context, &joined.members, place_member(joiner, task, end));
    Task task = {outline_pattern(outline, &joiner->key), joiner->touched.items, .end = end};
    if (task.pattern->uses > 1)
        return task;
    int *exits = NEW_ARRAY(context, int, joiner->touched.count);
    for (int i = 0; i < joiner->touched.count; i++) {
        int id = task.values[i]->id;
        exits[i] = outline->last_use[id] > end ? joiner->slots[id] : NO_SLOT;
    }
    joined.id = task.pattern->id;
    joined.count = joiner->touched.count;
    joined.slot_count = joiner->slot_count;
    joined.exits = exits;
    *task.pattern = joined;
    return task;
}

static Tasks join_blocks(Joiner *joiner, const Tasks *tasks) {
    Tasks runs = {0};
    for (int first = 0, end = 1; first < tasks->count; first = end++) {
        const Site *block = tasks->items[first].block;
        while (block && end < tasks->count && tasks->items[end].block == block)
            end++;
        VEC_PUSH(joiner->outline->context, &runs,
                 block ? join(joiner, &tasks->items[first], end - first) : tasks->items[first]);
    }
    return runs;
}

const Outline *outline_create(Context *context, const Graph *graph, bool frees_layers) {
    Outline *outline = NEW(context, Outline);
    Graph own = *graph;
    own.context = context;
    *outline = (Outline){context, graph, gather_cut_hints(&own), NEW_ARRAY(context, int, graph->value_count),
                         .patterns.context = context};
    Joiner joiner = {outline, NEW_ARRAY(context, int, graph->value_count),
                     .sequence_of = NEW_ARRAY(context, int, graph->value_count)};
    Tasks tasks = outline_tasks(outline, frees_layers), runs = join_blocks(&joiner, &tasks), top = {0};
    bool *counted = NEW_ARRAY(context, bool, outline->patterns.count + 1);
    // A block that occurs once is cheaper to solve in line, where its entry states share the work.
    int next = 0;
    VEC_EACH (run, &runs) {
        if (run->pattern->uses > 1) {
            VEC_PUSH(context, &top, *run);
            outline->member_count += counted[run->pattern->id] ? 0 : run->pattern->members.count;
            counted[run->pattern->id] = true;
            next = run->end;
        }
        while (next < run->end)
            VEC_PUSH(context, &top, tasks.items[next++]);
    }
    outline->member_count += top.count;
    outline->whole = join(&joiner, top.items, top.count).pattern;
    return outline;
}

void outline_apply(const Outline *outline, const int *weight_axes) {
    for (int i = 0; i < outline->free_weights.count; i++)
        VEC_EACH (layer, &outline->free_weights.items[i]->layers)
            (*layer)->style.kind = style_splitting(*layer, weight_axes[i]);
}
