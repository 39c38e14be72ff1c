// Lets collectives of one kind travel together, so that they pay their latency once: small ones, and buckets
// of gradients. A group takes the place of its last member, and what needs an earlier one moves behind it.
#include "passes/passes.h"

#include <math.h>

// In bytes. A model's gradients fill some buckets, so that the first can leave while the rest are computed.
static const double SMALL = 256 << 10, LARGEST_BUCKET = 25 << 20, FEWEST_BUCKETS = 16;

// Some releases of NCCL take at most 2,048 calls in a group.
enum { MOST_MEMBERS = 1024 };

typedef struct {
    Graph *graph;
    double bucket_bytes;
    const Op **joins; // by value id: the join that reads it, or NULL
    int *group_of;    // by value id: the last group that it came from or depends on
    int group;        // the open one, from 1
    Ints members;     // their places among the ops
    double bytes;
} Merger;

static bool are_alike(const Op *a, const Op *b) {
    return a->type == b->type && a->attributes.mesh_axis == b->attributes.mesh_axis &&
           op_operand(a, 0)->dtype == op_operand(b, 0)->dtype;
}

static double whole_bytes(const Op *op) {
    const Value *whole = op->type->from == PLACEMENT_SPLIT ? op_result(op) : op_operand(op, 0);
    double bytes = dtype_bytes(whole->dtype);
    for (int axis = 0; axis < whole->shape.rank; axis++)
        bytes *= size_estimate(whole->shape.sizes[axis], NULL);
    return bytes;
}

static bool has_room_for(const Merger *merger, const Op *op) {
    const Model *model = merger->graph->model;
    // The parts of a join arrive in one buffer, so apart they would wait for each other.
    const Op *join = merger->joins[op_result(op)->id];
    if (join && merger->members.count && model_rewrites(model, REWRITE_MERGE) &&
        join ==
            merger->joins
                [op_result(merger->graph->ops.items[merger->members.items[merger->members.count - 1]])->id])
        return true;
    bool fills_bucket = op->attributes.mesh_axis == MESH_DP && op->phase == PHASE_BACKWARD;
    if (fills_bucket)
        return model_rewrites(model, REWRITE_BUCKET) && merger->bytes < merger->bucket_bytes;
    return model_rewrites(model, REWRITE_MERGE) && merger->bytes < SMALL;
}

static bool waits_for_group(const Merger *merger, const Op *op) {
    VEC_EACH (operand, &op->operands)
        if (merger->group_of[(*operand)->id] == merger->group)
            return true;
    return false;
}

static void mark(const Merger *merger, const Op *op) {
    VEC_EACH (result, &op->results)
        merger->group_of[(*result)->id] = merger->group;
}

// Takes over the members' results, and empties their places.
static Op *join_members(const Merger *merger) {
    Context *context = merger->graph->context;
    Op **ops = merger->graph->ops.items;
    Op *joined = duplicate(context, ops[merger->members.items[merger->members.count - 1]], 1, sizeof(Op));
    joined->operands = joined->results = (Values){0};
    VEC(Placement) splits = {0};
    VEC(Origin) origins = {0};
    VEC_EACH (place, &merger->members) {
        const Op *member = ops[*place];
        VEC_PUSH(context, &joined->operands, op_operand(member, 0));
        VEC_PUSH(context, &joined->results, op_result(member));
        VEC_PUSH(context, &origins,
                 (Origin){member->origin, member->phase, member->attributes.collective.equalizes});
        if (member->attributes.split)
            VEC_PUSH(context, &splits, *member->attributes.split);
        op_result(member)->producer = joined;
        ops[*place] = NULL;
    }
    joined->attributes.split = splits.items;
    joined->members = origins.items;
    return joined;
}

static void reorder(const Merger *merger) {
    Context *work = context_child(merger->graph->context);
    int first = merger->members.items[0],
        count = merger->members.items[merger->members.count - 1] + 1 - first;
    Op *joined = join_members(merger), **next = merger->graph->ops.items + first;
    Op **between = duplicate(work, next, (size_t)count, sizeof *next);
    memset(next, 0, (size_t)count * sizeof *next);
    for (int waits = 0; waits < 2; waits++) {
        for (int i = 0; i < count; i++)
            if (between[i] && waits_for_group(merger, between[i]) == waits)
                *next++ = between[i];
        if (!waits)
            *next++ = joined;
    }
    context_destroy(work);
}

static void close_group(Merger *merger) {
    if (merger->members.count > 1)
        reorder(merger);
    merger->members.count = 0;
    merger->bytes = 0;
    merger->group++;
}

static void merge_like(Merger *merger, const Op *example) {
    Graph *graph = merger->graph;
    for (int i = 0; i < graph->ops.count; i++) {
        const Op *op = graph->ops.items[i];
        if (!op)
            continue;
        bool waits = waits_for_group(merger, op);
        if (op_communicates(op) && are_alike(op, example)) {
            if (waits || merger->members.count == MOST_MEMBERS || !has_room_for(merger, op))
                close_group(merger);
            VEC_PUSH(graph->context, &merger->members, i);
            merger->bytes += whole_bytes(op);
            mark(merger, op);
        } else if (op_has(op, OP_BOUNDS_LOOP | (waits ? OP_HEAVY : OP_WRITES_IN_PLACE))) {
            // Real work is not held up, and nothing that reads a stored value moves past a write.
            close_group(merger);
        } else if (waits) {
            mark(merger, op);
        }
    }
    close_group(merger);
}

// All the collectives that are like the example.
typedef struct {
    const Op *example;
    double bytes;
} CollectiveKind;

typedef VEC(CollectiveKind) CollectiveKinds;

static void count_into(Context *context, CollectiveKinds *kinds, const Op *op) {
    VEC_EACH (kind, kinds) {
        if (are_alike(kind->example, op)) {
            kind->bytes += whole_bytes(op);
            return;
        }
    }
    VEC_PUSH(context, kinds, (CollectiveKind){op, whole_bytes(op)});
}

Graph *pass_merge_collectives(Graph *graph) {
    CollectiveKinds kinds = {0};
    VEC_EACH (op, &graph->ops)
        if (op_communicates(*op))
            count_into(graph->context, &kinds, *op);
    Merger merger = {graph, .group_of = NEW_ARRAY(graph->context, int, graph->value_count), .group = 1};
    merger.joins = NEW_ARRAY(graph->context, const Op *, graph->value_count);
    VEC_EACH (op, &graph->ops)
        for (int i = 0; (*op)->type == &op_join && i < (*op)->operands.count; i++)
            merger.joins[op_operand(*op, i)->id] = *op;
    // Buckets come first, since what follows one can then merge too.
    for (int axis = MESH_AXES - 1; axis >= 0; axis--) {
        VEC_EACH (kind, &kinds) {
            merger.bucket_bytes = fmin(fmax(kind->bytes / FEWEST_BUCKETS, SMALL), LARGEST_BUCKET);
            if (kind->example->attributes.mesh_axis == (MeshAxis)axis)
                merge_like(&merger, kind->example);
        }
    }
    int kept = 0;
    VEC_EACH (op, &graph->ops)
        if (*op)
            graph->ops.items[kept++] = *op;
    graph->ops.count = kept;
    return graph;
}
