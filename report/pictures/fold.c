// Finds stretches of boxes that repeat, by what they show and how they are wired. It needs no module and no
// loop.
#include "report/pictures/diagram.h"

#include <inttypes.h>
#include <sys/param.h>

// How many later equals of a box are tried as the start of a second copy, and how many boxes a fold must
// spare.
enum { MOST_TRIED = 1024, FEWEST_SPARED = 4, NO_BOX = -1 };

typedef struct {
    Diagram *diagram;
    Context *context;
    int *first_equal; // by box: the first that shows the same
    int *next_equal;  // the next that does, or NO_BOX
    int *depth;       // how many calls of modules enclose both it and the box before
} FoldFinder;

static void describe_value(Text *signature, const Value *value) {
    text_printf(signature, " %s", value_text(signature->context, value));
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        text_add(signature, placement_text(signature->context, &value->placement[axis]));
}

static void describe_transfers(Text *signature, const TensorTransfers *transfers) {
    VEC_EACH (transfer, transfers)
        text_printf(signature, " %d,%d,%d,%" PRId64 ",%" PRId64, transfer->part, transfer->kind,
                    transfer->mesh_axis, transfer->bytes, transfer->times);
}

static void describe_op(Text *signature, const Op *op) {
    text_printf(signature, " %s ", op->type->name);
    if (op->type->describe)
        op->type->describe(signature, op);
}

static void describe_box(Text *signature, const Flow *flow, const Box *box) {
    text_add(signature, box->op ? path_pattern(signature->context, box->op->layer) : box->output);
    if (box->op) {
        describe_op(signature, box->op);
        describe_transfers(signature, &flow->caused[box->op->origin]);
    }
    VEC_EACH (result, &box->results)
        describe_value(signature, *result);
    VEC_EACH (constant, &box->constants)
        describe_op(signature, *constant);
    VEC_EACH (arrow, &box->arrows)
        text_printf(signature, " <%d", arrow->value->id - op_result(arrow->value->producer)->id);
    VEC_EACH (weight, &box->weights) {
        text_printf(signature, " %s",
                    path_pattern(signature->context, weight->parameter->attributes.declaration->name));
        describe_value(signature, weight->stored);
        describe_transfers(signature, &weight->transfers);
    }
}

static int count_calls(const Site *call) {
    int count = 0;
    for (; call; call = call->caller)
        count++;
    return count;
}

static int shared_calls(const Box *a, const Box *b) {
    const Site *left = a->op && a->op->site ? a->op->site->caller : NULL;
    const Site *right = b->op && b->op->site ? b->op->site->caller : NULL;
    while (left && right && left != right) {
        if (count_calls(left) > count_calls(right))
            left = left->caller;
        else
            right = right->caller;
    }
    return left == right ? count_calls(left) : 0;
}

static void find_equal_boxes(const FoldFinder *finder) {
    const Box *boxes = finder->diagram->boxes.items;
    Context *work = context_child(finder->context), *scratch = NULL;
    Map latest = {.context = work};
    for (int i = 0; i < finder->diagram->boxes.count; i++) {
        Text signature = {.context = context_renew(work, &scratch)};
        describe_box(&signature, finder->diagram->flow, &boxes[i]);
        void **slot = map_slot(&latest, signature.bytes, signature.length);
        int *before = *slot;
        finder->first_equal[i] = before ? *before : i;
        finder->next_equal[i] = NO_BOX;
        if (before)
            finder->next_equal[before - finder->first_equal] = i;
        *slot = &finder->first_equal[i];
        finder->depth[i] = i ? shared_calls(&boxes[i - 1], &boxes[i]) : 0;
    }
    context_destroy(work);
}

// An arrow comes from the same place in its own copy, or from one box before the fold in all copies, or from
// the same place in the copy before; the first copy then takes it from before the fold.
static bool is_wired_alike(const FoldFinder *finder, const Fold *fold, int offset, int arrow) {
    const Box *first = &finder->diagram->boxes.items[fold->first + offset];
    int shift = fold->copies * fold->length;
    int in_first = first->arrows.items[arrow].source,
        in_second = first[fold->length].arrows.items[arrow].source;
    int source = first[shift].arrows.items[arrow].source;
    if (in_first >= fold->first)
        return source == in_first + shift;
    if (in_second == in_first)
        return source == in_first;
    return in_second >= fold->first && in_second < fold->first + fold->length &&
           source == in_second + shift - fold->length;
}

