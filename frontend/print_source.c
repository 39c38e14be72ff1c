// A logical graph as a source without modules or loops, so that each layer can have sizes of its own.
#include "frontend/frontend.h"

#include "ops/source.h"

#include <ctype.h>
#include <inttypes.h>

// A value that is read once goes into its user's expression, unless it is longer than this.
enum { LONGEST_INLINED = 48 };

typedef struct {
    SourcePrinter printer;
    Text declarations, body;
    const char *prefix; // of the names that it makes up
    int names_made;
    Map parameters; // by name: the value
    Map weight_ops; // by a layer's path: an op that reads its weight
    Map owners;     // by the name of a weight: its first layer
    Map limits;     // by a length: the requirements that limit it, until they are printed
    Map outputs;    // by name: the value
} SourceWriter;

typedef VEC(const Requirement *) Limits;

static void take_name(SourceWriter *writer, const char *name) {
    map_put(&writer->printer.taken, name, (void *)name);
    size_t length = strspn(name, "v");
    if (isdigit((unsigned char)name[length]) && length >= strlen(writer->prefix))
        writer->prefix = format_string(writer->printer.context, "v%.*s", (int)length, name);
}

static void survey_names(SourceWriter *writer) {
    const Graph *graph = writer->printer.graph;
    VEC_EACH (dim, &graph->model->dims)
        take_name(writer, dim->name);
    VEC_EACH (output, &graph->outputs) {
        take_name(writer, output->name);
        map_put(&writer->outputs, output->name, output->value);
    }
    VEC_EACH (layer, &graph->model->layers) {
        take_name(writer, (*layer)->path);
        map_put(&writer->printer.layers, (*layer)->path, *layer);
        if (!map_get(&writer->owners, (*layer)->weight->name))
            map_put(&writer->owners, (*layer)->weight->name, *layer);
        if ((*layer)->bias)
            map_put(&writer->owners, (*layer)->bias->name, *layer);
    }
}

static bool have_equal_attributes(Context *context, const Op *a, const Op *b) {
    Ids first = {0}, second = {0};
    op_append_key(context, &first, a, true);
    op_append_key(context, &second, b, true);
    return first.count == second.count &&
           (!first.count || memcmp(first.items, second.items, (size_t)first.count * sizeof(int64_t)) == 0);
}

static void survey_ops(SourceWriter *writer) {
    SourcePrinter *printer = &writer->printer;
    VEC_EACH (entry, &printer->graph->ops) {
        const Op *op = *entry, *loss = mean_loss_behind(op);
        if (loss)
            printer->is_mean[op_result(loss)->id] = true;
        if (op->type->class == CLASS_STORED) {
            take_name(writer, op->attributes.declaration->name);
            map_put(&writer->parameters, op->attributes.declaration->name, op_result(op));
        } else if (op->type->class == CLASS_COMPOSITE && map_get(&printer->layers, op->layer)) {
            const Op *earlier = map_get(&writer->weight_ops, op->layer);
            if (earlier && !have_equal_attributes(printer->context, earlier, op))
                throw_at(printer->context, op->site,
                         "%s has other settings here than in an earlier call, so it cannot be exported",
                         op->layer);
            map_put(&writer->weight_ops, op->layer, (void *)op);
        }
    }
    VEC_EACH (requirement, &printer->graph->model->requirements) {
        if (!requirement->limit)
            continue;
        Size length = size_subtract(graph_size(printer->graph, requirement->most), requirement->size);
        void **limits = map_slot(&writer->limits, &length, sizeof length);
        *limits = *limits ? *limits : NEW(printer->context, Limits);
        VEC_PUSH(printer->context, (Limits *)*limits, requirement);
    }
}

static const char *new_name(SourceWriter *writer) {
    return format_string(writer->printer.context, "%s%d", writer->prefix, ++writer->names_made);
}

static void name_value(SourceWriter *writer, Text *text, const Value *value) {
    SourceExpression *expression = &writer->printer.expressions[value->id];
    const char *name = new_name(writer);
    text_printf(text, "%s = %s\n", name, expression->text);
    *expression = (SourceExpression){.text = name};
}

// A text from -D may hold what one in a source cannot.
static const char *quotable(Context *context, const char *text) {
    char *copy = format_string(context, "%s", text);
    for (char *at = copy; (at = strpbrk(at, "\"\r\n"));)
        *at = ' ';
    return copy;
}

static const char *split_text(Context *context, int axis) {
    return axis == NO_AXIS ? "" : format_string(context, " split(%d)", axis);
}

