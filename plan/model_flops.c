#include "plan/utilization.h"

#include "passes/passes.h"

#include <stdlib.h>

typedef struct {
    Context *context;
    FlopTerms terms;
} FlopCount;

static int compare_ints(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static void add_term(FlopCount *count, double coefficient, int *dims, int dim_count) {
    size_t bytes = (size_t)dim_count * sizeof *dims;
    qsort(dims, (size_t)dim_count, sizeof *dims, compare_ints);
    VEC_EACH (term, &count->terms) {
        if (term->dims.count == dim_count && memcmp(term->dims.items, dims, bytes) == 0) {
            term->coefficient += coefficient;
            return;
        }
    }
    FlopTerm term = {coefficient, {duplicate(count->context, dims, 1, bytes), dim_count, dim_count}};
    VEC_PUSH(count->context, &count->terms, term);
}

static int append_dims(const Term *term, int *dims, int count) {
    for (int i = 0; i < MAX_SIZE_DEGREE && term->atoms[i]; i++)
        dims[count++] = (int)term->atoms[i]->number;
    return count;
}

// It multiplies in doubles, since a Size could overflow. The atoms of a logical graph's sizes are all dims.
static void add_product(FlopCount *count, double times, Size a, Size b) {
    times /= (double)a->denominator * (double)b->denominator;
    for (const Term *left = a->terms; left < a->terms + a->term_count; left++) {
        for (const Term *right = b->terms; right < b->terms + b->term_count; right++) {
            int dims[2 * MAX_SIZE_DEGREE];
            add_term(count, times * (double)left->coefficient * (double)right->coefficient, dims,
                     append_dims(right, dims, append_dims(left, dims, 0)));
        }
    }
}

// `varies` is by value id, and NULL if no gradient reaches the op. A product has another as large for the
// gradient of each operand. Attention is two products, of which a causal mask leaves half.
static void count_op(FlopCount *count, const Graph *graph, const Op *op, const bool *varies) {
    SizeTable *sizes = graph->model->sizes;
    int gradients[ATTENTION_V + 1] = {0};
    for (int slot = 0; varies && slot < op->operands.count && slot < COUNT_OF(gradients); slot++)
        gradients[slot] = varies[op_operand(op, slot)->id];
    if (op->type->cost == COST_MATMUL)
        add_product(count, 2 * (1 + gradients[0] + gradients[1]),
                    shape_elements(sizes, op_shape(op, SLOT_RESULT)), shape_last(op_shape(op, 0)));
    if (op->type->cost != COST_ATTENTION)
        return;
    const Shape *keys = op_shape(op, ATTENTION_K);
    int of_scores = gradients[ATTENTION_Q] + gradients[ATTENTION_K],
        each = op->attributes.attention.causal ? 1 : 2;
    add_product(count, each * (1 + of_scores), shape_elements(sizes, op_shape(op, ATTENTION_Q)),
                keys->sizes[keys->rank - 2]);
    add_product(count, each * (1 + (of_scores > 0) + gradients[ATTENTION_V]),
                shape_elements(sizes, op_shape(op, SLOT_RESULT)), keys->sizes[keys->rank - 2]);
}

// By value id: whether it depends on something whose gradient is wanted.
static bool *find_varying(Context *context, const Graph *graph, const Recipe *recipe) {
    bool *varies = NEW_ARRAY(context, bool, graph->value_count);
    VEC_EACH (op, &graph->ops) {
        bool any = (*op)->type == &op_parameter || ((*op)->type == &op_input && !recipe->trains);
        VEC_EACH (operand, &(*op)->operands)
            any |= varies[(*operand)->id];
        VEC_EACH (result, &(*op)->results)
            varies[(*result)->id] = any && (*result)->differentiable;
    }
    return varies;
}

// By value id: whether one of the named outputs depends on it. No names stand for all.
static bool *find_needed(Context *context, const Graph *graph, const Names *outputs) {
    bool *needed = NEW_ARRAY(context, bool, graph->value_count);
    VEC_EACH (output, &graph->outputs)
        needed[output->value->id] |= outputs->count == 0 || names_contain(outputs, output->name);
    for (int i = graph->ops.count - 1; i >= 0; i--) {
        const Op *op = graph->ops.items[i];
        VEC_EACH (result, &op->results)
            VEC_EACH (operand, &op->operands)
                needed[(*operand)->id] |= needed[(*result)->id];
    }
    return needed;
}

static FlopTerms count_graph(const Graph *graph, const Recipe *recipe, const Names *outputs) {
    const char *differentiated = recipe->trains                           ? OUTPUT_LOSS
                                 : recipe->gradient == GRADIENT_OF_OUTPUT ? recipe->differentiated
                                                                          : NULL;
    bool has_gradients = recipe->trains || recipe->gradient != GRADIENT_NONE;
    Context *work = context_child(graph->context);
    const bool *needed = find_needed(work, graph, outputs), *varies = find_varying(work, graph, recipe);
    const bool *reached = find_needed(work, graph, &(Names){&differentiated, differentiated != NULL, 1});
    FlopCount count = {.context = graph->context};
    VEC_EACH (op, &graph->ops)
        if ((*op)->results.count && needed[op_result(*op)->id])
            count_op(&count, graph, *op, has_gradients && reached[op_result(*op)->id] ? varies : NULL);
    context_destroy(work);
    return count.terms;
}

// Only one position of each sequence goes through the head.
static FlopTerms count_prefill(const Graph *logical, const Recipe *recipe) {
    Graph own = *logical;
    own.model = model_copy(logical->model);
    own.model->strategy.sequence_parallel = false; // or select_logits would repeat its note
    Graph *logits = select_logits(&own), *picked = pass_pick_position(logits);
    FlopTerms terms = count_graph(picked, recipe, &(Names){0});
    graph_release(picked);
    graph_release(logits);
    return terms;
}

FlopTerms count_model_flops(const Graph *logical, const Recipe *recipe, const Names *fetched) {
    if (recipe->generates)
        return count_prefill(logical, recipe);
    Names outputs = recipe->trains ? (Names){(const char *[]){OUTPUT_LOSS}, 1, 1}
                                   : outputs_behind(logical, recipe, fetched);
    return count_graph(logical, recipe, &outputs);
}