static bool has_another_copy(const FoldFinder *finder, const Fold *fold, int end) {
    int start = fold->first + fold->copies * fold->length;
    if (fold->length > end - start)
        return false;
    for (int offset = 0; offset < fold->length; offset++) {
        if (finder->first_equal[start + offset] != finder->first_equal[fold->first + offset])
            return false;
        for (int arrow = 0; arrow < finder->diagram->boxes.items[start + offset].arrows.count; arrow++)
            if (!is_wired_alike(finder, fold, offset, arrow))
                return false;
    }
    return true;
}

// After a block that differs, the repeats could also be cut in the middle of each block.
static bool cuts_between_calls(const FoldFinder *finder, const Fold *fold) {
    for (int i = fold->first + 1; i < fold->first + fold->length; i++)
        if (finder->depth[i] < finder->depth[fold->first + fold->length])
            return false;
    return true;
}

// Of those that start at `first`, the one that covers most, in the shortest copies. It has no copies if none
// does.
static Fold best_fold(const FoldFinder *finder, int first, int end) {
    Fold best = {first, .length = 1};
    int second = finder->next_equal[first];
    for (int tried = 0; second != NO_BOX && tried < MOST_TRIED;
         second = finder->next_equal[second], tried++) {
        Fold fold = {first, second - first, .copies = 1};
        if (second < first + best.copies * best.length && fold.length % best.length == 0)
            continue;
        while (has_another_copy(finder, &fold, end))
            fold.copies++;
        if ((fold.copies - 1) * fold.length >= FEWEST_SPARED &&
            fold.copies * fold.length > best.copies * best.length && cuts_between_calls(finder, &fold))
            best = fold;
    }
    return best;
}

// The path of a box's layer as far as the first component in which the other's differs; NULL if none does.
static const char *differing_path(Context *context, const Box *box, const Box *other) {
    const char *path = box->op ? box->op->layer : "", *theirs = other->op ? other->op->layer : "";
    size_t same = 0;
    while (path[same] && path[same] == theirs[same])
        same++;
    if (path[same] == theirs[same])
        return NULL;
    return format_string(context, "%.*s", (int)(same + strcspn(path + same, ".")), path);
}

static void apply_fold(const FoldFinder *finder, Fold fold) {
    Box *first = &finder->diagram->boxes.items[fold.first], *last = first + (fold.copies - 1) * fold.length;
    const char *final_in_first = "";
    for (int i = 0; i < fold.length; i++) {
        const char *path = differing_path(finder->context, &first[i], &last[i]);
        fold.first_block = fold.first_block ? fold.first_block : path;
        fold.last_block = path ? differing_path(finder->context, &last[i], &first[i]) : fold.last_block;
        final_in_first = path ? path : final_in_first;
    }
    // A copy of several blocks keeps its full names.
    for (int i = 0; fold.first_block && strcmp(fold.first_block, final_in_first) == 0 && i < fold.length; i++)
        first[i].block = fold.first_block;
    for (int i = fold.length; i < fold.copies * fold.length; i++)
        first[i].drawn_as = fold.first + i % fold.length;
    VEC_PUSH(finder->context, &finder->diagram->folds, fold);
}

static void fold_within(const FoldFinder *finder, int first, int end) {
    while (first < end) {
        Fold fold = best_fold(finder, first, end);
        if (fold.copies) {
            apply_fold(finder, fold);
            fold_within(finder, first, first + fold.length);
        }
        first += MAX(fold.copies * fold.length, 1);
    }
}

void diagram_fold(Diagram *diagram) {
    Context *context = diagram->flow->context;
    int count = diagram->boxes.count;
    FoldFinder finder = {diagram, context, NEW_ARRAY(context, int, count), NEW_ARRAY(context, int, count),
                         NEW_ARRAY(context, int, count)};
    find_equal_boxes(&finder);
    fold_within(&finder, 0, count);
    // The box that another is drawn as may itself lie in an inner fold.
    VEC_EACH (box, &diagram->boxes)
        box->drawn_as = diagram->boxes.items[box->drawn_as].drawn_as;
}