static const char *rule_text(Context *context, const InputRule *rule) {
    if (!rule)
        return "";
    const char *quote = rule->other && rule->kind != RULE_CONSECUTIVE ? "\"" : "";
    const char *last =
        rule->kind == RULE_SHIFTED ? format_string(context, ", last = %" PRId64, rule->number) : "";
    return format_string(context, " = %s(%s%s%s%s)", INPUT_RULE_NAMES[rule->kind], quote,
                         rule->other ? quotable(context, rule->other) : "", quote, last);
}

static void declare_stored(SourceWriter *writer, const Op *op) {
    SourcePrinter *printer = &writer->printer;
    const Declaration *stored = op->attributes.declaration;
    const Value *value = op_result(op), *output = map_get(&writer->outputs, stored->name);
    printer->expressions[value->id].text = stored->name;
    if (map_get(&writer->owners, stored->name))
        return;
    bool is_input = op->type == &op_input;
    Initializer initializer = stored->initializer;
    const char *end =
        is_input ? split_text(printer->context, stored->split_axis)
        : initializer.kind == INIT_NORMAL
            ? format_string(printer->context, " = normal(%s)", float_text(printer, initializer.deviation))
        : initializer.kind == INIT_ONES ? " = ones()"
                                        : " = zeros()";
    const InputRule *rule =
        is_input ? find_input_rule(&printer->graph->model->input_rules, stored->name) : NULL;
    text_printf(&writer->declarations, "%s %s: %s%s%s%s\n", is_input ? "input" : "param", stored->name,
                dtype_name(stored->declared), shape_text(printer->context, &value->shape), end,
                rule_text(printer->context, rule));
    if (map_get(&printer->layers, stored->name) || (output && output != value))
        name_value(writer, &writer->declarations, value);
}

static void declare_layer(SourceWriter *writer, const Layer *layer) {
    SourcePrinter *printer = &writer->printer;
    Text *text = &writer->declarations;
    const Size *sizes = ((const Value *)map_get(&writer->parameters, layer->weight->name))->shape.sizes;
    const Op *op = map_get(&writer->weight_ops, layer->path);
    const Layer *owner = map_get(&writer->owners, layer->weight->name);
    bool centers = layer->bias || (op && layer->kind == LAYER_NORM && op->attributes.norm.centers);
    const char *type = layer->kind == LAYER_NORM              ? (centers ? "layer_norm" : "rms_norm")
                       : layer->kind == LAYER_EMBEDDING       ? "embedding"
                       : layer->output_axis && owner == layer ? "conv1d"
                                                              : "linear";
    int first = layer->kind == LAYER_LINEAR ? 1 - layer->output_axis : 0;
    text_printf(text, "layer %s = %s(%s", layer->path, builtin_name(printer, type), size_text(sizes[first]));
    if (layer->kind != LAYER_NORM)
        text_printf(text, ", %s", size_text(sizes[1 - first]));
    else if (op)
        text_printf(text, ", eps = %s", float_text(printer, op->attributes.norm.epsilon));
    if (layer->kind == LAYER_EMBEDDING && op && op->attributes.embedding.padding >= 0)
        text_printf(text, ", padding = %" PRId64, op->attributes.embedding.padding);
    if (!layer->bias && (layer->kind == LAYER_LINEAR || centers))
        text_add(text, ", bias = false");
    const Packing *packing = owner == layer ? layer->weight->packing : NULL;
    if (owner != layer)
        text_printf(text, ", tie = %s", owner->path);
    if (packing)
        text_printf(text, ", bits = %d", packing->bits);
    if (packing && packing->scales->shape.sizes[0] != sizes[0])
        text_printf(text, ", groups = %s", size_text(packing->scales->shape.sizes[0]));
    text_add(text, ")\n");
}

// Any value whose last axis has that length will do.
static void print_limits(SourceWriter *writer, const Value *value) {
    SourcePrinter *printer = &writer->printer;
    Size length = value->shape.rank > 0 ? shape_last(&value->shape) : NULL;
    Limits *limits = map_find(&writer->limits, &length, sizeof length);
    if (!limits || !printer->expressions[value->id].text)
        return;
    VEC_EACH (limit, limits) {
        printer->expressions[value->id].text =
            format_string(printer->context, "%s(%s, %" PRId64 ", \"%s\")",
                          builtin_name(printer, "limit_positions"), printer->expressions[value->id].text,
                          (*limit)->most, quotable(printer->context, (*limit)->limit));
        name_value(writer, &writer->body, value);
    }
    limits->count = 0;
}

