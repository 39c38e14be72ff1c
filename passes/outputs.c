// Which outputs a graph keeps.
#include "passes/passes.h"

static Names output_names(const Graph *graph) {
    Names names = {0};
    VEC_EACH (output, &graph->outputs)
        if (!output->guard)
            VEC_PUSH(graph->context, &names, output->name);
    return names;
}

void select_outputs(Graph *graph, const Names *wanted) {
    Names present = output_names(graph);
    names_require(graph->context, "output", wanted, &present);
    int kept = 0;
    VEC_EACH (output, &graph->outputs)
        if (wanted->count == 0 || output->guard || names_contain(wanted, output->name))
            graph->outputs.items[kept++] = *output;
    graph->outputs.count = kept;
}

void select_loss(Graph *graph) {
    Names present = output_names(graph);
    if (!names_contain(&present, OUTPUT_LOSS))
        throw_error(graph->context,
                    "training minimises the output '" OUTPUT_LOSS "', but the model has none of that name");
    select_outputs(graph, &(Names){(const char *[]){OUTPUT_LOSS}, 1, 1});
    Output *loss = &graph->outputs.items[0];
    if (!size_is(shape_elements(graph->model->sizes, &loss->value->shape), 1))
        throw_at(graph->context, loss->site,
                 "the loss is %s, but training needs one number; take its mean or its sum",
                 value_text(graph->context, loss->value));
    loss->split_axis = NO_AXIS;
}

Names outputs_behind(const Graph *logical, const Recipe *recipe, const Names *fetched) {
    Names present = output_names(logical), needed = {0};
    VEC_EACH (name, fetched)
        if (recipe->gradient == GRADIENT_NONE || names_contain(&present, *name))
            VEC_PUSH(logical->context, &needed, *name);
    if (recipe->gradient == GRADIENT_OF_OUTPUT) {
        names_require(logical->context, "output", &(Names){(const char *[]){recipe->differentiated}, 1, 1},
                      &present);
        if (fetched->count)
            VEC_PUSH(logical->context, &needed, recipe->differentiated);
    }
    return needed;
}

static Map gradients_by_name(const Graph *graph) {
    Map gradients = {.context = graph->context};
    VEC_EACH (output, &graph->outputs)
        if (output->gradient_of)
            map_put(&gradients, output->name, output);
    VEC_EACH (output, &graph->outputs)
        if (!output->gradient_of && !output->guard && map_get(&gradients, output->name))
            throw_at(graph->context, output->site, "the output %s has the name of a gradient; rename it",
                     output->name);
    return gradients;
}

// An input that nothing reads need not be given, and its sizes may then be unknown.
static Map unread_inputs(const Graph *graph) {
    const int *uses = graph_count_uses(graph);
    Map unread = {.context = graph->context};
    VEC_EACH (op, &graph->ops)
        if ((*op)->type == &op_input && !uses[op_result(*op)->id])
            map_put(&unread, (*op)->attributes.declaration->name, *op);
    return unread;
}

void select_with_gradients(Graph *graph, const Names *fetched) {
    Map gradients = gradients_by_name(graph);
    if (fetched->count == 0)
        return;
    Map unread = unread_inputs(graph);
    Names wanted = {0};
    bool names_gradient = false;
    VEC_EACH (name, fetched) {
        names_gradient |= map_get(&gradients, *name) != NULL;
        VEC_PUSH(graph->context, &wanted, *name);
    }
    VEC_EACH (output, &graph->outputs)
        if (!names_gradient && output->gradient_of && !map_get(&unread, output->gradient_of->name))
            VEC_PUSH(graph->context, &wanted, output->name);
    select_outputs(graph, &wanted);
}