// For a split, the list of its results.
static SourceExpression print_op(SourcePrinter *printer, const Op *op) {
    bool reads = op->operands.count > 0;
    if (reads &&
        (mean_loss_behind(op) || printer->is_mean[op_operand(op, 0)->id] || !operand_text(printer, op, 0)))
        return print_operand(printer, op);
    // A layer's call is printed for the op that reads the weight, and adds the bias too.
    if (reads && op->type->class != CLASS_VIEW && map_get(&printer->layers, op->layer))
        return (op_has(op, OP_POINTWISE) ? print_operand : print_layer_call)(printer, op);
    if (!op->type->print)
        throw_at(printer->context, op->site, "a fault in shardc: %s has no source form", op->type->name);
    return op->type->print(printer, op);
}

static void print_statement(SourceWriter *writer, const Op *op, const int *uses) {
    SourceExpression *expressions = writer->printer.expressions, expression = print_op(&writer->printer, op);
    const Value *value = op_result(op);
    expressions[value->id] = expression;
    if (op->results.count > 1) {
        VEC_EACH (result, &op->results) {
            expressions[(*result)->id] = (SourceExpression){.text = new_name(writer)};
            text_printf(&writer->body, "%s%s", result > op->results.items ? ", " : "",
                        expressions[(*result)->id].text);
        }
        text_printf(&writer->body, " = %s\n", expression.text);
    } else if (expression.text && strpbrk(expression.text, "-( [") && op->type->class != CLASS_GENERATED &&
               (uses[value->id] > 1 || strlen(expression.text) > LONGEST_INLINED)) {
        name_value(writer, &writer->body, value);
    }
}

static void print_outputs(SourceWriter *writer) {
    const Graph *graph = writer->printer.graph;
    // An output may have the name of a layer or a dim that a later one still reads.
    VEC_EACH (output, &graph->outputs)
        if (strpbrk(writer->printer.expressions[output->value->id].text, "( ") ||
            output->value->producer->type == &op_size)
            name_value(writer, &writer->body, output->value);
    text_add(&writer->body, "\n");
    VEC_EACH (output, &graph->outputs) {
        const char *value = writer->printer.expressions[output->value->id].text;
        if (strcmp(value, output->name) != 0)
            text_printf(&writer->body, "%s = %s\n", output->name, value);
        text_printf(&writer->body, "output %s%s\n", output->name,
                    split_text(graph->context, output->split_axis));
    }
}

static void print_shard_lines(Text *text, const Model *model) {
    text_add(text, model->has_shard_lines ? "\n" : "");
    VEC_EACH (entry, &model->layers) {
        const Style *style = &(*entry)->style;
        if (!style->site)
            continue;
        text_printf(text, "shard \"%s\": %s", (*entry)->path, style_name(style->kind));
        int count = style->kind == STYLE_COLUMN ? style->parts.count : 0;
        for (int i = 0; i < count; i++)
            text_printf(text, "%s%s", i ? ", " : "(parts = [", size_text(style->parts.items[i]));
        text_add(text, count ? "])\n" : "\n");
    }
}

const char *print_source(Context *context, const Graph *graph) {
    Map map = {.context = context};
    Text empty = {.context = context}, source = empty;
    SourceWriter writer = {{context, graph, map, map, map, empty,
                            NEW_ARRAY(context, SourceExpression, graph->value_count),
                            NEW_ARRAY(context, bool, graph->value_count)},
                           empty,
                           empty,
                           "v",
                           0,
                           map,
                           map,
                           map,
                           map,
                           map};
    survey_names(&writer);
    survey_ops(&writer);
    VEC_EACH (op, &graph->ops)
        if ((*op)->type->class == CLASS_STORED)
            declare_stored(&writer, *op);
    VEC_EACH (rule, &graph->model->input_rules)
        if (rule->kind == RULE_REFUSED)
            text_printf(&writer.declarations, "input %s%s\n", rule->name, rule_text(context, rule));
    text_add(&writer.declarations, "\n");
    VEC_EACH (layer, &graph->model->layers)
        declare_layer(&writer, *layer);
    const int *uses = graph_count_uses(graph);
    VEC_EACH (op, &graph->ops) {
        if ((*op)->type->class != CLASS_STORED)
            print_statement(&writer, *op, uses);
        VEC_EACH (result, &(*op)->results)
            if (!(*op)->attributes.declaration ||
                !map_get(&writer.owners, (*op)->attributes.declaration->name))
                print_limits(&writer, *result);
    }
    print_outputs(&writer);
    print_shard_lines(&writer.body, graph->model);
    text_add(&source, "# Written by shardc export, with modules and loops unrolled.\n");
    VEC_EACH (dim, &graph->model->dims)
        text_printf(&source, "dim %s\n", dim->name);
    text_printf(&source, "%s%s\n%s", text_string(&writer.printer.preamble), text_string(&writer.declarations),
                text_string(&writer.body));
    return text_string(&source);
}
